//! What the answers so far say of the app as a whole.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Rules;
use super::streaks::{Streak, Streaks};

/// This many first tries failing in a row is an outage. It takes more where many fail anyway.
const OUTAGE_STREAK: f64 = 10.0;
const LONGEST_OUTAGE_STREAK: f64 = 200.0;
/// First tries that all failed for this long were, in hindsight, a short outage.
const SHORT_OUTAGE: Duration = Duration::from_millis(500);
/// After this many refusals in a row, requests are spaced like probes.
const REFUSAL_STREAK: u32 = 3;
/// Refusals for less time than this change no state.
const LASTING: Duration = Duration::from_secs(1);
const RECENT: Duration = Duration::from_secs(1);
/// This many rejections in a row are worth telling the operator.
const REJECTION_STREAK: u32 = 20;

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

#[derive(Clone, Copy, Debug)]
struct Outage {
    began: Instant,
    /// When failures count again; `None` once they do.
    grace_ends: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Health {
    grace: Duration,
    reject_limit: u32,
    down: bool,
    busy: bool,
    last_busy: Option<Instant>,
    refusals: Option<Streak>,
    /// Requests from before those refusals that are still in flight. A merely full app is working on them.
    before_refusals: usize,
    /// Of first tries only, or the retries of a few bad messages would look like an outage.
    failures: Streaks,
    rejections: Streaks,
    /// How many first tries fail between two successes, as a running mean.
    usual_failures: f64,
    outage: Option<Outage>,
    recovered: Option<Instant>,
    /// The last outage may have been a run of bad messages: none that failed has been accepted since.
    pub may_be_a_run: bool,
    /// When the newest request that succeeded was sent.
    newest_success: Option<Instant>,
    newest_timeout: Option<Instant>,
    /// When the newest check that passed was started.
    newest_pass: Option<Instant>,
}

impl Health {
    /// The app counts as down until a check has passed.
    pub fn new(rules: &Rules) -> Self {
        Self { grace: rules.outage_grace, reject_limit: rules.reject_limit, down: true, ..Self::default() }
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

    /// Whether a request has timed out, and none sent since has succeeded.
    pub fn is_hanging(&self) -> bool {
        self.newest_timeout > self.newest_success
    }

    pub fn rejects_everything(&self) -> bool {
        (self.rejections.own.is_some() && self.rejections.longest() >= REJECTION_STREAK) || self.excuses_rejections()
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

    pub fn excuses_rejections(&self) -> bool {
        self.is_past_reject_limit() && self.grace_ends().is_some()
    }

    /// When a first try last failed, at any sidecar, unless one has succeeded since.
    pub fn last_first_failure(&self) -> Option<Instant> {
        self.failures.both().map(|streak| streak.last_answer).max()
    }

    /// Whether other messages have lately told anything of the app, so that more may.
    pub fn has_recent_evidence(&self, now: Instant) -> bool {
        self.newest_success.max(self.last_first_failure()).is_some_and(|last| now < last + RECENT)
    }

    pub fn was_busy_since(&self, time: Instant) -> bool {
        self.last_busy.is_some_and(|last| last >= time)
    }

    pub fn has_succeeded(&self) -> bool {
        self.newest_success.is_some()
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
    pub fn served(&mut self, now: Instant) {
        self.refusals = None;
        if std::mem::take(&mut self.busy) {
            self.last_busy = Some(now);
        }
    }

    /// Returns how many first tries failed in the short outage that this ends, or 0.
    pub fn succeeded(&mut self, now: Instant, sent: Instant) -> u32 {
        self.served(now);
        self.newest_success = self.newest_success.max(Some(sent));
        self.rejections = Streaks::default();
        let failures = std::mem::take(&mut self.failures);
        if self.outage.is_none() {
            self.usual_failures += (f64::from(failures.own.map_or(0, |own| own.length)) - self.usual_failures) / 8.0;
        }
        // A slow request from before the outage proves nothing of the app as it is now.
        if self.outage.take_if(|outage| sent >= outage.began).is_some() {
            (self.recovered, self.may_be_a_run) = (Some(now), true);
        }
        short_outage(failures.both())
    }

    /// As [`Self::succeeded`], at another sidecar.
    pub fn peer_succeeded(&mut self) -> u32 {
        self.rejections.shared = None;
        short_outage(self.failures.shared.take().into_iter())
    }

    /// It takes a bad answer of this sidecar's own to make an outage of these.
    pub fn peer_failed(&mut self, now: Instant, failures: u32, rejections: u32) {
        self.failures.extend_shared(now, failures);
        self.rejections.extend_shared(now, rejections);
    }

    pub fn failed(&mut self, now: Instant, sent: Instant, first_try: bool) {
        if first_try {
            self.failures.extend(now, sent);
        }
        let enough = (OUTAGE_STREAK * (1.0 + self.usual_failures)).min(LONGEST_OUTAGE_STREAK);
        if self.failures.longest() >= enough as u32 {
            self.begin_outage(now, self.failures.own.map_or(sent, |own| own.began));
        }
    }

    pub fn rejected(&mut self, now: Instant, sent: Instant) {
        self.rejections.extend(now, sent);
        if self.is_past_reject_limit() {
            self.begin_outage(now, sent);
        }
    }

    /// The usual streak is out of reach, so this many `failures` in a row will do.
    pub fn suspect_outage(&mut self, now: Instant, failures: u32) {
        if let Some(own) = self.failures.own.filter(|own| own.length >= failures) {
            self.begin_outage(now, own.began);
        }
    }

    /// `in_flight` counts the other requests. Returns how many refusals that makes in a row.
    pub fn refused(&mut self, now: Instant, sent: Instant, in_flight: usize) -> u32 {
        self.before_refusals = self.refusals.map_or(in_flight, |streak| {
            self.before_refusals.saturating_sub((sent <= streak.first_answer).into()).min(in_flight)
        });
        let streak = Streak::extend(&mut self.refusals, now, sent, 1);
        self.busy |= self.before_refusals == 0 && self.is_refusing() && now >= streak.began + LASTING;
        streak.length
    }

    fn is_past_reject_limit(&self) -> bool {
        self.reject_limit > 0 && self.rejections.longest() >= self.reject_limit
    }

    fn begin_outage(&mut self, now: Instant, began: Instant) {
        if !self.grace.is_zero() {
            self.outage.get_or_insert(Outage { began, grace_ends: Some(now + self.grace) });
        }
    }
}

fn short_outage(ended: impl Iterator<Item = Streak>) -> u32 {
    ended.filter(|streak| streak.span() >= SHORT_OUTAGE).map(|streak| streak.length).max().unwrap_or(0)
}
