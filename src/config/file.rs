//! Reads the TOML file into strings.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::Pairs;
use super::text_file::read_text;

/// A table's name is copied into each of its keys, so a small file could otherwise fill the memory.
pub(super) const MAX_KEY_BYTES: usize = 256;

pub fn read(path: &Path) -> Result<Pairs, String> {
    parse(&read_text(path)?)
}

pub(super) fn parse(text: &str) -> Result<Pairs, String> {
    // The parser's own report quotes the line, which may hold a password.
    let table = DeTable::parse(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        format!("line {line}: {}; write settings as in: timeout = \"30s\"", error.message())
    })?;
    let mut pairs = Pairs::new();
    flatten("", table.get_ref(), text, &mut pairs)?;
    Ok(pairs)
}

fn flatten(prefix: &str, table: &DeTable<'_>, text: &str, pairs: &mut Pairs) -> Result<(), String> {
    for (key, value) in table {
        let key = format!("{prefix}{}", key.get_ref());
        if key.len() > MAX_KEY_BYTES {
            return Err(format!("a key is longer than {MAX_KEY_BYTES} bytes; check the path"));
        }
        match value.get_ref() {
            // `url` under `[nats]` can only mean `nats_url`.
            DeValue::Table(inner) => flatten(&format!("{key}_"), inner, text, pairs)?,
            _ => drop(pairs.insert(key, as_typed(value, text))),
        }
    }
    Ok(())
}

fn as_typed(value: &Spanned<DeValue<'_>>, text: &str) -> String {
    match value.get_ref() {
        DeValue::String(string) => string.to_string(),
        DeValue::Array(items) => items.iter().map(|item| as_typed(item, text)).collect::<Vec<_>>().join(","),
        _ => text.get(value.span()).unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_as_typed() {
        let pairs = parse("consumer = 2031\nnats_password = 1.50\nreject_status = [400, 422]").unwrap();
        assert_eq!(pairs["consumer"], "2031");
        assert_eq!(pairs["nats_password"], "1.50");
        assert_eq!(pairs["reject_status"], "400,422");
    }

    #[test]
    fn a_table_is_a_prefix() {
        assert_eq!(parse("[nats]\nurl = \"x\"").unwrap()["nats_url"], "x");
    }

    #[test]
    fn a_syntax_error_names_the_line_but_not_the_value() {
        let problem = parse("stream = \"A\"\nnats_password = hunter2").unwrap_err();
        assert!(problem.contains("line 2") && !problem.contains("hunter2"), "{problem}");
    }
}
