//! Messages that wait for a task: their parts are being read, their copy written, or their ack confirmed.
//!
//! The dispatcher does not have them, but they take up memory, and need progress acks.

use rustc_hash::FxHashMap;

use super::delivery::Delivery;
use super::events::{Event, Events};
use crate::policy::MessageId;

pub struct AwaitingIo {
    events: Events,
    deliveries: FxHashMap<MessageId, Box<Delivery>>,
    bytes: usize,
}

impl AwaitingIo {
    pub fn new(events: &Events) -> Self {
        Self { events: events.clone(), deliveries: FxHashMap::default(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.deliveries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps a message until `task`'s event takes it out again.
    pub fn hold(&mut self, delivery: Delivery, task: impl Future<Output = Event> + Send + 'static) {
        self.bytes += delivery.info.bytes;
        self.deliveries.insert(delivery.info.id, Box::new(delivery));
        self.events.spawn(task);
    }

    pub fn take(&mut self, id: MessageId) -> Option<Delivery> {
        let delivery = self.deliveries.remove(&id)?;
        self.bytes -= delivery.info.bytes;
        Some(*delivery)
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<&mut Delivery> {
        self.deliveries.get_mut(&id).map(Box::as_mut)
    }

    pub fn is_dead_lettering(&self, id: MessageId) -> bool {
        self.deliveries.get(&id).is_some_and(|delivery| delivery.dead_lettering.is_some())
    }

    /// Gives up on those whose dead letter has not been confirmed.
    pub fn take_unwritten_dead_letters(&mut self) -> Vec<Delivery> {
        let ids: Vec<_> = self.deliveries.keys().copied().filter(|id| self.is_dead_lettering(*id)).collect();
        ids.into_iter().filter_map(|id| self.take(id)).collect()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Delivery> {
        self.deliveries.values_mut().map(Box::as_mut)
    }
}
