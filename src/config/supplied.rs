//! The `nats` CLI's ways to name a file or a value: `~` and `$VAR` in a path, `file://`, `env://` and `data:`.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::redact::shown_path;
use super::source::Pairs;
use super::text_file::read_text;
use super::values::{self, Parsed, Secret};

/// A part of a login.
#[derive(Clone, Debug)]
pub enum Supplied {
    Value(Secret),
    File(PathBuf),
}

impl Supplied {
    /// A file is read at every call, so that it can be rotated.
    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Value(value) => Ok(value.expose().to_owned()),
            Self::File(path) => match read_text(path) {
                Ok(text) => Ok(without_line_end(&text)),
                Err(why) => Err(format!("{}: {why}", shown_path(path))),
            },
        }
    }
}

/// A password or a token: the text itself, unless it names another place.
pub fn secret(text: &str, environment: &Pairs) -> Parsed<Supplied> {
    named(text, environment).unwrap_or_else(|| Ok(Supplied::Value(text.to_owned().into())))
}

/// Credentials, a seed or a JWT: as [`secret`], but text that is none of them is a path.
pub fn key(text: &str, environment: &Pairs) -> Parsed<Supplied> {
    let text = &expanded(text, environment);
    if let Some(named) = named(text, environment) {
        return named;
    }
    if !Path::new(text).exists() && (values::holds_a_seed(text) || text.trim_start().starts_with("eyJ")) {
        return Ok(Supplied::Value(text.clone().into()));
    }
    let neither = |why| format!("{why}; give a file's path, or its whole content without quotes or base64");
    values::file(text).map(Supplied::File).map_err(neither)
}

/// A certificate or its key, which can only be in a file.
pub fn file(text: &str, environment: &Pairs) -> Parsed<PathBuf> {
    let path = expanded(after(text, "file://").unwrap_or(text), environment);
    values::file(&path).map_err(|why| format!("{why}; give a file's path, not its content, env:// or data:"))
}

/// What the text names, if it starts with one of the CLI's schemes.
fn named(text: &str, environment: &Pairs) -> Option<Parsed<Supplied>> {
    let value = |text: String| Supplied::Value(without_line_end(&text).into());
    if let Some(scheme) = ["nsc://", "op://"].into_iter().find(|scheme| after(text, scheme).is_some()) {
        return Some(Err(format!(
            "redrive cannot look up {scheme}; save the secret in a file, and name it by file://"
        )));
    }
    if let Some(path) = after(text, "file://") {
        return Some(values::file(&expanded(path, environment)).map(Supplied::File));
    }
    if let Some(name) = after(text, "env://") {
        return Some(variable(name, environment).map(value));
    }
    let (header, data) = after(text, "data:")?.split_once(',')?;
    header.split(';').any(|part| part.trim() == "base64").then(|| {
        let text = BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).ok().map(String::from_utf8);
        text.and_then(Result::ok).map(value).ok_or_else(|| "what follows data:;base64, is not text in base64".into())
    })
}

fn variable(name: &str, environment: &Pairs) -> Parsed<String> {
    environment.get(name).filter(|value| !value.is_empty()).cloned().ok_or_else(|| {
        // `env://$PASSWORD` in a shell puts the secret where its name should be.
        let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        format!("env:// names {}, which is empty or not set; set it", if is_name { name } else { "a variable" })
    })
}

/// As in a shell, a variable that is not set is empty. A file that really has such a name is left alone.
fn expanded(path: &str, environment: &Pairs) -> String {
    if Path::new(path).exists() {
        return path.to_owned();
    }
    let variable = |name: &str| Some(environment.get(name).map_or("", String::as_str));
    let path = shellexpand::env_with_context_no_errors(path, variable);
    shellexpand::tilde_with_context(&path, || environment.get("HOME")).into_owned()
}

fn after<'a>(text: &'a str, scheme: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(scheme.len())?;
    start.eq_ignore_ascii_case(scheme).then_some(rest)
}

fn without_line_end(text: &str) -> String {
    text.trim_end_matches(['\r', '\n']).to_owned()
}
