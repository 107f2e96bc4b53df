//! Gives messages back to the server, unless it no longer has them.
//!
//! The server's advisory of a removal can be lost with a connection or in an election. A nak would then drop the
//! only copy, so the stream is asked first wherever that may have happened.

use std::time::Instant;

use rustc_hash::FxHashMap;

use super::binding::Binding;
use super::delivery::Delivery;
use super::events::{Event, Events, Found};
use super::task_limit::TaskLimit;
use crate::message::Time;
use crate::nats::{RawLink, Retrier};
use crate::policy::{MessageId, Source};
use crate::store::{Notice, Notices, ReplayStream};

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

    /// The notice goes first, so that it is there before the message.
    fn give_back(&self, now: Instant, Nak { delivery, due, .. }: &Nak) {
        if delivery.info.id.source == Source::Consumer {
            self.notices.tell(&Notice::Naked { sequence: delivery.info.id.sequence });
        }
        delivery.ack.iter().for_each(|ack| ack.nak(&self.link, due.saturating_duration_since(now)));
    }
}
