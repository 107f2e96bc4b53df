//! The end of a message's stay: copy it if need be, and only then tell the server.
//!
//! `+TERM` is never used. Under interest or work-queue retention it deletes the
//! message, and it would send an advisory for a death that is already stored.

use std::time::{Duration, Instant};

use super::{Event, Sidecar, Work};
use crate::message::Time;
use crate::nats::{Ack, Error, JetStream};
use crate::policy::{Action, Key, Reason};
use crate::store::replay_queue::ReplayOutcome as Outcome;
use crate::store::{EntryKind, Record};

impl Sidecar {
    pub(super) fn act(&mut self, now: Instant, action: Action<Work>) {
        if let Action::Ack(work) = &action {
            let mut readings = self.telemetry.lock();
            readings.status.processed += 1;
            if !work.arrival.key.lane {
                let took = Time::now().since(Time::from_nanos(work.arrival.key.time));
                readings.publish_to_ack.record(now, took);
                self.telemetry.metrics.publish_to_ack.observe(took.as_secs_f64());
            }
        }
        match action {
            Action::Ack(work) if work.arrival.replay => self.end_replay(work, None),
            Action::Ack(work) => self.acknowledge(work),
            Action::Redeliver { message, after } => self.redeliver(message, after),
            Action::Bury { message, reason, attempts } => self.bury(message, reason, attempts),
            Action::Rescue { message, attempts } => self.rescue(message, attempts),
        }
    }

    /// Keeps a message alive while `task` works on it.
    pub(super) fn hold_for(&mut self, work: Work, task: impl Future<Output = Event> + Send + 'static) {
        self.settling_bytes += work.arrival.bytes;
        self.settling.insert(work.arrival.key, work);
        self.spawn(task);
    }

    pub(super) fn unsettle(&mut self, key: Key) -> Option<Work> {
        let work = self.settling.remove(&key)?;
        self.settling_bytes -= work.arrival.bytes;
        Some(work)
    }

    /// A lost ack only brings the message again, so most are sent and forgotten. One is confirmed
    /// where its loss would make a dead letter or a second replay, or where it might be stale.
    pub(super) fn acknowledge(&mut self, mut work: Work) {
        work.dying = None;
        let key = work.arrival.key;
        let stale = work.epoch != self.epoch;
        if !(stale || key.lane || work.arrival.last_delivery) {
            work.ack.ack(&self.js.client);
            self.last_ack = Some((work.ack, work.epoch));
            return;
        }
        let (answer, writer, replays, head) =
            (self.answer_to(&work), self.writer.clone(), self.lane.store.clone(), work.head.clone());
        self.hold_for(work, async move {
            if stale || answer.ack.confirm(&answer.js.client).await.is_err() {
                crate::nats::Retrier::default().until_done("confirm an ack", || answer.confirm()).await;
            }
            if let Some(head) = head {
                replays.remove_parts(&head).await;
            }
            Event::Settled(key)
        });
    }

    pub(super) fn settled(&mut self, now: Instant, key: Key) {
        let Some(work) = self.unsettle(key) else { return };
        if let Some(head) = work.head.filter(|_| work.arrival.replay) {
            self.lane.publish_outcome(&Outcome {
                replay: Outcome::name(&head.record),
                failure: work.failed_again,
                cancelled: None,
            });
        }
        if work.arrival.last_delivery {
            let late = work.epoch != self.epoch || now - work.received > self.consumer.config.shortest_ack_wait() / 2;
            self.final_deliveries.settle(key.sequence, Time::from_nanos(key.time), late);
        }
    }

    pub(super) fn redeliver(&mut self, work: Work, after: Duration) {
        let pulling = self.is_pulling();
        if let Some(stopping) = self.stopping.as_mut().filter(|_| pulling) {
            return stopping.handed_back.push((work, after));
        }
        if work.epoch == self.epoch {
            return work.ack.nak(&self.js.client, after);
        }
        let answer = self.answer_to(&work);
        // It is not held meanwhile, so that it is taken as new when it comes again.
        tokio::spawn(async move {
            if answer.is_current().await.unwrap_or(false) {
                answer.ack.nak(&answer.js.client, after);
            }
        });
    }

