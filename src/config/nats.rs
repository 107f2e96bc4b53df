//! How to reach NATS.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::Reader;
use super::catalog::SETTINGS;
use super::values::{self, Parsed, Secret, list, secret};

#[derive(Clone, Debug)]
pub struct Nats {
    pub servers: Vec<Server>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    /// Each is a file's path, or its content.
    pub creds: Option<Secret>,
    pub nkey: Option<Secret>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub tls_first: bool,
    pub timeout: Duration,
    pub js_domain: Option<String>,
    pub js_api_prefix: Option<String>,
    pub inbox_prefix: String,
    /// The `nats` context that gave some of these, as `context <name>`.
    pub context: Option<String>,
}

impl Nats {
    pub(super) fn read(read: &mut Reader<'_>) -> Self {
        let sources = SETTINGS.iter().filter_map(|setting| Some(&read.sources.get(setting.key)?.source));
        let context = sources.filter(|source| source.starts_with("context ")).min().cloned();
        let prefix = |text: &str| values::literal(text.trim_end_matches(".>").trim_end_matches('.'));
        let nats = Self {
            servers: read.value("nats_url", list(server)),
            user: read.optional("nats_user", values::text),
            password: read.optional("nats_password", secret),
            token: read.optional("nats_token", secret),
            creds: key_or_file(read, "nats_creds"),
            nkey: key_or_file(read, "nats_nkey"),
            cert: read.optional("nats_cert", values::file),
            key: read.optional("nats_key", values::file),
            ca: read.optional("nats_ca", values::file),
            tls_first: read.value("tls_first", values::switch),
            timeout: read.value("nats_timeout", values::positive_duration),
            js_domain: read.optional("js_domain", values::name),
            js_api_prefix: read.optional("js_api_prefix", prefix),
            inbox_prefix: read.value("inbox_prefix", prefix),
            context,
        };
        let is_set = |key| read.sources.get(key).is_some();
        let clashes = [
            (is_set("nats_cert") != is_set("nats_key"), "NATS_CERT and NATS_KEY go together; set both"),
            (
                is_set("js_domain") && is_set("js_api_prefix"),
                "REDRIVE_JS_DOMAIN and REDRIVE_JS_API_PREFIX are both set; keep one",
            ),
        ];
        read.refuse(clashes);
        nats
    }

    pub fn api_prefix(&self) -> String {
        let of_domain = self.js_domain.as_ref().map(|domain| format!("$JS.{domain}.API"));
        self.js_api_prefix.clone().or(of_domain).unwrap_or_else(|| "$JS.API".into())
    }
}

fn key_or_file(read: &mut Reader<'_>, key: &str) -> Option<Secret> {
    let found = read.sources.get(key)?;
    if values::holds_a_seed(&found.text) {
        return read.optional(key, secret);
    }
    // The usual report quotes the value, and a damaged seed is still most of a secret.
    if found.text.trim_start_matches(['"', '\'', ' ']).starts_with("SU") && values::file(&found.text).is_err() {
        read.problems.push(format!("{} is neither a file nor a whole seed; give one, without quotes", found.spelling));
        return None;
    }
    read.optional(key, |text| values::file(text).and(secret(text)))
}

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
