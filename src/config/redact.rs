//! Keeps secrets out of `redrive config` and out of errors.

use super::catalog::{Kind, Setting};
use super::values;

/// A setting's text with its secrets hidden.
pub fn redacted(setting: Setting, text: &str) -> String {
    let kind = setting.row().kind;
    let hide_credentials = |url: &str| match url.rsplit_once('@') {
        Some((before, host)) => match before.split_once("://") {
            Some((scheme, _)) => format!("{scheme}://***@{host}"),
            None => format!("***@{host}"),
        },
        None => url.to_owned(),
    };
    match kind {
        _ if kind == Kind::Secret || values::holds_a_seed(text) => "***".into(),
        // A comma may be part of a password, unless another URL follows it.
        Kind::Url if text.split(',').all(|url| url.contains("://")) => {
            text.split(',').map(hide_credentials).collect::<Vec<_>>().join(",")
        }
        _ => match hide_credentials(text).split_once('?') {
            // A query may carry a token.
            Some((path, _)) if path.contains('/') => format!("{path}?***"),
            _ => hide_credentials(text),
        },
    }
}
