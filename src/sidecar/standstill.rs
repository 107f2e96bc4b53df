//! Tells from the consumer's descriptions why no new message comes, although some wait and the app has nothing to do.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::nats::info::ConsumerInfo;
use crate::telemetry::Blocked;
use crate::util::LogThrottle;
use crate::util::text::shell_word;

/// A window that is in good use is also full most of the time.
const LASTING: Duration = Duration::from_millis(1500);
const DESCRIBE_EVERY: Duration = Duration::from_secs(1);

pub struct Standstill {
    lasting: Duration,
    /// The newest sequence that has been delivered, and since when there has been no room for another.
    no_room: Option<(u64, Instant)>,
    found: Option<(Blocked, String)>,
    log: LogThrottle,
}

impl Standstill {
    /// Under a rate with this `gap`, a message in the window may only be waiting for its turn at another sidecar.
    pub fn new(gap: Option<Duration>) -> Self {
        Self { lasting: LASTING + gap.unwrap_or_default(), no_room: None, found: None, log: LogThrottle::default() }
    }

    /// With the cause and the remedy.
    pub fn blocked(&self) -> Option<&(Blocked, String)> {
        self.found.as_ref()
    }

    pub fn describe_every(&self) -> Option<Duration> {
        self.no_room.map(|_| DESCRIBE_EVERY)
    }

    /// The sidecar `is_idle` if it has nothing in flight, and nothing to send.
    pub fn described(&mut self, now: Instant, info: &ConsumerInfo, is_memory_full: bool, is_idle: bool) {
        let (names, newest) =
            ([&info.stream_name, &info.name].map(|name| shell_word(name)).join(" "), info.delivered.stream_seq);
        let has_no_room = !info.paused && info.num_pending > 0 && (info.at_ack_cap() || is_memory_full);
        let since = self.no_room.filter(|(before, _)| *before == newest).map_or(now, |(_, since)| since);
        let stood_still = self.found.take().is_some_and(|(blocked, _)| blocked != Blocked::Paused);
        self.no_room = has_no_room.then_some((newest, since));
        if info.paused {
            self.found =
                Some((Blocked::Paused, format!("the consumer is paused; to resume: nats consumer resume {names}")));
        } else if has_no_room && now >= since + self.lasting && (is_idle || stood_still) {
            let (_, cause) = self.found.insert(match info.at_ack_cap() {
                true => (Blocked::AckWindowFull, full_window(info.num_ack_pending, &names)),
                false => (Blocked::MemoryFull, FULL_MEMORY.into()),
            });
            if self.log.is_due() {
                warn!("nothing new can be pulled: {cause}");
            }
        }
    }
}

const FULL_MEMORY: &str = "messages that wait for a retry fill REDRIVE_MEMORY; raise it to let others pass";

fn full_window(unacknowledged: u64, names: &str) -> String {
    format!(
        "messages that wait for a retry, or are with other workers, fill max_ack_pending ({unacknowledged}). Unless that is \
         meant to keep their order, make room: nats consumer edit {names} --max-pending={}",
        (unacknowledged * 10).max(1000)
    )
}
