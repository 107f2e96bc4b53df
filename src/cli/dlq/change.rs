//! What the commands that change entries have in common: a deliberate selection, stated before anything changes.

use super::listing::{Listing, note_none_found};
use crate::cli::confirm::Consent;
use crate::cli::output::{self, Format};
use crate::cli::scan_progress::ScanProgress;
use crate::config::{Invalid, Scope};
use crate::dlq::{Plan, Selection, is_retry_queue};
use crate::store::{Entry, EntryStore};
use crate::util::text;

const MAX_CONSUMERS: usize = 20;

#[derive(clap::Args)]
#[group(id = "change")]
pub struct Args {
    /// Every entry, or every one of --stream and --consumer
    #[arg(long)]
    pub all: bool,
    /// List the entries, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    selection: super::selection::Args,
}

impl Args {
    pub fn selection(&self, scope: &Scope) -> Result<Selection, Invalid> {
        let selection = self.selection.clone().within(scope);
        if !self.all && !selection.is_narrowed() {
            return Err(Invalid::one(
                "say which entries: entry numbers, --group, --reason, --error, --subject, --key, --id, --sequence, \
                 --contains, --where, --since, --until, --limit, or --all (a stream and a consumer alone are not a selection)",
            ));
        }
        if !self.dry_run {
            self.consent.check()?;
        }
        Ok(selection)
    }

    /// Plans the entries that `take` accepts, lists them in a dry run, and says what they are.
    pub async fn plan(
        &self,
        store: &EntryStore,
        selection: &Selection,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> anyhow::Result<Plan> {
        let (mut listing, mut listed) = (Listing::new(store, self.format), Ok(()));
        let progress = ScanProgress::new(&selection.scanned);
        let plan = Plan::make(store, selection, |entry| {
            let taken = take(entry);
            if self.dry_run && taken && listed.is_ok() {
                progress.make_way();
                listed = listing.add(entry, None);
            }
            taken
        });
        let plan = progress.during(plan).await?;
        progress.end();
        listed.and_then(|()| listing.flush())?;

        let absent = plan.not_found();
        if !absent.is_empty() {
            let absent = absent.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
            anyhow::ensure!(
                plan.len() > 0,
                "{} has no entry {absent} for {}; `redrive {} ls` lists the ones that it has",
                store.stream,
                selection.scope,
                if is_retry_queue(store) { "retry" } else { "dlq" }
            );
            output::note(format!("Not found, and left out: entry {absent}."));
        }
        if plan.len() == 0 {
            note_none_found(store, selection).await;
            return Ok(plan);
        }
        output::note(format!(
            "Selected {} in {} for {selection}:",
            text::count(plan.len(), "entry", "entries"),
            store.stream
        ));
        for (scope, count) in plan.consumers().take(MAX_CONSUMERS) {
            output::note(format!("{:>9}  {scope}", indicatif::HumanCount(count).to_string()));
        }
        if plan.consumers().len() > MAX_CONSUMERS {
            output::note(format!("{:>9}  and {} more consumers", "", plan.consumers().len() - MAX_CONSUMERS));
        }
        Ok(plan)
    }
}
