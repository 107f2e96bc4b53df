//! Whether work moves, and fast enough.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::doctor::patch::ConfigPatch;
use crate::nats::info::ConsumerInfo;
use crate::util::text::{count, number, seconds};

/// Capacity that only just meets arrivals never clears a backlog.
const HEADROOM: f64 = 1.2;

impl RuleInput<'_> {
    pub fn paused(&self) -> Option<Finding> {
        let evidence =
            format!("The consumer is paused on the server, with {} waiting.", number(self.last.num_pending as f64));
        let finding = Finding::new(
            FindingId::Paused,
            Severity::Warning,
            "is paused",
            evidence,
            "Resume it, unless someone meant this.",
        );
        self.last.paused.then(|| finding.with_command(format!("nats consumer resume {}", self.names())))
    }

    pub fn stalled(&self) -> Option<Finding> {
        let RuleInput { measures, last, .. } = self;
        let moved =
            measures.acked + measures.given_up > 0.0 || last.delivered.stream_seq > self.first.delivered.stream_seq;
        // With a cap of 1, being at it is how any work looks.
        let is_one_at_work = self.config.max_ack_pending == 1 && measures.redelivered == 0.0 && self.may_be_working();
        if moved || is_one_at_work || !self.infos().all(|info| info.at_ack_cap()) {
            return None;
        }
        let evidence = format!(
            "{} unacknowledged messages fill max_ack_pending, and none was acknowledged in {}; {} wait behind them.",
            number(last.num_ack_pending as f64),
            seconds(measures.window),
            number(last.num_pending as f64),
        );
        let cause = format!(
            "The workers hang, fail or never ack: look at their logs, and at what follows sequence {}.",
            last.ack_floor.stream_seq
        );
        let finding = |advice: String| {
            Finding::new(
                FindingId::Stalled,
                Severity::Critical,
                "is stalled: it is at max_ack_pending, and nothing is acknowledged",
                evidence,
                advice,
            )
        };
        if self.config.max_ack_pending == 1 {
            return Some(finding(format!("{cause} A higher cap would not help, or would give up the order.")));
        }
        let advice = format!("{cause} If only these messages are stuck, a higher cap lets the others pass.");
        let cap = self.config.max_ack_pending.saturating_mul(10);
        Some(self.with_patch(finding(advice), ConfigPatch { max_ack_pending: Some(cap), ..ConfigPatch::default() }))
    }

    /// It takes messages and finishes none, so it will stall when it reaches the cap.
    pub fn failing(&self) -> Option<Finding> {
        let RuleInput { measures, last, .. } = self;
        let failures = self.timeouts() + measures.acks.as_ref().map_or(0.0, |acks| acks.naks as f64);
        let piling_up = last.num_ack_pending >= self.first.num_ack_pending + 5;
        let evidence = format!(
            "None of {} deliveries was acknowledged in {}, {} failed or timed out, and {} are now unacknowledged.",
            number(measures.deliveries),
            seconds(measures.window),
            number(failures),
            number(last.num_ack_pending as f64)
        );
        let advice =
            "No setting helps: the workers fail, hang or never ack. Look at their logs, and at what they depend on.";
        (measures.acked + measures.given_up == 0.0 && piling_up && failures >= 5.0).then(|| {
            Finding::new(
                FindingId::Stalled,
                Severity::Critical,
                "takes messages, but acknowledges none",
                evidence,
                advice,
            )
        })
    }

    pub fn no_workers(&self) -> Option<Finding> {
        let RuleInput { measures, last, .. } = self;
        let backlog = number(measures.backlog.total() as f64);
        let finding = |severity, evidence, advice: String| {
            Finding::new(
                FindingId::NoWorkers,
                severity,
                format!("has a backlog of {backlog}, and nobody is working on it"),
                evidence,
                advice,
            )
        };
        let active = measures.deliveries + measures.acked > 0.0
            || self.infos().any(|info| info.num_waiting > 0 || info.push_bound)
            || measures.acks.as_ref().is_some_and(|acks| acks.progress + acks.naks > 0)
            || self.samples.sidecars.iter().any(|sidecar| sidecar.held > 0);
        let (quiet_for, may_be_working) = (self.samples.quiet_for(), self.may_be_working());
        let abandoned = last.num_ack_pending > 0 && !may_be_working && measures.acks.is_some();
        if active || !(measures.backlogged || abandoned) {
            return None;
        }
        let since = quiet_for
            .map_or("has never had a delivery".into(), |quiet| format!("last had a delivery {} ago", seconds(quiet)));
        let evidence =
            format!("{backlog} messages wait, nobody asked for one in {}, and it {since}.", seconds(measures.window));
        let start = "No setting helps. Start its workers, or check their connection and permissions.";
        Some(match may_be_working {
            true => finding(
                Severity::Info,
                evidence,
                "A worker may still be busy with what it holds. Look again with a --window longer than ack_wait."
                    .into(),
            ),
            false if measures.window < self.ack_wait() => finding(Severity::Critical, evidence, start.into()),
            false => {
                let remove = format!("If it is no longer used, remove it: `nats consumer rm {}`.", self.names());
                finding(Severity::Critical, evidence, format!("{start} {remove}"))
            }
        })
    }

    pub fn overdue_retries(&self) -> Option<Finding> {
        let overdue = seconds(self.samples.retry_overdue?.as_secs() as f64);
        let waiting = count(self.samples.retries_waiting?, "message waits", "messages wait");
        let (why, cure) = match self.has_sidecar() {
            true => (
                "its sidecars do not read that queue",
                "Upgrade them, or grant them what `redrive setup --print permissions --role run` lists.",
            ),
            false => ("no sidecar is running", "Start `redrive run`: no other worker gets these messages."),
        };
        Some(Finding::new(
            FindingId::NoWorkers,
            Severity::Critical,
            "has overdue retries, and no sidecar takes them",
            format!("{waiting} in the retry queue, one was due {overdue} ago, and {why}."),
            format!("{cure} `redrive retry give-up` moves them to the DLQ instead."),
        ))
    }

    pub fn too_slow(&self) -> Option<Finding> {
        let (measures, rates) = (self.measures, self.measures.rates);
        if !measures.falls_behind() {
            return None;
        }
        let share = number((100.0 * rates.acks / rates.arrivals).round());
        let evidence = format!(
            "{} arrive a second and {} are acknowledged ({share}%), so it falls behind by {} a minute.",
            number(rates.arrivals),
            number(rates.acks),
            number(rates.growth_per_minute.round()),
        );
        let finding = |advice| {
            Finding::new(
                FindingId::TooSlow,
                Severity::Warning,
                format!("is too slow: it acknowledges {share}% of what arrives"),
                evidence,
                advice,
            )
        };
        let needed = HEADROOM * rates.arrivals / rates.acks;
        let mostly = |holds: fn(&ConsumerInfo) -> bool| {
            2 * self.infos().filter(|info| holds(info)).count() > self.samples.infos.len()
        };
        let has_room = self.samples.sidecars.iter().all(|sidecar| sidecar.in_flight < sidecar.concurrency);
        if mostly(|info| info.at_ack_cap() && (info.num_waiting > 0 || info.push_bound))
            && measures.redelivered == 0.0
            && has_room
            && self.config.max_ack_pending > 1
        {
            let cap = (self.config.max_ack_pending as f64 * needed).ceil() as i64;
            let advice = format!(
                "Workers ask for more, but max_ack_pending ({}) holds them back. At this pace {cap} closes the gap, if they have the capacity.",
                self.config.max_ack_pending
            );
            return Some(
                self.with_patch(finding(advice), ConfigPatch { max_ack_pending: Some(cap), ..ConfigPatch::default() }),
            );
        }
        Some(finding(self.more_capacity(needed)))
    }

    fn more_capacity(&self, needed: f64) -> String {
        let sidecars = self.working_sidecars();
        let more = |now: f64| ((now * needed).ceil() - now).max(1.0) as u64;
        let allowed: Option<f64> = sidecars.iter().map(|sidecar| sidecar.rate).sum();
        let total = sidecars.iter().filter_map(|sidecar| sidecar.total_rate).reduce(f64::min);
        let limits = [("REDRIVE_RATE", allowed), ("REDRIVE_TOTAL_RATE", total)];
        let limits = limits.into_iter().filter_map(|(setting, rate)| Some((setting, rate?)));
        let how = match limits.min_by(|one, other| one.1.total_cmp(&other.1)) {
            Some((setting, allowed)) if self.has_sidecar() && self.measures.rates.acks > 0.8 * allowed => {
                return format!(
                    "{setting} holds it to {} a second in all. Raise that to {}/s, if the app can take it.",
                    number(allowed),
                    (allowed * needed).ceil()
                );
            }
            _ if self.has_sidecar() => format!(
                "{} beside the {} running",
                count(more(sidecars.len() as f64), "more sidecar and app", "more sidecars and apps"),
                sidecars.len()
            ),
            _ if self.config.max_ack_pending == 1 => {
                "with max_ack_pending 1 only one worker is ever busy, so shard the subjects over more consumers".into()
            }
            _ => {
                let busy = self.measures.mean_ack_pending.round().max(1.0);
                format!(
                    "about {busy} in hand at a time now, so {} if each holds one",
                    count(more(busy), "more worker", "more workers")
                )
            }
        };
        format!(
            "No consumer setting helps; it needs {} times the capacity to catch up: {how}. A faster handler, or sharding by subject, does the same.",
            number(needed)
        )
    }

    fn may_be_working(&self) -> bool {
        self.last.num_ack_pending > 0 && self.samples.was_delivered_lately()
    }
}
