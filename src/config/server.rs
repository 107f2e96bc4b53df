//! A NATS server's URL.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use super::keys::holds_a_key;
use super::values::{Parsed, Secret, list};

/// One NATS server.
#[derive(Clone, PartialEq, Eq)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub websocket: bool,
    /// For a WebSocket behind a proxy. It has the query too, where a gateway takes a token, so it is never shown.
    pub path: String,
    /// The name that its certificate has, if that is not `host`.
    pub certified_as: Option<String>,
    /// With no password, this is a token.
    pub user: Option<Secret>,
    pub password: Option<Secret>,
}

impl Server {
    /// The name or address that its certificate must have.
    pub fn certified_name(&self) -> &str {
        self.certified_as.as_ref().unwrap_or(&self.host).trim_matches(['[', ']'])
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = [["nats", "tls"], ["ws", "wss"]][usize::from(self.websocket)][usize::from(self.tls)];
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

/// A comma in a password or a query would make a host of one part of it, and hosts are shown.
pub(super) fn servers(text: &str) -> Parsed<Vec<Server>> {
    fn login(url: &str) -> Option<&str> {
        url.rsplit("://").next()?.rsplit_once('@').map(|(login, _)| login.trim())
    }
    let mut neighbours = text.split(',').zip(text.split(',').skip(1));
    let has_port = |url: &str| url.rsplit_once(':').is_some_and(|(_, port)| port.trim().parse::<u16>().is_ok());
    let is_whole = |url: &str| login(url).is_some() && has_port(url);
    let continues = |before: &str, url| {
        before.contains('?') || (!is_whole(before) && login(url).is_some_and(|own| Some(own) != login(before)))
    };
    if neighbours.any(|(before, url)| !url.contains("://") && !url.trim().is_empty() && continues(before, url)) {
        return Err("percent-encode any , / ? or # in a password or a query, or start each URL with its scheme".into());
    }
    list(server)(text)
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
    if holds_a_key(url.host_str().unwrap_or_default()) {
        return Err("that is a key or a JWT, which goes in NATS_CREDS, NATS_NKEY or NATS_JWT".into());
    }
    let decoded = |part: &str| Secret::from(percent_decode_str(part).decode_utf8_lossy().into_owned());
    Ok(Server {
        host: url.host_str().filter(|host| !host.is_empty()).ok_or("the URL has no host")?.to_owned(),
        port: url.port_or_known_default().unwrap_or(4222),
        tls: matches!(url.scheme(), "tls" | "wss"),
        websocket: url.scheme().starts_with("ws"),
        path: url[url::Position::BeforePath..url::Position::AfterQuery].to_owned(),
        certified_as: None,
        user: Some(url.username()).filter(|user| !user.is_empty()).map(decoded),
        password: url.password().map(decoded),
    })
}
