//! While the app is not healthy, its messages go to whichever worker can take them.

use std::time::{Duration, Instant};

use super::held::Held;
use super::peers::Company;
use super::queues::Queues;
use super::{MessageId, State};

/// How long such a sidecar keeps a message from other workers. Each nak multiplies it,
/// because when no worker is healthy, passing messages around only spends their deliveries.
const HOLD: Duration = Duration::from_secs(10);
const HOLD_GROWTH: u32 = 6;
/// After that, the others get this long to take the messages: less if nothing is left to probe with.
const HEAD_START: Duration = Duration::from_secs(5);
const SHORT_HEAD_START: Duration = Duration::from_millis(500);

pub struct HandOver {
    /// Who is to get them. It waits for the open pulls to end, since one would bring the messages straight back.
    due: Option<Company>,
    pull_after: Instant,
}

impl HandOver {
    pub fn new(now: Instant) -> Self {
        Self { due: None, pull_after: now }
    }

    pub fn allows_pulls(&self, now: Instant) -> bool {
        self.due.is_none() && now >= self.pull_after
    }

    pub fn head_start_ends(&self, now: Instant) -> Option<Instant> {
        Some(self.pull_after).filter(|after| *after > now)
    }

    pub fn end_head_start(&mut self, now: Instant) {
        self.pull_after = now;
    }

    /// A message that was handed over has come back, so the others have yet to take the rest.
    pub fn came_back(&mut self, now: Instant) {
        self.pull_after = self.pull_after.max(now + SHORT_HEAD_START);
    }

    pub fn consider<T>(&mut self, now: Instant, company: Company, state: State, queues: &Queues<T>) {
        let has_takers = matches!(company, Company::Healthy | Company::Unknown);
        self.due = (has_takers && state != State::Healthy && overdue(now, queues).next().is_some()).then_some(company);
    }

    /// Hands them over if it is due. The caller has no pull open.
    pub fn carry_out<T>(&mut self, now: Instant, state: State, queues: &mut Queues<T>) {
        let Some(company) = self.due.take().filter(|_| state != State::Healthy) else { return };
        let mut ids: Vec<MessageId> = overdue(now, queues).collect();
        ids.sort();
        // One stays, to probe with.
        if ids.len() > 1 && ids.len() == queues.len() && state != State::Down {
            ids.pop();
        }
        // Only a sidecar reads the retry queue.
        queues.release(now, &ids, company == Company::Healthy);
        if !ids.is_empty() {
            let head_start = if queues.holding().messages == 0 { SHORT_HEAD_START } else { HEAD_START };
            self.pull_after = self.pull_after.max(now + head_start);
        }
    }
}

fn overdue<T>(now: Instant, queues: &Queues<T>) -> impl Iterator<Item = MessageId> {
    let is_overdue = move |held: &&Held| {
        !held.delivery.last_delivery && now >= held.arrived + HOLD * HOLD_GROWTH.pow(held.history.releases.min(4))
    };
    queues.unsent().filter(is_overdue).map(|held| held.delivery.id)
}
