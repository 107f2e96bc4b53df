//! What a sidecar tells `inspect` of one message.

use std::time::Instant;

use super::{Sidecar, all_held};
use crate::message::Time;
use crate::store::{Cause, Sighting};

impl Sidecar {
    pub(super) fn sighting(&mut self, now: Instant, sequence: u64) -> Option<Sighting> {
        let as_time = |due: Instant| Time::now() + due.saturating_duration_since(now);
        let held = all_held(&mut self.dispatcher, &mut self.awaiting_io, &mut self.order);
        let found = held.filter(|delivery| delivery.received.origin.sequence == sequence && !delivery.is_acked).last();
        if let Some((id, failure)) = found.map(|delivery| (delivery.info.id, delivery.failure())) {
            let is_with_app = self.dispatcher.is_in_flight(id);
            return Some(Sighting::Unfinished {
                attempt: self.dispatcher.get(id).map(|(_, attempt)| attempt),
                error: failure.as_ref().map(Cause::summary),
                due: self.dispatcher.due(id).map(as_time),
                is_with_app,
            });
        }
        if let Some((due, attempts, failure)) = self.naks.delayed(now, sequence) {
            let (error, due) = (failure.map(Cause::summary), Some(as_time(due)));
            return Some(Sighting::Unfinished { attempt: Some(attempts + 1), error, due, is_with_app: false });
        }
        self.acknowledger.has_finished(sequence, &self.binding).then_some(Sighting::Finished)
    }
}
