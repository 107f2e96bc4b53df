//! What the loop does with each [`Event`].

use std::time::Instant;

use super::delivery::Delivery;
use super::events::Event;
use super::naks::Nak;
use crate::message::Time;
use crate::nats::info::limit;
use crate::policy::{ConsumerState, DeliveryInfo, MessageId, Source, State};
use crate::store::{Custody, Notice, Woken};

use super::{Sidecar, all_held};

impl Sidecar {
    pub(super) fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Pulled(source, frame) => {
                if let Some(delivery) = self.intake.accept(now, source, frame, &mut self.binding) {
                    self.pulled(now, delivery);
                }
            }
            Event::LookedUp { id, whole, removed } => {
                self.intake.looked_up();
                let Some(mut delivery) = self.awaiting_io.take(id) else { return };
                if let Some(whole) = whole {
                    delivery = delivery.assembled(whole.0, whole.1);
                }
                self.admit(now, delivery);
                if removed {
                    self.dispatcher.removed(now, id);
                }
            }
            Event::Answered(request, answer) if answer.was_not_tried() => {
                self.forwarder.note_in_spans(&request, &answer, &mut self.dispatcher);
                self.dispatcher.not_sent(now, &request);
            }
            Event::Answered(request, answer) => {
                self.reporter.count_answer(now, &request, &answer);
                self.forwarder.answered(now, request, &answer, &mut self.dispatcher, self.keys.as_mut());
                self.reporter.log_state(&self.dispatcher, self.forwarder.cause());
            }
            Event::Copied(id) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    self.acknowledge(now, delivery);
                }
            }
            Event::Moved(id, result) => {
                self.retry_queue.mover.finished(now, &result);
                result.iter().for_each(|due| self.retry_queue.expect(*due));
                self.dispatcher.set_retry_queue(self.retry_queue.mover.state(now));
                if let Some(delivery) = self.dispatcher.get_mut(id) {
                    delivery.moved_until = result.as_ref().ok().copied();
                }
                if !self.order.as_mut().is_some_and(|order| order.moved(now, id, result.is_ok())) {
                    self.dispatcher.moved(now, id, result.is_ok());
                }
            }
            Event::AckConfirmed(id) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    if let Some(order) = self.order.as_mut().filter(|_| id.source != Source::Consumer) {
                        order.settled(now, &delivery);
                    }
                    self.acknowledger.confirmed(now, delivery, &self.binding);
                }
            }
            Event::NakChecked(id, found) => {
                if let Some(Nak { mut delivery, attempts, .. }) = self.naks.checked(now, id, found) {
                    delivery.end_span_as_dead_letter();
                    self.copier.dead_letter_removed(delivery, attempts, &mut self.awaiting_io);
                }
            }
            Event::AppChecked { started, result } => {
                self.forwarder.checked(now, started, result, &mut self.dispatcher);
                self.reporter.app_was_checked();
                self.reporter.log_state(&self.dispatcher, self.forwarder.cause());
            }
            Event::AppHasRoom => {}
            Event::ConsumerDescribed { asked, result } => {
                self.pause.heard(now);
                if self.binding.described(now, result) {
                    self.described(now, asked);
                }
            }
            Event::StreamDescribed(config) => self.binding.stream_described(now, config),
            Event::ConsumerDeleted => self.binding.may_have_been_replaced(),
            Event::ReplayQueueOpened => self.intake.queue_opened(now),
            Event::RetryQueueChecked(result) => self.retry_queue.mover.checked(result),
            Event::Heard(notice, reply) => self.heard(now, notice, &reply),
            Event::Order(event) => {
                if let Some((order, keys)) = self.order.as_mut().zip(self.keys.as_mut()) {
                    order.handle(now, event, keys, |front| {
                        self.intake.sized(Delivery::from_parked(now, front, &self.binding))
                    });
                }
            }
        }
    }

    fn heard(&mut self, now: Instant, notice: Notice, reply: &[u8]) {
        match notice {
            Notice::News(news) => self.dispatcher.heard(now, &news),
            Notice::Rate(notice) => {
                if let Some(rate) = self.dispatcher.total_rate() {
                    rate.heard(now, notice);
                }
            }
            Notice::Moved { due } => self.retry_queue.expect(due),
            Notice::Naked { sequence } => self.redeliveries.naked(sequence, self.binding.info().created),
            Notice::Removed { sequence, at } => {
                if let Some(custody) = self.removed(now, sequence, at) {
                    self.notices.answer(reply, custody);
                }
            }
            Notice::WhoMoves => {
                if self.retry_queue.mover.has_queue() && self.binding.info().config.max_ack_pending != 1 {
                    self.notices.answer(reply, Custody::Held);
                }
            }
            Notice::Wake { key, now: hurry } => {
                if let Some(order) = self.order.as_mut().filter(|order| order.is_active()) {
                    let goes_on = order.sequencer.wake(now, key, hurry);
                    self.notices.answer(reply, if goes_on { Woken::GoesOn } else { Woken::Held });
                }
            }
            Notice::Recall { sequences } => {
                let recalled = self.recalls.add(now, sequences, &mut self.dispatcher, &mut self.awaiting_io);
                self.notices.answer(reply, recalled);
            }
            Notice::Inspect { sequence } => {
                self.sighting(now, sequence).into_iter().for_each(|sighting| self.notices.answer(reply, sighting));
            }
            Notice::Cancelled { sequence, time } => {
                self.dispatcher.withdraw(now, MessageId { source: Source::ReplayQueue, sequence, time: time.nanos() });
            }
        }
    }

    /// The stream dropped a message `at` that time. Tells what has become of it here, if anything.
    fn removed(&mut self, now: Instant, sequence: u64, at: Time) -> Option<Custody> {
        if self.acknowledger.has_finished(sequence, &self.binding) {
            return Some(Custody::Finished);
        }
        let is_it = |id: MessageId| (id.source, id.sequence) == (Source::Consumer, sequence) && id.time <= at.nanos();
        let delivery = all_held(&mut self.dispatcher, &mut self.awaiting_io, &mut self.order)
            .find(|delivery| is_it(delivery.info.id))?;
        delivery.is_removed = true;
        let DeliveryInfo { id, key, .. } = delivery.info;
        // In order, a late try cannot overwrite newer data.
        if key.is_none() || self.order.is_none() {
            self.dispatcher.removed(now, id);
        }
        Some(Custody::Held)
    }

    fn pulled(&mut self, now: Instant, mut delivery: Delivery) {
        if self.recalls.include(now, &delivery.info) {
            return;
        }
        self.redeliveries.arrived(&mut delivery.info, self.binding.info().created);
        self.naks.redelivered(delivery.info.id);
        if delivery.info.id.source == Source::Consumer {
            self.pause.heard(now);
            self.order.iter_mut().for_each(|order| order.count(now, &delivery, &self.binding));
            if let Some(keys) = self.keys.as_ref().filter(|_| delivery.info.key.is_none() && !delivery.is_redelivery) {
                keys.count_keyless(&delivery);
            }
        }
        self.acknowledger.note_final_delivery(&delivery);
        let is_new = delivery.head.is_some() && self.held(&delivery).is_none();
        match is_new.then(|| self.intake.look_up(&delivery, &self.binding)).flatten() {
            Some(look_up) => self.awaiting_io.hold(delivery, look_up),
            None => self.admit(now, delivery),
        }
    }

    /// An earlier delivery of the same message, if that is still here.
    fn held(&mut self, delivery: &Delivery) -> Option<&mut Delivery> {
        let held = self.awaiting_io.get_mut(delivery.info.id).or_else(|| self.dispatcher.get_mut(delivery.info.id));
        held.or_else(|| self.order.as_mut()?.get_mut(delivery))
    }

    fn admit(&mut self, now: Instant, delivery: Delivery) {
        let Some(delivery) = self.intake.prepare(delivery) else { return };
        let is_held = self.held(&delivery).map(|earlier| earlier.redelivered(now, &delivery)).is_some();
        match self.order.as_mut().filter(|_| delivery.info.id.source == Source::Consumer) {
            Some(_) if is_held => {}
            Some(order) => order.pass(delivery).into_iter().for_each(|delivery| self.admit_in_order(now, delivery)),
            None if self.awaiting_io.get_mut(delivery.info.id).is_some() => {}
            None => self.dispatcher.arrived(now, delivery.info, delivery),
        }
    }

    /// One whose ack was lost is not sent again, since later ones of its key may have been.
    fn admit_in_order(&mut self, now: Instant, delivery: Delivery) {
        if delivery.is_redelivery && self.acknowledger.has_finished(delivery.info.id.sequence, &self.binding) {
            self.acknowledger.ack(delivery, &self.binding, &mut self.awaiting_io);
        } else if let Some(order) = &mut self.order {
            order.admit(now, delivery, &mut self.dispatcher);
        }
    }

    pub(super) fn described(&mut self, now: Instant, asked: Instant) {
        let info = self.binding.info();
        // The answer follows the deliveries that it counts, so none of those is still on its way.
        let nothing_new = info.num_pending == 0 || info.at_ack_cap() || info.paused;
        let full = self.intake.is_full() && self.awaiting_io.len() == 0;
        let state = ConsumerState {
            asked,
            nothing_new,
            memory_full: full && !nothing_new,
            has_peers: self.binding.has_peers(self.intake.open_consumer_pulls()),
            pending: info.num_pending,
            unacknowledged: info.num_ack_pending,
            max_ack_pending: limit(info.config.max_ack_pending),
        };
        self.dispatcher.described(now, state);
        let is_active = self.order.as_ref().is_none_or(|order| order.is_active() && !order.is_at_barrier());
        let is_idle = self.dispatcher.in_flight() == 0 && !self.dispatcher.has_ready();
        self.standstill.described(now, info, full, is_active && is_idle && self.dispatcher.state() != State::Down);
        self.intake.follow_limits(&info.config);
        if let Some(order) = &mut self.order {
            let held = self.dispatcher.messages_mut().chain(self.awaiting_io.iter_mut());
            let held = held.filter(|delivery| delivery.is_counted_in(&self.binding)).count();
            for delivery in order.described(now, asked, held, state.has_peers, &self.binding) {
                self.admit_in_order(now, delivery);
            }
        }
    }
}
