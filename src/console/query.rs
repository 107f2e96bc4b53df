//! A URL's query: the CLI's selection flags, under the same names.

use std::collections::BTreeMap;

use crate::config::values::{self, Parsed};
use crate::config::{Invalid, Scope};
use crate::dlq::Selection;
use crate::message::Time;
use crate::util::text::shell_word;

const FLAGS: [&str; 9] = ["stream", "consumer", "subject", "reason", "group", "error", "since", "until", "limit"];
const OTHERS: [&str; 3] = ["entries", "window", "republish"];

pub struct Query {
    values: BTreeMap<String, String>,
    /// The console's own, which a query can only narrow.
    within: Scope,
}

impl Query {
    pub fn parse(query: &str, within: &Scope) -> Result<Self, Invalid> {
        let mut values = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            if values.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(Invalid::one(format!("{name:?} is given twice; give it once")));
            }
        }
        for (name, own) in [("stream", &within.stream), ("consumer", &within.consumer)] {
            if let Some(own) = own {
                values.entry(name.into()).or_insert_with(|| own.clone());
            }
        }
        Ok(Self { values, within: within.clone() })
    }

    /// Where a page starts. Any other call leaves it in, and so refuses it.
    pub fn take_after(&mut self) -> Result<u64, Invalid> {
        let after = self.get("after", |text| text.parse().map_err(|_| "give an entry's number".into()))?;
        self.values.remove("after");
        Ok(after.unwrap_or(0))
    }

    pub fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, Invalid> {
        self.values
            .get(name)
            .map(|text| parse(text).map_err(|why| Invalid::one(format!("{name} is {text:?}: {why}"))))
            .transpose()
    }

    pub fn selection(&self) -> Result<Selection, Invalid> {
        // Ignoring a mistyped filter would widen what is deleted.
        if let Some(name) = self.values.keys().find(|name| !FLAGS.iter().chain(&OTHERS).any(|known| known == name)) {
            return Err(Invalid::one(format!("there is no filter {name:?}; there are entries, {}", FLAGS.join(", "))));
        }
        let scope = Scope { stream: self.get("stream", values::name)?, consumer: self.get("consumer", values::name)? };
        if !self.within.includes(scope.stream.as_deref().unwrap_or("*"), scope.consumer.as_deref().unwrap_or("*")) {
            return Err(Invalid::one(format!("this console shows only {}", self.within)));
        }
        let number = |text: &str| text.parse::<u64>().map_err(|_| "give a whole number".to_owned());
        let numbers = |text: &str| text.split(',').map(|one| number(one.trim())).collect();
        Ok(Selection {
            entries: self.get("entries", numbers)?.unwrap_or_default(),
            scope,
            subject: self.get("subject", values::pattern)?,
            reason: self.get("reason", str::parse)?,
            group: self.get("group", values::text)?,
            error: self.get("error", values::text)?,
            since: self.get("since", Time::parse_loosely)?,
            until: self.get("until", Time::parse_loosely)?,
            limit: self.get("limit", number)?,
            after: 0,
        })
    }

    /// The same selection, as arguments of a `dlq` command.
    pub fn arguments(&self) -> String {
        let entries = self
            .values
            .get("entries")
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(|number| shell_word(number.trim()));
        let flags = FLAGS.iter().filter_map(|name| Some(format!("--{name}={}", shell_word(self.values.get(*name)?))));
        entries.chain(flags).map(|word| format!(" {word}")).collect()
    }
}
