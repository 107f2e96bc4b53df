//! Keeps secrets out of clap's errors, which repeat the argument that they are about.

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

use crate::config::catalog::{self, Kind};
use crate::config::{HIDDEN, Setting, shown};

pub fn without_secrets(mut error: Error) -> Error {
    // Elsewhere, these hold clap's own name for an argument.
    let typed = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let Some(ContextValue::String(text)) = error.get(typed) else { return error };
    if is_flag(text) || is_slip(text, &error) {
        return error;
    }
    // A stray number may be the rest of a password, but one that is given to a flag is not.
    let safe = if typed == ContextKind::InvalidValue { shown(text) } else { HIDDEN.into() };
    if safe != *text {
        error.insert(typed, ContextValue::String(safe));
        // In place of clap's own tip, which repeats it too.
        let tip = "what you typed is hidden, as it may be a secret; a value with spaces needs quotes";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// A flag's name, with nothing stuck to it.
fn is_flag(text: &str) -> bool {
    let secrets = Setting::ALL.iter().filter(|setting| matches!(setting.row().kind, Kind::Secret | Kind::Url));
    let name = text.trim_start_matches('-');
    let mut extended = secrets.filter_map(|setting| name.strip_prefix(&catalog::flag(setting.key())));
    name != text
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte))
        && extended.all(str::is_empty)
}

/// Within two letters of what clap suggests in its place.
fn is_slip(text: &str, error: &Error) -> bool {
    let suggested = [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand, ContextKind::SuggestedValue];
    let mut suggested = suggested.into_iter().filter_map(|kind| error.get(kind)).map(ToString::to_string);
    suggested.any(|names| names.split(", ").any(|name| strsim::damerau_levenshtein(name, text) <= 2))
}
