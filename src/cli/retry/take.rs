//! `redrive retry now` and `redrive retry give-up`, which take entries out of the retry queue.

use crate::cli::dlq::change;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Format, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::dlq::retries::{Action, Mover, Totals};
use crate::dlq::{Ending, Plan, Selection};
use crate::nats::{BRIEFLY, retry};
use crate::store::ReplayStream;
use crate::store::replay_queue::{ReplayQueue, Sidecars};
use crate::util::text;

pub async fn run(action: Action, args: &change::Args, selection: &Selection, mover: &Mover) -> anyhow::Result<Exit> {
    let mut parked = 0;
    let plan = args.plan(&mover.retries, selection, |entry| {
        parked += u64::from(entry.head.record.parked.is_some());
        true
    });
    let plan = plan.await?;
    if action == Action::Now {
        note_unserved(&mover.replays, &plan).await?;
    } else if parked > 0 {
        let parked = text::count(parked, "of them is", "of them are");
        output::note(format!(
            "{parked} parked in order. Later messages of the same keys will go on, also under strict order."
        ));
    }
    if args.dry_run {
        output::note("Dry run: nothing was moved.");
        return Ok(Exit::Fine);
    }
    if plan.len() > 0 {
        args.consent.ask(if action == Action::Now { "Retry them now?" } else { "Move them to the DLQ?" }).await?;
    }
    let mut progress = Progress::new("Moving", Some(plan.len()));
    let (totals, Ending { stopped, error }) =
        mover.run(action, &plan, stop_signal()?, |done| progress.set(done)).await?;
    drop(progress);
    report(action, &totals, args.format)?;
    if let Some(error) = error {
        anyhow::bail!("{error:#}; the rest is still in the retry queue");
    }
    anyhow::ensure!(!stopped, "interrupted; the rest is still in the retry queue");
    Ok(Exit::Fine)
}

async fn note_unserved(replays: &ReplayStream, plan: &Plan) -> anyhow::Result<()> {
    for (scope, _) in plan.consumers() {
        let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
        if !matches!(retry(BRIEFLY, || queue.sidecars()).await?, Sidecars::Running(_)) {
            output::note(format!("No sidecar is running for {scope}; its messages will wait in the replay queue."));
        }
    }
    Ok(())
}

fn report(action: Action, totals: &Totals, format: Format) -> anyhow::Result<()> {
    let moved = text::count(totals.moved, "message", "messages");
    let line = match action {
        Action::Now => format!("Queued {moved} to be sent now."),
        Action::GiveUp => format!("Moved {moved} to the DLQ."),
    };
    Output::report(format, totals, line)?;
    output::note_counts(&[
        (totals.skipped, "Taken meanwhile by a sidecar or another command"),
        (
            totals.left_in_order,
            "Left parked, since a dead letter holds their key, or no sidecar that keeps their order is running",
        ),
        (totals.also_retried, "In the DLQ, but also taken at that moment, so the app may get them once more"),
    ]);
    Ok(())
}
