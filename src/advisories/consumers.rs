//! The durable side of advisories: a stream that captures them, and consumers that read it.
//!
//! Two streams cannot take the same subject, so where another stream has them
//! already, that one is read. There is a consumer for each kind of advisory,
//! because 2.9 has only one filter to a consumer.

use std::time::Duration;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::warn;

use super::advisory::AdvisoryKind;
use super::search_marks::is_marked;
use crate::config::{self, Scope};
use crate::message::subject;
use crate::nats::info::{ConsumerInfo, StreamConfig, StreamInfo, limit};
use crate::nats::{Error, JetStream, code, durable_name};
use crate::store::{self, Contents, ensure_stream, neighbours};
use crate::util::text::shell_word;

const DESCRIPTION: &str = "Advisories that redrive turns into dead letters";
/// How long capture may be away, or the DLQ full, before advisories are lost.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);
/// Short, so that another process soon takes over from one that was killed. A repeat does no harm.
const ACK_WAIT: Duration = Duration::from_secs(5);

/// One of redrive's consumers on a stream that captures advisories.
pub struct AdvisoryConsumer {
    pub info: ConsumerInfo,
    /// Filters of redrive's other consumers on this stream that overlap its own, each with the sequence that it has dealt with.
    done_elsewhere: Vec<(String, u64)>,
    /// Those of them that have the mark of a search for stranded messages.
    pub marked_siblings: Vec<ConsumerInfo>,
}

impl AdvisoryConsumer {
    /// Without this, a new watcher would bring back entries that were captured, and then replayed or deleted.
    pub fn was_done_elsewhere(&self, subject: &[u8], sequence: u64) -> bool {
        self.done_elsewhere.iter().any(|(filter, done)| sequence <= *done && subject::covers(filter, subject))
    }
}

pub fn stream_config(settings: &config::Streams, subjects: &[String]) -> Value {
    let mut config = store::stream_config(settings, &settings.namespace.advisory_stream(), DESCRIPTION, subjects);
    config["max_age"] = (KEPT_FOR.as_nanos() as u64).into();
    config
}

pub async fn open_consumers(
    js: &JetStream,
    settings: &config::Streams,
    scope: &Scope,
) -> anyhow::Result<Vec<AdvisoryConsumer>> {
    ensure_captured(js, settings, scope).await?;
    let (mut consumers, mut refusal) = (Vec::new(), None);
    for kind in AdvisoryKind::ALL {
        let wanted = kind.subject(scope);
        for stream in js.stream_names(Some(&wanted)).await? {
            let Some(info) = js.stream(&stream).await? else { continue };
            // Reading would take the advisories from their owner, or keep them from being dropped.
            if info.config.retention != crate::nats::info::Retention::Limits {
                warn!(
                    "the stream {stream} captures {wanted} but does not have limits retention, so redrive cannot read it, and misses advisories while it is not running; re-create it with limits retention, or free them: {}",
                    neighbours::release(
                        &stream,
                        &info.config.subjects,
                        &AdvisoryKind::ALL.map(|kind| kind.subject(scope))
                    )
                );
                continue;
            }
            for filter in narrowed(&wanted, &info.config.subjects) {
                match open_consumer(js, settings, &stream, &filter).await {
                    Err(error) if matches!(error.downcast_ref(), Some(Error::TooManyConsumers { .. })) => {
                        refusal = Some(error.context(format!("{filter} is missed while redrive is not running")));
                    }
                    consumer => {
                        let consumer = consumer?;
                        warn_of_dropped(&info, &consumer.info);
                        consumers.push(consumer);
                    }
                }
            }
        }
    }
    match refusal {
        Some(error) if consumers.is_empty() => return Err(error),
        Some(error) => warn!("{error:#}"),
        None => {}
    }
    Ok(consumers)
}

/// The server does not say what a full stream dropped. But if the consumer has read nothing of what is left, it was too late.
fn warn_of_dropped(StreamInfo { config, state, .. }: &StreamInfo, consumer: &ConsumerInfo) {
    let is_full = limit(config.max_bytes).is_some_and(|max| state.bytes >= max / 10 * 9);
    if is_full && state.first_seq > 1 && consumer.num_pending > 0 && consumer.delivered.stream_seq < state.first_seq {
        warn!(
            "{0} is full, and may have dropped advisories from before {1} unread; their messages have no dead letter. \
             To keep more: nats stream edit {0} --max-bytes SIZE",
            config.name, state.first_ts
        );
    }
}

