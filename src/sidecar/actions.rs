//! Carries out what the policy has decided.

use std::time::Instant;

use super::delivery::Delivery;
use super::naks::Nak;
use crate::policy::{Action, Source};

use super::Sidecar;

impl Sidecar {
    /// Does what the dispatcher and the order say.
    pub(super) fn take_steps(&mut self, now: Instant) {
        while let Some(action) = self.dispatcher.next_action() {
            self.act(now, action);
        }
        while let Some(order) = &mut self.order
            && let Some(parked) = order.next_ack(now, &mut self.dispatcher, &self.retry_queue.mover, &self.binding)
        {
            self.acknowledger.ack(parked, &self.binding, &mut self.awaiting_io);
        }
    }

    fn act(&mut self, now: Instant, mut action: Action<Delivery>) {
        if let Action::DeadLetter { message, .. } | Action::Removed { message, .. } = &mut action {
            message.end_span_as_dead_letter();
        }
        let awaiting = &mut self.awaiting_io;
        match action {
            Action::Ack(delivery) => {
                self.reporter.count_processed(now, &delivery);
                match delivery.info.replay {
                    true => self.copier.finish_replay(delivery, None, awaiting),
                    false => self.acknowledge(now, delivery),
                }
            }
            Action::Nak { message, after, attempts } => {
                let nak = Nak { delivery: message, due: now + after, attempts };
                match self.shutdown.has_begun() && self.intake.is_pulling() {
                    true => self.shutdown.defer_nak(nak),
                    false => self.naks.send(now, nak, &self.binding),
                }
            }
            Action::Move(order) => {
                if let Some((delivery, _)) = self.dispatcher.get(order.id) {
                    self.retry_queue.mover.start(order, delivery, &self.binding);
                }
            }
            Action::Moved(delivery) => self.acknowledge(now, delivery),
            Action::Removed { message, attempts } => self.copier.dead_letter_removed(message, attempts, awaiting),
            Action::DeadLetter { message, reason, attempts } => {
                self.copier.dead_letter(message, reason, attempts, awaiting)
            }
            Action::RequeueOnShutdown { message, attempts } => {
                self.copier.requeue_on_shutdown(message, attempts, awaiting)
            }
        }
    }

    /// For a message that the app has accepted, or whose copy is confirmed.
    pub(super) fn acknowledge(&mut self, now: Instant, delivery: Delivery) {
        match (&mut self.order, delivery.info.id.source) {
            (Some(order), Source::Parked) => return order.delete(delivery, &mut self.awaiting_io),
            (Some(order), Source::Consumer) => order.settled(now, &delivery),
            _ => {}
        }
        self.acknowledger.ack(delivery, &self.binding, &mut self.awaiting_io);
    }
}
