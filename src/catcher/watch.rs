//! `redrive watch`: capture alone, beside consumers that stay as they are.

use std::sync::Arc;

use tracing::{info, warn};

use super::capture::Capture;
use super::{Catcher, Custody, feeds, stranded};
use crate::config::Config;
use crate::dlq::{Shelf, Writer};
use crate::jetstream::info::{Retention, StreamInfo};
use crate::jetstream::{JetStream, for_a_while, until_answered};
use crate::vitals::{Vitals, service};

/// Returns only if it cannot start.
pub async fn watch(js: &JetStream, config: &Config, vitals: &Vitals) -> anyhow::Result<()> {
    let Config { scope, streams: settings, .. } = config;
    if let Some(stream) = scope.stream.as_ref().filter(|stream| settings.namespace.owns(stream)) {
        anyhow::bail!("{stream} is one of redrive's own streams; set REDRIVE_STREAM to yours, or leave it unset");
    }
    let writer = Writer::new(Shelf::dlq(js, settings), vitals);
    let capture = Arc::new(Capture::new(js, writer.clone(), Custody::default(), config.clear_source));
    let mut catcher = Catcher::new(js, settings, scope.clone(), capture.clone());
    until_answered(|| writer.dlq.ensure()).await?;
    let (mut bookmark, mut searched) = (None, Vec::new());
    if let Ok(feeds) = for_a_while(|| feeds::open(js, settings, scope)).await {
        bookmark = feeds.first().map(|feed| feed.consumer.clone());
        searched = feeds.iter().flat_map(|feed| feed.searched.clone()).collect();
        catcher.adopt(feeds);
    }

    let mut streams = until_answered(|| js.streams(scope.stream.as_deref())).await?;
    streams.retain(|stream| !settings.namespace.owns(&stream.config.name));
    streams.iter().for_each(warn_of_retention);
    match (&scope.stream, &scope.consumer) {
        (Some(stream), _) if streams.is_empty() => warn!("there is no stream {stream} yet; check REDRIVE_STREAM"),
        (Some(stream), Some(name)) if matches!(js.consumer(stream, name).await, Ok(None)) => {
            warn!("the stream {stream} has no consumer {name} yet; check REDRIVE_CONSUMER");
        }
        _ => {}
    }
    let service = service::serve(&js.client, vitals, None);
    vitals.lock().status.unready = None;
    info!(scope = %scope, dlq = writer.dlq.stream, clear_source = config.clear_source, "watching");

    let search = stranded::Search { js, config, capture: &capture, writer: &writer };
    tokio::join!(catcher.run(), service, writer.dlq.clone().keep_tidy(), search.run(bookmark, searched));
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
