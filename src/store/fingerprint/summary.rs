//! Finds the part of an error body that says what went wrong.
//!
//! Frameworks wrap it in JSON, HTML and stack traces, and only the first
//! kibibyte of that is kept, so nothing here may count on seeing the end.

use serde_json::{Map, Value};

use super::mask::mask;

/// JSON fields that hold a cause, the most specific first.
#[rustfmt::skip]
const CAUSES: &[&str] = &[
    "detail", "details", "errors", "message", "msg", "defaultMessage", "error_description", "description", "reason",
    "error", "err", "title", "exception",
];
/// JSON fields that hold an error code, as text or as a number.
const CODES: &[&str] = &["code", "errorCode", "error_code", "errno", "sqlState", "sqlstate"];
/// JSON fields that say where in the input the cause is.
const PLACES: &[&str] = &["loc", "field", "param", "instancePath"];
/// JSON fields that differ from request to request.
const NOISE: &[&str] =
    &["timestamp", "time", "path", "instance", "input", "id", "requestId", "request_id", "traceId", "trace_id"];
const BOILERPLATE: &[&str] =
    &["Whitelabel Error Page", "This application has no explicit mapping", "No message available"];
const MAX_LINES: usize = 3;
/// An imported or forged error may be of any length, and the work here grows faster than the text.
const LONGEST: usize = 4096;

/// One line of text.
pub fn error_summary(error: &str) -> String {
    let error = crate::util::text::clip(error, LONGEST).trim();
    let summary = match error.as_bytes().first() {
        Some(b'{' | b'[' | b'"') => parse_clipped(error).map(|json| from_json(&json)),
        Some(b'<') => Some(from_text(&without_markup(error))),
        _ => None,
    };
    let summary = summary.filter(|summary| !summary.is_empty()).unwrap_or_else(|| from_text(error));
    summary.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn from_text(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.trim().is_empty() && !BOILERPLATE.iter().any(|start| line.trim().starts_with(start)));
    if text.starts_with("Traceback (most recent call last)") {
        // Python names the exception last. If that was cut off, the innermost frame is the best there is.
        let exception = lines.clone().rfind(|line| !line.starts_with([' ', '\t']) && !line.starts_with("Traceback"));
        let frame = lines.clone().rfind(|line| line.trim_start().starts_with("File ") && line.contains(", in "));
        return match (exception, frame) {
            (Some(exception), _) => exception.to_owned(),
            (None, frame) => format!("Traceback, cut off before the exception: {}", frame.unwrap_or_default()),
        };
    }
    let is_frame = |line: &&str| line.starts_with("at ") || line.starts_with("goroutine ");
    lines.map(str::trim).take_while(|line| !is_frame(line)).take(MAX_LINES).collect::<Vec<_>>().join(" ")
}

fn from_json(json: &Value) -> String {
    match json {
        Value::String(text) => from_text(text),
        Value::Array(items) => join(items.iter().take(MAX_LINES).map(from_json), "; "),
        Value::Object(fields) => from_fields(fields),
        _ => String::new(),
    }
}

fn from_fields(fields: &Map<String, Value>) -> String {
    // Spring Boot puts the stack trace before the message, which the clip then takes.
    let trace = ["trace", "stack"].iter().find_map(|name| fields.get(*name)?.as_str()).map(from_text);
    let mut causes: Vec<String> = Vec::new();
    for cause in trace.into_iter().chain(CAUSES.iter().filter_map(|name| fields.get(*name)).map(from_json)) {
        if !cause.is_empty() && !causes.iter().any(|earlier| earlier.contains(&cause)) {
            causes.push(cause);
        }
    }
    match CODES.iter().find_map(|name| fields.get(*name)) {
        Some(Value::String(code)) if !code.is_empty() => causes.push(format!("code {code}")),
        // A number alone says too little to hide the other fields.
        Some(Value::Number(code)) if !causes.is_empty() => causes.push(format!("code {code}")),
        _ => {}
    }
    if causes.is_empty() {
        let shown = |value: &Value| if value.is_number() { value.to_string() } else { from_json(value) };
        let others = fields.iter().filter(|(name, _)| !NOISE.contains(&name.as_str()));
        return join(others.map(|(name, value)| format!("{name}: {}", shown(value))), ", ");
    }
    if causes.len() > 1 {
        causes.retain(|cause| !["Internal Server Error", "Bad Request"].contains(&cause.as_str()));
    }
    let place = PLACES.iter().find_map(|name| fields.get(*name)).map(|place| match place {
        Value::Array(steps) => join(steps.iter().map(from_json), "."),
        other => from_json(other),
    });
    join(place.into_iter().chain([causes.join("; ")]), ": ")
}

fn join(pieces: impl Iterator<Item = String>, separator: &str) -> String {
    pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join(separator)
}

/// Parses JSON that may stop anywhere, by closing what is open.
fn parse_clipped(text: &str) -> Option<Value> {
    let (mut open, mut in_string, mut escaped) = (String::new(), false, false);
    let mut last_comma = None;
    for (index, c) in text.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' if in_string => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' => open.insert(0, '}'),
            '[' => open.insert(0, ']'),
            '}' | ']' if !open.is_empty() => drop(open.remove(0)),
            ',' => last_comma = Some((index, open.clone())),
            _ => {}
        }
    }
    let closed = format!("{}{}{open}", &text[..text.len() - usize::from(escaped)], if in_string { "\"" } else { "" });
    let shortened = || last_comma.and_then(|(end, open)| serde_json::from_str(&format!("{}{open}", &text[..end])).ok());
    serde_json::from_str(&closed).ok().or_else(shortened)
}

/// A page's visible text, a line for each block. The title stands in when no text was reached.
fn without_markup(html: &str) -> String {
    let (mut text, mut title) = (String::new(), "");
    for piece in html.split('<').skip(1) {
        let (tag, content) = piece.split_once('>').unwrap_or((piece, ""));
        match tag.split_whitespace().next().unwrap_or_default().trim_end_matches('/').to_ascii_lowercase().as_str() {
            "title" => title = content,
            "style" | "script" => {}
            "b" | "i" | "a" | "em" | "code" | "span" | "/b" | "/i" | "/a" | "/em" | "/code" | "/span" => {
                text.push_str(content)
            }
            _ => text.extend(["\n", content]),
        }
    }
    #[rustfmt::skip]
    let entities = [
        ("&nbsp;", " "), ("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&#x27;", "'"), ("&amp;", "&"),
    ];
    let text = if text.trim().is_empty() { title } else { text.trim() };
    let text = entities.iter().fold(text.to_owned(), |text, (entity, plain)| text.replace(entity, plain));
    // Spring Boot's page has the time on a line of its own.
    let is_time = |line: &str| {
        line.len() < 40
            && line.matches(':').count() == 2
            && line.ends_with(|c: char| c.is_ascii_digit())
            && mask(line).len() <= 6
    };
    text.lines().filter(|line| !is_time(line)).collect::<Vec<_>>().join("\n")
}
