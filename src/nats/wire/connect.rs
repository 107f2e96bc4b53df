//! Finds a server that answers, and logs in.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tracing::warn;

use super::protocol::{self, Op, ServerInfo};
use super::tls::failed;
use super::transport::{Stream, refused, unreachable};
use super::{login, tls, websocket};
use crate::config::{self, Server};
use crate::nats::Error;
use crate::util::{LogThrottle, RetryPolicy};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// A silent server must not keep the client from the others for long, so every other round allows only this.
const HURRIED_TRY: Duration = Duration::from_secs(2);

/// What to do when no server answers at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnreachable {
    Wait,
    Fail,
}

pub(super) struct Connection {
    pub stream: Box<dyn Stream>,
    /// What was read past the handshake.
    pub input: BytesMut,
    pub server: Server,
    pub info: ServerInfo,
}

pub(super) struct Dialer {
    settings: config::Nats,
    name: String,
    /// The cluster's other members, as the server last listed them.
    discovered: Vec<Server>,
    last: Option<Server>,
}

impl Dialer {
    pub fn new(mut settings: config::Nats, name: &str) -> Self {
        fastrand::shuffle(&mut settings.servers);
        Self { settings, name: name.to_owned(), discovered: Vec::new(), last: None }
    }

    /// At the start, a refusal is a mistake in the settings, and waiting would only hide it.
    pub async fn first(&mut self, if_unreachable: IfUnreachable) -> Result<Connection, Error> {
        let throttle = LogThrottle::default();
        let waits = |error: &Error| {
            let waits = if_unreachable == IfUnreachable::Wait && matches!(error, Error::Unreachable { .. });
            if waits && throttle.is_due() {
                warn!("waiting for NATS: {error}");
            }
            waits
        };
        let connection = RetryPolicy::every(BETWEEN_ROUNDS).run(|| self.round(self.settings.timeout), waits).await?;
        Ok(self.remember(connection))
    }

    /// The jitter keeps a fleet of sidecars from arriving all at once.
    pub async fn again(&mut self) -> Connection {
        let (throttle, mut was_refused) = (LogThrottle::default(), false);
        let failed = |error: &Error| {
            // A server that is back but refuses needs someone to act, so that is told at once.
            let is_news = !was_refused && matches!(error, Error::Refused { .. });
            was_refused |= is_news;
            if throttle.is_due() || is_news {
                warn!("waiting for NATS: {error}");
            }
        };
        let (hurried, timeout) = (AtomicBool::new(true), self.settings.timeout);
        let round = || self.round(if hurried.fetch_not(Relaxed) { timeout.min(HURRIED_TRY) } else { timeout });
        tokio::time::sleep(BETWEEN_ROUNDS.mul_f64(fastrand::f64())).await;
        let connection = RetryPolicy::every(BETWEEN_ROUNDS).with_jitter().until_ok(round, failed).await;
        self.remember(connection)
    }

    fn remember(&mut self, connection: Connection) -> Connection {
        self.last = Some(connection.server.clone());
        self.learn(&connection.info);
        connection
    }

    pub fn learn(&mut self, info: &ServerInfo) {
        let Some(current) = &self.last else { return };
        let members = info.connect_urls.iter().filter_map(|url| config::server(url).ok());
        // Members are listed by address, while their certificates have the name that was configured.
        let name = current.certified_as.as_ref().unwrap_or(&current.host);
        let member = |Server { host, port, .. }| {
            let is_address = |host: &str| host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
            let certified_as = (is_address(&host) && !is_address(name)).then(|| name.clone());
            Server { host, port, certified_as, ..current.clone() }
        };
        self.discovered = members.map(member).collect();
        self.discovered.retain(|server| !self.settings.servers.contains(server));
    }

