//! Gives messages back to the server, unless it no longer has them.
//!
//! The server's advisory of a removal can be lost with a connection or in an election. A nak would then drop the
//! only copy, so the stream is asked first wherever that may have happened.

use std::collections::BTreeMap;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::binding::Binding;
use super::delivery::Delivery;
use super::events::{Event, Events, Found};
use super::task_limit::TaskLimit;
use crate::message::Time;
use crate::nats::{RawLink, Retrier};
use crate::policy::{MessageId, Source};
use crate::store::{Cause, Notice, Notices, ReplayStream};
use crate::util::text;

/// So many delayed naks are remembered for `inspect`, each with so much of its error.
const MAX_DELAYED: usize = 2000;
const MAX_ERROR: usize = 256;

pub struct Nak {
    pub delivery: Delivery,
    pub due: Instant,
    /// Those that it has spent.
    pub attempts: u32,
}

pub struct Naks {
    link: RawLink,
    replays: ReplayStream,
    notices: Notices,
    events: Events,
    retrier: Retrier,
    /// Those whose message is being looked up.
    unchecked: FxHashMap<MessageId, Nak>,
    checks: TaskLimit,
    /// By when each is due and its sequence: its attempts and its failure.
    delayed: BTreeMap<(Instant, u64), (u32, Option<Cause>)>,
}

impl Naks {
    pub fn new(link: &RawLink, replays: &ReplayStream, notices: &Notices, events: &Events, retrier: &Retrier) -> Self {
        Self {
            link: link.clone(),
            replays: replays.clone(),
            notices: notices.clone(),
            events: events.clone(),
            retrier: retrier.clone(),
            unchecked: FxHashMap::default(),
            checks: TaskLimit::new(),
            delayed: BTreeMap::new(),
        }
    }

    pub fn unchecked(&self) -> usize {
        self.unchecked.len()
    }

    pub fn send(&mut self, now: Instant, nak: Nak, binding: &Binding) {
        let (id, config) = (nak.delivery.info.id, binding.stream_config());
        let (published, is_live) = (Time::from_nanos(id.time), id.source == Source::Consumer);
        let has_expired = is_live && config.has_expired(published);
        if nak.delivery.ack.is_none() || (nak.delivery.epoch == binding.epoch() && !has_expired) {
            return self.give_back(now, &nak);
        }
        // Another worker's ack may have removed it instead. But to keep it twice is better than to lose it.
        let is_at_risk = is_live && config.may_remove_early();
        let stream = if is_live { &binding.info().stream_name } else { &self.replays.stream }.clone();
        let (js, notices, retrier) = (self.replays.js.clone(), self.notices.clone(), self.retrier.clone());
        self.unchecked.insert(id, nak);
        self.events.spawn(self.checks.run(move || async move {
            let holds = || js.still_holds(&stream, id.sequence, published);
            let nobody_has_it = async || !matches!(notices.ask_custody(id.sequence, published).await, Ok(Some(_)));
            let found = match retrier.until_done("look up a message before its nak", holds).await {
                true => Found::InItsStream,
                false if (has_expired || is_at_risk) && nobody_has_it().await => Found::Nowhere,
                false => Found::Settled,
            };
            Event::NakChecked(id, found)
        }));
    }

    /// The server has delivered it again, so it needs no nak.
    pub fn redelivered(&mut self, id: MessageId) {
        if !self.unchecked.is_empty() {
            self.unchecked.remove(&id);
        }
    }

    /// Returns the message if this sidecar has its last copy.
    pub fn checked(&mut self, now: Instant, id: MessageId, found: Found) -> Option<Nak> {
        let nak = self.unchecked.remove(&id)?;
        if found == Found::InItsStream {
            self.give_back(now, &nak);
        }
        (found == Found::Nowhere).then_some(nak)
    }

    /// When a message that was given back comes again, with its attempts and its failure.
    pub fn delayed(&self, now: Instant, sequence: u64) -> Option<(Instant, u32, Option<&Cause>)> {
        let ((due, _), (attempts, cause)) = self.delayed.range((now, 0)..).find(|((_, it), _)| *it == sequence)?;
        Some((*due, *attempts, cause.as_ref()))
    }

    /// The notice goes first, so that it is there before the message.
    fn give_back(&mut self, now: Instant, Nak { delivery, due, attempts }: &Nak) {
        if delivery.info.id.source == Source::Consumer {
            self.notices.tell(&Notice::Naked { sequence: delivery.info.id.sequence });
            let cause = delivery.failure().map(|it| Cause { error: text::clip(&it.error, MAX_ERROR).into(), ..it });
            self.delayed.insert((*due, delivery.info.id.sequence), (*attempts, cause));
            if self.delayed.len() > MAX_DELAYED {
                self.delayed.pop_first();
            }
        }
        delivery.ack.iter().for_each(|ack| ack.nak(&self.link, due.saturating_duration_since(now)));
    }
}
