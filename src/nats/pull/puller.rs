//! One consumer's pulls: how much to ask for, and what to make of the answers.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::inboxes::{Arrival, INBOXES, PullFrame, Sink};
use super::open_pulls::{OpenPulls, Pull};
use crate::message::Headers;
use crate::nats::info::{ConsumerConfig, ConsumerInfo, limit};
use crate::nats::{Error, JetStream, PulledMessage, RawLink};

const EXPIRES: Duration = Duration::from_secs(1);
/// Pulls end on a common beat, so that one wake-up serves many idle consumers.
const BEAT: Duration = Duration::from_millis(250);
static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
/// A pull on a consumer that is missing or has no leader may get no answer at all.
const OVERDUE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(250);
const MAX_OPEN: usize = 32;
/// What the server charges a message against `max_bytes`, beyond its payload: subject and ack subject.
const ENVELOPE: usize = 8 * 1024;

/// What a consumer allows in one request.
#[derive(Clone, Debug)]
pub struct PullLimits {
    open: usize,
    batch: usize,
    bytes: usize,
    expires: Duration,
}

impl From<&ConsumerConfig> for PullLimits {
    fn from(config: &ConsumerConfig) -> Self {
        let size = |value| limit(value).and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let expires = if config.max_expires.is_zero() { Duration::MAX } else { config.max_expires };
        Self {
            open: size(config.max_waiting).min(MAX_OPEN),
            batch: size(config.max_batch),
            bytes: size(config.max_bytes),
            expires,
        }
    }
}

pub enum PullEvent {
    Message(PulledMessage),
    /// A pull ended, or news of one that had.
    Nothing,
    /// The server refused a pull, in these words. The consumer may be gone or changed.
    Refused(String),
}

pub struct Puller {
    link: RawLink,
    /// `<stream>.<consumer>`.
    names: String,
    subject: String,
    /// For each inbox, what its pulls' reply subjects start with.
    replies: [String; INBOXES],
    _sink: Arc<Sink>,
    pub limits: PullLimits,
    /// How long a pull stays open, where the consumer allows that.
    pub expires: Duration,
    open: [OpenPulls; INBOXES],
    /// The inbox of the last pull.
    newest: usize,
    resume: Option<Instant>,
    /// The next message did not fit a pull, so it needs at least this much.
    needs: usize,
    backlog: u64,
    round_trip: Option<Duration>,
}

impl Puller {
    /// `sink` gets what arrives, on the link's task.
    pub fn new(
        js: &JetStream,
        link: &RawLink,
        consumer: &ConsumerInfo,
        sink: impl Fn(PullFrame) + Send + Sync + 'static,
    ) -> Self {
        let (names, sink) = (format!("{}.{}", consumer.stream_name, consumer.name), Arc::new(sink) as Arc<Sink>);
        Self {
            link: link.clone(),
            subject: js.api_subject(&format!("CONSUMER.MSG.NEXT.{names}")),
            replies: js.pull_inboxes(link).add_route(&names, &sink),
            names,
            _sink: sink,
            limits: (&consumer.config).into(),
            expires: EXPIRES,
            open: Default::default(),
            newest: 0,
            resume: None,
            needs: 0,
            backlog: 0,
            round_trip: None,
        }
    }

    /// Fails if the server refuses these pulls, or what comes of them.
    pub fn check_allowed(&self) -> Result<(), Error> {
        let refusals = &self.link.connection().refusals;
        refusals.check_publish(&self.subject).and_then(|()| refusals.check_deliveries(&self.names))
    }

    /// At most this many pulls are open.
    pub fn open_pulls(&self) -> usize {
        self.open.iter().map(OpenPulls::count).sum()
    }

    /// Whether messages were waiting at the last answer.
    pub fn has_backlog(&self) -> bool {
        self.backlog > 0 || self.needs > 0
    }

    /// How long a pull takes to bring its first message.
    pub fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    /// How many messages may still arrive.
    pub fn requested(&self) -> usize {
        self.open.iter().map(|open| open.messages).sum()
    }

    /// How many bytes may still arrive.
    pub fn reserved(&self) -> usize {
        self.open.iter().map(|open| open.bytes).sum()
    }

