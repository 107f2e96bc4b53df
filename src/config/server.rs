//! A NATS server's URL.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use super::values::{Parsed, Secret};

/// One NATS server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub websocket: bool,
    /// For a WebSocket behind a proxy.
    pub path: String,
    /// The name that its certificate has, if that is not `host`.
    pub certified_as: Option<String>,
    /// With no password, this is a token.
    pub user: Option<Secret>,
    pub password: Option<Secret>,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = [["nats", "tls"], ["ws", "wss"]][usize::from(self.websocket)][usize::from(self.tls)];
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

pub fn server(text: &str) -> Parsed<Server> {
    if text.matches("://").count() > 1 {
        return Err("put commas between the URLs".into());
    }
    let text = if text.contains("://") { text.to_owned() } else { format!("nats://{text}") };
    let url = Url::parse(&text).map_err(|error| format!("{error} (percent-encode any , / ? or # in a password)"))?;
    if !["nats", "tls", "ws", "wss"].contains(&url.scheme()) {
        return Err("must start with nats://, tls://, ws:// or wss://".into());
    }
    if url[url::Position::BeforePath..].contains('@') {
        return Err("percent-encode any , / ? or # in a password".into());
    }
    let decoded = |part: &str| Secret::from(percent_decode_str(part).decode_utf8_lossy().into_owned());
    Ok(Server {
        host: url.host_str().filter(|host| !host.is_empty()).ok_or("the URL has no host")?.to_owned(),
        port: url.port_or_known_default().unwrap_or(4222),
        tls: matches!(url.scheme(), "tls" | "wss"),
        websocket: url.scheme().starts_with("ws"),
        path: url.path().to_owned(),
        certified_as: None,
        user: Some(url.username()).filter(|user| !user.is_empty()).map(decoded),
        password: url.password().map(decoded),
    })
}