    /// Tries each server once, the one that was just lost last.
    async fn round(&self, timeout: Duration) -> Result<Connection, Error> {
        let mut servers = [&self.settings.servers[..], &self.discovered].concat();
        servers.sort_by_key(|server| Some(server) == self.last.as_ref());
        let mut failure = Error::Disconnected;
        for server in servers {
            let mut silence = "no answer in time";
            let attempt = tokio::time::timeout(timeout, self.dial(&server, &mut silence)).await;
            match attempt.unwrap_or_else(|_| Err(unreachable(&server, silence))) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = both(failure, error),
            }
        }
        Err(failure)
    }

    /// Keeps in `silence` what it would mean if the time ran out now.
    async fn dial(&self, server: &Server, silence: &mut &'static str) -> Result<Connection, Error> {
        let (settings, broken) = (&self.settings, |error| failed(server, &error));
        let tcp = TcpStream::connect(format!("{}:{}", server.host, server.port)).await.map_err(broken)?;
        tcp.set_nodelay(true).map_err(broken)?;
        let mut stream: Box<dyn Stream> = Box::new(tcp);
        let wants_tls = tls::is_wanted(settings, server);
        let tls_first = if server.websocket { wants_tls } else { settings.tls_first };
        if tls_first {
            stream = tls::secure(settings, server, stream).await?;
        }
        if server.websocket {
            stream = websocket::upgrade(server, stream).await?;
        }
        if !tls_first && !server.websocket {
            *silence =
                "no greeting in time (handshake_first needs REDRIVE_TLS_FIRST, and a WebSocket port ws:// or wss://)";
        }
        let mut input = BytesMut::new();
        let Op::Info(info) = next_op(server, &mut stream, &mut input).await? else {
            return Err(unreachable(server, protocol::Malformed));
        };
        *silence = "no answer to the login in time";
        if !tls_first && !server.websocket && (wants_tls || info.tls_required) {
            if !(info.tls_required || info.tls_available) {
                return Err(refused(
                    server,
                    "it does not offer TLS; use nats://, without NATS_CA and NATS_CERT".into(),
                ));
            }
            // Nothing that came in the clear may pass for part of the secured stream.
            input.clear();
            stream = tls::secure(settings, server, stream).await?;
        }
        let login = login::login(settings, server, info.nonce.as_bytes()).map_err(|why| refused(server, why))?;
        let sig = login.signature.map(|sig| base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, sig));
        let login = serde_json::json!({
            "name": self.name, "lang": "rust", "version": env!("CARGO_PKG_VERSION"),
            "protocol": 1, "verbose": false, "pedantic": false, "echo": true, "headers": true, "no_responders": true,
            "user": login.user, "pass": login.password, "auth_token": login.token,
            "jwt": login.jwt, "nkey": login.nkey, "sig": sig,
        });
        // A server that rejects the client's certificate may have hung up already. Reading tells why.
        let _ = stream.write_all(format!("CONNECT {login}\r\nPING\r\n").as_bytes()).await;
        let _ = stream.flush().await;
        let mut info = *info;
        loop {
            match next_op(server, &mut stream, &mut input).await? {
                Op::Pong => return Ok(Connection { stream, input, server: server.clone(), info }),
                Op::Info(newer) => info = *newer,
                Op::Error(text) if text.to_lowercase().contains("auth") && !text.contains("Timeout") => {
                    return Err(refused(server, format!("{text}; {}", login::remedy(settings, server))));
                }
                Op::Error(text) => return Err(unreachable(server, text)),
                _ => {}
            }
        }
    }
}

/// A refusal says most. Short of one, every server that was tried is named.
fn both(earlier: Error, later: Error) -> Error {
    match (earlier, later) {
        (refusal @ Error::Refused { .. }, _) => refusal,
        (Error::Unreachable { server, cause }, Error::Unreachable { server: next, cause: why }) => {
            Error::Unreachable { server, cause: format!("{cause}; nor {next}: {why}") }
        }
        (_, later) => later,
    }
}

async fn next_op(server: &Server, stream: &mut Box<dyn Stream>, input: &mut BytesMut) -> Result<Op, Error> {
    loop {
        let parsed = protocol::parse(input).map_err(|error| refused(server, format!("{error}; check NATS_URL")))?;
        if let Some(op) = parsed {
            return Ok(op);
        }
        if stream.read_buf(input).await.map_err(|error| failed(server, &error))? == 0 {
            return Err(unreachable(server, "it closed the connection"));
        }
    }
}
