//! Keeps an eye on the app and the consumer.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tracing::{error, info, warn};

use super::{Event, Sidecar, bind};
use crate::config::Scope;
use crate::nats::info::ConsumerInfo;
use crate::nats::wire::Subscription;
use crate::nats::{Ack, ConsumerEvent, Error, JetStream, PulledMessage};
use crate::policy::{Source, State};
use crate::util::LogThrottle;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_WHILE_DOWN: Duration = Duration::from_millis(250);
const DESCRIBE_EVERY: Duration = Duration::from_secs(5);
const DESCRIBE_UNBOUND: Duration = Duration::from_secs(1);
/// While a death waits on knowing whether new messages can be had.
const DESCRIBE_IN_DOUBT: Duration = Duration::from_millis(100);

/// A question that is asked again and again, but never twice at once.
struct Poll {
    /// `None` while it is being asked.
    answered: Option<Instant>,
    urgent: bool,
}

impl Poll {
    fn due(&self, period: Duration) -> Option<Instant> {
        self.answered.map(|answered| if self.urgent { answered } else { answered + period })
    }

    fn start(&mut self, now: Instant, period: Duration) -> bool {
        let due = self.due(period).is_some_and(|due| due <= now);
        if due {
            *self = Self { answered: None, urgent: false };
        }
        due
    }
}

pub struct Monitor {
    check: Poll,
    describe: Poll,
    lane: Poll,
    alive: Poll,
    /// Why the consumer cannot be served, while that is so.
    pub unbound: Option<String>,
    /// The state last logged, and whether the outage grace was then spent.
    pub reported: Option<(State, bool)>,
    /// The last thing that went wrong with the app.
    pub cause: String,
    /// There is no room for another message.
    pub starved: bool,
    received: u64,
    last_delivery: u64,
    /// Deliveries that had gone to others when the consumer was last described.
    elsewhere: u64,
    refused: LogThrottle,
    pub capped: LogThrottle,
    pub full: LogThrottle,
    _deletions: Subscription,
}

impl Monitor {
    pub(super) fn new(
        now: Instant,
        js: &JetStream,
        consumer: &ConsumerInfo,
        events: &mpsc::UnboundedSender<Event>,
    ) -> Self {
        let poll = |urgent| Poll { answered: Some(now), urgent };
        let events = events.clone();
        let deletions = ConsumerEvent::Deleted.subject(&Scope::one(&consumer.stream_name, &consumer.name));
        Self {
            check: poll(true),
            describe: poll(false),
            lane: poll(false),
            alive: poll(true),
            unbound: None,
            reported: None,
            cause: String::new(),
            starved: false,
            received: 0,
            last_delivery: 0,
            elsewhere: consumer.delivered.consumer_seq,
            refused: LogThrottle::default(),
            capped: LogThrottle::default(),
            full: LogThrottle::default(),
            _deletions: js.client.subscribe(&deletions, move |_| drop(events.send(Event::Deleted))),
        }
    }

    pub fn is_bound(&self) -> bool {
        self.unbound.is_none()
    }

    pub fn describe_soon(&mut self) {
        self.describe.urgent = true;
    }

    pub fn lane_checked(&mut self, now: Instant) {
        self.lane.answered = Some(now);
    }

    /// Counts a delivery. A consumer whose deliveries start again is a new one.
    pub fn follows_on(&mut self, delivery: &PulledMessage) -> bool {
        self.received += 1;
        std::mem::replace(&mut self.last_delivery, delivery.consumer_sequence) < delivery.consumer_sequence
    }
}

