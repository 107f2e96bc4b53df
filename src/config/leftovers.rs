//! What env files, templates and editors leave in a value: quotes, comments, placeholders, invisible characters.
//!
//! Only blanks at the ends are dropped. The rest is named and never mended, since a wrong guess at a consumer's
//! name would process a stream again.

use super::catalog::{self, Kind, Setting};
use super::invalid::Invalid;
use super::keys::holds_a_key;
use super::redact::redacted;

const QUOTES: [char; 10] = ['"', '\'', '`', '“', '”', '„', '‘', '’', '«', '»'];
const COMMENT: &str = "a comment became part of the value; put it on a line of its own";
const PLACEHOLDERS: [&str; 4] = ["${", "$(", "{{", "{%"];
/// What templates write for a value that is missing.
const NOTHING: [&str; 8] = ["null", "NULL", "nil", "None", "undefined", "~", "<nil>", "<no value>"];

/// What it means that a setting's parser accepted a value with a leftover.
#[derive(PartialEq)]
enum Trust {
    /// The value is good: the parser knows every form, or has opened the file.
    Parser,
    /// It names something on the server, which allows odd names. It may be used, but not created.
    Server,
    /// Nothing: the parser takes nearly any text.
    Nobody,
}

fn trust(setting: Setting) -> Trust {
    use Setting::*;
    match setting {
        Stream | Consumer | Consumers | Filter | NatsUser => Trust::Server,
        NatsUrl | JsDomain | JsApiPrefix | InboxPrefix | Namespace | App | AppHost | AppPath | HealthPath
        | ContentType | AdminAddr | ConsoleHost => Trust::Nobody,
        _ => Trust::Parser,
    }
}

/// A setting's text without the blanks that cannot be part of it.
pub(super) fn trimmed(setting: Setting, text: &str) -> &str {
    match (setting.row().kind, trust(setting)) {
        (Kind::Secret, _) => text.trim_end_matches(['\r', '\n']),
        (_, Trust::Server) => text.trim_ascii(),
        _ => trim(text),
    }
}

pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c))
}

/// Why a setting is likely not what was meant, and what to do. It tells nothing of a secret.
pub(super) fn leftover(setting: Setting, text: &str) -> Option<&'static str> {
    use Setting::*;
    match setting {
        _ if setting.row().kind == Kind::Secret || holds_a_key(text) => None,
        Exec => None,
        Stream | Consumer => find(text).or(text.contains([',', ';']).then_some("it looks like a list; give one name")),
        Filter | JsApiPrefix | InboxPrefix => {
            // A subject may start like a variable: `$KV.bucket.>`.
            let subjects = text.split(',').map(str::trim);
            let mut plain = subjects.map(|one| one.strip_prefix('$').filter(|rest| is_system(rest)).unwrap_or(one));
            plain.find_map(find).or(text.contains(';').then_some("it looks like a list; put commas between the items"))
        }
        // A login or a query holds secrets, in which any sign may be meant.
        NatsUrl | App | AppPath | HealthPath => {
            let url = split_login(text).0;
            find(url.split('?').next().unwrap_or_default()).or(has_comment(&url).then_some(COMMENT))
        }
        _ => find(text),
    }
}

fn is_system(subject: &str) -> bool {
    subject
        .split_once('.')
        .is_some_and(|(first, _)| first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)))
}

/// A URL without its `user:password@`, and that login.
fn split_login(url: &str) -> (String, &str) {
    let Some((before, host)) = url.rsplit_once('@') else { return (url.into(), "") };
    let (scheme, login) = before.split_at(before.find("://").map_or(0, |at| at + 3));
    (format!("{scheme}{host}"), login)
}

/// A name that looks damaged is used if it exists. Created, it would be a second consumer of the same messages.
pub fn refuse_leftover(setting: Setting, text: &str, outcome: &str) -> Result<(), Invalid> {
    let Some(why) = leftover(setting, text) else { return Ok(()) };
    let (variable, text) = (catalog::variable(setting.key()), redacted(setting, text));
    Err(Invalid::one(format!("{outcome}; {variable} is {text:?}: {why}")))
}

/// The leftover for which a value is refused although it parses.
pub(super) fn refusal(setting: Setting, text: &str) -> Option<&'static str> {
    leftover(setting, text).filter(|_| trust(setting) == Trust::Nobody)
}

