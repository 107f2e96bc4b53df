//! `redrive dlq rm`.

use anyhow::Context;
use serde_json::json;

use super::change::Args;
use crate::cli::connect::connect;
use crate::cli::output::{self, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::cli::verdict::Verdict;
use crate::config::Config;
use crate::store::Dlq;
use crate::util::text;

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Verdict> {
    let selection = args.selection(&config.scope)?;
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let plan = args.plan(&dlq, &selection, |_| true).await?;
    if args.dry_run {
        output::note("Dry run: nothing was deleted.");
        return Ok(Verdict::Fine);
    }
    if plan.len() > 0 {
        args.consent.ask("Delete them for good?").await?;
    }
    let (mut progress, mut deleted) = (Progress::new("Deleting", Some(plan.len())), 0);
    let mut interrupted = false;
    let stop = futures_util::FutureExt::map(stop_signal()?, |()| interrupted = true);
    let removal = plan.remove(&dlq, stop, || {
        deleted += 1;
        progress.set(deleted);
    });
    removal.await.with_context(|| format!("stopped after deleting {deleted}"))?;
    drop(progress);
    let line = format!("Deleted {}.", text::count(deleted, "entry", "entries"));
    Output::report(args.format, &json!({ "selected": plan.len(), "deleted": deleted }), line)?;
    anyhow::ensure!(!interrupted, "interrupted; the rest is still in the DLQ");
    Ok(Verdict::Fine)
}
