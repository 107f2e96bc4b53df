//! The `nats` CLI's context files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::catalog::Setting;
use super::redact::shown_path;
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
    ("user_jwt", Setting::NatsJwt),
    ("user_seed", Setting::NatsSeed),
    ("cert", Setting::NatsCert),
    ("key", Setting::NatsKey),
    ("ca", Setting::NatsCa),
    ("tls_first", Setting::TlsFirst),
    ("jetstream_domain", Setting::JsDomain),
    ("jetstream_api_prefix", Setting::JsApiPrefix),
    ("inbox_prefix", Setting::InboxPrefix),
];
/// The fields that redrive cannot follow, and what to do instead.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("nsc", "set NATS_URL and NATS_CREDS instead"),
    ("socks_proxy", "set NATS_URL to an address that needs no proxy, such as a tunnel's"),
    ("windows_cert_store", "export the certificate, and set NATS_URL, NATS_CERT and NATS_KEY instead"),
    ("jetstream_event_prefix", "it hears advisories only on $JS.EVENT, so use a context without that field"),
];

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
    let path = find(name, environment)?;
    read_text(&path).and_then(|text| parse(&text)).map_err(|why| format!("{}: {why}", path.display()))
}

fn find(name: &str, environment: &Pairs) -> Result<PathBuf, String> {
    let folder = folder(environment).map(|folder| folder.join("context"));
    let saved = folder.as_ref().map(|folder| folder.join(format!("{name}.json")));
    saved.into_iter().chain([Path::new(name).into()]).find(|path| path.is_file()).ok_or_else(|| {
        let name = shown_path(name);
        match folder {
            Some(folder) => {
                format!("{name:?} is no file, nor a context in {}; see `nats context ls`", folder.display())
            }
            None => format!("{name:?} is no file, and HOME is not set; set it, or give the context's path"),
        }
    })
}

fn parse(text: &str) -> Result<Pairs, String> {
    let fields: Map<String, Value> =
        serde_json::from_str(text).map_err(|error| format!("it is not a JSON object (line {})", error.line()))?;
    let mut pairs = Pairs::new();
    for (field, value) in fields {
        // Go reads a field's name in any case.
        let field = field.to_ascii_lowercase();
        let text = match value {
            Value::Null | Value::Bool(false) => continue,
            Value::String(text) if text.is_empty() => continue,
            Value::String(text) if field == "jetstream_event_prefix" && text == "$JS.EVENT" => continue,
            Value::String(text) => Some(text),
            Value::Bool(true) => Some("true".into()),
            _ => None,
        };
        if let Some((_, remedy)) = UNSUPPORTED.iter().find(|(name, _)| *name == field) {
            return Err(format!("it uses {field}, which redrive cannot; {remedy}"));
        }
        if let Some((_, setting)) = FIELDS.iter().find(|(name, _)| *name == field) {
            pairs.insert(setting.key().into(), text.ok_or_else(|| format!("{field} is not text; put it in quotes"))?);
        }
    }
    // The CLI does not look at the keys of a context that has a user and a password.
    if [Setting::NatsUser, Setting::NatsPassword].iter().all(|setting| pairs.contains_key(setting.key())) {
        for key in [Setting::NatsCreds, Setting::NatsNkey, Setting::NatsJwt, Setting::NatsSeed] {
            pairs.remove(key.key());
        }
    }
    Ok(pairs)
}
