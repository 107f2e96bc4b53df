//! `redrive status`.

use indicatif::HumanCount;

use super::dlq::listing::age;
use super::exit::Exit;
use super::output::{self, Format, Output};
use super::table::{Column, Table};
use crate::config::Config;
use crate::nats::Client;
use crate::policy::State;
use crate::telemetry::{Blocked, Role, Status, StuckKey, service};
use crate::util::text;

pub async fn run(config: &Config, format: Format) -> anyhow::Result<Exit> {
    use Column::{Fixed, Number, Text};
    // No JetStream call is made, so this also works while a cluster has no leader.
    let client = Client::connect(&config.nats, "redrive").await?;
    let (sidecars, watchers) = tokio::join!(service::gather(&client, Role::Run), service::gather(&client, Role::Watch));
    let (mut sidecars, mut watchers) = (sidecars?, watchers.unwrap_or_default());
    for all in [&mut sidecars, &mut watchers] {
        all.retain(|status| status.is_in(&config.streams.namespace));
    }
    let names =
        |status: &Status| (status.stream.clone().unwrap_or_default(), status.consumer.clone().unwrap_or_default());
    sidecars.retain(|status| {
        let (stream, consumer) = names(status);
        config.scope.includes(&stream, &consumer)
    });

    let mut out = Output::new();
    let columns = [
        Text("CONSUMER"),
        Text("HOST"),
        Number("UP"),
        Number("LIMIT"),
        Number("IN FLIGHT"),
        Number("P50"),
        Number("P99"),
        Number("DONE"),
        Number("DEAD"),
        Fixed("STATE"),
        Number("RETRIES"),
    ];
    let has_retries = sidecars.iter().any(|status| status.retries_waiting > Some(0));
    let shown = columns.len() - usize::from(!has_retries);
    let mut table = Table::new(&columns[..shown]);
    let time = |seconds: Option<f64>| seconds.map_or("-".into(), text::seconds);
    for status in &sidecars {
        if format.json {
            out.json(status)?;
            continue;
        }
        let (stream, consumer) = names(status);
        let cells: [&str; 11] = [
            &format!("{stream}/{consumer}"),
            &status.host,
            &age(status.started),
            &status.limit.to_string(),
            &status.in_flight.to_string(),
            &time(status.handler.map(|times| times.p50)),
            &time(status.handler.map(|times| times.p99)),
            &HumanCount(status.processed).to_string(),
            &HumanCount(status.dead_letters).to_string(),
            &state(status),
            &status.retries_waiting.map_or("-".into(), |count| HumanCount(count).to_string()),
        ];
        table.row(&mut out, &cells[..shown])?;
    }
    table.flush(&mut out)?;
    if sidecars.is_empty() {
        output::note(format!("No sidecar is running for {}.", config.scope));
    }
    for (status, cause) in sidecars.iter().filter_map(|status| Some((status, status.cause.as_ref()?))) {
        let state = if status.state == State::Healthy { "up, but needs attention" } else { status.state.name() };
        output::note(format!("The app of {} on {} is {state}: {cause}", names(status).1, status.host));
    }
    for status in &sidecars {
        notes_on_work(&format!("The sidecar of {} on {}", names(status).1, status.host), status).for_each(output::note);
        notes_on_keys(status).into_iter().for_each(output::note);
    }
    for status in &watchers {
        output::note(format!("A watcher on {} covers {}.", status.host, status.scope()));
        notes_on_work("It", status).for_each(output::note);
    }
    Ok(Exit::Fine)
}

/// The app is called healthy only while nothing else keeps work from it.
fn state(status: &Status) -> String {
    let hindrance = match status.blocked {
        Some(Blocked::DlqFull) => Some("DLQ full"),
        Some(blocked) => Some(blocked.name()),
        None => status.unready.as_ref().map(|_| "not ready"),
    };
    match (status.state, hindrance) {
        (State::Healthy, Some(hindrance)) => hindrance.into(),
        (state, Some(hindrance)) => format!("{}, {hindrance}", state.name()),
        (state, None) => state.name().into(),
    }
}

fn notes_on_work(who: &str, status: &Status) -> impl Iterator<Item = String> {
    let unready = status.unready.as_ref().filter(|why| status.blocked_cause.as_ref() != Some(why));
    let shortage = "has run out of file descriptors, which lowers its limit; raise `ulimit -n`";
    let notes = [
        status.blocked_cause.as_ref().map(|cause| format!("{who} is blocked: {cause}")),
        unready.map(|why| format!("{who} is not ready: {why}")),
        status.short_of_descriptors.then(|| format!("{who} {shortage}.")),
    ];
    notes.into_iter().flatten()
}

fn notes_on_keys(status: &Status) -> Vec<String> {
    let of = format!("of {} on {}", status.consumer.as_deref().unwrap_or_default(), status.host);
    let stuck = |StuckKey { key, reason, cause, since }: &StuckKey| {
        format!("The key {key} {of} has been stuck for {}: {} ({cause}).", age(*since), reason.explanation())
    };
    let unnamed = status.stuck_key_count.saturating_sub(status.stuck_keys.len() as u64);
    let others = [
        (unnamed > 0).then(|| format!("{} {of} stuck.", text::count(unnamed, "more key", "more keys"))),
        (status.without_key > 0).then(|| {
            format!(
                "{} {of} had no key; check REDRIVE_KEY_FROM.",
                text::count(status.without_key, "message", "messages")
            )
        }),
        status.order_warning.as_ref().map(|warning| format!("The order {of} is at risk: {warning}.")),
    ];
    status.stuck_keys.iter().map(stuck).chain(others.into_iter().flatten()).collect()
}
