//! Parses the settings of a process, and of each consumer that it serves.

use std::collections::HashSet;

use super::catalog::Setting;
use super::file::{MAX_CONSUMERS, too_many};
use super::invalid::Invalid;
use super::parsed::Config;
use super::reader::Reader;
use super::sources::Sources;
use super::values;

/// Reports all the bad settings together. Those in `required` must be set, for each consumer if several are named.
pub fn parse(sources: &Sources, required: &[Setting]) -> Result<Config, Invalid> {
    if sources.entries.is_empty() && sources.get(Setting::Consumers).is_none() {
        return parse_one(sources, required);
    }
    let (of_each, of_process): (Vec<_>, Vec<_>) = required.iter().partition(|setting| setting.is_per_consumer());
    let mut read = Reader::new(sources, &of_process);
    let mut config = Config::read(&mut read);
    if let Some(one) = read.found(Setting::Consumer).filter(|_| required.contains(&Setting::Consumer)) {
        let several = read.found(Setting::Consumers).map_or("[[consumers]]", |list| &list.spelling);
        read.report(format!("{} and {several} both say what to serve; keep one", one.spelling));
    }
    let mut names = HashSet::new();
    let required = [&[Setting::Stream, Setting::Consumer], &of_each[..]].concat();
    for one in listed(sources, &mut read).iter().chain(&sources.entries) {
        match parse_one(one, &required) {
            Ok(consumer) if config.streams.namespace.owns(consumer.scope.names()[0]) => {
                let place = one.get(Setting::Stream).map_or("", |found| &found.spelling);
                read.report(format!("{place} names one of redrive's own streams; give yours"));
            }
            Ok(consumer) if names.insert(consumer.scope.clone()) => config.consumers.push(consumer),
            Ok(consumer) => {
                let place = one.get(Setting::Consumer).map_or("", |found| &found.spelling);
                read.report(format!("{place} names {} a second time; keep one", consumer.scope));
            }
            Err(Invalid(problems)) => problems.into_iter().for_each(|problem| read.report(problem)),
        }
    }
    if config.consumers.len() > MAX_CONSUMERS {
        read.report(too_many(config.consumers.len()));
    }
    // Each consumer repeats what is wrong at the top level.
    read.finish().map(|()| config).map_err(|Invalid(mut problems)| {
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert(problem.clone()));
        Invalid(problems)
    })
}

/// Shows `visit` the sources of each consumer that `REDRIVE_CONSUMERS` or `[[consumers]]` names.
pub fn each_consumer<T>(sources: &Sources, visit: impl FnMut(&Sources) -> T) -> Vec<T> {
    listed(sources, &mut Reader::new(sources, &[])).iter().chain(&sources.entries).map(visit).collect()
}

fn parse_one(sources: &Sources, required: &[Setting]) -> Result<Config, Invalid> {
    let mut read = Reader::new(sources, required);
    let config = Config::read(&mut read);
    config.check(&mut read);
    read.finish().map(|()| config)
}

/// Those of `REDRIVE_CONSUMERS` that have no entry of their own.
fn listed(sources: &Sources, read: &mut Reader) -> Vec<Sources> {
    let names = read.optional(Setting::Consumers, |text| match values::list(values::consumer)(text)? {
        names if names.len() > MAX_CONSUMERS => Err(too_many(names.len())),
        names => Ok(names),
    });
    let Some((names, list)) = names.zip(read.found(Setting::Consumers)) else { return Vec::new() };
    let is_named = |entry: &Sources, setting, name: &str| entry.get(setting).is_some_and(|found| found.text == name);
    let has_entry = |(stream, consumer): &(String, String)| {
        sources
            .entries
            .iter()
            .any(|it| is_named(it, Setting::Stream, stream) && is_named(it, Setting::Consumer, consumer))
    };
    let alone = names.into_iter().filter(|names| !has_entry(names));
    alone.map(|(stream, consumer)| sources.for_listed(list, stream, consumer)).collect()
}
