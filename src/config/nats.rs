//! How to reach NATS.

use std::path::PathBuf;
use std::time::Duration;

use super::catalog::{Kind, Setting};
use super::keys::holds_a_key;
use super::reader::Reader;
use super::server::{Server, servers};
use super::source::Source;
use super::supplied::{self, Supplied};
use super::user_key::UserKey;
use super::values::{self, Secret};

#[derive(Clone, Debug)]
pub struct Nats {
    pub servers: Vec<Server>,
    /// With no password, this is a token.
    pub user: Option<Secret>,
    pub password: Option<Supplied>,
    pub token: Option<Supplied>,
    pub user_key: Option<UserKey>,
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
        let mut sources = Setting::ALL.iter().filter_map(|setting| Some(&read.found(*setting)?.source));
        let context = sources.find(|source| matches!(source, Source::Context(_))).map(Source::to_string);
        let prefix = |text: &str| values::literal(text.trim_end_matches(".>").trim_end_matches('.'));
        let environment = read.environment();
        let secret = |text: &str| supplied::secret(text, environment);
        let file = |text: &str| supplied::file(text, environment);
        let nats = Self {
            servers: read.value(Setting::NatsUrl, servers),
            user: read.optional(Setting::NatsUser, values::secret),
            password: read.optional(Setting::NatsPassword, secret),
            token: read.optional(Setting::NatsToken, secret),
            user_key: UserKey::read(read),
            cert: read.optional(Setting::NatsCert, file),
            key: read.optional(Setting::NatsKey, file),
            ca: read.optional(Setting::NatsCa, file),
            tls_first: read.value(Setting::TlsFirst, values::switch),
            timeout: read.value(Setting::NatsTimeout, values::positive_duration),
            js_domain: read.optional(Setting::JsDomain, values::name),
            js_api_prefix: read.optional(Setting::JsApiPrefix, prefix),
            inbox_prefix: read.value(Setting::InboxPrefix, prefix),
            context,
        };
        if read.found(Setting::NatsCert).is_some() != read.found(Setting::NatsKey).is_some() {
            read.report("NATS_CERT and NATS_KEY go together; set both");
        }
        if read.found(Setting::JsDomain).is_some() && read.found(Setting::JsApiPrefix).is_some() {
            read.report("REDRIVE_JS_DOMAIN and REDRIVE_JS_API_PREFIX are both set; keep one");
        }
        if environment.get("NATS_SOCKS_PROXY").is_some_and(|proxy| !proxy.is_empty()) {
            read.report("NATS_SOCKS_PROXY is set, but redrive cannot use a proxy; unset it, and give NATS_URL an address that needs none, such as a tunnel's");
        }
        refuse_stray_keys(read);
        nats
    }

    pub fn api_prefix(&self) -> String {
        let of_domain = self.js_domain.as_ref().map(|domain| format!("$JS.{domain}.API"));
        self.js_api_prefix.clone().or(of_domain).unwrap_or_else(|| "$JS.API".into())
    }
}

/// A key would pass for the name of a stream or a domain, and from there reach the logs.
fn refuse_stray_keys(read: &mut Reader<'_>) {
    use Setting::{App, AppPath, HealthPath, NatsCa, NatsCert, NatsCreds, NatsKey, NatsNkey, NatsUser};
    // These may have a key or a token in them on purpose, or are paths, which have their own error.
    let exempt = [NatsUser, NatsCreds, NatsNkey, App, AppPath, HealthPath, NatsCa, NatsCert, NatsKey];
    let others = Setting::ALL.iter().filter(|setting| setting.row().kind == Kind::Text && !exempt.contains(setting));
    for &setting in others {
        if let Some(found) = read.found(setting).filter(|found| holds_a_key(&found.text)) {
            let spelling = &found.spelling;
            read.report(format!("{spelling} holds a key or a JWT; those go in NATS_CREDS, NATS_NKEY or NATS_JWT"));
        }
    }
}
