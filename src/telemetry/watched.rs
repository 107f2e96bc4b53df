//! A watcher's dead letters, by consumer.
//!
//! Prometheus sees no increase in a series' first sample. So a consumer's series begin at 0 as soon as it is known, and
//! one that is first known by its death shows that only from the second scrape.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{IntCounterVec, Opts};

use crate::config::Scope;
use crate::message::Origin;
use crate::policy::Reason;

/// Any more are counted together, under empty labels.
const MAX_CONSUMERS: usize = 1000;
/// After a consumer was last listed, or had a death.
const FORGET: Duration = Duration::from_secs(3600);

pub fn dead_letters() -> Opts {
    Opts::new("redrive_dead_letters_total", "Entries that this process wrote")
}

#[derive(Default)]
pub struct Watched(Mutex<BTreeMap<Scope, Deaths>>);

struct Deaths {
    /// In the order of [`Reason::ALL`].
    counts: [u64; Reason::ALL.len()],
    has_shown_zero: bool,
    seen: Instant,
}

impl Watched {
    /// A consumer that exists, and has had no death here unless it is known already.
    pub fn add(&self, consumer: Scope) {
        self.change(consumer, true, |_| {});
    }

    pub fn count(&self, origin: &Origin, reason: Reason) {
        self.change(Scope::one(&origin.stream, &origin.consumer), false, |counts| counts[reason as usize] += 1);
    }

    pub(super) fn render(&self) -> prometheus::Result<IntCounterVec> {
        let (family, mut all) = (IntCounterVec::new(dead_letters(), &["reason", "stream", "consumer"])?, self.0.lock());
        if all.is_empty() || all.len() >= MAX_CONSUMERS {
            all.entry(Scope::default()).or_insert(Deaths::new(true));
        }
        for (scope, deaths) in all.iter_mut() {
            let [stream, consumer] = scope.names();
            let is_shown = std::mem::replace(&mut deaths.has_shown_zero, true);
            for (reason, count) in Reason::ALL.into_iter().zip(deaths.counts) {
                family.with_label_values(&[reason.name(), stream, consumer]).inc_by(if is_shown { count } else { 0 });
            }
        }
        all.retain(|scope, deaths| match scope.consumer {
            Some(_) => deaths.seen.elapsed() < FORGET,
            None => deaths.counts.iter().any(|count| *count > 0),
        });
        Ok(family)
    }

    fn change(&self, consumer: Scope, is_before_any_death: bool, change: impl FnOnce(&mut [u64])) {
        let mut all = self.0.lock();
        let is_named = all.len() < MAX_CONSUMERS || all.contains_key(&consumer);
        let deaths = all.entry(if is_named { consumer } else { Scope::default() });
        let deaths = deaths.or_insert(Deaths::new(is_before_any_death || !is_named));
        deaths.seen = Instant::now();
        change(&mut deaths.counts);
    }
}

impl Deaths {
    fn new(has_shown_zero: bool) -> Self {
        Self { counts: Default::default(), has_shown_zero, seen: Instant::now() }
    }
}
