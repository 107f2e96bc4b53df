//! Names the stuck keys, in the status and in the log, and counts the messages that have no key.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tracing::{info, warn};

use super::awaiting_io::AwaitingIo;
use super::delivery::Delivery;
use crate::message::{Key, KeyFrom, KeyId, Time, json};
use crate::policy::{Dispatcher, Sequencer, Stuck, Waiting};
use crate::telemetry::{StuckKey, StuckReason, Telemetry};
use crate::util::{LogThrottle, text};

const EVERY: Duration = Duration::from_millis(500);
/// The status has the oldest of them.
const NAMED: usize = 10;
const MAX_NAMES: usize = 1000;
/// In order, a key whose message has been failing for this long is stuck, although it waits in the sidecar.
const FAILING_FOR: Duration = Duration::from_secs(2);

pub struct KeyReport {
    from: KeyFrom,
    telemetry: Telemetry,
    /// Of keys that have had trouble lately, with the last cause and its time.
    names: FxHashMap<KeyId, (Key, String, Instant)>,
    logged: FxHashMap<KeyId, Key>,
    log_of_many: LogThrottle,
    due: Instant,
}

impl KeyReport {
    pub fn new(now: Instant, from: KeyFrom, telemetry: &Telemetry) -> Self {
        let (names, logged, log_of_many) = Default::default();
        Self { from, telemetry: telemetry.clone(), names, logged, log_of_many, due: now }
    }

    pub fn count_keyless(&self, delivery: &Delivery) {
        self.telemetry.metrics.without_key.inc();
        let count = &mut self.telemetry.lock().status.without_key;
        *count += 1;
        if *count == 1 {
            warn!(
                sequence = delivery.received.origin.sequence,
                subject = text::harmless(text::clip(&json::text(&delivery.received.message.subject), 256)),
                "a message has no key at {}, so it is neither isolated nor in order; check REDRIVE_KEY_FROM. This is said once, and `redrive status` counts them",
                self.from
            );
        }
    }

    /// A message of this key has failed, or has been found waiting.
    pub fn name(&mut self, key: Key, cause: String) {
        let id = key.id();
        if self.names.len() < MAX_NAMES || self.names.contains_key(&id) {
            self.names.insert(id, (key, cause, Instant::now()));
        }
    }

    /// Returns when it is next due, if anything may change by itself.
    pub fn tick(
        &mut self,
        now: Instant,
        dispatcher: &Dispatcher<Delivery>,
        awaiting: &AwaitingIo,
        order: Option<&Sequencer<Box<Delivery>>>,
    ) -> Option<Instant> {
        if now >= self.due {
            self.report(now, stuck_keys(now, dispatcher, awaiting, order));
            // With very many keys, looking at them all takes a while.
            self.due = now + EVERY.max(100 * now.elapsed());
        }
        (!self.names.is_empty()).then_some(self.due)
    }

    fn report(&mut self, now: Instant, stuck: impl Iterator<Item = (KeyId, StuckReason, Instant)>) {
        let mut count = 0;
        let mut named: Vec<_> = stuck.inspect(|_| count += 1).filter(|(id, ..)| self.names.contains_key(id)).collect();
        named.sort_by_key(|(id, _, since)| (*since, *id));
        let ids: FxHashSet<KeyId> = named.iter().map(|(id, ..)| *id).collect();
        self.names.retain(|id, (.., at)| ids.contains(id) || now < *at + 2 * FAILING_FOR);
        for (_, key) in self.logged.extract_if(|id, _| !self.names.contains_key(id)) {
            info!(key = text::harmless(&key.to_string()), "a key goes on");
        }
        let mut keys = Vec::new();
        for (id, reason, since) in named.into_iter().take(NAMED) {
            let Some((key, cause, _)) = self.names.get(&id) else { continue };
            if self.logged.len() < NAMED && self.logged.insert(id, key.clone()).is_none() {
                warn!(
                    key = text::harmless(&key.to_string()),
                    cause,
                    "a key is stuck: {}; other keys go on",
                    reason.explanation()
                );
            }
            let since = Time::from_nanos(Time::now().nanos().saturating_sub((now - since).as_nanos() as i64));
            keys.push(StuckKey { key: key.to_string(), reason, cause: cause.clone(), since });
        }
        if count > NAMED as u64 && self.log_of_many.is_due() {
            warn!(keys = count, "many keys are stuck; `redrive status` names the oldest");
        }
        let status = &mut self.telemetry.lock().status;
        (status.stuck_key_count, status.stuck_keys) = (count, keys);
    }
}

fn stuck_keys<'a>(
    now: Instant,
    dispatcher: &'a Dispatcher<Delivery>,
    awaiting: &'a AwaitingIo,
    order: Option<&'a Sequencer<Box<Delivery>>>,
) -> impl Iterator<Item = (KeyId, StuckReason, Instant)> + 'a {
    let isolated = dispatcher.stuck_keys(now).map(|(key, stuck)| match stuck {
        Stuck::Outage { since } => (key, StuckReason::Failing, since),
        Stuck::Hangs { since } => (key, StuckReason::Hanging, since),
        Stuck::Paused { since } => (key, StuckReason::RetryAfter, since),
    });
    let has_failed = |id| dispatcher.get(id).is_some_and(|(held, _)| held.has_failed());
    let waiting = order.into_iter().flat_map(move |order| order.stuck(now.checked_sub(FAILING_FOR).unwrap_or(now)));
    isolated.chain(waiting.filter_map(move |(key, why, since)| match why {
        Waiting::App(id) if awaiting.is_dead_lettering(id) => Some((key, StuckReason::DeadLettering, since)),
        Waiting::App(id) => has_failed(id).then_some((key, StuckReason::Retrying, since)),
        Waiting::Retry => Some((key, StuckReason::Retrying, since)),
        Waiting::DeadLetter => Some((key, StuckReason::Held, since)),
    }))
}
