//! Finds a server that answers, and logs in.

use std::time::Duration;

use bytes::BytesMut;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tracing::warn;

use super::protocol::{self, Op, ServerInfo};
use crate::config::{self, Secret, Server};
use crate::jetstream::Error;
use crate::logging::Reminder;

const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// A silent server must not keep the client from the others for long.
const FIRST_TRY: Duration = Duration::from_secs(2);

/// What to do when no server answers at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Wait,
    Fail,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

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
    pub async fn first(&mut self, patience: Patience) -> Result<Connection, Error> {
        let mut reminder = Reminder::default();
        loop {
            match self.round(self.settings.timeout).await {
                Err(error @ Error::Unreachable { .. }) if patience == Patience::Wait => {
                    if reminder.is_due() {
                        warn!("waiting for NATS: {error}");
                    }
                }
                result => return result,
            }
            tokio::time::sleep(BETWEEN_ROUNDS).await;
        }
    }

    pub async fn again(&mut self) -> Connection {
        let mut reminder = Reminder::default();
        let mut hurried = true;
        loop {
            // The jitter keeps a fleet of sidecars from arriving all at once.
            tokio::time::sleep(BETWEEN_ROUNDS.mul_f64(fastrand::f64())).await;
            let timeout = if hurried { self.settings.timeout.min(FIRST_TRY) } else { self.settings.timeout };
            match self.round(timeout).await {
                Ok(connection) => return connection,
                Err(error) if reminder.is_due() => warn!("waiting for NATS: {error}"),
                Err(_) => {}
            }
            hurried = !hurried;
        }
    }

    pub fn learn(&mut self, info: &ServerInfo) {
        let Some(current) = &self.last else { return };
        let members = info.connect_urls.iter().filter_map(|url| config::values::server(url).ok());
        self.discovered = members.map(|Server { host, port, .. }| Server { host, port, ..current.clone() }).collect();
        self.discovered.retain(|server| !self.settings.servers.contains(server));
    }

    /// Tries each server once, the one that was just lost last.
    async fn round(&mut self, timeout: Duration) -> Result<Connection, Error> {
        let mut servers = [&self.settings.servers[..], &self.discovered].concat();
        servers.sort_by_key(|server| Some(server) == self.last.as_ref());
        let mut failure = Error::Disconnected;
        for server in servers {
            let attempt = tokio::time::timeout(timeout, self.dial(&server)).await;
            match attempt.unwrap_or_else(|_| Err(unreachable(&server, "no greeting in time"))) {
                Ok(connection) => {
                    self.last = Some(server);
                    self.learn(&connection.info);
                    return Ok(connection);
                }
                Err(error) if !matches!(failure, Error::Refused { .. }) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn dial(&self, server: &Server) -> Result<Connection, Error> {
        let failed = |error: std::io::Error| unreachable(server, error);
        let tcp = TcpStream::connect(format!("{}:{}", server.host, server.port)).await.map_err(failed)?;
        tcp.set_nodelay(true).map_err(failed)?;
        let mut stream: Box<dyn Stream> = Box::new(tcp);
        let mut input = BytesMut::new();
        let Op::Info(info) = next_op(server, &mut stream, &mut input).await? else {
            return Err(unreachable(server, protocol::Malformed));
        };
        if info.tls_required {
            return Err(refused(server, "it requires TLS".into()));
        }
        stream.write_all(format!("CONNECT {}\r\nPING\r\n", self.login(server)).as_bytes()).await.map_err(failed)?;
        stream.flush().await.map_err(failed)?;
        let mut info = *info;
        loop {
            match next_op(server, &mut stream, &mut input).await? {
                Op::Pong => return Ok(Connection { stream, input, server: server.clone(), info }),
                Op::Info(newer) => info = *newer,
                Op::Error(text) if text.to_lowercase().contains("authorization") => {
                    let remedy = "check the user and password (NATS_USER, NATS_PASSWORD) or the token (NATS_TOKEN)";
                    return Err(refused(server, format!("{text}; {remedy}")));
                }
                Op::Error(text) => return Err(unreachable(server, text)),
                _ => {}
            }
        }
    }

    fn login(&self, server: &Server) -> serde_json::Value {
        let settings = &self.settings;
        let (user, password, token) = match (&server.user, &server.password) {
            (Some(user), Some(password)) => (Some(user.expose()), Some(password), None),
            (Some(user), None) if settings.password.is_some() => {
                (Some(user.expose()), settings.password.as_ref(), None)
            }
            (Some(token), None) => (None, None, Some(token)),
            // As in the `nats` CLI, a user without a password is a token.
            (None, _) => (settings.user.as_deref(), settings.password.as_ref(), settings.token.as_ref()),
        };
        let token = token.map(Secret::expose).or(user.filter(|_| password.is_none()));
        json!({
            "name": self.name, "lang": "rust", "version": env!("CARGO_PKG_VERSION"),
            "protocol": 1, "verbose": false, "pedantic": false, "echo": true, "headers": true, "no_responders": true,
            "user": user, "pass": password.map(Secret::expose), "auth_token": token,
        })
    }
}

async fn next_op(server: &Server, stream: &mut Box<dyn Stream>, input: &mut BytesMut) -> Result<Op, Error> {
    loop {
        let parsed = protocol::parse(input).map_err(|error| refused(server, format!("{error}; check NATS_URL")))?;
        if let Some(op) = parsed {
            return Ok(op);
        }
        if stream.read_buf(input).await.map_err(|error| unreachable(server, error))? == 0 {
            return Err(unreachable(server, "it closed the connection"));
        }
    }
}

fn unreachable(server: &Server, cause: impl ToString) -> Error {
    Error::Unreachable { server: server.to_string(), cause: cause.to_string() }
}

fn refused(server: &Server, cause: String) -> Error {
    Error::Refused { server: server.to_string(), cause }
}
