//! Follows the consumer: its settings and its stream's, whether it still exists, and whether it is still the same one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::consumer_checks;
use super::events::{Event, Events};
use super::periodic::Periodic;
use super::sequence_set::AMONG_REPLICAS;
use crate::config;
use crate::message::{KeyFrom, Origin, Time};
use crate::nats::info::{ConsumerInfo, StreamConfig};
use crate::nats::{Ack, BRIEFLY, ConsumerEvent, Error, JetStream, PulledMessage, RawLink, Subscription, retry};
use crate::util::text::shell_word;

const DESCRIBE_EVERY: Duration = Duration::from_secs(5);
const DESCRIBE_UNBOUND: Duration = Duration::from_secs(1);
const DESCRIBE_STREAM_EVERY: Duration = Duration::from_secs(30);
/// A message may come back late from a wait in its consumer, so it leaves at least this long before its `max_age`.
const AGE_MARGIN: Duration = Duration::from_secs(600);

/// Changes whenever the stream or the consumer may have been replaced. An ack from an
/// earlier epoch could acknowledge a different message with the same sequence.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Epoch(u64);

pub struct Binding {
    js: JetStream,
    link: RawLink,
    events: Events,
    stream: Arc<str>,
    name: Arc<str>,
    /// As last described while it could be served.
    info: ConsumerInfo,
    stream_config: StreamConfig,
    settings: config::Sidecar,
    epoch: Epoch,
    /// Why the consumer cannot be served, while that is so.
    unbound: Option<String>,
    deliveries: DeliveryCounts,
    describe: Periodic,
    describe_stream: Periodic,
    keep_alive: Periodic,
    _deletions: Subscription,
}

struct DeliveryCounts {
    received: u64,
    /// The consumer sequence of the last one received.
    last: u64,
    /// How many had been received when the consumer's description was last asked for.
    received_when_asked: u64,
    /// Those that had gone to other workers, at the last description and at the one before.
    elsewhere: u64,
    elsewhere_before: u64,
}

impl Binding {
    pub fn new(
        now: Instant,
        js: &JetStream,
        link: &RawLink,
        events: &Events,
        info: ConsumerInfo,
        stream_config: StreamConfig,
        settings: &config::Sidecar,
    ) -> Self {
        let (deleted, sink) = (ConsumerEvent::Deleted.subject(&info.scope()), events.clone());
        let elsewhere = info.delivered.consumer_seq;
        Self {
            js: js.clone(),
            link: link.clone(),
            events: events.clone(),
            stream: info.stream_name.as_str().into(),
            name: info.name.as_str().into(),
            info,
            stream_config,
            settings: settings.clone(),
            epoch: Epoch::default(),
            unbound: None,
            deliveries: DeliveryCounts {
                received: 0,
                last: 0,
                received_when_asked: 0,
                elsewhere,
                elsewhere_before: elsewhere,
            },
            describe: Periodic::after_a_period(now),
            describe_stream: Periodic::at_once(now),
            keep_alive: Periodic::at_once(now),
            _deletions: link.subscribe_for_consumer(&deleted, move |_| sink.send(Event::ConsumerDeleted)),
        }
    }

    pub fn info(&self) -> &ConsumerInfo {
        &self.info
    }

    pub fn stream_config(&self) -> &StreamConfig {
        &self.stream_config
    }