/// For a value that is used in spite of its looks.
pub(super) fn warning(setting: Setting, spelling: &str, text: &str) -> Option<String> {
    let check = "is used as it is; check that no quotes, blanks, comment or placeholder were left in it";
    match setting.row().kind {
        // A user without a password is a token.
        kind if kind == Kind::Secret || setting == Setting::NatsUser => {
            return looks_unfinished(text).then(|| format!("{spelling} {check}"));
        }
        Kind::Url if split_login(text).1.split([':', '@']).any(looks_unfinished) => {
            return Some(format!("the login in {spelling} {check}"));
        }
        _ => {}
    }
    let why = leftover(setting, text).filter(|_| trust(setting) == Trust::Server)?;
    Some(format!("{spelling} is {:?}: {why}", redacted(setting, text)))
}

pub(super) fn find(text: &str) -> Option<&'static str> {
    let items = || text.split(',').map(str::trim);
    let closes_a_quote = |quote: char| text.ends_with(quote) && text.matches(quote).count() % 2 == 1;
    if has_comment(text) {
        Some(COMMENT)
    } else if NOTHING.contains(&text) || text.contains("<no value>") {
        Some("a template wrote that for a missing value; give the value, or leave the setting empty")
    } else if items().any(has_placeholder) {
        Some("a placeholder was not filled in; define what it names, or write the value itself")
    } else if items().any(|item| item.starts_with(QUOTES)) || QUOTES.into_iter().any(closes_a_quote) {
        Some("quotes became part of the value, as with `docker --env-file`; take them out")
    } else if text.contains(|c: char| is_invisible(c) || (c.is_whitespace() && !c.is_ascii())) {
        Some("it has an invisible character, as pasted text may; type it again")
    } else {
        None
    }
}

fn has_comment(text: &str) -> bool {
    text.starts_with('#') || text.contains(" #") || text.contains("\t#")
}

fn has_placeholder(item: &str) -> bool {
    let variable = |(at, _): (usize, &str)| {
        let (before, name) = (&item[..at], &item[at + 1..]);
        // Some HTTP APIs have paths such as `/$batch`.
        let in_a_path = before.ends_with('/') && !before.ends_with("//");
        name.starts_with(|c: char| c.is_ascii_uppercase() || (c.is_ascii_lowercase() && !in_a_path))
    };
    // systemd's `%i` has one letter, where a percent-encoded byte has two digits.
    let specifier = |rest: &str| {
        let mut chars = rest.chars();
        chars.next().is_some_and(|c| c.is_ascii_alphabetic()) && !chars.next().is_some_and(char::is_alphanumeric)
    };
    PLACEHOLDERS.iter().any(|start| item.contains(start))
        || item.match_indices('$').any(variable)
        || item.split('%').skip(1).any(specifier)
}

/// A random secret may hold any sign, so only the shape of the whole counts.
fn looks_unfinished(secret: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    (secret.starts_with(QUOTES) && secret.ends_with(QUOTES))
        || trim(secret) != secret
        || secret.contains(" #")
        || NOTHING.contains(&secret)
        || PLACEHOLDERS.iter().any(|start| secret.starts_with(start))
        || secret.strip_prefix('$').is_some_and(is_variable)
}

/// The byte-order mark, the soft hyphen, and the marks of zero width or of direction.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_only_resemble_a_leftover_pass() {
        for (setting, text) in [
            (Setting::Filter, "$KV.prices.>,$O.files.>"),
            (Setting::JsApiPrefix, "$JS.hub.API"),
            (Setting::AppPath, "/odata/$batch/caf%C3%A9/{subject}"),
            (Setting::App, "http://127.0.0.1/in?token=a$Bc%i'"),
            (Setting::ContentType, "text/plain; charset=\"utf-8\""),
            (Setting::AdminAddr, "[fe80::1%eth0]:9464"),
            (Setting::NatsUrl, "nats://worker:$UP\"${x}%i@one:4222,nats://two"),
            (Setting::Consumer, "nullable#2-請求"),
            (Setting::NatsPassword, "\"${x}\""),
        ] {
            assert_eq!(leftover(setting, text), None, "{text}");
        }
    }

    #[test]
    fn a_leftover_is_found_beside_what_may_be_meant() {
        for (setting, text, cause) in [
            (Setting::App, "http://127.0.0.1/in?token=a # ours", "comment"),
            (Setting::NatsUrl, "'worker:a@one:4222'", "quotes"),
            (Setting::NatsUrl, "$HOST.svc:4222", "placeholder"),
            (Setting::NatsUrl, "nats://worker:a@$host", "placeholder"),
            (Setting::Consumer, "billing-$env", "placeholder"),
            (Setting::Consumer, "billing,shipping", "list"),
            (Setting::Filter, "$KV.$BUCKET.>", "placeholder"),
            (Setting::Filter, "orders.new;orders.paid", "commas"),
        ] {
            assert!(leftover(setting, text).is_some_and(|why| why.contains(cause)), "{text}");
        }
        assert!(warning(Setting::NatsUrl, "NATS_URL", "nats://worker:${PASSWORD}@one").is_some());
    }
}
