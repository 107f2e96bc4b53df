//! One parser for each kind of value. An error says what is wrong; the caller adds a good example.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::redact::HIDDEN;
use super::scope::Scope;
use super::text_file::{MAX_FILE_BYTES, TOO_LARGE};
use crate::message::subject;
use crate::util::text::parse_duration;

pub type Parsed<T> = Result<T, String>;

const PLACEHOLDERS: [&str; 3] = ["subject", "stream", "consumer"];

/// Text that no log or error can show by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

pub fn secret(text: &str) -> Parsed<Secret> {
    Ok(Secret(text.to_owned()))
}

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

/// Text that fits in an HTTP header.
pub fn header_text(text: &str) -> Parsed<String> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Ok(text.to_owned());
    }
    Err("an HTTP header takes only printable ASCII".into())
}

pub fn name(text: &str) -> Parsed<String> {
    if subject::is_name(text) && !text.contains(['/', '\\']) {
        return Ok(text.to_owned());
    }
    Err("a name has at most 255 bytes, and no space, dot, slash, * or >".into())
}

pub fn pattern(text: &str) -> Parsed<String> {
    subject::is_pattern(text).then(|| text.to_owned()).ok_or_else(|| "not a NATS subject".into())
}

pub fn literal(text: &str) -> Parsed<String> {
    subject::is_literal(text).then(|| text.to_owned()).ok_or_else(|| "not a NATS subject without wildcards".into())
}

pub fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
        Some((_, value)) => Ok(*value),
        None => Err(format!("must be one of {}", choices.iter().map(|c| c.0).collect::<Vec<_>>().join(", "))),
    }
}

pub fn number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Parsed<u32> {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn list<T>(item: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Vec<T>> {
    move |text| {
        let items = text.split(',').map(str::trim).filter(|text| !text.is_empty());
        let one = |text: &str| {
            let words = || text.split(|c: char| c.is_whitespace() || c == ';').filter(|word| !word.is_empty());
            item(text).map_err(|why| match words().count() > 1 && words().all(|word| item(word).is_ok()) {
                true => "put commas between the items".into(),
                false => why,
            })
        };
        let items = items.map(one).collect::<Parsed<Vec<T>>>()?;
        if items.is_empty() { Err("the list is empty".into()) } else { Ok(items) }
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);
    let duration = parse_duration(text)?;
    if duration <= MAX_DURATION { Ok(duration) } else { Err("longer than 100 years".into()) }
}

/// Whether a list of waits, such as `0,5s`, could be one wait with a decimal comma.
pub(super) fn may_have_a_decimal_comma(text: &str) -> bool {
    text.contains(',') && duration(&text.replace(',', ".")).is_ok()
}

/// `1s 5s` would be read as one wait of six seconds.
pub fn waits(text: &str) -> Parsed<Vec<Duration>> {
    if may_have_a_decimal_comma(text) && !text.starts_with("0,") {
        return Err("each wait needs a unit, and a fraction takes a point: 0.5s".into());
    }
    list(|item| match item.split_whitespace().skip(1).any(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
        true => Err("put commas between the waits".into()),
        false => duration(item),
    })(text)
}

/// A stream's `max_age`, where zero is none.
pub fn max_age(text: &str) -> Parsed<Option<Duration>> {
    match duration(text)? {
        Duration::ZERO => Ok(None),
        age if age < Duration::from_millis(100) => Err("the server takes no age under 100ms".into()),
        age => Ok(Some(age)),
    }
}

pub fn positive_duration(text: &str) -> Parsed<Duration> {
    let duration = duration(text)?;
    if duration.is_zero() { Err("must be longer than zero".into()) } else { Ok(duration) }
}

pub fn size(text: &str) -> Parsed<u64> {
    match text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()) {
        Ok(bytes) if (1024..1 << 60).contains(&bytes) => Ok(bytes),
        Ok(_) => Err("must be at least 1KiB and less than 1EiB".into()),
        Err(_) => Err("a size is a number with a unit: KiB, MiB or GiB".into()),
    }
}

/// A rate such as `100/s`, as the time between two messages.
pub fn rate(text: &str) -> Parsed<Duration> {
    const FORM: &str = "a rate is a count, a slash and s, m or h, of at least one a day";
    let (count, per) = text.split_once('/').ok_or(FORM)?;
    let count: f64 = count.trim().parse().map_err(|_| FORM)?;
    let per = per.trim();
    let per = if per.starts_with(char::is_alphabetic) { duration(&format!("1{per}")) } else { duration(per) }?;
    let gap = Duration::try_from_secs_f64(per.as_secs_f64() / count).ok();
    gap.filter(|gap| !gap.is_zero() && gap.as_secs() <= 86_400).ok_or_else(|| FORM.into())
}

pub fn statuses(text: &str) -> Parsed<Vec<u16>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    list(|text| Ok(number(300..=599)(text)? as u16))(text)
}

