//! `redrive dlq stats`.

use indicatif::HumanCount;

use super::listing::{age, note_none_found};
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Format, Output};
use crate::cli::scan_progress::ScanProgress;
use crate::cli::table::{Column, Table};
use crate::config::Config;
use crate::dlq::Selection;
use crate::dlq::groups::{self, Group};
use crate::store::{Dlq, ReplayStream};
use crate::util::text;

/// One screen. `--json` has them all.
const MAX_ROWS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selection: super::selection::Args,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let js = connect(config).await?;
    let (dlq, replays) = (Dlq::new(&js, &config.streams), ReplayStream::new(&js, &config.streams));
    print(&dlq, &replays, &args.selection.within(&config.scope), args.format).await?;
    Ok(Exit::Fine)
}

pub async fn print(dlq: &Dlq, replays: &ReplayStream, selection: &Selection, format: Format) -> anyhow::Result<()> {
    let progress = ScanProgress::new(&selection.scanned);
    let groups = progress.during(groups::count(dlq, replays, selection, |_| {})).await?;
    progress.end();
    let mut out = Output::new();
    if groups.is_empty() {
        note_none_found(dlq, selection).await;
    } else if format.json {
        groups.iter().try_for_each(|group| out.json(group))?;
    } else {
        table(&mut out, &groups)?;
    }
    out.flush()
}

fn table(out: &mut Output, groups: &[Group]) -> anyhow::Result<()> {
    use Column::{Fixed, Number, Optional, Text};
    let queued: u64 = groups.iter().map(|group| group.queued).sum();
    let first = usize::from(queued == 0);
    let columns = [
        Number("LANE"),
        Number("COUNT"),
        Fixed("GROUP"),
        Text("CONSUMER"),
        Number("FIRST"),
        Number("LAST"),
        Optional("TOP KEYS"),
        Fixed("REASON"),
        Text("ERROR"),
    ];
    let mut table = Table::new(&columns[first..]);
    for group in groups.iter().take(MAX_ROWS) {
        let cells = [
            &HumanCount(group.queued).to_string(),
            &HumanCount(group.count).to_string(),
            &group.group,
            &format!("{}/{}", group.stream, group.consumer),
            &age(group.first_seen),
            &age(group.last_seen),
            &group.keys.iter().take(3).map(|it| format!("{} ({})", it.key, it.count)).collect::<Vec<_>>().join(", "),
            &group.reason.with_status(group.status),
            group.label.as_str(),
        ];
        table.row(out, &cells[first..])?;
    }
    table.flush(out)?;
    let dead = text::count(groups.iter().map(|group| group.count).sum(), "dead letter", "dead letters");
    let shown = if groups.len() > MAX_ROWS {
        format!("; the largest {MAX_ROWS} are shown, and --json has all")
    } else {
        String::new()
    };
    output::note(format!("{dead} in {}{shown}.", text::count(groups.len() as u64, "group", "groups")));
    if queued > 0 {
        let waiting = text::count(queued, "message waits", "messages wait");
        output::note(format!(
            "{waiting} in a replay queue for a sidecar; `dlq replay --cancel`, with the same selection, returns replays to the DLQ."
        ));
    }
    Ok(())
}