    /// When [`Self::expire`] or [`Self::pull`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.open.iter().filter_map(|open| open.overdue).chain(self.resume).min()
    }

    /// Asks for up to `messages`, within `room` bytes, and tells whether the room sufficed.
    /// When the caller `holds_nothing`, a message larger than all its room is let through alone.
    pub fn pull(&mut self, now: Instant, messages: usize, room: usize, holds_nothing: bool) -> bool {
        if messages == 0 || self.open_pulls() >= self.limits.open || self.resume.is_some_and(|resume| now < resume) {
            return true;
        }
        let largest = self.largest();
        let messages = messages.min(self.limits.batch);
        // Half of the room is left for the next pull, but a pull that the next message may not
        // fit is avoided where possible: 2.9 counts a redelivery that did not fit.
        let worst_case = messages.saturating_mul(largest);
        let bytes = worst_case.min((room / 2).max(largest)).max(self.needs).min(room).min(self.limits.bytes);
        let idle = holds_nothing && self.requested() == 0;
        let (messages, max_bytes) = match bytes {
            _ if bytes == worst_case && self.needs <= bytes => (messages, 0),
            _ if bytes >= self.needs.max(ENVELOPE.min(self.limits.bytes)) => (messages, bytes),
            _ if idle || (self.needs > self.limits.bytes && room >= largest) => (1, 0),
            _ => return false,
        };
        self.send(now, messages, max_bytes, bytes);
        true
    }

    fn largest(&self) -> usize {
        self.link.max_payload() + ENVELOPE
    }

    fn send(&mut self, now: Instant, messages: usize, max_bytes: usize, bytes: usize) {
        let past_beat = Duration::from_nanos(((now - *FIRST_BEAT).as_nanos() % BEAT.as_nanos()) as u64);
        let (expires, id) = (self.limits.expires.min(self.expires - past_beat), self.link.next_id());
        let inbox = self.open.iter().position(|open| open.messages == 0).unwrap_or(self.newest);
        let request = format!(r#"{{"batch":{messages},"max_bytes":{max_bytes},"expires":{}}}"#, expires.as_nanos());
        let reply = format!("{}.{id}", self.replies[inbox]);
        // A message that cannot be acknowledged would be processed again and again, until it is exhausted.
        let sent = self.link.connection().refusals.check_deliveries(&self.names).and_then(|()| {
            self.link.publish(self.subject.as_bytes(), reply.as_bytes(), &Headers::default(), request.as_bytes())
        });
        if sent.is_err() {
            self.resume = Some(now + PAUSE_AFTER_REFUSAL);
            return;
        }
        let open = &mut self.open[inbox];
        if open.messages == 0 && self.backlog > 0 {
            open.timed = Some(now);
        }
        open.add(Pull { id, messages, bytes }, now + expires + OVERDUE);
        self.newest = inbox;
    }

    pub fn accept(&mut self, now: Instant, PullFrame { inbox, arrival }: PullFrame) -> PullEvent {
        match arrival {
            Arrival::Delivery(delivery) => {
                self.count(now, inbox, &delivery);
                PullEvent::Message(delivery)
            }
            Arrival::Status { pull, headers } => self.end(now, inbox, pull, &headers).unwrap_or(PullEvent::Nothing),
        }
    }

    fn count(&mut self, now: Instant, inbox: usize, delivery: &PulledMessage) {
        let (largest, open) = (self.largest(), &mut self.open[inbox]);
        if let Some(took) = open.timed.take().map(|sent| now - sent) {
            // A long time counts for little, because a pull may also have waited for other reasons.
            let known = self.round_trip.unwrap_or(took).min(8 * took);
            self.round_trip = Some((15 * known + took.min(4 * known)) / 16);
        }
        open.overdue = open.overdue.map(|overdue| overdue.max(now + OVERDUE));
        open.take(1, delivery.message.size(), largest);
        (self.needs, self.backlog) = (0, delivery.pending);
    }

    /// Gives an event only for a refusal.
    fn end(&mut self, now: Instant, inbox: usize, pull: u64, status: &Headers) -> Option<PullEvent> {
        let (largest, (code, text)) = (self.largest(), status.status().filter(|(code, _)| *code != 100)?);
        let (pull, brought_nothing) = self.open[inbox].end(pull, status, largest)?;
        match (code, text) {
            (409, "Message Size Exceeds MaxBytes") if brought_nothing => self.needs = pull.bytes.max(1) * 2,
            (404 | 408, _) | (409, "Message Size Exceeds MaxBytes" | "Batch Completed") => {}
            _ => {
                self.resume = Some(now + PAUSE_AFTER_REFUSAL);
                return Some(PullEvent::Refused(format!("{code} {text}").trim_end().to_owned()));
            }
        }
        None
    }

    /// Gives up on pulls that the server never ended, and tells whether there were any.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.resume = self.resume.filter(|resume| now < *resume);
        let overdue = self.open.iter_mut().filter(|open| open.overdue.is_some_and(|overdue| overdue <= now));
        overdue.map(OpenPulls::clear).count() > 0
    }
}
