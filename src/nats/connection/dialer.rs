//! Goes round the servers until one takes the connection.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_nats::ServerInfo;
use tracing::warn;

use super::failure;
use super::login::{Login, login};
use crate::config::{self, Server};
use crate::nats::Error;
use crate::util::{LogThrottle, RetryPolicy};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// A silent server must not keep the client from the others for long, so every other round allows only this.
const HURRIED_TRY: Duration = Duration::from_secs(2);

/// Repeats a first connection until a server is there and has room.
/// A refusal is a mistake in the settings, and waiting would only hide it.
pub async fn wait_for_server<T, F: Future<Output = Result<T, Error>>>(connect: impl Fn() -> F) -> Result<T, Error> {
    let throttle = LogThrottle::default();
    let waits = |error: &Error| {
        let waits = matches!(error, Error::Unreachable { .. } | Error::TooManyConnections { .. });
        if waits && throttle.is_due() {
            warn!("waiting for NATS: {error}");
        }
        waits
    };
    RetryPolicy::every(2 * BETWEEN_ROUNDS).with_jitter().run(connect, waits).await
}

/// A connection that has logged in.
pub trait Open: Sized {
    /// Each of the server's addresses gets the whole `timeout`.
    fn open(
        settings: &config::Nats,
        name: &str,
        server: &Server,
        timeout: Duration,
    ) -> impl Future<Output = Result<Self, Error>> + Send;
}

#[derive(Clone)]
pub struct Dialer {
    settings: config::Nats,
    name: String,
    /// The cluster's other members, as the server last listed them.
    discovered: Vec<Server>,
    /// The server that took the last connection, and the login that it took.
    last: Option<(Server, Option<Login>)>,
}

impl Dialer {
    pub fn new(settings: &config::Nats, name: &str) -> Self {
        let mut settings = settings.clone();
        fastrand::shuffle(&mut settings.servers);
        Self { settings, name: name.to_owned(), discovered: Vec::new(), last: None }
    }

    pub fn settings(&self) -> &config::Nats {
        &self.settings
    }

    pub fn server(&self) -> Option<&Server> {
        self.last.as_ref().map(|(server, _)| server)
    }

    pub fn login(&self) -> Option<&Login> {
        self.last.as_ref()?.1.as_ref()
    }

    /// Tries each server once. A dialer's clone begins with the server that is known to answer.
    pub async fn first<T: Open>(&mut self) -> Result<T, Error> {
        let opened = self.round(self.settings.timeout, false).await?;
        Ok(self.remember(opened))
    }

    /// The jitter keeps a fleet of sidecars from arriving all at once.
    pub async fn again<T: Open>(&mut self) -> T {
        let (throttle, mut was_refused) = (LogThrottle::default(), false);
        let failed = |error: &Error| {
            // A server that is back but refuses needs someone to act, so that is told at once.
            let is_news = !was_refused && !matches!(error, Error::Unreachable { .. });
            was_refused |= is_news;
            if throttle.is_due() || is_news {
                warn!("waiting for NATS: {error}");
            }
        };
        let (hurried, timeout) = (AtomicBool::new(true), self.settings.timeout);
        let round = || self.round(if hurried.fetch_not(Relaxed) { timeout.min(HURRIED_TRY) } else { timeout }, true);
        tokio::time::sleep(BETWEEN_ROUNDS.mul_f64(fastrand::f64())).await;
        let opened = RetryPolicy::every(BETWEEN_ROUNDS).with_jitter().until_ok(round, failed).await;
        self.remember(opened)
    }

    fn remember<T>(&mut self, (server, opened): (Server, T)) -> T {
        let login = login(&self.settings, &server, b"").ok();
        self.last = Some((server, login));
        opened
    }

    /// Whether a file now holds other credentials. A JWT has its permissions in it.
    pub fn has_new_login(&self) -> bool {
        let Some((server, used)) = &self.last else { return false };
        login(&self.settings, server, b"").is_ok_and(|now| Some(now) != *used)
    }

    pub fn learn(&mut self, info: &ServerInfo) {
        let Some(current) = self.server() else { return };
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

    /// The last server comes last if it was `lost`, and otherwise first.
    async fn round<T: Open>(&self, timeout: Duration, lost: bool) -> Result<(Server, T), Error> {
        let mut servers = [&self.settings.servers[..], &self.discovered].concat();
        servers.sort_by_key(|server| (Some(server) == self.server()) == lost);
        let mut failure = Error::Disconnected;
        for server in servers {
            match T::open(&self.settings, &self.name, &server, timeout).await {
                Ok(opened) => return Ok((server, opened)),
                Err(error) => failure = failure::both(failure, error),
            }
        }
        Err(failure)
    }
}
