//! `redrive history`.

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::Value;

use super::connect::connect;
use super::exit::Exit;
use super::output::{self, Format, Output};
use super::table::{Column, Table};
use crate::config::Config;
use crate::dlq::history::History;
use crate::message::{Time, subject};
use crate::store::history_stream::{Action, HistoryStream};
use crate::util::text;

#[derive(Serialize)]
struct Row<'a> {
    number: u64,
    time: Time,
    action: &'a str,
    who: &'a str,
    selection: &'a str,
    /// How many it changed or, until it has ended, set out to.
    count: u64,
    selected: Option<u64>,
    forever: bool,
    ended: Option<Time>,
    stopped: Option<&'a str>,
    result: Option<&'a Value>,
}

impl<'a> From<&'a Action> for Row<'a> {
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

pub async fn run(config: &Config, format: Format) -> anyhow::Result<Exit> {
    use Column::{Fixed, Number, Text};
    let History { stream, .. } = History::require(HistoryStream::new(&connect(config).await?, &config.streams)).await?;
    let columns = [
        Number("NUMBER"),
        Fixed("TIME"),
        Fixed("ACTION"),
        Number("COUNT"),
        Text("WHO"),
        Text("RESULT"),
        Text("SELECTION"),
    ];
    let (mut scan, mut table, mut out, mut is_empty) = (stream.scan(), Table::new(&columns), Output::new(), true);
    while let Some(stored) = scan.next().await? {
        let action = stream.read(&stored).await?;
        let Some(action) = action.filter(|it| subject::overlaps(&it.started.scope().tokens(), &config.scope.tokens()))
        else {
            continue;
        };
        let row = Row::from(&action);
        is_empty = false;
        if format.json {
            out.json(&row)?;
            continue;
        }
        let cells: [&str; 7] = [
            &row.number.to_string(),
            &row.time.whole_seconds().to_string(),
            &format!("{}{}", row.action, if row.forever { " --forever" } else { "" }),
            &HumanCount(row.count).to_string(),
            row.who,
            &result(&row),
            row.selection,
        ];
        table.row(&mut out, &cells)?;
    }
    table.flush(&mut out)?;
    if is_empty {
        output::note(format!("No actions in {} for {}.", stream.name(), config.scope));
    }
    Ok(Exit::Fine)
}

fn result(row: &Row<'_>) -> String {
    let Some(result) = row.result else { return "running, or killed".into() };
    let counts =
        result.as_object().into_iter().flatten().filter(|(name, _)| !["selected", "restore"].contains(&&***name));
    let counts =
        counts.filter_map(|(name, count)| Some((name.replace('_', " "), count.as_u64().filter(|it| *it > 0)?)));
    let counts = counts.map(|(name, count)| format!("{} {name}", HumanCount(count)));
    counts.chain(row.stopped.map(|why| format!("stopped: {}", text::clip(why, 30)))).collect::<Vec<_>>().join(", ")
}
