//! `redrive dlq rm`.

use serde_json::json;

use super::change::Args;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::config::Config;
use crate::dlq::Removal;
use crate::dlq::held_keys::HeldKeys;
use crate::store::Dlq;
use crate::util::text;

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let selection = args.selection(&config.scope)?;
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let mut held = HeldKeys::default();
    let take = |entry: &_| {
        held.add(entry);
        true
    };
    let plan = args.plan(&dlq, &selection, take).await?;
    if held.len() > 0 {
        let waiting =
            held.waiting(&dlq).await.map_or("whatever waits".into(), |count| text::count(count, "message", "messages"));
        output::note(format!(
            "That releases {}, with {waiting} behind.",
            text::count(held.len(), "held key", "held keys")
        ));
    }
    if args.dry_run {
        output::note("Dry run: nothing was deleted.");
        return Ok(Exit::Fine);
    }
    if plan.len() > 0 {
        args.consent.ask("Delete them for good?").await?;
    }
    let mut progress = Progress::new("Deleting", Some(plan.len()));
    let Removal { deleted, stopped, error } = plan.remove(&dlq, stop_signal()?, |deleted| progress.set(deleted)).await;
    drop(progress);
    if let Some(error) = error {
        return Err(error.context(format!("stopped after deleting {deleted}")));
    }
    let line = format!("Deleted {}.", text::count(deleted, "entry", "entries"));
    Output::report(args.format, &json!({ "selected": plan.len(), "deleted": deleted }), line)?;
    anyhow::ensure!(!stopped, "interrupted; the rest is still in the DLQ");
    Ok(Exit::Fine)
}
