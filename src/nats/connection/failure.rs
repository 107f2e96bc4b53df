//! Why a connection could not be opened. A refusal is a mistake in the settings; the others may pass.

use super::login;
use crate::config::{self, Server};
use crate::nats::Error;

/// A server that says nothing may be waiting for another protocol.
pub const NO_GREETING: &str =
    "no greeting in time (handshake_first needs REDRIVE_TLS_FIRST, and a WebSocket port ws:// or wss://)";

pub fn unreachable(server: &Server, cause: impl ToString) -> Error {
    Error::Unreachable { server: server.to_string(), cause: cause.to_string() }
}

pub fn refused(server: &Server, cause: String) -> Error {
    Error::Refused { server: server.to_string(), cause }
}

pub fn closed(server: &Server) -> Error {
    unreachable(server, "it closed the connection")
}

pub fn not_nats(server: &Server) -> Error {
    refused(server, "it does not speak the NATS protocol; check NATS_URL".into())
}

pub fn no_tls(server: &Server) -> Error {
    refused(server, "it does not offer TLS; use nats://, without NATS_CA and NATS_CERT".into())
}

/// The server answered the login with `-ERR` and this text.
pub fn rejected(settings: &config::Nats, server: &Server, text: &str) -> Error {
    let words = text.to_lowercase();
    if words.contains("connections exceeded") {
        Error::TooManyConnections { server: server.to_string(), cause: text.to_owned() }
    } else if words.contains("auth") && !words.contains("timeout") {
        refused(server, format!("{text}; {}", login::remedy(settings, server)))
    } else {
        unreachable(server, text)
    }
}

pub fn no_websocket(server: &Server, error: &tokio_websockets::Error) -> Error {
    use tokio_websockets::Error::Upgrade;
    use tokio_websockets::upgrade::Error::DidNotSwitchProtocols;
    match error {
        // A proxy answers so while the server behind it is starting.
        Upgrade(DidNotSwitchProtocols(status @ 500..)) => unreachable(server, format!("status {status}")),
        _ => refused(
            server,
            format!("{error}; check that NATS_URL names its WebSocket port, with wss:// if that has TLS"),
        ),
    }
}

/// A refusal says most, and then a server that is full. Short of those, every server that was tried is named.
pub fn both(earlier: Error, later: Error) -> Error {
    match (earlier, later) {
        (refusal @ Error::Refused { .. }, _) => refusal,
        (full @ Error::TooManyConnections { .. }, Error::Unreachable { .. }) => full,
        (Error::Unreachable { server, cause }, Error::Unreachable { server: next, cause: why }) if server != next => {
            Error::Unreachable { server, cause: format!("{cause}; nor {next}: {why}") }
        }
        (_, later) => later,
    }
}
