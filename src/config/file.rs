//! Reads the TOML file into strings.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::Pairs;
use super::text_file::read_text;

/// A table's name is copied into each of its keys, so a small file could otherwise fill the memory.
pub(super) const MAX_KEY_BYTES: usize = 256;

/// Each takes two of the 1,000 consumers that a server allows on the stream of advisories, and all share one thread.
pub const MAX_CONSUMERS: usize = 256;

#[derive(Debug, Default)]
pub struct File {
    pub pairs: Pairs,
    pub consumers: Vec<Entry>,
}

/// One of `[[consumers]]`.
#[derive(Debug)]
pub struct Entry {
    pub line: usize,
    pub values: Vec<Value>,
}

#[derive(Debug)]
pub struct Value {
    pub key: String,
    pub text: String,
    pub line: usize,
}

pub fn read(path: &Path) -> Result<File, String> {
    parse(&read_text(path)?)
}

pub(super) fn parse(text: &str) -> Result<File, String> {
    let document = Document { text, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
    // The parser's own report quotes the line, which may hold a password.
    let table = DeTable::parse(text).map_err(|error| {
        let line = document.line(error.span().map_or(0, |span| span.start));
        format!("line {line}: {}; write settings as in: timeout = \"30s\"", error.message())
    })?;
    let (mut table, mut values) = (table.into_inner(), Vec::new());
    let has_tables =
        |value: &DeValue<'_>| value.as_array().is_some_and(|items| items.iter().any(|it| it.get_ref().is_table()));
    let is_misnamed = |name: &str, value: &DeValue<'_>| match name {
        "consumers" => value.is_table(),
        other => other == "consumer" && (value.is_table() || has_tables(value)),
    };
    if let Some((name, _)) = table.iter().find(|(name, value)| is_misnamed(name.get_ref(), value.get_ref())) {
        return Err(format!("line {}: begin each consumer with [[consumers]]", document.line(name.span().start)));
    }
    let entries =
        table.get("consumers").filter(|value| has_tables(value.get_ref())).and_then(|value| value.get_ref().as_array());
    let consumers = match entries {
        Some(entries) if entries.len() > MAX_CONSUMERS => return Err(too_many(entries.len())),
        Some(entries) => entries.iter().map(|entry| document.entry(entry)).collect::<Result<_, _>>()?,
        None => Vec::new(),
    };
    if !consumers.is_empty() {
        table.remove("consumers");
    }
    document.flatten("", &table, &mut values)?;
    Ok(File { pairs: values.into_iter().map(|value| (value.key, value.text)).collect(), consumers })
}

pub(super) fn too_many(consumers: usize) -> String {
    format!("one process serves at most {MAX_CONSUMERS} consumers, not {consumers}; share them among several")
}

struct Document<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Document<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    fn entry(&self, entry: &Spanned<DeValue<'_>>) -> Result<Entry, String> {
        let (line, mut values) = (self.line(entry.span().start), Vec::new());
        let table = entry.get_ref().as_table();
        self.flatten(
            "",
            table.ok_or(format!("line {line}: give consumers as names or as tables, not both"))?,
            &mut values,
        )?;
        Ok(Entry { line, values })
    }

    fn flatten(&self, prefix: &str, table: &DeTable<'_>, values: &mut Vec<Value>) -> Result<(), String> {
        for (key, value) in table {
            let (line, key) = (self.line(key.span().start), format!("{prefix}{}", key.get_ref()));
            if key.len() > MAX_KEY_BYTES {
                return Err(format!("a key is longer than {MAX_KEY_BYTES} bytes; check the path"));
            }
            match value.get_ref() {
                // `url` under `[nats]` can only mean `nats_url`.
                DeValue::Table(inner) => self.flatten(&format!("{key}_"), inner, values)?,
                _ => values.push(Value { key, text: as_typed(value, self.text), line }),
            }
        }
        Ok(())
    }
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
        let pairs = parse("consumer = 2031\nnats_password = 1.50\nreject_status = [400, 422]").unwrap().pairs;
        assert_eq!(pairs["consumer"], "2031");
        assert_eq!(pairs["nats_password"], "1.50");
        assert_eq!(pairs["reject_status"], "400,422");
    }

    #[test]
    fn a_table_is_a_prefix() {
        assert_eq!(parse("[nats]\nurl = \"x\"").unwrap().pairs["nats_url"], "x");
    }

    #[test]
    fn a_syntax_error_names_the_line_but_not_the_value() {
        let problem = parse("stream = \"A\"\nnats_password = hunter2").unwrap_err();
        assert!(problem.contains("line 2") && !problem.contains("hunter2"), "{problem}");
    }
}
