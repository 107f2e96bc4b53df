//! Writing dead letters, from the sidecar and from advisories, against loops that write one at a time.

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::AckKind;
use async_nats::jetstream::consumer::pull;
use futures_util::StreamExt;

use super::Language::Rust;
use super::source::{BODY, server_with};
use super::trial::Trial;
use super::{ADVISORIES, STREAM};
use crate::plan::Plan;
use crate::process::Process;
use crate::redrive;
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::samples::Samples;
use crate::server::Server;

const DLQ: &str = "REDRIVE_DLQ";

#[derive(Clone, Copy, Debug)]
enum Writer {
    Sidecar,
    DeadLetterLoop,
    Watch,
    CaptureLoop,
}

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let messages = plan.size_or(15_000);
    let mut rates: [Samples; 4] = Default::default();
    for writer in plan.turns(&[Writer::Sidecar, Writer::DeadLetterLoop, Writer::Watch, Writer::CaptureLoop]) {
        let rate = write(writer, messages).await.with_context(|| format!("{writer:?}"))?;
        eprintln!("{writer:?}: {rate:.0} msg/s");
        rates[writer as usize].push(rate);
    }
    let [sidecar, dead_letter_loop, watch, capture_loop] = rates;
    report.compare("Dead-lettering, against one at a time".into(), "msg/s", sidecar, &dead_letter_loop, AtLeast(3.0));
    report.compare(
        "Capture from advisories, against one at a time".into(),
        "msg/s",
        watch,
        &capture_loop,
        AtLeast(3.0),
    );
    Ok(())
}

/// On a new server each time, so that every writer starts with an empty DLQ.
async fn write(writer: Writer, messages: u64) -> Result<f64> {
    let server = server_with(messages, BODY).await?;
    // A watcher creates redrive's streams.
    watch(&server).await?.kill().await?;
    let trial = Trial::new(&server, 1..=messages).await?;
    let trial = match writer {
        // With every message failing, the grace would take it for an outage.
        Writer::Sidecar => trial.app(Rust, &["422", "0"]).await?.sidecar(&["--outage-grace", "0s"]).await?,
        Writer::DeadLetterLoop => trial.native(Rust, "dead-letter", &[]).await?,
        Writer::Watch | Writer::CaptureLoop => return capture(writer, &server, &trial, messages).await,
    };
    let rate = trial.finish().await?.rate;
    let entries = server.messages_in(DLQ).await?;
    ensure!(entries == messages, "{messages} deaths made {entries} entries");
    Ok(rate)
}

/// Works off stored advisories. The time is from the first entry to the last, as the server stamped them.
async fn capture(writer: Writer, server: &Server, trial: &Trial<'_>, messages: u64) -> Result<f64> {
    let mut deliveries = trial.consumer.messages().await?.take(messages as usize);
    while let Some(message) = deliveries.next().await {
        message?.ack_with(AckKind::Term).await.map_err(anyhow::Error::from_boxed)?;
    }
    server.wait_until_it_holds(ADVISORIES, messages).await?;
    let process = if matches!(writer, Writer::Watch) {
        watch(server).await?
    } else {
        let config = pull::Config { durable_name: Some("loop".into()), ..Default::default() };
        server.js.create_consumer_on_stream(config, ADVISORIES).await?;
        Rust.start(1, messages, &["capture", &server.url, "loop"]).await?
    };
    server.wait_until_it_holds(DLQ, messages).await?;
    process.kill().await?;
    let dlq = server.js.get_stream(DLQ).await?;
    let state = &dlq.cached_info().state;
    ensure!(state.subjects_count == messages, "{messages} deaths made entries for {}", state.subjects_count);
    Ok(messages as f64 / (state.last_timestamp - state.first_timestamp).as_seconds_f64())
}

async fn watch(server: &Server) -> Result<Process> {
    redrive::daemon(&server.url, &["watch", "--stream", STREAM], "watching").await
}