/// Makes redrive's own stream take the advisories that no other stream does.
pub async fn ensure_captured(js: &JetStream, settings: &config::Streams, scope: &Scope) -> anyhow::Result<()> {
    let own = settings.namespace.advisory_stream();
    let mut missing = Vec::new();
    for kind in AdvisoryKind::ALL {
        let (wanted, all) = (kind.subject(scope), kind.subject(&Scope::default()));
        let mut capturing = Vec::new();
        for stream in js.stream_names(Some(&all)).await? {
            capturing.extend(js.stream(&stream).await?.map(|info| info.config));
        }
        let subjects_of = |ours: bool| -> Vec<String> {
            let streams = capturing.iter().filter(|stream| (stream.name == own) == ours);
            streams.flat_map(|stream| stream.subjects.clone()).collect()
        };
        let (taken, theirs) = (subjects_of(true), subjects_of(false));
        if taken.iter().chain(&theirs).any(|subject| subject::covers(subject, wanted.as_bytes())) {
            continue;
        }
        match [all, wanted.clone()].into_iter().find(|subjects| narrowed(subjects, &theirs).is_empty()) {
            Some(subjects) => missing.push(subjects),
            None => warn_of_partial_capture(&own, &wanted, &capturing),
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let mut subjects =
        ensure_stream(js, settings, stream_config(settings, &missing), Contents::Advisories).await?.config.subjects;
    if missing.iter().all(|needed| subjects.contains(needed)) {
        return Ok(());
    }
    subjects.retain(|subject| !missing.iter().any(|wider| subject::covers(wider, subject.as_bytes())));
    let mut config = js.call::<Value>(&format!("STREAM.INFO.{own}"), &Value::Null).await?["config"].take();
    config["subjects"] = json!([subjects, missing].concat());
    match js.call::<IgnoredAny>(&format!("STREAM.UPDATE.{own}"), &config).await {
        Err(error) if !error.is(code::SUBJECTS_OVERLAP) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Streams cannot overlap, so one can be widened only if no other has a part.
fn warn_of_partial_capture(own: &str, wanted: &str, capturing: &[StreamConfig]) {
    let overlaps = |subject: &String| subject::overlaps(subject, wanted);
    let partial: Vec<_> = capturing.iter().filter(|stream| stream.subjects.iter().any(overlaps)).collect();
    for stream in partial.iter().filter(|stream| stream.name != own) {
        let (covered, kept): (Vec<&str>, Vec<&str>) =
            stream.subjects.iter().map(String::as_str).partition(|subject| subject::covers(wanted, subject.as_bytes()));
        let remedy = if partial.len() == 1 && !kept.iter().any(|subject| subject::overlaps(subject, wanted)) {
            let subjects = shell_word(&[kept, vec![wanted]].concat().join(","));
            let (name, covered) = (shell_word(&stream.name), covered.join(", "));
            format!("it takes {covered}; widen that with `nats stream edit {name} --subjects {subjects}`")
        } else {
            neighbours::release(&stream.name, &stream.subjects, &[wanted.to_owned()])
        };
        warn!(
            "the stream {} captures only part of {wanted}, so the rest is missed while redrive is not running: {remedy}",
            stream.name
        );
    }
}

/// What `wanted` has in common with each of a stream's subjects.
fn narrowed(wanted: &str, subjects: &[String]) -> Vec<String> {
    let common = |subject: &String| {
        let mut theirs = subject.split('.').peekable();
        let tokens =
            wanted.split('.').map(|ours| match theirs.next_if(|token| *token != ">").or(theirs.peek().copied())? {
                ">" | "*" => Some(ours),
                token if ours == "*" || ours == token => Some(token),
                _ => None,
            });
        let common = tokens.collect::<Option<Vec<_>>>()?.join(".");
        subject::covers(subject, common.as_bytes()).then_some(common)
    };
    subjects.iter().filter_map(common).collect()
}

async fn open_consumer(
    js: &JetStream,
    settings: &config::Streams,
    stream: &str,
    filter: &str,
) -> anyhow::Result<AdvisoryConsumer> {
    let prefix = format!("{}-catch", settings.namespace.as_str());
    let name = durable_name(&prefix, filter.trim_start_matches("$JS.EVENT.ADVISORY.CONSUMER."));
    let mut listing = js.list_consumers(stream).await?;
    // On somebody else's stream, their consumers are of no concern.
    listing.missing.retain(|other| other.starts_with(&prefix));
    let listed = listing.whole(&format!("consumers of {stream}"))?;
    let (own, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(|other| other.name == name);
    let consumer = match own.into_iter().next() {
        Some(consumer) => consumer,
        None => {
            create(js, stream, &name, filter).await.with_context(|| format!("cannot add a consumer to {stream}"))?
        }
    };
    let is_sibling = |other: &&ConsumerInfo| {
        other.name.starts_with(&prefix) && subject::overlaps(&other.config.filter_subject, filter)
    };
    let siblings: Vec<_> = others.iter().filter(is_sibling).collect();
    Ok(AdvisoryConsumer {
        marked_siblings: siblings.iter().copied().filter(|other| is_marked(other)).cloned().collect(),
        done_elsewhere: siblings
            .into_iter()
            .map(|other| (other.config.filter_subject.clone(), other.ack_floor.stream_seq))
            .collect(),
        info: consumer,
    })
}

async fn create(js: &JetStream, stream: &str, name: &str, filter: &str) -> Result<ConsumerInfo, Error> {
    let config = json!({
        "durable_name": name, "description": DESCRIPTION,
        "filter_subject": filter, "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64,
        "max_ack_pending": 10_000, "inactive_threshold": KEPT_FOR.as_nanos() as u64,
    });
    js.put_consumer_within_limits(stream, name, config).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_what_both_sides_take() {
        let subjects = ["a.>", "a.K.S.*", "a.*.*.C", "a.X.>", "a.K", "b.>"].map(String::from);
        assert_eq!(narrowed("a.K.*.*", &subjects), ["a.K.*.*", "a.K.S.*", "a.K.*.C"]);
    }
}