pub fn http_path(text: &str) -> Parsed<String> {
    let filled = PLACEHOLDERS.iter().fold(text.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), "x"));
    if !text.starts_with('/') || filled.parse::<hyper::http::uri::PathAndQuery>().is_err() {
        return Err("a path starts with / and has no spaces".into());
    }
    match filled.contains(['{', '}']) {
        true => Err("the only placeholders are {subject}, {stream} and {consumer}".into()),
        false => Ok(text.to_owned()),
    }
}

/// Fills in a path's `{stream}` and `{consumer}`.
pub fn with_names(path: &str, scope: &Scope) -> String {
    const NOT_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~');
    let [stream, consumer] = scope.names().map(|name| utf8_percent_encode(name, NOT_IN_SEGMENT).to_string());
    path.replace("{stream}", &stream).replace("{consumer}", &consumer)
}

/// `STREAM/consumer`.
pub fn consumer(text: &str) -> Parsed<(String, String)> {
    let (stream, consumer) = text.split_once('/').ok_or("each consumer is its stream, a slash and its name")?;
    Ok((name(stream.trim())?, name(consumer.trim())?))
}

pub fn http_url(text: &str) -> Parsed<Url> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    Url::parse(&text).ok().filter(|url| url.scheme() == "http").ok_or_else(|| "not an http:// URL".into())
}

/// Where the app listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AppAddress {
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
    /// The same, given as `tcp://`, for lines.
    PlainTcp(String),
}

impl fmt::Display for AppAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(authority) => write!(f, "http://{authority}"),
            Self::PlainTcp(authority) => write!(f, "tcp://{authority}"),
        }
    }
}

/// The app's address, and the path in its URL.
pub fn app(text: &str) -> Parsed<(AppAddress, String)> {
    let text = text.trim();
    if let Some(path) = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
        return match std::os::unix::net::SocketAddr::from_pathname(path) {
            Ok(_) if !path.is_empty() => Ok((AppAddress::Unix(path.into()), "/".into())),
            _ => Err("a socket's path has from 1 to about 100 bytes".into()),
        };
    }
    if let Some(authority) = text.strip_prefix("tcp://") {
        let is_plain = |url: &Url| url.port().is_some() && url.username().is_empty() && url.path().len() <= 1;
        Url::parse(text).ok().filter(is_plain).ok_or("tcp:// takes a host and a port, and no more")?;
        return Ok((AppAddress::PlainTcp(authority.trim_end_matches('/').into()), "/".into()));
    }
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http");
    if text.starts_with("http://") && url.as_ref().is_none_or(|url| url.authority().contains(['{', '}'])) {
        return Err("its host or its port is not valid; a placeholder goes in the path".into());
    }
    let url =
        url.ok_or("must start with unix:// or http://, or for lines tcp:// (the app is local, so there is no https)")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("credentials go in REDRIVE_APP_TOKEN, not in the URL".into());
    }
    let authority = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    let path = url[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
    let path =
        PLACEHOLDERS.iter().fold(path, |path, name| path.replace(&format!("%7B{name}%7D"), &format!("{{{name}}}")));
    Ok((AppAddress::Tcp(authority), http_path(&path)?))
}

pub fn file(text: &str) -> Parsed<PathBuf> {
    match std::fs::File::open(text).and_then(|file| file.metadata()) {
        Ok(metadata) if metadata.len() > MAX_FILE_BYTES => Err(TOO_LARGE.into()),
        Ok(_) => Ok(text.into()),
        Err(error) => Err(format!("cannot read that file: {error}")),
    }
}

/// Whether this is a key itself, or a file's whole content, where a path was expected.
pub fn holds_a_seed(text: &str) -> bool {
    let is_seed = |word: &str| {
        word.starts_with('S')
            && word.len() > 50
            && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
    };
    text.contains("-----BEGIN") || text.split_whitespace().any(is_seed)
}

/// `host:port`, where no host means every interface.
pub fn listen_address(text: &str) -> Parsed<String> {
    match text.trim().rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains('/')) {
        Some(("", port)) => Ok(format!("0.0.0.0:{port}")),
        Some(_) => Ok(text.trim().to_owned()),
        None => Err("an address is a host, a colon and a port".into()),
    }
}

/// A host's name, with a port or without.
pub fn authority(text: &str) -> Parsed<String> {
    let authority = text.parse::<hyper::http::uri::Authority>().ok().filter(|_| !text.contains('@'));
    authority.map(|_| text.to_owned()).ok_or_else(|| "give a host's name, and perhaps a port, without http://".into())
}

/// A host's name, also out of a URL.
pub fn host(text: &str) -> Parsed<String> {
    let uri = text.parse::<hyper::Uri>().ok();
    uri.as_ref().and_then(|uri| uri.host()).map(str::to_owned).ok_or_else(|| "not a host name".into())
}
