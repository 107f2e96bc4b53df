//! The tasks that list, read and delete a consumer's parked messages.

use std::sync::Arc;

use super::holds::Checker;
use crate::message::{KeyId, Time};
use crate::nats::{Error, Retrier};
use crate::sidecar::events::{Event, Events, OrderEvent};
use crate::sidecar::task_limit::TaskLimit;
use crate::store::{DlqWriter, Entry, EntryKind, Front, ParkedKeys, Record};

pub struct ParkedTasks {
    shared: Arc<Shared>,
    events: Events,
    deletions: TaskLimit,
}

struct Shared {
    parked: ParkedKeys,
    writer: DlqWriter,
    retrier: Retrier,
}

impl ParkedTasks {
    pub fn new(parked: ParkedKeys, writer: DlqWriter, retrier: Retrier, events: &Events) -> Self {
        let shared = Arc::new(Shared { parked, writer, retrier });
        Self { shared, events: events.clone(), deletions: TaskLimit::new() }
    }

    pub fn list(&self, holds: Option<Arc<Checker>>) {
        let shared = self.shared.clone();
        self.events.spawn(async move {
            let list = || async {
                let mut keys = Vec::new();
                shared.parked.list(|_, _, key, _| keys.push(key)).await?;
                Ok::<_, Error>((keys, if let Some(holds) = &holds { holds.list().await? } else { Vec::new() }))
            };
            let (keys, holds) = shared.retrier.until_done("list the parked keys", list).await;
            Event::Order(OrderEvent::Listed { keys, holds })
        });
    }

    pub fn read(&self, key: KeyId) {
        let shared = self.shared.clone();
        self.events.spawn(async move { Event::Order(OrderEvent::Read(key, shared.front(key).await.map(Box::new))) });
    }

    /// What takes the place of an ack.
    pub fn delete(&self, entry: Entry, done: Event) -> impl Future<Output = Event> + use<> {
        let shared = self.shared.clone();
        self.deletions.run(move || async move {
            shared.delete(&entry).await;
            done
        })
    }
}

impl Shared {
    /// One that has lost its parts becomes a dead letter that says so, or it would hold its key for ever.
    async fn front(&self, key: KeyId) -> Option<Front> {
        loop {
            let front = self.retrier.until_done("read a parked message", || self.parked.front(key)).await?;
            let record = &front.entry.head.record;
            if record.missing.is_none() {
                return Some(front);
            }
            let record =
                Record { kind: EntryKind::Dead, died: Time::now(), wait: None, parked: None, ..record.clone() };
            Box::pin(self.writer.dead_letter(&record, &front.message, |stored| record.is_same_death(stored))).await;
            self.delete(&front.entry).await;
        }
    }

    async fn delete(&self, entry: &Entry) {
        self.retrier.until_done("delete a parked message", || self.parked.retries.remove(entry)).await;
    }
}
