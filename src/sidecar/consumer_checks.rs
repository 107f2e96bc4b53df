//! Finds the consumer, and checks that redrive can serve it.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::{self, Setting, redacted, refuse_leftover};
use crate::nats::info::{ConsumerConfig, ConsumerInfo, Retention, StreamInfo, limit};
use crate::nats::{Ack, BRIEFLY, Error, JetStream, retry};
use crate::util::text;

const ACK_WAIT: Duration = Duration::from_secs(30);
/// Each message that waits for a retry takes a place, so this is far above what is in flight.
const MAX_ACK_PENDING: u32 = 20_000;
/// A missing import is refused at once, while a probe that gets through may never be answered.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// Below this, progress acks come too late even from the server's own machine, and messages are processed twice.
const LEAST_ACK_WAIT: Duration = Duration::from_millis(10);
/// Below this, a hitch of the network or of the sidecar is enough.
const SAFE_ACK_WAIT: Duration = Duration::from_secs(1);
/// Under these limits pulls still work, but most come back empty.
const SMALL_MAX_BYTES: u64 = 1024;
const SHORT_MAX_EXPIRES: Duration = Duration::from_millis(100);
const ONE_FILTER: &str =
    "NATS 2.9 takes one filter subject; give REDRIVE_FILTER one, or upgrade the server that holds the stream";

pub async fn find_or_create(
    js: &JetStream,
    stream: &str,
    name: &str,
    settings: &config::Sidecar,
) -> anyhow::Result<(StreamInfo, ConsumerInfo)> {
    let Some(stream_info) = js.stream(stream).await? else {
        refuse_leftover(Setting::Stream, stream, "there is no such stream")?;
        let stream = redacted(Setting::Stream, stream);
        bail!(
            "there is no stream {stream}; {}. Check REDRIVE_STREAM (and REDRIVE_JS_DOMAIN, across a leaf node), or create it",
            text::existing(js.stream_names(None).await.ok())
        );
    };
    let consumer = match js.consumer(stream, name).await? {
        Some(consumer) => consumer,
        None if settings.create_consumer => {
            refuse_leftover(Setting::Consumer, name, "the consumer is not created")?;
            for filter in &settings.filter {
                refuse_leftover(Setting::Filter, filter, "the consumer is not created")?;
            }
            if let Some(filter) = settings.filter.iter().find(|filter| !stream_info.config.may_hold(filter)) {
                let (filter, subjects) = (redacted(Setting::Filter, filter), stream_info.config.subjects.join(", "));
                bail!(
                    "{filter} matches no subject of the stream {stream}, which takes {subjects}; check REDRIVE_FILTER"
                );
            }
            create(js, stream, name, settings).await?
        }
        None => {
            refuse_leftover(Setting::Consumer, name, "there is no such consumer")?;
            let name = redacted(Setting::Consumer, name);
            bail!(
                "the stream {stream} has no consumer {name}; {}. Check REDRIVE_CONSUMER, or set REDRIVE_CREATE_CONSUMER=true to create it",
                text::existing(js.consumer_names(stream).await.ok())
            )
        }
    };
    if let Some(why) = unfit(&consumer, settings) {
        bail!("the consumer {name} {why}");
    }
    let probe = Ack::of_nothing(stream, name);
    if js.imported
        && let Ok(Err(Error::NoResponders(_))) =
            timeout(PROBE_TIMEOUT, probe.reaches_the_consumer(js.raw_link().await?)).await
    {
        bail!("acks do not reach the consumer {name}; import the service $JS.ACK.> under the same name");
    }
    Ok((stream_info, consumer))
}

/// Why `run` cannot serve a consumer with these settings, and what to do.
pub fn unfit(consumer: &ConsumerInfo, settings: &config::Sidecar) -> Option<String> {
    const NEW: &str = "give REDRIVE_CONSUMER a new name and set REDRIVE_CREATE_CONSUMER=true";
    let (config, edit) = (&consumer.config, || edit_command(consumer));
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
    } else if config.shortest_ack_wait() < LEAST_ACK_WAIT || config.backoff.iter().any(|step| *step < 0) {
        let (wait, flags) = short_wait(config);
        Some(format!(
            "has {wait}, too short for any ack, so messages would be processed twice (the server's API counts \
             nanoseconds); change it with `nats consumer edit {flags}`"
        ))
    } else if settings.order.is_kept() && !config.backoff.is_empty() {
        Some(format!(
            "has a backoff of its own, which would hide a message from a sidecar that takes over, so REDRIVE_ORDER cannot be \
             kept; use REDRIVE_BACKOFF, and run `{} --backoff=none --wait=30s --max-deliver=-1`",
            edit()
        ))
    } else if settings.order.is_kept() && config.delivery_limit().is_some() {
        Some(format!(
            "has a max_deliver of {}, at which the server would drop a message and let later ones pass, so REDRIVE_ORDER \
             cannot be kept; use REDRIVE_MAX_ATTEMPTS, and run `{} --max-deliver=-1`",
            config.max_deliver,
            edit()
        ))
    } else {
        None
    }
}