    /// From when on the stream's limits may remove a message that was `published` then.
    pub fn safe_until(&self, now: Instant, published: Time) -> Option<Instant> {
        let config = &self.stream_config;
        if config.may_remove_early() {
            return Some(now);
        }
        let max_age = Some(config.max_age).filter(|max_age| !max_age.is_zero())?;
        now.checked_add(max_age.saturating_sub(AGE_MARGIN.max(max_age / 2) + Time::now().since(published)))
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn max_attempts(&self) -> Option<u32> {
        consumer_checks::max_attempts(self.settings.max_attempts, &self.info.config)
    }

    pub fn key_from(&self) -> Option<&KeyFrom> {
        self.settings.key_from.as_ref()
    }

    pub fn keeps_order(&self) -> bool {
        self.settings.order.is_kept()
    }

    pub fn is_bound(&self) -> bool {
        self.unbound.is_none()
    }

    pub fn why_unbound(&self) -> Option<String> {
        self.unbound.as_ref().map(|why| format!("the consumer {} of stream {} {why}", self.name, self.stream))
    }

    /// Whether other workers have had deliveries lately, or wait for one.
    pub fn has_peers(&self, own_open_pulls: usize) -> bool {
        let DeliveryCounts { received, received_when_asked, elsewhere, elsewhere_before, .. } = self.deliveries;
        // A delivery may have ended a pull of this sidecar's that the server still counted.
        elsewhere > elsewhere_before
            || (received == received_when_asked && self.info.num_waiting > own_open_pulls as u64)
    }

    pub fn origin_of(&self, pulled: &PulledMessage) -> Origin {
        let (stream, consumer) = (self.stream.clone(), self.name.clone());
        Origin { stream, consumer, sequence: pulled.sequence, published: Some(pulled.time) }
    }

    /// A consumer whose deliveries start again is a new one.
    pub fn count_delivery(&mut self, pulled: &PulledMessage) {
        self.deliveries.received += 1;
        if std::mem::replace(&mut self.deliveries.last, pulled.consumer_sequence) >= pulled.consumer_sequence {
            self.may_have_been_replaced();
        }
    }

    pub fn may_have_been_replaced(&mut self) {
        self.epoch.0 += 1;
        self.describe_stream.hurry();
        self.describe_soon();
    }

    pub fn describe_soon(&mut self) {
        self.describe.hurry();
    }

    /// Asks the server what is due to be asked, as `often` as a decision needs it. Returns when more is due.
    pub fn tick(&mut self, now: Instant, often: Option<Duration>) -> Instant {
        let period = if self.is_bound() { often.unwrap_or(DESCRIBE_EVERY) } else { DESCRIBE_UNBOUND };
        if self.describe_stream.start(now, DESCRIBE_STREAM_EVERY) {
            let (js, stream, name) = (self.js.clone(), self.stream.clone(), self.name.clone());
            self.events.spawn(async move { Event::StreamDescribed(describe_stream(&js, &stream, &name).await) });
        }
        if self.describe.start(now, period) {
            self.deliveries.received_when_asked = self.deliveries.received;
            let (js, stream, name) = (self.js.clone(), self.stream.clone(), self.name.clone());
            self.events.spawn(async move {
                let result = js.consumer_after_deliveries(&stream, &name).await.map(|info| info.map(Box::new));
                Event::ConsumerDescribed { asked: now, result }
            });
        }
        let next = [self.describe.due(period), self.keep_alive(now)];
        next.into_iter().flatten().fold(now + DESCRIBE_EVERY, Instant::min)
    }

    /// Without pulls or acks, as in a long outage, the server would delete a consumer that has an `inactive_threshold`.
    fn keep_alive(&mut self, now: Instant) -> Option<Instant> {
        let period = Some(self.info.config.inactive_threshold / 4).filter(|period| !period.is_zero())?;
        if self.keep_alive.start(now, period) {
            Ack::of_nothing(&self.stream, &self.name).progress(&self.link);
            self.keep_alive.finish(now);
        }
        self.keep_alive.due(period)
    }

    pub fn stream_described(&mut self, now: Instant, config: Option<Box<StreamConfig>>) {
        self.describe_stream.finish(now);
        if let Some(config) = config {
            self.stream_config = *config;
        }
    }

    /// Tells whether [`Self::info`] is now new.
    pub fn described(&mut self, now: Instant, result: Result<Option<Box<ConsumerInfo>>, Error>) -> bool {
        self.describe.finish(now);
        let Ok(info) = result else { return false };
        self.set_unbound(match &info {
            None => Some("no longer exists; redrive waits for it, and does not re-create it".to_owned()),
            Some(info) => consumer_checks::unfit(info, &self.settings),
        });
        let Some(info) = info.filter(|_| self.is_bound()) else { return false };
        if info.created != self.info.created {
            self.epoch.0 += 1;
            self.describe_stream.hurry();
            (self.deliveries.received, self.deliveries.last) = (0, 0);
            let may_be_a_replica =
                self.stream_config.num_replicas > 1 && info.created <= self.info.created + AMONG_REPLICAS;
            if self.keeps_order() && !may_be_a_replica {
                warn!(
                    "the consumer has been re-created; its messages are in no order with any that were parked before"
                );
            }
        }
        match (self.info.paused, info.paused) {
            (false, true) => warn!(
                "the consumer is paused on the server; to resume: nats consumer resume {} {}",
                shell_word(&self.stream),
                shell_word(&self.name)
            ),
            (true, false) => info!("the consumer is no longer paused"),
            _ => {}
        }
        self.deliveries.elsewhere_before = self.deliveries.elsewhere;
        // Deliveries may have come since the server wrote its answer.
        let delivered = info.delivered.consumer_seq.max(self.deliveries.last);
        self.deliveries.elsewhere = delivered.saturating_sub(self.deliveries.received);
        self.info = *info;
        true
    }

    fn set_unbound(&mut self, unbound: Option<String>) {
        if unbound == self.unbound {
            return;
        }
        self.unbound = unbound;
        self.epoch.0 += 1;
        match self.why_unbound() {
            Some(why) => error!("{why}"),
            None => info!("the consumer is back"),
        }
    }
}

/// Also warns of a consumer that is ahead of it. That is asked first, so the stream cannot merely seem to lag.
async fn describe_stream(js: &JetStream, stream: &str, name: &str) -> Option<Box<StreamConfig>> {
    let consumer = retry(BRIEFLY, || js.consumer(stream, name)).await.ok().flatten();
    let info = retry(BRIEFLY, || js.stream(stream)).await.ok()??;
    let (delivered, last) = (consumer.map_or(0, |consumer| consumer.delivered.stream_seq), info.state.last_seq);
    if delivered > last {
        warn!(
            "the consumer is at sequence {delivered}, but its stream ends at {last}, as after a crash that lost messages; \
             new ones are skipped until the stream passes that. See `redrive doctor`"
        );
    }
    Some(Box::new(info.config))
}
