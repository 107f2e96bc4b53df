//! Selects messages that are still in their stream, to go through one consumer's replay queue.
//!
//! They are read by asking for them. A second consumer is not allowed on a work queue, and the right to create one
//! would also let an operator overwrite the real ones.

use std::time::Instant;

use anyhow::Context;
use roaring::RoaringTreemap;
use serde::Serialize;

use crate::dlq::{Entries, Plan, Selection};
use crate::message::{Message, Origin, Time, subject};
use crate::nats::info::{Retention, StreamState};
use crate::nats::{BRIEFLY, Error, JetStream, Lookup, QueueScan, Stored, exact_subject, retry};
use crate::policy::Reason;
use crate::store::{Cause, Entry, Head, Record, RetryStream};

/// What a selection would have taken, had the stream or the consumer been otherwise.
#[derive(Default, Serialize)]
pub struct LeftOut {
    /// The time of the stream's oldest message, if the selection starts before that and older ones have gone.
    pub gone_before: Option<Time>,
    /// The stream has had messages, and has none now.
    pub all_gone: bool,
    /// Messages of about that time, on any subject, that were removed from among those that it still has.
    pub gaps: u64,
    /// Some have yet to be delivered, or wait in the retry queue. They would come twice, or before their turn.
    pub some_pending: bool,
    #[serde(skip)]
    pub retention: Retention,
}

/// `selection` must name one consumer. `seen` is shown each selected message.
pub async fn plan(
    retries: &RetryStream,
    selection: &Selection,
    mut seen: impl FnMut(&Stored),
) -> anyhow::Result<(Plan, LeftOut)> {
    let (js, [stream, name]) = (&retries.js, selection.scope.names());
    let consumer = retry(BRIEFLY, || js.consumer(stream, name)).await?;
    let (consumer, info) = consumer.zip(retry(BRIEFLY, || js.stream(stream)).await?).with_context(|| {
        format!("there is no {}; check --stream and --consumer, which are case-sensitive", selection.scope)
    })?;
    let state = &info.state;
    let first = first_since(js, stream, state, selection.since.unwrap_or_default()).await?;
    let end = match selection.until {
        Some(until) => first_since(js, stream, state, until).await?,
        None => state.last_seq + 1,
    };
    let last = end.saturating_sub(1).min(consumer.delivered.stream_seq);
    let has_gaps = state.messages > 0 && state.messages <= state.last_seq - state.first_seq;
    // Only a scan of all subjects can count the gaps.
    let filter = match (&selection.subject, &consumer.config.filters()[..]) {
        _ if has_gaps => ">",
        (Some(subject), _) => subject,
        (None, [filter]) => filter,
        (None, _) => ">",
    };
    let (waiting, mut some_wait) = (waiting(retries, selection).await?, false);
    let mut scan = QueueScan::new(js, stream, filter.into(), last).starting_at(first).of_any_size();
    let (mut plan, mut selected, mut held, mut reached) = (Plan::empty(selection), 0, 0, last);
    while let Some(stored) = scan.next().await? {
        selection.scanned.counts().entries += 1;
        held += 1;
        let subject = &stored.message.subject;
        if waiting.contains(stored.sequence) {
            some_wait = true;
        } else if consumer.config.takes(subject)
            && selection.subject.as_ref().is_none_or(|it| subject::covers(it, subject))
        {
            seen(&stored);
            plan.add(selection.scope.clone(), stored.sequence, stored.time, stored.message.size());
            selected += 1;
        }
        if selection.limit == Some(selected) {
            reached = stored.sequence;
            break;
        }
    }
    let starts_before = state.first_seq > 1 && selection.since.is_none_or(|since| since < state.first_ts);
    let left_out = LeftOut {
        gone_before: (state.messages > 0 && starts_before).then_some(state.first_ts),
        all_gone: state.messages == 0 && state.last_seq > 0,
        gaps: if has_gaps { (reached + 1).saturating_sub(first + held) } else { 0 },
        some_pending: some_wait || (consumer.num_pending > 0 && last + 1 < end && reached == last),
        retention: info.config.retention,
    };
    Ok((plan, left_out))
}

/// The sequences of the consumer's messages that are in the retry queue.
async fn waiting(retries: &RetryStream, selection: &Selection) -> anyhow::Result<RoaringTreemap> {
    let all = Selection { scope: selection.scope.clone(), scanned: selection.scanned.clone(), ..Selection::default() };
    let (mut entries, mut sequences) = (Entries::open(retries, &all, false).await?, RoaringTreemap::new());
    while let Some(entry) = entries.next().await? {
        sequences.insert(entry.head.record.origin.sequence);
    }
    Ok(sequences)
}

/// The sequence after that of the last message from before `time`.
async fn first_since(js: &JetStream, stream: &str, state: &StreamState, time: Time) -> Result<u64, Error> {
    let (mut low, mut high) = (state.first_seq.max(1), state.last_seq + 1);
    while low < high {
        let middle = low.midpoint(high);
        match retry(BRIEFLY, || js.get(stream, Lookup::Next(">", middle))).await? {
            Some(stored) if stored.time < time => low = high.min(stored.sequence + 1),
            _ => high = middle,
        }
    }
    Ok(low)
}

/// A planned message, as an entry that is stored nowhere. `None` if it is gone.
pub async fn load(js: &JetStream, plan: &Plan, sequence: u64) -> Result<Option<(Entry, Message)>, Error> {
    let [stream, consumer] = plan.selection.scope.names();
    let stored = retry(BRIEFLY, || js.get(stream, Lookup::Sequence(sequence))).await?;
    let Some(mut stored) = stored.filter(|stored| stored.time <= plan.entry(sequence).stored_by) else {
        return Ok(None);
    };
    if let Some(subject) = exact_subject(js, stream, &stored).await {
        stored.message.subject = subject;
    }
    let origin = Origin { stream: stream.into(), consumer: consumer.into(), sequence, published: Some(stored.time) };
    let cause = Cause { reason: Reason::Undeliverable, status: None, error: "it waits to be reprocessed".into() };
    let head = Head::new(&Record { reprocess: true, ..Record::new(origin, cause, 0) }, &stored.message);
    Ok(Some((Entry { number: sequence, stored: stored.time, read: Instant::now(), head }, stored.message)))
}
