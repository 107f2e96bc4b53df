//! Messages a second behind the sidecar, against a language's own client.

use anyhow::Result;

use super::source::{BODY, server_with};
use super::trial::{Figures, Trial};
use super::{BATCH, Language, SINGLE};
use crate::plan::Plan;
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::samples::Runs;

/// The best fetch size depends on the client and the machine, so each is tried and the fastest counts.
const FETCHES: [&str; 3] = ["256", "1024", "4096"];
/// One message a request is slow, so it gets only the end of the stream.
const SINGLE_SHARE: u64 = 4;

#[derive(Clone, Copy, Debug)]
enum Mode {
    Batch,
    Single,
    Lines,
    Native(usize),
}

pub async fn run(language: Language, plan: &Plan, report: &mut Report) -> Result<()> {
    let (messages, client, batch_target, single_target, lines_target) = match language {
        Language::Rust => (300_000, "async-nats that only acks", 0.85, Some(0.28), None),
        Language::Python => (100_000, "nats-py", 4.0, None, Some(2.0)),
        Language::Node => (200_000, "the NATS client for Node", 0.9, None, Some(0.7)),
    };
    let messages = plan.size_or(messages);
    language.install().await?;
    let server = server_with(messages, BODY).await?;
    // So that the first contender does not pay for a cold store.
    Trial::new(&server, 1..=messages).await?.native(Language::Rust, "native", &["1024"]).await?.finish().await?;

    let (mut batch, mut single, mut lines) = (Runs::default(), Runs::default(), Runs::default());
    let mut natives = FETCHES.map(|fetch| (fetch, Runs::<Figures>::default()));
    let mut modes = vec![Mode::Batch, Mode::Native(0), Mode::Single, Mode::Native(1)];
    modes.extend(lines_target.map(|_| Mode::Lines).into_iter().chain([Mode::Native(2)]));
    for mode in plan.turns(&modes) {
        let first = if matches!(mode, Mode::Single) { messages - messages / SINGLE_SHARE } else { 1 };
        let trial = Trial::new(&server, first..=messages).await?;
        let (trial, runs) = match mode {
            Mode::Batch => (trial.app(language, &[]).await?.sidecar(BATCH).await?, &mut batch),
            Mode::Single => (trial.app(language, &[]).await?.sidecar(SINGLE).await?, &mut single),
            Mode::Lines => (trial.lines(language).await?, &mut lines),
            Mode::Native(n) => (trial.native(language, "native", &[FETCHES[n]]).await?, &mut natives[n].1),
        };
        let figures = trial.finish().await?;
        eprintln!("{language:?}, {mode:?}: {:.0} msg/s", figures.rate);
        runs.push(figures);
    }

    let rate = |runs: &Runs<Figures>| runs.each(|run| run.rate);
    natives.sort_by(|a, b| rate(&b.1).median().total_cmp(&rate(&a.1).median()));
    let (fetch, native) = &natives[0];
    let modes = [("batches of 256", &batch, Some(batch_target)), ("one message a request", &single, single_target)];
    // The chart takes the first row.
    for (name, runs, target) in modes {
        let work = format!("{language:?}, {name}, against {client} (fetching {fetch})");
        match target {
            Some(target) => report.compare(work, "msg/s", rate(runs), &rate(native), AtLeast(target)),
            None => report.contrast(work, "msg/s", rate(runs), &rate(native)),
        }
    }
    if let Some(target) = lines_target {
        report.compare(
            format!("{language:?}, lines, against {client}"),
            "msg/s",
            rate(&lines),
            &rate(native),
            AtLeast(target),
        );
        report.note("CPU a message, lines: sidecar alone".into(), "µs", lines.each(|run| run.contender_cpu));
    }
    for (name, runs, _) in modes {
        let (both, alone) =
            (runs.each(|run| run.sidecar_cpu + run.contender_cpu), native.each(|run| run.contender_cpu));
        report.contrast(format!("CPU a message, {name}: sidecar and app, against {client}"), "µs", both, &alone);
        report.note(format!("CPU a message, {name}: sidecar alone"), "µs", runs.each(|run| run.sidecar_cpu));
    }
    Ok(())
}
