//! Copies messages to the retry queue, and knows whether that can be done.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tracing::warn;

use super::binding::Binding;
use super::delivery::Delivery;
use super::events::{Event, Events};
use super::task_limit::TaskLimit;
use crate::config::RetryQueueMode;
use crate::message::Time;
use crate::nats::{Error, retry};
use crate::policy::{Move, RefusalCounts, RetryQueueState};
use crate::store::{EntryKind, Notice, Notices, Parked, Record, RetryStream, Wait};
use crate::util::RetryPolicy;

/// A copy that was not answered may have landed, so it is repeated for as long as an election takes.
const THROUGH_AN_ELECTION: RetryPolicy = RetryPolicy::every(Duration::from_millis(250))
    .restarting_after(Duration::from_secs(2))
    .for_at_most(Duration::from_secs(8));
/// After a copy has failed, messages wait in the consumer for this long.
const REST: Duration = Duration::from_secs(2);
const ANNOUNCE_EVERY: Duration = Duration::from_millis(250);
/// Trouble that returns sooner than this is the same trouble, and is not logged again.
const SAME_TROUBLE: Duration = Duration::from_secs(600);

struct Trouble {
    state: RetryQueueState,
    why: String,
}

pub struct Mover {
    retries: Arc<RetryStream>,
    events: Events,
    is_off: bool,
    copies: TaskLimit,
    /// What the promoter found.
    checked: Option<Trouble>,
    /// When a copy last failed.
    failed: Option<(Instant, Trouble)>,
    /// When a message last had to do without the queue.
    missed: Option<Instant>,
    /// The earliest due time of the moves that the other sidecars have not heard of.
    unannounced: Option<Time>,
    announce_after: Instant,
}

impl Mover {
    pub fn new(now: Instant, retries: &RetryStream, mode: RetryQueueMode, events: &Events) -> Self {
        Self {
            retries: Arc::new(retries.clone()),
            events: events.clone(),
            is_off: mode == RetryQueueMode::Off,
            copies: TaskLimit::new(),
            checked: Some(Trouble {
                state: RetryQueueState::Away,
                why: format!("{} has not answered yet", retries.stream),
            }),
            failed: None,
            missed: None,
            unannounced: None,
            announce_after: now,
        }
    }

    pub fn state(&self, now: Instant) -> RetryQueueState {
        let failed = self.failed.as_ref().filter(|(at, _)| now < *at + REST).map(|(_, trouble)| trouble);
        match self.checked.as_ref().or(failed) {
            _ if self.is_off => RetryQueueState::Unusable,
            Some(trouble) => trouble.state,
            None => RetryQueueState::Usable,
        }
    }

    /// Whether there is a retry queue to move to, although it may be full or away just now.
    pub fn has_queue(&self) -> bool {
        !self.is_off && self.checked.as_ref().is_none_or(|trouble| trouble.state != RetryQueueState::Unusable)
    }

    pub fn checked(&mut self, result: Result<(), String>) {
        self.checked = result.err().map(|why| Trouble { state: RetryQueueState::Unusable, why });
    }

    pub fn start(&self, Move { attempts, after, refusals, .. }: Move, delivery: &Delivery, binding: &Binding) {
        let parked = (binding.keeps_order() && delivery.place().is_some()).then_some(Parked::Head);
        let record = Record { parked, ..delivery.record(delivery.last_cause(), attempts) };
        self.copy(Wait { due: record.died + after, refusals }, record, delivery, binding);
    }

    /// Puts a message that has not been tried behind the parked ones of its key.
    pub fn park(&self, delivery: &Delivery, binding: &Binding) {
        let record = Record { parked: Some(Parked::Queue), ..delivery.record(delivery.last_cause(), 0) };
        self.copy(Wait { due: record.died, refusals: RefusalCounts::default() }, record, delivery, binding);
    }

    fn copy(&self, wait: Wait, record: Record, delivery: &Delivery, binding: &Binding) {
        let record = Record { kind: EntryKind::Requeued, wait: Some(wait), ..record };
        let (id, due, consumer) = (delivery.info.id, wait.due, binding.info());
        let name = format!(
            "{}.{}.{}.{}.{}.{}",
            consumer.stream_name,
            consumer.name,
            consumer.created.nanos(),
            id.source as u8,
            id.sequence,
            id.time
        );
        let (retries, received) = (self.retries.clone(), delivery.received.clone());
        let redelivery = delivery.is_redelivery;
        self.events.spawn(self.copies.run(move || async move {
            // A try that was given up on may have landed, and its copy may even have been sent by now.
            let may_be_stored = AtomicBool::new(redelivery);
            let put = || retries.put(&record, &received.message, &name, may_be_stored.swap(true, Ordering::Relaxed));
            Event::Moved(id, retry(THROUGH_AN_ELECTION, put).await.map(|()| due).map_err(Box::new))
        }));
    }

    pub fn finished(&mut self, now: Instant, result: &Result<Time, Box<Error>>) {
        let stream = &self.retries.stream;
        match result {
            Ok(due) => self.unannounced = Some(self.unannounced.map_or(*due, |earliest| earliest.min(*due))),
            Err(error) => {
                let why = match &**error {
                    error if error.is_full() || matches!(error, Error::NeverFits(_)) => {
                        format!("{stream} is full ({error}); raise its limit: nats stream edit {stream} --max-bytes")
                    }
                    error => format!("cannot write to {stream}: {error}"),
                };
                let state = if error.is_transient() { RetryQueueState::Away } else { RetryQueueState::Unusable };
                self.failed = Some((now, Trouble { state, why }));
                self.was_missed(now);
            }
        }
    }

    /// Says why a message could not move, once for as long as that goes on.
    pub fn was_missed(&mut self, now: Instant) {
        let is_news = self.missed.replace(now).is_none_or(|last| now >= last + SAME_TROUBLE);
        let trouble = self.checked.as_ref().or(self.failed.as_ref().map(|(_, trouble)| trouble));
        if let Some(Trouble { why, .. }) = trouble.filter(|_| is_news && !self.is_off) {
            warn!(
                "messages wait in the consumer, where that can cost an attempt, a body or the others' progress: {why}"
            );
        }
    }

    /// Tells every sidecar of the latest moves, `at_once` if this one is about to exit. Returns when to ask again.
    pub fn announce(&mut self, now: Instant, notices: &Notices, at_once: bool) -> Option<Instant> {
        if let Some(due) = self.unannounced.take_if(|_| at_once || now >= self.announce_after) {
            notices.tell(&Notice::Moved { due });
            self.announce_after = now + ANNOUNCE_EVERY;
        }
        self.unannounced.map(|_| self.announce_after)
    }
}
