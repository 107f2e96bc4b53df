//! Text as people save it, and as people read it.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

/// Reads UTF-8, dropping a byte-order mark, or UTF-16 that starts with one.
pub fn decode(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// In Unicode's normal form C, where `u` with a combining diaeresis is `ü`.
pub fn composed(text: &str) -> Cow<'_, str> {
    icu_normalizer::ComposingNormalizerBorrowed::new_nfc().normalize(text)
}

/// Reads `1h 30m` and the like, with the lengths that the `nats` CLI gives to the units.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const FORM: &str = "a duration is a number with a unit: ms, s, m, h or d";
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    if rest.starts_with(['-', '+']) {
        return Err("a duration has no sign; take it out");
    }
    // Term by term, because humantime reads `1 5s` as 15s, and panics on a sum that only just overflows.
    let mut sum = Duration::ZERO;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let (unit, times) = match unit.to_ascii_lowercase().as_str() {
            _ if number.is_empty() => return Err(FORM),
            _ if unit == "M" => return Err("M is a month to the nats CLI; write m for minutes, or 30d for a month"),
            "" if after.starts_with(',') => return Err("each number needs a unit, and a fraction takes a point: 1.5s"),
            "" => return Err(FORM),
            "month" | "months" => ("d".into(), 30),
            "y" | "yr" | "yrs" | "year" | "years" => ("d".into(), 365),
            unit => (unit.to_owned(), 1),
        };
        let term = humantime::parse_duration(&format!("{number}{unit}")).map_err(|_| FORM)?;
        sum = term.checked_mul(times).and_then(|term| sum.checked_add(term)).ok_or("longer than 100 years")?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(sum);
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// A duration to about three digits, in units that redrive and the `nats` CLI both accept.
pub fn duration(duration: Duration) -> String {
    let trimmed = |value: f64, unit: &str| {
        let digits = if value < 10.0 { 2 } else { usize::from(value < 100.0) };
        let scale = 10f64.powi(digits as i32);
        format!("{}{unit}", (value * scale).round() / scale)
    };
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match duration.as_secs() {
        0 if duration.is_zero() => "0s".into(),
        0 if duration < Duration::from_micros(10) => format!("{}ns", duration.as_nanos()),
        0 => trimmed(duration.as_secs_f64() * 1e3, "ms"),
        1..60 => trimmed(duration.as_secs_f64(), "s"),
        s @ 60..3600 => pair(s / 60, "m", s % 60, "s"),
        s @ 3600..172_800 => pair(s / 3600, "h", s / 60 % 60, "m"),
        s => pair(s / 86_400, "d", s / 3600 % 24, "h"),
    }
}

/// A stream's `max_age`, to follow "for".
pub fn time_limit(limit: Duration) -> String {
    if limit.is_zero() { "ever".into() } else { duration(limit) }
}

/// `1 entry`, `40,000 entries`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}

/// For an error about a name that does not exist.
pub fn existing(names: Option<Vec<String>>) -> String {
    const MAX_NAMES: usize = 20;
    match names {
        None => "the ones that exist could not be listed".into(),
        Some(names) if names.is_empty() => "none exists yet".into(),
        Some(names) if names.len() > MAX_NAMES => {
            format!("these exist: {} and {} more", names[..MAX_NAMES].join(", "), names.len() - MAX_NAMES)
        }
        Some(names) => format!("these exist: {}", names.join(", ")),
    }
}

/// A rate or a ratio, to about three digits: `0.25`, `12.5`, `1,200`.
pub fn number(value: f64) -> String {
    match value.abs() {
        100.0.. => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, indicatif::HumanCount(value.abs().round() as u64))
        }
        10.0.. => ((value * 10.0).round() / 10.0).to_string(),
        _ => ((value * 100.0).round() / 100.0 + 0.0).to_string(),
    }
}

pub fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// A name as one word of a shell command.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/=".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Lines of sixteen bytes: offset, hex, and the printable ones as text.
pub fn hex_dump(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.chunks(16).enumerate().map(|(line, bytes)| {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let text: String =
            bytes.iter().map(|byte| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' }).collect();
        format!("{:08x}  {hex:<48} {text}", line * 16)
    })
}

/// The longest start of `text` that is at most `bytes` long.
pub fn clip(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|end| text.is_char_boundary(*end));
    &text[..end.unwrap_or(0)]
}

/// Text that cannot move a terminal's cursor or reorder its line: control characters are escaped.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_a_terminal(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The same JSON, with the control characters that JSON allows in strings escaped too.
pub fn harmless_json(json: String) -> String {
    let stray = |c: char| c > '~' && steers_a_terminal(c);
    if !json.contains(stray) {
        return json;
    }
    json.chars().map(|c| if stray(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn steers_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_well() {
        let shown =
            [0, 250, 1500, 30_000, 90_000, 7_200_000, 604_800_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(shown, ["0s", "250ms", "1.5s", "30s", "1m30s", "2h", "7d"]);
    }

    #[test]
    fn a_duration_is_the_sum_of_its_terms_and_never_overflows() {
        for (text, millis) in [("0", 0), ("1h30m", 5_400_000), ("1.5s 250 ms", 1750), ("2H 1MIN 5S", 7_265_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for wrong in ["", "5", "1h30", "1é2s", "1 5s", "1. 5s", "1,5s", "-1s", "1h30M", "18446744073709551615s1000ms"]
        {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn long_units_are_those_of_the_nats_cli() {
        for (text, days) in [("1D", 1), ("2W", 14), ("1w", 7), ("1month", 30), ("1y", 365), ("2Y1d", 731)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(days * 86_400)), "{text}");
        }
    }

    #[test]
    fn escapes_never_pass() {
        assert_eq!(harmless("a\x1b[2J\u{9b}é\n"), "a\\u{1b}[2J\\u{9b}é\\n");
    }
}
