//! Has async-nats open one connection to one server.
//!
//! Left to reconnect by itself, it would send what it had queued meanwhile, and a late "delete
//! message 7" could reach a re-created stream. So each connection gets a client of its own.

use std::error::Error as StdError;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_nats::{Auth, AuthError, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerError};
use tokio::sync::mpsc;

use crate::config::{self, Server};
use crate::nats::Error;
use crate::nats::connection::login::login;
use crate::nats::connection::{Open, failure, tls};

/// async-nats gives a connection up at the third ping without an answer.
const PING_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Opened {
    pub client: async_nats::Client,
    pub events: mpsc::UnboundedReceiver<Event>,
}

/// async-nats loads the system's roots even when it is given others, and fails with these words if any is unreadable.
const BAD_SYSTEM_ROOTS: &str = "could not load platform certs";

impl Open for Opened {
    async fn open(settings: &config::Nats, name: &str, server: &Server, timeout: Duration) -> Result<Self, Error> {
        let server = &Server { tls: tls::is_wanted(settings, server), ..server.clone() };
        let url = format!("{server}{}", if server.websocket { &server.path } else { "" });
        let (sender, events) = mpsc::unbounded_channel();
        let options = || options(settings, server, timeout, sender.clone()).name(name);
        let secured = match server.tls {
            true => {
                options().tls_client_config(tls::client_config(settings).map_err(|why| failure::refused(server, why))?)
            }
            false => options().tls_optional(),
        };
        let client = match (secured.connect(&url).await, &settings.ca) {
            (Err(error), Some(ca)) if error.to_string().contains(BAD_SYSTEM_ROOTS) => {
                let options = options().add_root_certificates(ca.clone());
                match settings.cert.clone().zip(settings.key.clone()) {
                    Some((cert, key)) => options.add_client_certificate(cert, key).connect(&url).await,
                    None => options.connect(&url).await,
                }
            }
            (connected, _) => connected,
        };
        Ok(Self { client: client.map_err(|error| explain(settings, server, &error))?, events })
    }
}

fn options(
    settings: &config::Nats,
    server: &Server,
    timeout: Duration,
    events: mpsc::UnboundedSender<Event>,
) -> ConnectOptions {
    let options = logging_in_once(settings, server)
        .connection_timeout(timeout)
        // An answer that is still arriving counts as silence, so it must have the time of a request.
        .ping_interval(PING_EVERY.max(settings.timeout / 3))
        // Callers limit what they have under way. To wait for room here would change its order.
        .client_capacity(1 << 20)
        .ignore_discovered_servers()
        // 0 would mean no limit.
        .max_reconnects(1)
        .tls_server_name(server.certified_name())
        .event_callback(move |event| {
            let _ = events.send(event);
            std::future::ready(())
        });
    if settings.tls_first { options.tls_first() } else { options }
}

/// The one reconnect that cannot be turned off fails here, before it has logged in.
fn logging_in_once(settings: &config::Nats, server: &Server) -> ConnectOptions {
    let (settings, server, used) = (settings.clone(), server.clone(), AtomicBool::new(false));
    ConnectOptions::with_auth_callback(move |nonce| {
        let login = if used.swap(true, Relaxed) { Err(String::new()) } else { login(&settings, &server, &nonce) };
        std::future::ready(login.map_err(AuthError::new).map(|login| {
            let mut auth = Auth::new();
            (auth.username, auth.password, auth.token) = (login.user, login.password, login.token);
            (auth.jwt, auth.nkey, auth.signature) = (login.jwt, login.nkey, login.signature);
            auth
        }))
    })
}

/// In the words that the raw link has for the same failure. The crate's own would show the URL, which may hold a token.
fn explain(settings: &config::Nats, server: &Server, error: &ConnectError) -> Error {
    fn cause<T: StdError + 'static>(error: &ConnectError) -> Option<&T> {
        std::iter::successors(error.source(), |error| (*error).source()).find_map(|error| error.downcast_ref())
    }
    if let Some(error) = cause::<ServerError>(error) {
        return failure::rejected(settings, server, &text(error));
    }
    match (error.kind(), cause::<io::Error>(error), cause::<tokio_websockets::Error>(error)) {
        (ConnectErrorKind::TimedOut, ..) if server.websocket || settings.tls_first => {
            failure::unreachable(server, "no answer in time")
        }
        (ConnectErrorKind::TimedOut, ..) => failure::unreachable(server, failure::NO_GREETING),
        (ConnectErrorKind::Authentication, ..) => {
            failure::refused(server, cause::<AuthError>(error).map(ToString::to_string).unwrap_or_default())
        }
        (ConnectErrorKind::Io, Some(error), None) if error.kind() == io::ErrorKind::InvalidInput => {
            failure::not_nats(server)
        }
        (ConnectErrorKind::Tls, Some(error), _) if error.to_string().contains(BAD_SYSTEM_ROOTS) => failure::refused(
            server,
            "TLS: some of the system's root certificates cannot be read; check SSL_CERT_FILE and SSL_CERT_DIR, or set NATS_CA".into(),
        ),
        (_, Some(error), _) => tls::failed(server, error),
        (_, _, Some(error)) => failure::no_websocket(server, error),
        (ConnectErrorKind::Tls, ..) => failure::no_tls(server),
        (ConnectErrorKind::Io, ..) => failure::closed(server),
        (kind, ..) => failure::unreachable(server, kind),
    }
}

/// An `-ERR` as the server worded it.
pub(super) fn text(error: &ServerError) -> String {
    match error {
        ServerError::Other(text) => text.clone(),
        ServerError::AuthorizationViolation => "Authorization Violation".into(),
        ServerError::SlowConsumer(_) => "Slow Consumer".into(),
    }
}