impl Sidecar {
    /// Starts the checks that are due, and returns when the next one is.
    pub(super) fn look_around(&mut self, now: Instant) -> Instant {
        self.report_state();
        let down = self.dispatcher.state() == State::Down;
        let check = (down || self.app.has_health_check()).then_some(if down { CHECK_WHILE_DOWN } else { CHECK_EVERY });
        if check.is_some_and(|period| self.monitor.check.start(now, period)) {
            let app = self.app.clone();
            self.spawn(async move { Event::Checked { started: now, result: app.check().await } });
        }
        let describe = match () {
            () if !self.monitor.is_bound() => DESCRIBE_UNBOUND,
            () if self.dispatcher.has_doubts() => DESCRIBE_IN_DOUBT,
            () => DESCRIBE_EVERY,
        };
        if self.monitor.describe.start(now, describe) {
            let (js, stream, name) = (self.js.clone(), self.stream.clone(), self.name.clone());
            self.spawn(async move {
                Event::Described {
                    asked: now,
                    result: js.consumer(&stream, &name).await.map(|info| info.map(Box::new)),
                }
            });
        }
        let next = [
            check.and_then(|period| self.monitor.check.due(period)),
            self.monitor.describe.due(describe),
            self.keep_consumer_alive(now),
        ];
        next.into_iter().flatten().fold(now + DESCRIBE_EVERY, Instant::min)
    }

    /// Without pulls or acks, as in a long outage, the server would delete a consumer that has an `inactive_threshold`.
    fn keep_consumer_alive(&mut self, now: Instant) -> Option<Instant> {
        let period = Some(self.consumer.config.inactive_threshold / 4).filter(|period| !period.is_zero())?;
        if self.monitor.alive.start(now, period) {
            Ack::of_nothing(&self.stream, &self.name).progress(&self.js.client);
            self.monitor.alive.answered = Some(now);
        }
        self.monitor.alive.due(period)
    }

    pub(super) fn checked(&mut self, now: Instant, started: Instant, result: Result<(), String>) {
        self.monitor.check.answered = Some(now);
        self.dispatcher.checked(now, started, result.is_ok());
        // The first check decides the first state. Only a bad one is news.
        self.monitor.reported.get_or_insert((State::Healthy, false));
        if let Err(cause) = result {
            self.monitor.cause = cause;
        }
        self.report_state();
    }

    /// The stream or the consumer may have been replaced.
    pub(super) fn doubt_binding(&mut self) {
        self.epoch += 1;
        self.monitor.describe_soon();
    }

    pub(super) fn pull_refused(&mut self, status: &str) {
        if status.contains("Consumer Deleted") {
            self.epoch += 1;
        } else if status.contains("Exceeded") && self.monitor.refused.is_due() {
            warn!("the server refused a pull: {status}; trying again within the consumer's limits");
        }
        self.monitor.describe_soon();
    }

    pub(super) fn check_lane(&mut self, now: Instant) {
        if self.monitor.lane.start(now, DESCRIBE_UNBOUND) {
            let (lane, writer) = (self.lane.clone(), self.writer.clone());
            self.spawn(async move {
                crate::nats::Retrier::default().until_done("open the replay lane", || lane.ensure()).await;
                Event::LaneChecked
            });
        }
    }

    pub(super) fn described(&mut self, now: Instant, asked: Instant, result: Result<Option<Box<ConsumerInfo>>, Error>) {
        self.monitor.describe.answered = Some(now);
        let Ok(info) = result else { return };
        let unbound = match &info {
            None => Some("no longer exists; redrive waits for it, and does not re-create it".to_owned()),
            Some(info) => bind::unfit(&info.config),
        };
        if unbound != self.monitor.unbound {
            match &unbound {
                Some(why) => error!("the consumer {} of stream {} {why}", self.name, self.stream),
                None => info!("the consumer is back"),
            }
            self.epoch += 1;
            self.monitor.unbound = unbound;
        }
        let Some(info) = info.filter(|_| self.monitor.is_bound()) else { return };
        if info.created != self.consumer.created {
            self.epoch += 1;
        }

        let elsewhere = info.delivered.consumer_seq.saturating_sub(self.monitor.received);
        let shared = elsewhere > self.monitor.elsewhere || info.num_waiting > self.live.open_pulls() as u64;
        self.monitor.elsewhere = elsewhere;
        // The answer follows the deliveries that it counts, so none of those is still on its way.
        let dry = info.num_pending == 0 || info.at_ack_cap();
        let crowded = !dry && self.monitor.starved && self.settling.is_empty();
        self.dispatcher.source(now, Source { asked, dry, crowded, shared });
        self.explain_standstill(&info);
        self.live.limits = (&info.config).into();
        self.consumer = *info;
    }
}
