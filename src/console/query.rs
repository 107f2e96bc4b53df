//! A URL's query: the CLI's selection flags, under the same names.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::values::{self, Parsed};
use crate::config::{Invalid, Scope};
use crate::dlq::Selection;
use crate::message::{Origin, Time};
use crate::util::text::shell_word;

#[derive(Clone, Copy)]
enum Param {
    Stream,
    Consumer,
    Id,
    Sequence,
    Subject,
    Key,
    Reason,
    Group,
    Error,
    Contains,
    Where,
    Since,
    Until,
    Limit,
    Entries,
    Window,
    Republish,
    After,
}

impl Param {
    /// Those that are flags of a `dlq` command.
    const FLAGS: [Self; 14] = [
        Self::Stream,
        Self::Consumer,
        Self::Id,
        Self::Sequence,
        Self::Subject,
        Self::Key,
        Self::Reason,
        Self::Group,
        Self::Error,
        Self::Contains,
        Self::Where,
        Self::Since,
        Self::Until,
        Self::Limit,
    ];
    /// The rest that may come with a selection.
    const OTHERS: [Self; 3] = [Self::Entries, Self::Window, Self::Republish];

    fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Consumer => "consumer",
            Self::Id => "id",
            Self::Sequence => "sequence",
            Self::Subject => "subject",
            Self::Key => "key",
            Self::Reason => "reason",
            Self::Group => "group",
            Self::Error => "error",
            Self::Contains => "contains",
            Self::Where => "where",
            Self::Since => "since",
            Self::Until => "until",
            Self::Limit => "limit",
            Self::Entries => "entries",
            Self::Window => "window",
            Self::Republish => "republish",
            Self::After => "after",
        }
    }
}

#[derive(Clone)]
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
        for (param, own) in [(Param::Stream, &within.stream), (Param::Consumer, &within.consumer)] {
            if let Some(own) = own {
                values.entry(param.name().into()).or_insert_with(|| own.clone());
            }
        }
        Ok(Self { values, within: within.clone() })
    }

    /// Where a page starts. Any other call leaves it in, and so refuses it.
    pub fn take_after(&mut self) -> Result<u64, Invalid> {
        let after = self.get(Param::After, |text| text.parse().map_err(|_| "give an entry's number".into()))?;
        self.values.remove(Param::After.name());
        Ok(after.unwrap_or(0))
    }

    pub fn window(&self) -> Result<Option<Duration>, Invalid> {
        self.get(Param::Window, values::positive_duration)
    }

    pub fn republish(&self) -> Result<bool, Invalid> {
        Ok(self.get(Param::Republish, values::switch)?.unwrap_or(false))
    }

    fn get<T>(&self, param: Param, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, Invalid> {
        let name = param.name();
        self.values
            .get(name)
            .map(|text| parse(text).map_err(|why| Invalid::one(format!("{name} is {text:?}: {why}"))))
            .transpose()
    }

    pub fn selection(&self) -> Result<Selection, Invalid> {
        // Ignoring a mistyped filter would widen what is deleted.
        let is_known = |name: &str| Param::FLAGS.iter().chain(&Param::OTHERS).any(|param| param.name() == name);
        if let Some(name) = self.values.keys().find(|name| !is_known(name)) {
            let flags = Param::FLAGS.map(Param::name).join(", ");
            return Err(Invalid::one(format!("there is no filter {name:?}; there are entries, {flags}")));
        }
        let scope = Scope {
            stream: self.get(Param::Stream, values::name)?,
            consumer: self.get(Param::Consumer, values::name)?,
        };
        if !self.within.includes(scope.stream.as_deref().unwrap_or("*"), scope.consumer.as_deref().unwrap_or("*")) {
            return Err(Invalid::one(format!("this console shows only {}", self.within)));
        }
        let number = |text: &str| text.parse::<u64>().map_err(|_| "give a whole number".to_owned());
        let numbers = |text: &str| text.split(',').map(|one| number(one.trim())).collect();
        let since = self.get(Param::Since, Time::parse_loosely)?;
        let until = self.get(Param::Until, Time::parse_loosely)?;
        if let Some(why) = Time::pointless_bounds(since, until) {
            return Err(Invalid::one(why));
        }
        Ok(Selection {
            entries: self.get(Param::Entries, numbers)?.unwrap_or_default(),
            scope,
            id: self.get(Param::Id, Origin::parse_id)?,
            sequence: self.get(Param::Sequence, number)?,
            subject: self.get(Param::Subject, values::pattern)?,
            key: self.get(Param::Key, |key| Ok(key.to_owned()))?,
            reason: self.get(Param::Reason, str::parse)?,
            group: self.get(Param::Group, values::text)?,
            error: self.get(Param::Error, values::text)?,
            contains: self.get(Param::Contains, |text| Ok(text.to_owned()))?,
            condition: self.get(Param::Where, values::text)?,
            since,
            until,
            limit: self.get(Param::Limit, number)?,
            ..Selection::default()
        })
    }

    /// The same selection, as arguments of a `dlq` command.
    pub fn arguments(&self) -> String {
        let entries = self
            .values
            .get(Param::Entries.name())
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(|number| shell_word(number.trim()));
        let flags = Param::FLAGS
            .map(Param::name)
            .into_iter()
            .filter_map(|name| Some(format!("--{name}={}", shell_word(self.values.get(name)?))));
        entries.chain(flags).map(|word| format!(" {word}")).collect()
    }
}
