//! What the answers so far say of the app as a whole.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// This many different messages failing in a row is an outage.
const OUTAGE_STREAK: u32 = 10;
/// After this many refusals in a row, requests are spaced like probes.
const REFUSAL_STREAK: u32 = 3;
/// Trouble shorter than this changes no state.
const LASTING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Healthy,
    /// It answers "not now" to everything.
    Busy,
    /// It is not listening, or its health check fails.
    Down,
    /// Every message fails.
    Failing,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Busy => "busy",
            Self::Down => "down",
            Self::Failing => "failing",
        }
    }
}

/// Bad answers with no success between them.
#[derive(Clone, Copy, Debug)]
struct Streak {
    length: u32,
    /// When the first of them was sent.
    began: Instant,
}

impl Streak {
    fn extend(streak: &mut Option<Self>, sent: Instant) -> Self {
        let streak = streak.get_or_insert(Self { length: 0, began: sent });
        streak.length = streak.length.saturating_add(1);
        *streak
    }
}

#[derive(Clone, Copy, Debug)]
struct Outage {
    began: Instant,
    /// When failures count again; `None` once they do.
    grace_ends: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Health {
    grace: Duration,
    down: bool,
    busy: bool,
    refusals: Option<Streak>,
    failures: Option<Streak>,
    outage: Option<Outage>,
    recovered: Option<Instant>,
    /// When the newest request that succeeded was sent.
    newest_success: Option<Instant>,
    newest_timeout: Option<Instant>,
    /// When the newest check that passed was started.
    newest_pass: Option<Instant>,
    pub successes: u64,
}

impl Health {
    /// The app counts as down until a check has passed.
    pub fn new(grace: Duration) -> Self {
        Self { grace, down: true, ..Self::default() }
    }

    pub fn state(&self) -> State {
        match self {
            Self { down: true, .. } => State::Down,
            Self { busy: true, .. } => State::Busy,
            Self { outage: Some(_), .. } => State::Failing,
            _ => State::Healthy,
        }
    }

    /// Whether requests go one at a time.
    pub fn is_probing(&self) -> bool {
        self.busy || self.grace_ends().is_some()
    }

    /// Whether the last few answers were all "not now".
    pub fn is_refusing(&self) -> bool {
        self.refusals.is_some_and(|streak| streak.length >= REFUSAL_STREAK)
    }

    pub fn grace_ends(&self) -> Option<Instant> {
        self.outage?.grace_ends
    }

    /// Whether everything has failed for so long that failures count again.
    pub fn grace_is_spent(&self) -> bool {
        self.outage.is_some_and(|outage| outage.grace_ends.is_none())
    }

    /// Whether the app's own trouble explains the failure of a request sent then.
    pub fn excuses(&self, sent: Instant) -> bool {
        self.down || self.grace_ends().is_some() || self.recovered.is_some_and(|recovered| sent < recovered)
    }

    pub fn succeeded_since(&self, time: Instant) -> bool {
        self.newest_success.is_some_and(|sent| sent >= time)
    }

    pub fn passed_since(&self, time: Instant) -> bool {
        self.newest_pass.is_some_and(|started| started >= time)
    }

    pub fn tick(&mut self, now: Instant) {
        if let Some(outage) = &mut self.outage {
            outage.grace_ends = outage.grace_ends.filter(|end| now < *end);
        }
    }

    pub fn told_to_wait(&mut self) {
        self.busy = true;
    }

    pub fn timed_out(&mut self, sent: Instant) {
        self.newest_timeout = self.newest_timeout.max(Some(sent));
    }

    /// Whether a request has timed out, and none sent since has succeeded.
    pub fn is_hanging(&self) -> bool {
        self.newest_timeout > self.newest_success
    }

    pub fn went_down(&mut self) {
        self.down = true;
    }

    pub fn passed_check(&mut self, now: Instant, started: Instant) {
        self.newest_pass = Some(started);
        if std::mem::take(&mut self.down) {
            self.recovered = Some(now);
        }
    }

    /// The app judged a message, so it is not refusing work.
    pub fn served(&mut self) {
        self.refusals = None;
        self.busy = false;
    }

    /// Tells whether this ends what looks, in hindsight, like an outage too small to be declared.
    pub fn succeeded(&mut self, now: Instant, sent: Instant) -> bool {
        self.served();
        self.successes += 1;
        self.newest_success = self.newest_success.max(Some(sent));
        // A slow request from before the outage proves nothing of the app as it is now.
        if self.outage.take_if(|outage| sent >= outage.began).is_some() {
            self.recovered = Some(now);
        }
        self.failures.take().is_some_and(|streak| streak.length >= 2 && sent >= streak.began + LASTING)
    }

    /// A message failed for the first time.
    pub fn first_failure(&mut self, now: Instant, sent: Instant) {
        Streak::extend(&mut self.failures, sent);
        self.suspect_outage(now, OUTAGE_STREAK);
    }

    /// Declares an outage if this many messages have failed in a row.
    pub fn suspect_outage(&mut self, now: Instant, enough: u32) {
        if let Some(streak) = self.failures.filter(|streak| streak.length >= enough)
            && self.outage.is_none()
            && !self.grace.is_zero()
        {
            self.outage = Some(Outage { began: streak.began, grace_ends: Some(now + self.grace) });
        }
    }

    /// `alone` is whether nothing else is in flight, which a merely full app would be working on.
    pub fn refused(&mut self, now: Instant, sent: Instant, alone: bool) {
        let streak = Streak::extend(&mut self.refusals, sent);
        self.busy |= alone && self.is_refusing() && now >= streak.began + LASTING;
    }
}