    fn bury(&mut self, mut work: Work, reason: Reason, attempts: u32) {
        let failure = work.failure.take();
        let record = Record {
            origin: work.letter.0.clone(),
            died: Time::now(),
            reason,
            status: failure.as_ref().and_then(|answer| answer.status),
            error: failure.map(|answer| answer.error).unwrap_or_default(),
            attempts,
            replays: work.replays(),
            missing: None,
            kind: EntryKind::Dead,
        };
        if work.arrival.replay {
            return self.end_replay(work, Some(record));
        }
        work.dying = Some(attempts);
        let (key, letter, writer) = (work.arrival.key, work.letter.clone(), self.writer.clone());
        self.hold_for(work, async move {
            writer.dead_letter(&record, &letter.1, |stored| record.is_same_death(stored)).await;
            Event::Stored(key)
        });
    }

    /// The entry that was replayed is normally gone from the DLQ. It is still there if the
    /// command was killed half way, or if it is the original of a corrected message.
    fn end_replay(&mut self, mut work: Work, death: Option<Record>) {
        work.failed_again = death.as_ref().map(Record::cause);
        let Some(queued) = work.head.as_ref().map(|head| head.record.clone()) else { return };
        let (key, letter, writer) = (work.arrival.key, work.letter.clone(), self.writer.clone());
        self.hold_for(work, async move {
            let originals = crate::nats::Retrier::default()
                .until_done("look up a replayed entry", || writer.dlq.find_all(&queued))
                .await;
            if death.is_some() && queued.kind == EntryKind::Edited && !originals.is_empty() {
                return Event::Stored(key);
            }
            if let Some(death) = &death {
                writer.dead_letter(death, &letter.1, |stored| death.is_same_death(stored)).await;
            }
            for original in &originals {
                crate::nats::Retrier::default()
                    .until_done("remove a replayed entry", || writer.dlq.remove(original))
                    .await;
            }
            Event::Stored(key)
        });
    }

    /// The DLQ will not take these before the exit, and the server will not deliver them again.
    pub(super) fn rescue_the_dying(&mut self) {
        let stuck = self.settling.iter_mut().filter(|(_, work)| work.arrival.last_delivery);
        let stuck: Vec<(Key, u32)> = stuck.filter_map(|(key, work)| Some((*key, work.dying.take()?))).collect();
        for (key, attempts) in stuck {
            if let Some(work) = self.unsettle(key) {
                self.rescue(work, attempts - 1);
            }
        }
    }

    fn rescue(&mut self, work: Work, attempts: u32) {
        let record = Record {
            origin: work.letter.0.clone(),
            died: Time::now(),
            reason: Reason::Undeliverable,
            status: None,
            error: "its sidecar stopped during its last delivery".into(),
            attempts,
            replays: 0,
            missing: None,
            kind: EntryKind::Requeued,
        };
        let (key, letter, writer, replays) =
            (work.arrival.key, work.letter.clone(), self.writer.clone(), self.lane.store.clone());
        self.hold_for(work, async move {
            crate::nats::Retrier::default()
                .until_done("move a message to the lane", || replays.put(&record, &letter.1))
                .await;
            Event::Stored(key)
        });
    }

    fn answer_to(&self, work: &Work) -> Answerable {
        let key = work.arrival.key;
        let (stream, consumer) = match key.lane {
            true => (self.lane.store.stream.clone(), self.lane.consumer_name()),
            false => (self.stream.to_string(), self.name.to_string()),
        };
        Answerable { js: self.js.clone(), ack: work.ack.clone(), stream, consumer, key }
    }
}

/// A delivery whose stream may have been replaced since.
struct Answerable {
    js: JetStream,
    ack: Ack,
    stream: String,
    consumer: String,
    key: Key,
}

impl Answerable {
    /// Whether its sequence still holds the same message.
    async fn is_current(&self) -> Result<bool, Error> {
        self.js.still_holds(&self.stream, self.key.sequence, Time::from_nanos(self.key.time)).await
    }

    async fn confirm(&self) -> Result<(), Error> {
        if !self.is_current().await? {
            return Ok(());
        }
        match self.ack.confirm(&self.js.client).await {
            Err(error) if self.js.consumer(&self.stream, &self.consumer).await?.is_some() => Err(error),
            _ => Ok(()),
        }
    }
}
