//! The metrics that are made anew for each scrape, so that what is unknown now is absent rather than stale.

use prometheus::{GaugeVec, IntCounter, Opts, Registry};

use super::backlogs::Backlog;
use super::log_buffer;
use super::status::{Blocked, Role, Status};
use crate::message::Time;
use crate::nats::info::{StreamInfo, limit};
use crate::policy::State;

const NAMES: [&str; 2] = ["stream", "consumer"];

#[derive(Default)]
pub struct Gauges(pub Registry);

impl Gauges {
    pub fn add_process(&self) -> prometheus::Result<()> {
        let dropped = IntCounter::new("redrive_log_lines_dropped_total", "Log lines that nobody read in time")?;
        dropped.inc_by(log_buffer::dropped_lines());
        self.0.register(Box::new(dropped))?;
        let tasks = tokio::runtime::Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks());
        self.one("redrive_tasks", "Tasks alive in this process", tasks as f64)
    }

    /// Only several sidecars have their names as labels.
    pub fn add_statuses(&self, statuses: &[Status]) -> prometheus::Result<()> {
        let info =
            self.family("redrive_info", "What this process serves", &["role", "stream", "consumer", "version"])?;
        let named = if statuses.len() > 1 { NAMES.len() } else { 0 };
        let family = |name, help, more: &[&str]| self.family(name, help, &[&NAMES[..named], more].concat());
        let ready = family("redrive_ready", "1 while connected and bound", &[])?;
        let blocked =
            family("redrive_blocked", "1 for why work is not moving although the app may be well", &["reason"])?;
        let in_flight = family("redrive_in_flight", "Requests that the app is working on", &[])?;
        let limit = family("redrive_limit", "Requests that may be in flight now", &[])?;
        let stuck_keys = family("redrive_stuck_keys", "Keys whose messages wait while others go on", &[])?;
        let states = family("redrive_app_state", "1 for the app's present state", &["state"])?;
        let pending = family("redrive_consumer_pending", "Messages that the consumer has yet to deliver", &[])?;
        let unacknowledged =
            family("redrive_consumer_unacknowledged", "Messages delivered and not yet acknowledged", &[])?;
        for status in statuses {
            let names = [&status.stream, &status.consumer].map(|name| name.as_deref().unwrap_or("*"));
            let set = |family: &GaugeVec, more: &[&str], value: f64| {
                family.with_label_values(&[&names[..named], more].concat()).set(value)
            };
            info.with_label_values(&[status.role.name(), names[0], names[1], &status.version]).set(1.0);
            set(&ready, &[], status.unready.is_none().into());
            for reason in Blocked::ALL {
                set(&blocked, &[reason.name()], (status.blocked == Some(reason)).into());
            }
            if status.role == Role::Run {
                set(&in_flight, &[], status.in_flight as f64);
                set(&limit, &[], status.limit as f64);
                set(&stuck_keys, &[], status.stuck_key_count as f64);
                for state in [State::Healthy, State::Busy, State::Down, State::Failing] {
                    set(&states, &[state.name()], (state == status.state).into());
                }
            }
            for (family, count) in [(&pending, status.pending), (&unacknowledged, status.unacknowledged)] {
                count.filter(|_| status.unready.is_none()).inspect(|count| set(family, &[], *count as f64));
            }
        }
        Ok(())
    }

    pub fn add_backlogs(&self, backlogs: &[Backlog], are_named: bool) -> prometheus::Result<()> {
        let labels = if are_named { &NAMES[..] } else { &[] };
        let retries = self.family("redrive_retries_waiting", "Messages that wait in the retry queue", labels)?;
        let help = "Messages pending, unacknowledged, waiting for a retry or queued for replay";
        let totals = self.family("redrive_backlog", help, labels)?;
        for Backlog { scope, retries_waiting, total } in backlogs {
            for (family, value) in [(&retries, retries_waiting), (&totals, total)] {
                value.inspect(|value| family.with_label_values(&scope.names()[..labels.len()]).set(*value as f64));
            }
        }
        Ok(())
    }

    pub fn add_dlq(&self, StreamInfo { state, config, .. }: &StreamInfo) -> prometheus::Result<()> {
        let age = if state.messages == 0 { 0.0 } else { Time::now().since(state.first_ts).as_secs_f64() };
        let max_bytes = limit(config.max_bytes).unwrap_or(0);
        self.one("redrive_dlq_messages", "Messages in the DLQ, of all consumers", state.messages as f64)?;
        self.one("redrive_dlq_bytes", "Size of the DLQ", state.bytes as f64)?;
        self.one("redrive_dlq_max_bytes", "Limit on the size of the DLQ, or 0", max_bytes as f64)?;
        self.one("redrive_dlq_oldest_entry_age_seconds", "Age of the oldest entry, or 0", age)
    }

    fn one(&self, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
        self.family(name, help, &[]).map(|family| family.with_label_values::<&str>(&[]).set(value))
    }

    fn family(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let family = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }
}
