//! A URL's query: the CLI's selection flags, under the same names.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backend::Backend;
use crate::config::values::{self, Parsed};
use crate::config::{Invalid, Scope};
use crate::dlq::Selection;
use crate::message::{Origin, Time};
use crate::store::EntryStore;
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
    In,
    Action,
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
            Self::In => "in",
            Self::Action => "action",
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
        Ok(self.take(Param::After, number)?.unwrap_or(0))
    }

    /// Which queue is listed. Any other call refuses this too.
    pub fn take_store<'a>(&mut self, backend: &'a Backend) -> Result<&'a EntryStore, Invalid> {
        let store = self.take(Param::In, |name| match name {
            "dlq" => Ok(&*backend.dlq),
            "retries" => Ok(&*backend.retries),
            "queued" => Ok(&*backend.replays),
            _ => Err("give dlq, retries or queued".into()),
        });
        Ok(store?.unwrap_or(&backend.dlq))
    }

    /// Its number in the history.
    pub fn action(&self) -> Result<u64, Invalid> {
        self.get(Param::Action, number)?.ok_or_else(|| Invalid::one("give the number of a delete, as action"))
    }

    pub fn consumer(&self) -> Result<Scope, Invalid> {
        let scope = Some(self.selection()?.scope).filter(|scope| scope.stream.is_some() && scope.consumer.is_some());
        scope.ok_or_else(|| Invalid::one("give a stream and a consumer"))
    }

    /// A filter that is given, and whose matches would tell what a body, a key or an error holds.
    pub fn search_in_texts(&self) -> Option<&'static str> {
        let names = [Param::Key, Param::Error, Param::Contains, Param::Where].map(Param::name);
        names.into_iter().find(|name| self.values.contains_key(*name))
    }

    fn take<T>(&mut self, param: Param, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, Invalid> {
        let value = self.get(param, parse);
        self.values.remove(param.name());
        value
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
        if !self.within.covers(&scope) {
            return Err(Invalid::one(format!("this console shows only {}", self.within)));
        }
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
            key: self.get(Param::Key, values::text)?,
            reason: self.get(Param::Reason, str::parse)?,
            group: self.get(Param::Group, values::text)?,
            error: self.get(Param::Error, values::text)?,
            contains: self.get(Param::Contains, values::text)?,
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

fn number(text: &str) -> Parsed<u64> {
    text.parse().map_err(|_| "give a whole number".into())
}