/// The setting that gives the shortest wait for an ack, and the flags of the `nats` CLI that mend it.
fn short_wait(config: &ConsumerConfig) -> (String, &'static str) {
    match config.backoff.iter().min() {
        None => (format!("an ack_wait of {}", text::duration(config.ack_wait)), "--wait=30s"),
        Some(&step) => {
            let step =
                u64::try_from(step).map_or("less than 0s".into(), |step| text::duration(Duration::from_nanos(step)));
            (format!("a backoff step of {step}, which takes the place of ack_wait"), "--backoff=none --wait=30s")
        }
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
        _ if !js.capabilities().several_filters => bail!(ONE_FILTER),
        several => config["filter_subjects"] = json!(several),
    }
    let consumer = match js.put_consumer_within_limits(stream, name, config).await {
        Err(error @ Error::TooManyConsumers { .. }) => bail!("cannot create the consumer {name}: {error}"),
        created => created
            .with_context(|| format!("cannot create the consumer {name}; check REDRIVE_FILTER and REDRIVE_DELIVER"))?,
    };
    // In a cluster of mixed versions, an older server than the stream's leader may have taken the request.
    if settings.filter.len() > 1 && consumer.config.filter_subjects.is_empty() {
        if let Err(error) = retry(BRIEFLY, || js.delete_consumer(stream, name)).await {
            bail!(
                "{ONE_FILTER}. The consumer was created with none, so run `nats consumer rm {stream} {name}` ({error})"
            );
        }
        bail!(ONE_FILTER);
    }
    info!(stream, consumer = name, "created the consumer");
    Ok(consumer)
}

/// The attempts in force: the lower of redrive's limit and the consumer's.
pub fn max_attempts(configured: u32, consumer: &ConsumerConfig) -> Option<u32> {
    Some(configured).filter(|max| *max > 0).into_iter().chain(consumer.delivery_limit()).min()
}

fn edit_command(consumer: &ConsumerInfo) -> String {
    format!("nats consumer edit {} {}", text::shell_word(&consumer.stream_name), text::shell_word(&consumer.name))
}

pub fn warn_of_risks(stream: &StreamInfo, consumer: &ConsumerInfo, settings: &config::Sidecar) {
    let edit = edit_command(consumer);
    let (config, retention) = (&consumer.config, stream.config.retention);
    if let Some(limit) = config.delivery_limit().filter(|_| retention != Retention::Limits) {
        warn!(
            "max_deliver is {limit} on a stream with {retention} retention: if this sidecar is killed during a message's last \
             delivery, the server may drop the message before it is copied. Let redrive count the attempts: {edit} --max-deliver=-1"
        );
    }
    if config.shortest_ack_wait() < SAFE_ACK_WAIT || config.backoff.contains(&0) {
        let (wait, flags) = short_wait(config);
        warn!(
            "the consumer has {wait}: after any delay that long, messages may be processed twice. To allow more: {edit} {flags}"
        );
    }
    if let Some(bytes) = limit(config.max_bytes).filter(|bytes| *bytes < SMALL_MAX_BYTES) {
        warn!(
            "the consumer's max_bytes is {bytes}, so few messages fit a pull: they come one at a time, and NATS 2.9 may \
             deliver some twice. To raise it: {edit} --max-pull-bytes=8388608"
        );
    }
    if !config.max_expires.is_zero() && config.max_expires < SHORT_MAX_EXPIRES {
        warn!(
            "the consumer's max_expires is {}, so redrive must pull that often even when idle. To raise it: {edit} \
             --max-pull-expire=30s",
            text::duration(config.max_expires)
        );
    }
    // Not refused: the stream may still hold such messages, or be about to take them, and replays need the sidecar.
    for filter in config.filters().into_iter().filter(|filter| !stream.config.may_hold(filter)) {
        warn!(
            "the consumer's filter {filter} matches no subject of the stream, which takes {}, so it brings no new \
             message. To change it: {edit} --filter=SUBJECT",
            stream.config.subjects.join(", ")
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
