//! One rate for all of a consumer's sidecars.
//!
//! One of them leads: it runs the [`Granter`], and each asks it for the permits that it could use at once. So nothing
//! is set aside for a sidecar that is idle, slow or dead, and one that is cut off sends nothing.
//!
//! Whoever needs a permit and hears no leader claims the lead. A leader counts its term from when it sent the last of
//! its notices that came back to it, and the others count their silence from when they heard one, so it stops first.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::granter::{Granter, Want};

const REPEAT: Duration = Duration::from_millis(100);
const TERM: Duration = Duration::from_millis(600);
const SILENCE: Duration = Duration::from_millis(750);
/// A new sidecar listens for this long before it claims, and any waits so long for another's claim to settle.
const LISTEN: Duration = Duration::from_millis(300);
/// Time for a rival's claim to be heard.
const SETTLE: Duration = Duration::from_millis(50);
/// Permits that were saved up for longer could all be spent in one second.
const PERMIT_LASTS: Duration = Duration::from_millis(50);
/// A request that is still open is changed no more often than this.
const AMEND_EVERY: Duration = Duration::from_millis(20);
/// How fast a longer delay of the leader's notices comes to count as usual.
const DRIFT: f64 = 0.1;
const CUT_OFF: Duration = Duration::from_secs(3);
const MAX_PERMITS: u64 = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RateNotice {
    Want(Want),
    Lead(Lead),
    Resign(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lead {
    sidecar: u32,
    /// Since that sidecar started.
    sent: Duration,
    /// Until then it is only a claim, which gives way to a lower number.
    is_settled: bool,
    next_permit_ms: u32,
    grants: Vec<(u32, u64)>,
}

struct Leading {
    granter: Granter,
    claimed: Instant,
    /// When the newest notice that has come back was sent.
    echo: Option<Instant>,
    /// `None` when a notice is due at once.
    spoke: Option<Instant>,
}

/// Another sidecar, which leads.
#[derive(Clone, Copy)]
struct Leader {
    sidecar: u32,
    heard: Instant,
    /// In seconds, by how much this sidecar's clock is ahead of its notices when those are not held up.
    offset: f64,
}

pub struct TotalRate {
    want: Want,
    started: Instant,
    /// Those in hand, and until when.
    permits: (u64, Instant),
    /// A message can go that could not when the sidecar last looked.
    is_newly_granted: bool,
    /// The most to ask for. It grows while all are used.
    window: u64,
    /// When the leader was last told, and the total then.
    asked: Option<(Instant, u64)>,
    leader: Option<Leader>,
    claim_after: Instant,
    next_permit: Instant,
    leading: Option<Leading>,
    /// When permits were first and last needed with no leader to ask.
    alone: Option<(Instant, Instant)>,
}

impl TotalRate {
    pub fn new(now: Instant, gap: Duration, sidecar: u32) -> Self {
        Self {
            want: Want { sidecar, has: 0, total: 0, gap },
            started: now,
            permits: (0, now),
            is_newly_granted: false,
            window: 1,
            asked: None,
            leader: None,
            claim_after: now + LISTEN,
            next_permit: now,
            leading: None,
            alone: None,
        }
    }

    pub fn has_permit(&self, now: Instant) -> bool {
        self.permits.0 > 0 && now < self.permits.1
    }

    pub fn take(&mut self) {
        self.permits.0 -= 1;
        if self.permits.0 == 0 {
            self.window = MAX_PERMITS.min(self.window + 1 + self.window / 4);
        }
    }

    pub fn is_cut_off(&self, now: Instant) -> bool {
        self.alone.is_some_and(|(since, _)| now >= since + CUT_OFF)
    }

    /// Whatever was said meanwhile has been missed.
    pub fn reconnected(&mut self, now: Instant) {
        self.step_down();
        self.claim_after = now + LISTEN;
    }

    /// Lets another lead at once.
    pub fn resign(&mut self) -> Option<RateNotice> {
        self.step_down().then_some(RateNotice::Resign(self.want.sidecar))
    }

    pub fn heard(&mut self, now: Instant, notice: RateNotice) {
        match (notice, &mut self.leading) {
            (RateNotice::Want(want), Some(leading)) => leading.granter.heard(now, want),
            (RateNotice::Lead(lead), Some(leading)) if lead.sidecar == self.want.sidecar => {
                let sent = self.started.checked_add(lead.sent).filter(|sent| (leading.claimed..=now).contains(sent));
                leading.echo = leading.echo.max(sent);
            }
            (RateNotice::Lead(lead), Some(leading))
                if (leading.is_settled(now), lead.sidecar) > (lead.is_settled, self.want.sidecar) =>
            {
                leading.spoke = None;
            }
            (RateNotice::Lead(lead), _) if lead.sidecar != self.want.sidecar => self.follow(now, &lead),
            (RateNotice::Resign(sidecar), _) if self.leader.is_some_and(|leader| leader.sidecar == sidecar) => {
                (self.leader, self.claim_after) = (None, now);
            }
            _ => {}
        }
    }

    /// `need` is how many messages could go now but for the rate. Gives `tell` what the others are to hear.
    pub fn tick(&mut self, now: Instant, need: usize, mut tell: impl FnMut(RateNotice)) {
        self.is_newly_granted = false;
        self.drop_unused(now);
        self.want.total = self.want.has.saturating_add(self.window.min(need as u64));
        if self.leading.as_ref().is_some_and(|it| now >= it.echo.unwrap_or(it.claimed) + TERM) {
            self.step_down();
        }
        if need > 0 && self.leading.is_none() && now >= self.claim_after {
            let granter = Granter::new(self.want.gap, self.next_permit.max(now + SETTLE));
            self.leading = Some(Leading { granter, claimed: now, echo: None, spoke: None });
        }
        let has_leader = self.hears_leader(now) || self.leading.as_ref().is_some_and(|it| it.is_settled(now));
        self.alone = self.alone.filter(|(_, last)| !has_leader && now < *last + CUT_OFF);
        if need > 0 && !has_leader {
            self.alone = Some((self.alone.map_or(now, |(since, _)| since), now));
        }
        if self.leading.is_some() {
            self.lead(now).into_iter().for_each(tell);
        } else if self.ask_at(now).is_some_and(|due| due <= now) {
            self.asked = Some((now, self.want.total));
            tell(RateNotice::Want(self.want));
        }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match &self.leading {
            _ if self.is_newly_granted => Some(now),
            Some(leading) if leading.is_settled(now) => {
                leading.granter.deadline().into_iter().chain([leading.spoke.map_or(now, |at| at + REPEAT)]).min()
            }
            Some(_) => Some(now + SETTLE / 4),
            None => {
                self.ask_at(now).into_iter().chain((self.want.total > self.want.has).then_some(self.claim_after)).min()
            }
        }
    }

    fn hears_leader(&self, now: Instant) -> bool {
        self.leader.is_some_and(|leader| now < leader.heard + SILENCE)
    }

    fn ask_at(&self, now: Instant) -> Option<Instant> {
        let Want { has, total, .. } = self.want;
        match self.asked {
            _ if !self.hears_leader(now) => None,
            Some((at, told)) if told > has => Some(at + if told == total { REPEAT } else { AMEND_EVERY }),
            _ => (total > has).then_some(now),
        }
    }

    fn lead(&mut self, now: Instant) -> Option<RateNotice> {
        let (leading, sidecar) = (self.leading.as_mut()?, self.want.sidecar);
        if self.want.total > self.want.has || self.asked.is_some_and(|(_, told)| told > self.want.has) {
            self.asked = Some((now, self.want.total));
            leading.granter.heard(now, self.want);
        }
        let is_settled = leading.is_settled(now);
        let grants = if is_settled { leading.granter.grant(now) } else { Vec::new() };
        if leading.granter.is_idle(now) {
            return self.resign();
        }
        if grants.is_empty() && leading.spoke.is_some_and(|at| !is_settled || now < at + REPEAT) {
            return None;
        }
        leading.spoke = Some(now);
        let next_permit_ms = (leading.granter.next - now).as_millis().try_into().unwrap_or(u32::MAX);
        self.receive(now, &grants, Duration::ZERO);
        Some(RateNotice::Lead(Lead { sidecar, sent: now - self.started, is_settled, next_permit_ms, grants }))
    }

    fn follow(&mut self, now: Instant, lead: &Lead) {
        self.step_down();
        self.claim_after = self.claim_after.max(now + if lead.is_settled { SILENCE } else { LISTEN });
        if lead.is_settled {
            let known = self.leader.filter(|leader| leader.sidecar == lead.sidecar);
            let seen = (now - self.started).as_secs_f64() - lead.sent.as_secs_f64();
            let offset =
                known.map_or(seen, |it| seen.min(it.offset + DRIFT * REPEAT.min(now - it.heard).as_secs_f64()));
            (self.leader, self.asked) =
                (Some(Leader { sidecar: lead.sidecar, heard: now, offset }), known.and(self.asked));
            self.next_permit = now + Duration::from_millis(lead.next_permit_ms.into());
            self.receive(now, &lead.grants, Duration::from_secs_f64((seen - offset).min(1.0)));
        }
    }

    /// A notice that is `late` was held up, on its way or by a freeze, and its permits have aged meanwhile.
    fn receive(&mut self, now: Instant, grants: &[(u32, u64)], late: Duration) {
        if let Some(&(_, total)) = grants.iter().find(|(to, total)| *to == self.want.sidecar && *total > self.want.has)
        {
            self.drop_unused(now);
            if late < PERMIT_LASTS {
                let permits = self.permits.0.saturating_add(total - self.want.has).min(MAX_PERMITS);
                self.permits = (permits, now + PERMIT_LASTS - late);
            }
            (self.want.has, self.is_newly_granted) = (total, true);
        }
    }

    fn drop_unused(&mut self, now: Instant) {
        if self.permits.0 > 0 && now >= self.permits.1 {
            (self.permits.0, self.window) = (0, 1);
        }
    }

    /// Tells whether it was leading.
    fn step_down(&mut self) -> bool {
        self.leading.take().map(|leading| (self.next_permit, self.asked) = (leading.granter.next, None)).is_some()
    }
}

impl Leading {
    fn is_settled(&self, now: Instant) -> bool {
        self.echo.is_some_and(|echo| now < echo + TERM) && now >= self.claimed + SETTLE
    }
}
