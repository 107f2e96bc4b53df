//! How to reach NATS.

use std::path::PathBuf;
use std::time::Duration;

use super::catalog::Setting;
use super::reader::Reader;
use super::server::{Server, server};
use super::source::Source;
use super::values::{self, Secret, list, secret};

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
        let mut sources = Setting::ALL.iter().filter_map(|setting| Some(&read.found(*setting)?.source));
        let context = sources.find(|source| matches!(source, Source::Context(_))).map(Source::to_string);
        let prefix = |text: &str| values::literal(text.trim_end_matches(".>").trim_end_matches('.'));
        let nats = Self {
            servers: read.value(Setting::NatsUrl, list(server)),
            user: read.optional(Setting::NatsUser, values::text),
            password: read.optional(Setting::NatsPassword, secret),
            token: read.optional(Setting::NatsToken, secret),
            creds: key_or_file(read, Setting::NatsCreds),
            nkey: key_or_file(read, Setting::NatsNkey),
            cert: read.optional(Setting::NatsCert, values::file),
            key: read.optional(Setting::NatsKey, values::file),
            ca: read.optional(Setting::NatsCa, values::file),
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
        nats
    }

    pub fn api_prefix(&self) -> String {
        let of_domain = self.js_domain.as_ref().map(|domain| format!("$JS.{domain}.API"));
        self.js_api_prefix.clone().or(of_domain).unwrap_or_else(|| "$JS.API".into())
    }
}

fn key_or_file(read: &mut Reader<'_>, setting: Setting) -> Option<Secret> {
    let found = read.found(setting)?;
    if values::holds_a_seed(&found.text) {
        return read.optional(setting, secret);
    }
    // The usual report quotes the value, and a damaged seed still gives away a secret.
    if found.text.trim_start_matches(['"', '\'', ' ']).starts_with("SU") && values::file(&found.text).is_err() {
        read.report(format!("{} is neither a file nor a whole seed; give one, without quotes", found.spelling));
        return None;
    }
    read.optional(setting, |text| values::file(text).and(secret(text)))
}
