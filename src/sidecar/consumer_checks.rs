//! Finds the consumer, and checks that redrive can serve it.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config;
use crate::nats::info::{ConsumerConfig, ConsumerInfo, Retention, StreamInfo};
use crate::nats::{Ack, Error, JetStream};
use crate::util::text;

const ACK_WAIT: Duration = Duration::from_secs(30);
/// Each message that waits for a retry takes a place, so this is far above what is in flight.
const MAX_ACK_PENDING: u32 = 20_000;
/// A missing import is refused at once, while a probe that gets through may never be answered.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn find_or_create(
    js: &JetStream,
    stream: &str,
    name: &str,
    settings: &config::Sidecar,
) -> anyhow::Result<(StreamInfo, ConsumerInfo)> {
    let Some(stream_info) = js.stream(stream).await? else {
        bail!(
            "there is no stream {stream}; {}. Check REDRIVE_STREAM (and REDRIVE_JS_DOMAIN, across a leaf node), or create it",
            text::existing(js.stream_names(None).await.ok())
        );
    };
    let consumer = match js.consumer(stream, name).await? {
        Some(consumer) => consumer,
        None if settings.create_consumer => {
            if let Some(filter) = settings.filter.iter().find(|filter| !stream_info.config.may_hold(filter)) {
                let subjects = stream_info.config.subjects.join(", ");
                bail!(
                    "{filter} matches no subject of the stream {stream}, which takes {subjects}; check REDRIVE_FILTER"
                );
            }
            create(js, stream, name, settings).await?
        }
        None => bail!(
            "the stream {stream} has no consumer {name}; {}. Check REDRIVE_CONSUMER, or set REDRIVE_CREATE_CONSUMER=true to create it",
            text::existing(js.consumer_names(stream).await.ok())
        ),
    };
    if let Some(why) = unfit(&consumer.config) {
        bail!("the consumer {name} {why}");
    }
    let probe = Ack::of_nothing(stream, name);
    if js.imported
        && let Ok(Err(Error::NoResponders(_))) = timeout(PROBE_TIMEOUT, probe.reaches_the_consumer(&js.client)).await
    {
        bail!("acks do not reach the consumer {name}; import the service $JS.ACK.> under the same name");
    }
    Ok((stream_info, consumer))
}

/// Why `run` cannot serve a consumer with these settings, and what to do.
pub fn unfit(config: &ConsumerConfig) -> Option<String> {
    const NEW: &str = "give REDRIVE_CONSUMER a new name and set REDRIVE_CREATE_CONSUMER=true";
    if config.deliver_subject.is_some() {
        Some(format!("is a push consumer, and redrive needs a pull consumer to set the pace; {NEW}"))
    } else if config.ack_policy != "explicit" {
        Some(format!(
            "has the ack policy {}, under which a failed message is lost; redrive needs explicit acks, so {NEW}",
            config.ack_policy
        ))
    } else if config.headers_only {
        Some(format!("delivers headers only, so its dead letters would have no body; {NEW}"))
    } else if !config.priority_groups.is_empty() {
        Some(format!("has priority groups, which redrive does not join; {NEW}"))
    } else {
        None
    }
}

/// With `max_deliver` unlimited, a message stays pending until redrive has copied it. No retention drops that.
async fn create(js: &JetStream, stream: &str, name: &str, settings: &config::Sidecar) -> anyhow::Result<ConsumerInfo> {
    let mut config = json!({
        "durable_name": name, "description": "Served by redrive, which limits the attempts",
        "deliver_policy": if settings.deliver_new { "new" } else { "all" },
        "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64,
        "max_deliver": -1, "max_ack_pending": MAX_ACK_PENDING,
    });
    match &settings.filter[..] {
        [] => {}
        [one] => config["filter_subject"] = json!(one),
        _ if !js.capabilities().several_filters => {
            bail!("NATS 2.9 takes one filter subject; give REDRIVE_FILTER one, or upgrade the server")
        }
        several => config["filter_subjects"] = json!(several),
    }
    let consumer = js
        .put_consumer_within_limits(stream, name, config)
        .await
        .with_context(|| format!("cannot create the consumer {name}; check REDRIVE_FILTER and REDRIVE_DELIVER"))?;
    info!(stream, consumer = name, "created the consumer");
    Ok(consumer)
}

/// The attempts in force: the lower of redrive's limit and the consumer's.
pub fn max_attempts(configured: u32, consumer: &ConsumerConfig) -> Option<u32> {
    Some(configured).filter(|max| *max > 0).into_iter().chain(consumer.delivery_limit()).min()
}

pub fn warn_of_risks(stream: &StreamInfo, consumer: &ConsumerInfo, settings: &config::Sidecar) {
    let edit = format!("nats consumer edit {} {}", consumer.stream_name, consumer.name);
    let (config, retention) = (&consumer.config, stream.config.retention);
    if let Some(limit) = config.delivery_limit().filter(|_| retention != Retention::Limits) {
        warn!(
            "max_deliver is {limit} on a stream with {retention} retention: if this sidecar is killed during a message's last \
             delivery, the server may drop the message before it is copied. Let redrive count the attempts: {edit} --max-deliver=-1"
        );
    }
    if config.may_expire() {
        warn!(
            "the server deletes this consumer when nobody has used it for {} (inactive_threshold). redrive keeps it alive \
             while the app is down, but not while it is stopped or cut off itself. To keep it for good: {edit} --inactive-threshold=876000h",
            text::duration(config.inactive_threshold)
        );
    }
    if !settings.filter.is_empty() && !settings.filter.iter().map(String::as_str).eq(config.filters()) {
        warn!(
            "REDRIVE_FILTER applies only when the consumer is created; this one takes {}",
            config.filters().join(", ")
        );
    }
}
