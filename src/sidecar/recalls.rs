//! Replays that an operator is taking out of their queue, and that must not be sent meanwhile.
//!
//! They are forgotten without an ack or a nak. So if the command is killed, the server delivers them again.

use std::collections::BTreeSet;
use std::time::Instant;

use super::awaiting_io::AwaitingIo;
use super::delivery::Delivery;
use crate::policy::{DeliveryInfo, Dispatcher};
use crate::store::{RECALL_LASTS, Recalled};

const MAX_RECALLS: usize = 32;

/// Their sequences in the replay queue, and until when.
#[derive(Default)]
pub struct Recalls(Vec<(BTreeSet<u64>, Instant)>);

impl Recalls {
    pub fn add(
        &mut self,
        now: Instant,
        sequences: Vec<u64>,
        dispatcher: &mut Dispatcher<Delivery>,
        awaiting: &mut AwaitingIo,
    ) -> Recalled {
        let sequences = BTreeSet::from_iter(sequences);
        let recalled = |delivery: &mut Delivery| {
            Some(delivery.info.id).filter(|id| delivery.info.replay && sequences.contains(&id.sequence))
        };
        for id in Vec::from_iter(dispatcher.messages_mut().filter_map(recalled)) {
            dispatcher.withdraw(now, id);
        }
        let still_here = dispatcher.messages_mut().chain(awaiting.iter_mut()).filter_map(recalled);
        let too_late = still_here.map(|id| id.sequence).collect();
        self.0.insert(0, (sequences, now + RECALL_LASTS));
        self.0.truncate(MAX_RECALLS);
        Recalled { too_late }
    }

    pub fn include(&mut self, now: Instant, delivery: &DeliveryInfo) -> bool {
        self.0.retain(|(_, until)| now < *until);
        delivery.replay && self.0.iter().any(|(sequences, _)| sequences.contains(&delivery.id.sequence))
    }
}
