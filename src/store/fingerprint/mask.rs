//! Drops from an error's text what differs from one occurrence of a cause to the next.

#[rustfmt::skip]
const CALENDAR: &[&str] = &[
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday",
    "Saturday", "Sunday", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
    "January", "February", "March", "April", "June", "July", "August", "September", "October", "November",
    "December", "AM", "PM",
];
/// Words after which comes a name from the program or its schema, not a value from the message.
#[rustfmt::skip]
const BEFORE_NAME: &[&str] = &[
    "field", "column", "property", "attribute", "parameter", "param", "argument", "header", "constraint", "relation",
    "table", "index", "type", "class", "method", "function", "module", "variable", "reading", "setting", "invoke",
    "because", "KeyError", "NameError", "missing", "required", "tag",
];
/// Words after which a quotation is itself a cause.
const BEFORE_CAUSE: &[&str] = &["error", "err", "reason", "message", "msg", "detail", "code", "status"];
/// What validators say after a field's quoted name.
const AFTER_NAME: &[&str] = &[" is required", " is missing", " is not defined", " must ", " object ", " failed on "];
/// Words after which a short number is an error code.
const BEFORE_CODE: &[&str] = &["code", "errno", "sqlstate", "error", "status", "statuscode", "status_code", "winerror"];
/// Words after which a number from 400 to 599 is another service's answer.
const BEFORE_STATUS: &[&str] = &["http", "returned", "responded", "answered", "response", "got", "with", "upstream"];
/// The first words of HTTP's reason phrases.
#[rustfmt::skip]
const AFTER_STATUS: &[&str] = &[
    "Bad", "Unauthorized", "Payment", "Forbidden", "Not", "Method", "Request", "Conflict", "Gone", "Precondition",
    "Unsupported", "Unprocessable", "Too", "Internal", "Service", "Gateway", "Client", "Server",
];
/// Vendors' prefixes of error codes. Any other `ABC-123` is taken for an id.
const CODE_PREFIXES: &[&str] = &["ORA-", "PLS-", "TNS-", "SQL", "ERR-", "ERR_", "PGRST", "AADSTS"];
/// Names that people number by hand. Any other `abc1` is taken for an id, as `user1` and `worker2` are.
const NUMBERED: &[&str] = &["address", "addr", "line", "street", "phone"];

/// The words that stay the same from one occurrence to the next.
pub fn mask(text: &str) -> String {
    // V8 quotes a piece of the input here, with its own quotation marks unescaped.
    let text = match text.split_once("Unexpected token") {
        Some((before, rest)) if rest.contains("is not valid JSON") => format!("{before}Unexpected token in JSON"),
        _ => without_quoted_values(text),
    };
    let mut words = words(&text).peekable();
    let (mut kept, mut before) = (String::new(), "");
    while let Some(word) = words.next() {
        if !word.is_ascii() && !word.contains('@') {
            // Scripts without spaces run words and numbers together.
            kept.extend(word.chars().filter(|c| !c.is_ascii()));
        } else if !varies(word) || is_code(before, word, words.peek().unwrap_or(&"")) || is_name(before, word) {
            kept.extend([word, " "]);
        }
        before = word;
    }
    kept
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split_whitespace()
        .filter(|piece| !is_ipv6(piece))
        .flat_map(|piece| piece.split(|c: char| !(c.is_ascii_digit() || c.is_alphabetic() || "_-.@+%".contains(c))))
        .map(|word| word.trim_matches(['.', '-']))
        .filter(|word| !word.is_empty())
}

/// Its groups may be letters only, and too short to be known for hexadecimal by themselves.
fn is_ipv6(piece: &str) -> bool {
    piece.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.,[]()".contains(&byte)) && piece.matches(':').count() > 1
}

fn is_among(list: &[&str], word: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

fn without_quoted_values(text: &str) -> String {
    let (mut kept, mut rest) = (String::with_capacity(text.len()), text);
    let mut lead = "";
    while let Some(start) = rest.find(['"', '\'']) {
        let (before, mark, inside) = (&rest[..start], &rest[start..=start], &rest[start + 1..]);
        kept.extend([before, " "]);
        rest = inside;
        if before.ends_with(char::is_alphanumeric) {
            continue; // An apostrophe.
        }
        let Some((quoted, after)) = inside.split_once(mark) else { break };
        lead = words(before).next_back().unwrap_or(lead);
        let is_key = after.starts_with(':') && before.trim_end().ends_with(['{', ',']);
        if is_key || lead.is_empty() || !is_value(lead, quoted, after) {
            kept.extend([quoted, " "]);
        }
        // In a list, what is said of the first holds for the others.
        lead = if is_key { quoted } else { lead };
        rest = after;
    }
    kept + rest
}

fn is_value(lead: &str, quoted: &str, after: &str) -> bool {
    let is_sentence = quoted.split(' ').skip(1).any(|word| word.starts_with(char::is_lowercase));
    let is_constant = quoted.contains('_') && !quoted.contains(char::is_lowercase);
    !(is_sentence
        || is_constant
        || is_among(BEFORE_NAME, lead)
        || is_among(BEFORE_CAUSE, lead)
        || AFTER_NAME.iter().any(|start| after.starts_with(start)))
}

fn is_code(before: &str, word: &str, after: &str) -> bool {
    let is_number = |text: &str| (1..=6).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_status = word.len() == 3 && is_number(word) && word.starts_with(['4', '5']);
    let is_short = word.len() <= 5 && word.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    (is_short && is_among(BEFORE_CODE, before))
        || (is_status && (is_among(BEFORE_STATUS, before) || AFTER_STATUS.contains(&after)))
        || CODE_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(is_number))
}

/// A field's name with a digit at its end.
fn is_name(before: &str, word: &str) -> bool {
    let Some(stem) = word.strip_suffix(|c: char| c.is_ascii_digit()) else { return false };
    let stem = stem.trim_end_matches('_');
    let last = stem.rfind(|c: char| !c.is_ascii_lowercase()).and_then(|start| stem.get(start..)).unwrap_or(stem);
    !stem.is_empty()
        && !varies(stem)
        && (is_among(BEFORE_NAME, before)
            || stem.starts_with("body.")
            || is_among(NUMBERED, last.trim_start_matches(['.', '_'])))
}

fn varies(word: &str) -> bool {
    if word.ends_with("Error") || word.ends_with("Exception") {
        return false;
    }
    word.contains(|c: char| c.is_ascii_digit() || c == '@') || CALENDAR.contains(&word) || is_random(word)
}

/// An id that happens to have no digit: hexadecimal, or letters whose case changes as no name's does.
fn is_random(word: &str) -> bool {
    let last = word.rsplit(['_', '-', '.']).next().unwrap_or(word).as_bytes();
    let capitals = last.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let changes = last.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count();
    let prefixed = word.len() > last.len() && word.as_bytes()[word.len() - last.len() - 1] == b'_';
    (last.len() >= 4 && last.iter().all(u8::is_ascii_hexdigit) && !["dead", "face", "feed", "added"].contains(&word))
        || (last.len() >= 8 && changes >= 1 && (capitals * 3 >= last.len() || (prefixed && capitals >= 2)))
}
