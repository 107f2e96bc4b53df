//! The `nats` CLI's context files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::catalog::Setting;
use super::source::Pairs;
use super::text_file::read_text;

/// Each field of a context, and the setting that it gives.
const FIELDS: &[(&str, Setting)] = &[
    ("url", Setting::NatsUrl),
    ("user", Setting::NatsUser),
    ("password", Setting::NatsPassword),
    ("token", Setting::NatsToken),
    ("creds", Setting::NatsCreds),
    ("nkey", Setting::NatsNkey),
    ("cert", Setting::NatsCert),
    ("key", Setting::NatsKey),
    ("ca", Setting::NatsCa),
    ("tls_first", Setting::TlsFirst),
    ("jetstream_domain", Setting::JsDomain),
    ("jetstream_api_prefix", Setting::JsApiPrefix),
    ("inbox_prefix", Setting::InboxPrefix),
];
/// In these, `~/` is the home folder.
const PATHS: &[Setting] =
    &[Setting::NatsCreds, Setting::NatsNkey, Setting::NatsCert, Setting::NatsKey, Setting::NatsCa];
const UNSUPPORTED: &[&str] = &["nsc", "user_jwt", "user_seed", "socks_proxy", "windows_cert_store"];

fn folder(environment: &Pairs) -> Option<PathBuf> {
    let set = |name| environment.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(set("XDG_CONFIG_HOME").or_else(|| Some(set("HOME")?.join(".config")))?.join("nats"))
}

/// The one that `nats context select` chose.
pub fn selected(environment: &Pairs) -> Option<String> {
    let name = read_text(&folder(environment)?.join("context.txt")).ok()?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// `name` may also be a file's path.
pub fn read(name: &str, environment: &Pairs) -> Result<Pairs, String> {
    let path = match Path::new(name).is_file() {
        true => name.into(),
        false => folder(environment).ok_or("HOME is not set")?.join(format!("context/{name}.json")),
    };
    let text = read_text(&path).map_err(|why| format!("{}: {why}, or see `nats context ls`", path.display()))?;
    let fields: Map<String, Value> = serde_json::from_str(&text)
        .map_err(|error| format!("{} is not a JSON object (line {})", path.display(), error.line()))?;
    let text = |field: &str| match fields.get(field)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Bool(true) => Some("true".into()),
        _ => None,
    };
    if let Some(field) = UNSUPPORTED.iter().find(|field| text(field).is_some()) {
        return Err(format!("it uses {field}, which redrive cannot; set NATS_URL and NATS_CREDS instead"));
    }
    let pair = |&(field, setting): &(&str, Setting)| {
        let text = text(field)?;
        let at_home = text.strip_prefix("~/").zip(environment.get("HOME")).filter(|_| PATHS.contains(&setting));
        Some((setting.key().to_owned(), at_home.map(|(rest, home)| format!("{home}/{rest}")).unwrap_or(text)))
    };
    Ok(FIELDS.iter().filter_map(pair).collect())
}
