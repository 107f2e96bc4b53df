//! The `nats` CLI's context files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::Pairs;
use super::file::read_text;

/// Each field of a context, and the setting that it gives.
const FIELDS: &[(&str, &str)] = &[
    ("url", "nats_url"),
    ("user", "nats_user"),
    ("password", "nats_password"),
    ("token", "nats_token"),
    ("creds", "nats_creds"),
    ("nkey", "nats_nkey"),
    ("cert", "nats_cert"),
    ("key", "nats_key"),
    ("ca", "nats_ca"),
    ("tls_first", "tls_first"),
    ("jetstream_domain", "js_domain"),
    ("jetstream_api_prefix", "js_api_prefix"),
    ("inbox_prefix", "inbox_prefix"),
];
const FILES: &[&str] = &["creds", "nkey", "cert", "key", "ca"];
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
    let value = |field: &str| {
        let text = text(field)?;
        let at_home = text.strip_prefix("~/").zip(environment.get("HOME")).filter(|_| FILES.contains(&field));
        Some(at_home.map(|(rest, home)| format!("{home}/{rest}")).unwrap_or(text))
    };
    Ok(FIELDS.iter().filter_map(|(field, key)| Some(((*key).to_owned(), value(field)?))).collect())
}
