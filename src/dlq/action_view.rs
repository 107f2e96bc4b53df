//! An action of the history as JSON.

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::Value;

use crate::message::Time;
use crate::store::history_stream::Action;

#[derive(Serialize)]
pub struct ActionSummary<'a> {
    pub number: u64,
    pub time: Time,
    pub action: &'a str,
    pub who: &'a str,
    pub selection: &'a str,
    /// How many it changed or, until it has ended, set out to.
    pub count: u64,
    pub selected: Option<u64>,
    pub forever: bool,
    pub ended: Option<Time>,
    pub stopped: Option<&'a str>,
    pub result: Option<&'a Value>,
}

impl<'a> From<&'a Action> for ActionSummary<'a> {
    fn from(Action { number, time, started, ended }: &'a Action) -> Self {
        Self {
            number: *number,
            time: *time,
            action: &started.action,
            who: &started.who,
            selection: &started.selection,
            count: ended.as_ref().map(|(_, ended)| ended.count).or(started.selected).unwrap_or(0),
            selected: started.selected,
            forever: started.forever,
            ended: ended.as_ref().map(|(time, _)| *time),
            stopped: ended.as_ref().and_then(|(_, ended)| ended.stopped.as_deref()),
            result: ended.as_ref().map(|(_, ended)| &ended.result),
        }
    }
}

impl ActionSummary<'_> {
    /// Its result in words, as in `3 deleted`.
    pub fn counts(&self) -> Vec<String> {
        let Some(result) = self.result else { return vec!["running, or killed".into()] };
        let counts = result.as_object().into_iter().flatten();
        let counts = counts.filter(|(name, _)| !["selected", "restore"].contains(&name.as_str()));
        let counts = counts.filter_map(|(name, count)| Some((name, count.as_u64().filter(|it| *it > 0)?)));
        counts.map(|(name, count)| format!("{} {}", HumanCount(count), name.replace('_', " "))).collect()
    }
}
