//! `redrive watch`: capture alone, beside consumers that stay as they are.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::maybe_done;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::capture::Capture;
use super::never_exhausted::warn_of_unlimited_deliveries;
use super::stranded::StrandedSearch;
use super::{AdvisoryListener, FinalDeliveries, open_consumers};
use crate::config::{Config, Scope, Setting, refuse_leftover};
use crate::dlq::retry_stream_for_new_dlq;
use crate::nats::info::{ConsumerInfo, Retention, StreamInfo};
use crate::nats::{BRIEFLY, JetStream, Retrier, UNTIL_ANSWERED, retry};
use crate::store::{Dlq, DlqWriter};
use crate::telemetry::{ProcessTelemetry, Telemetry, service};

const WAIT_FOR_SURVEY: Duration = Duration::from_secs(1);

/// Returns only if it cannot start.
pub async fn watch(js: &JetStream, config: &Config, process: &ProcessTelemetry) -> anyhow::Result<()> {
    let (Config { scope, streams: settings, .. }, telemetry) = (config, &process.parts[0]);
    if let Some(stream) = scope.stream.as_ref().filter(|stream| settings.namespace.owns(stream)) {
        anyhow::bail!("{stream} is one of redrive's own streams; set REDRIVE_STREAM to yours, or leave it unset");
    }
    refuse_damaged_names(js, scope).await?;
    let writer = DlqWriter::new(Dlq::new(js, settings), telemetry);
    let retrier = Retrier::default();
    let capture =
        Arc::new(Capture::new(js, writer.clone(), retrier.clone(), FinalDeliveries::default(), config.clear_source));
    let link = js.raw_link().await?;
    let mut listener = AdvisoryListener::new(js, link, settings, scope.clone(), capture.clone());
    let retries = retry(UNTIL_ANSWERED, || retry_stream_for_new_dlq(js, settings)).await?;
    retry(UNTIL_ANSWERED, || writer.dlq.ensure()).await?;
    let mut own = Vec::new();
    if let Ok(consumers) = retry(BRIEFLY, || open_consumers(js, settings, scope)).await {
        own.extend(consumers.iter().flat_map(|it| [&it.info].into_iter().chain(&it.marked_siblings)).cloned());
        listener.adopt(consumers);
    }
    if let Some(retries) = retries {
        retries.create().await?;
    }

    let mut streams = retry(UNTIL_ANSWERED, || js.streams(scope.stream.as_deref())).await?;
    streams.retain(|stream| !settings.namespace.owns(&stream.config.name));
    streams.iter().for_each(warn_of_retention);
    match (&scope.stream, &scope.consumer) {
        (Some(stream), _) if streams.is_empty() => warn!("there is no stream {stream} yet; check REDRIVE_STREAM"),
        (Some(stream), Some(name)) if matches!(js.consumer(stream, name).await, Ok(None)) => {
            warn!("the stream {stream} has no consumer {name} yet; check REDRIVE_CONSUMER");
        }
        _ => {}
    }
    let mut service = JoinSet::new();
    service.spawn(service::serve(js.client.clone(), process.clone(), Vec::new()));
    // Capture does not wait long for that, in an account with very many consumers.
    let mut survey = pin!(maybe_done(survey(js, config, &streams, telemetry)));
    let _ = tokio::time::timeout(WAIT_FOR_SURVEY, &mut survey).await;
    link.flush().await;
    telemetry.lock().status.unready = None;
    info!(scope = %scope, dlq = writer.dlq.stream, clear_source = config.clear_source, "watching");

    let search = StrandedSearch { js, config, capture: &capture, retrier: &retrier };
    tokio::join!(listener.run(), survey, writer.dlq.keep_deleting_orphan_parts(), search.run(&writer.dlq, own));
    Ok(())
}

/// Looks at the consumers that are there at the start.
async fn survey(js: &JetStream, config: &Config, streams: &[StreamInfo], telemetry: &Telemetry) {
    let mut consumers = Vec::new();
    for stream in streams.iter().filter(|stream| stream.state.consumer_count > 0) {
        let listed = retry(BRIEFLY, || js.list_consumers(&stream.config.name)).await.unwrap_or_default().found;
        let is_watched =
            |it: &ConsumerInfo| !it.config.durable_name.is_empty() && config.scope.includes(&it.stream_name, &it.name);
        consumers.extend(listed.into_iter().filter(is_watched));
    }
    // redrive's own are found on a stream of advisories that it shares.
    consumers.retain(|it| !it.config.filter_subject.starts_with("$JS.EVENT.ADVISORY."));
    if let Some(watched) = &telemetry.metrics.watched {
        consumers.iter().for_each(|it| watched.add(it.scope()));
    }
    warn_of_unlimited_deliveries(js, &config.streams.namespace, &consumers).await;
}

/// What does not exist yet is waited for, unless its name looks damaged.
async fn refuse_damaged_names(js: &JetStream, scope: &Scope) -> anyhow::Result<()> {
    let Some(stream) = &scope.stream else { return Ok(()) };
    if let Err(invalid) = refuse_leftover(Setting::Stream, stream, "there is no such stream") {
        retry(UNTIL_ANSWERED, || js.stream(stream)).await?.ok_or(invalid)?;
    }
    if let Some(name) = &scope.consumer
        && let Err(invalid) = refuse_leftover(Setting::Consumer, name, "there is no such consumer")
    {
        retry(UNTIL_ANSWERED, || js.consumer(stream, name)).await?.ok_or(invalid)?;
    }
    Ok(())
}

fn warn_of_retention(stream: &StreamInfo) {
    let config = &stream.config;
    let risk = match config.retention {
        Retention::Limits => return,
        Retention::Interest => "a terminated message is deleted at once, and an exhausted one may be",
        Retention::WorkQueue if config.num_replicas > 1 => {
            "a terminated message is deleted at once, and on servers 2.10 to 2.12 an exhausted one may be"
        }
        Retention::WorkQueue => "a terminated message is deleted at once",
    };
    warn!(
        stream = config.name,
        "{} has {} retention: {risk}, which leaves an entry with payload_missing. `redrive run` closes that gap",
        config.name,
        config.retention
    );
}
