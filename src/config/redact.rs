//! Keeps secrets out of `redrive config` and out of errors.
//!
//! A password has no shape, and may be in any variable. So text that was not understood is not repeated, unless it is
//! plainly a path or a number.

use std::path::Path;

use super::catalog::{Kind, Setting};
use super::keys::holds_a_key;

pub const HIDDEN: &str = "***";
const FILE_ENDINGS: &[&str] = &[".creds", ".nk", ".jwt", ".pem", ".crt", ".key", ".toml", ".json", ".txt"];

/// What may be shown of a setting's text that was accepted.
pub fn redacted(setting: Setting, text: &str) -> String {
    let shown = match setting {
        _ if setting.row().kind == Kind::Secret => return HIDDEN.into(),
        Setting::NatsCreds | Setting::NatsNkey if !text.starts_with("env://") => return shown_path(text),
        Setting::NatsUrl => text.split(',').map(without_login_or_query).collect::<Vec<_>>().join(","),
        _ => without_login_or_query(text),
    };
    if holds_a_key(&shown) { HIDDEN.into() } else { shown }
}

/// What may be shown of a setting's text that was refused.
pub(super) fn refused(setting: Setting, text: &str) -> String {
    match setting.row().kind {
        Kind::Secret | Kind::Url => HIDDEN.into(),
        _ => shown(text),
    }
}

/// What may be shown of text that was not understood.
pub fn shown(text: &str) -> String {
    shown_if(text, |text| is_numbers(text) || is_path(text))
}

/// What may be shown of text that was meant to be a path.
pub fn shown_path(path: impl AsRef<Path>) -> String {
    shown_if(&path.as_ref().to_string_lossy(), is_path)
}

/// The quotes and spaces around it always show, since they are often the mistake.
fn shown_if(text: &str, is_plain: impl Fn(&str) -> bool) -> String {
    let inner = text.trim_matches(|c: char| c.is_whitespace() || ['"', '\''].contains(&c));
    if inner.is_empty() || is_plain(inner) { text.into() } else { text.replacen(inner, HIDDEN, 1) }
}

/// As in `30`, `1.5GiB` or `1s 5s`.
fn is_numbers(text: &str) -> bool {
    text.split([' ', ',', '.', '-', '/']).all(|word| {
        let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
        word.len() - unit.len() <= 5 && unit.len() <= 3 && unit.bytes().all(|byte| byte.is_ascii_alphabetic())
    }) && text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit())
}

/// It exists, starts in a folder that does, or ends as a file's name does.
fn is_path(text: &str) -> bool {
    let text = text.strip_prefix("file://").unwrap_or(text);
    let is_folder = |folder: &Path| folder.parent().is_some() && (folder.is_dir() || folder == Path::new("~"));
    let looks_so =
        Path::new(text).ancestors().any(is_folder) || FILE_ENDINGS.iter().any(|ending| text.ends_with(ending));
    let has_only_a_path = text.chars().all(|c| c.is_alphanumeric() || "/._-~${}".contains(c)) && !holds_a_key(text);
    Path::new(text).exists() || (looks_so && has_only_a_path)
}

fn without_login_or_query(url: &str) -> String {
    let url = match url.find(['?', '#']) {
        Some(end) => format!("{}{HIDDEN}", &url[..=end]),
        None => url.to_owned(),
    };
    let Some((login, host)) = url.rsplit_once('@') else { return url };
    match login.split_once("://") {
        Some((scheme, _)) => format!("{scheme}://{HIDDEN}@{host}"),
        None => format!("{HIDDEN}@{host}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_or_a_number_is_repeated() {
        for text in ["30", "-1", "1s 5s", "\"1.5GiB\"\r", "100/s", "/etc/no/such", "~/a", "$HOME/a.nk", "gone.creds"] {
            assert_eq!(shown(text), text);
        }
        for text in ["hunter2", "007700", "abc", "/hunter2", "hun/ter2", "30s A=b", "/etc/a.creds PASSWORD=b"] {
            assert_eq!(shown(text), HIDDEN);
        }
        assert_eq!(shown("'hunter2'\r"), "'***'\r");
    }
}
