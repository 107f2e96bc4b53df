//! Tells a message that comes again after a nak from one whose delivery was lost, with a sidecar or a connection.
//!
//! The server counts both alike. But the app may never have seen the second, so its failure is evidence of an outage.

use super::sequence_set::SequenceSet;
use crate::message::Time;
use crate::policy::{DeliveryInfo, Source};

#[derive(Default)]
pub struct Redeliveries {
    /// By any sidecar of the consumer.
    naked: SequenceSet,
    /// From this sequence on, the sidecar was there to hear of every nak.
    first: Option<u64>,
}

impl Redeliveries {
    /// `created` is when the consumer was.
    pub fn naked(&mut self, sequence: u64, created: Time) {
        self.naked.insert(sequence, created);
    }

    pub fn arrived(&mut self, delivery: &mut DeliveryInfo, created: Time) {
        let sequence = delivery.id.sequence;
        match (delivery.id.source, delivery.deliveries) {
            (Source::ReplayQueue | Source::Parked, _) => {}
            (Source::Consumer, 1) => self.first = Some(self.first.map_or(sequence, |first| first.min(sequence))),
            (Source::Consumer, _) => {
                delivery.was_lost =
                    self.first.is_some_and(|first| sequence >= first) && !self.naked.contains(sequence, created);
            }
        }
    }
}
