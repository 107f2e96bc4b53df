//! `redrive history`.

use indicatif::HumanCount;

use super::connect::connect;
use super::exit::Exit;
use super::output::{self, Format, Output};
use super::table::{Column, Table};
use crate::config::Config;
use crate::dlq::action_view::ActionSummary;
use crate::dlq::history::History;
use crate::message::subject;
use crate::store::history_stream::HistoryStream;
use crate::util::text;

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
        let row = ActionSummary::from(&action);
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

fn result(row: &ActionSummary<'_>) -> String {
    let mut parts = row.counts();
    parts.extend(row.stopped.map(|why| format!("stopped: {}", text::clip(why, 30))));
    parts.join(", ")
}
