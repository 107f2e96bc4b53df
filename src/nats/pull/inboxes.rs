//! The two subscriptions on which all pulls are answered, however many consumers there are.
//!
//! A delivery names its consumer in its ack subject, and a status comes on the reply subject of its pull.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;
use tracing::warn;

use crate::message::{Headers, subject};
use crate::nats::raw::{Frame, RawLink, Subscription};
use crate::nats::{PulledMessage, ack_subject};
use crate::util::{LogThrottle, text};

pub const INBOXES: usize = 2;
/// Far longer than a pull is open.
const LATE_ANSWERS: Duration = Duration::from_secs(30);
/// How much of a subject the log shows.
const SHOWN: usize = 256;

/// Something that arrived for a puller. Its owner queues it, and passes it to `Puller::accept`.
pub struct PullFrame {
    pub(super) inbox: usize,
    pub(super) arrival: Arrival,
}

pub(super) enum Arrival {
    Delivery(PulledMessage),
    Status { pull: u64, headers: Headers },
}

enum Kind {
    Delivery([u64; 5]),
    Status { pull: u64 },
}

pub(super) type Sink = dyn Fn(PullFrame) + Send + Sync;

pub struct Inboxes {
    prefix: String,
    routes: Arc<Routes>,
    _subscriptions: [Subscription; INBOXES],
}

#[derive(Default)]
struct Routes {
    /// By the hash of `<stream>.<consumer>`.
    pullers: DashMap<u64, Route, FxBuildHasher>,
    hasher: RandomState,
    senseless: LogThrottle,
}

struct Route {
    sink: Weak<Sink>,
    /// Since when its puller is known to be gone. What still comes for it is expected, and is delivered again.
    closed: Option<Instant>,
}

impl Inboxes {
    pub fn subscribe(link: &RawLink) -> Self {
        let (prefix, routes) = (format!("{}.p", link.connection().inbox), Arc::<Routes>::default());
        let _subscriptions = std::array::from_fn(|inbox| {
            let routes = routes.clone();
            link.subscribe(&format!("{prefix}{inbox}.*.*"), move |frame| routes.route(inbox, frame))
        });
        Self { prefix, routes, _subscriptions }
    }

    /// Sends what comes from `<stream>.<consumer>` to `sink`, for as long as that lives.
    /// Returns a reply subject for each inbox, to which a pull adds its number.
    pub(super) fn add_route(&self, names: &str, sink: &Arc<Sink>) -> [String; INBOXES] {
        let (key, now) = (self.routes.hasher.hash_one(names.as_bytes()), Instant::now());
        let pullers = &self.routes.pullers;
        pullers
            .retain(|_, route| route.sink.strong_count() > 0 || now - *route.closed.get_or_insert(now) < LATE_ANSWERS);
        pullers.insert(key, Route { sink: Arc::downgrade(sink), closed: None });
        std::array::from_fn(|inbox| format!("{}{inbox}.{key}", self.prefix))
    }
}

impl Routes {
    fn route(&self, inbox: usize, mut frame: Frame) {
        let Some((key, kind)) = self.classify(&frame).or_else(|| {
            (frame.reply, frame.message.subject) = ack_subject::repair(&frame.reply, &frame.message.subject)?;
            self.classify(&frame)
        }) else {
            return self.report(&frame);
        };
        let Some(sink) = self.pullers.get(&key).map(|route| route.sink.upgrade()) else { return self.report(&frame) };
        let arrival = match kind {
            Kind::Delivery(numbers) => Arrival::Delivery(PulledMessage::new(frame, numbers)),
            Kind::Status { pull } => Arrival::Status { pull, headers: frame.message.headers },
        };
        if let Some(sink) = sink {
            sink(PullFrame { inbox, arrival });
        }
    }

    /// Its route's key, and what it is. Whatever has an ack subject is data, even if its headers look like a status.
    fn classify(&self, Frame { message, reply }: &Frame) -> Option<(u64, Kind)> {
        if let Some((names, numbers)) = ack_subject::parse(reply) {
            return Some((self.hasher.hash_one(names), Kind::Delivery(numbers)));
        }
        message.headers.status().filter(|_| reply.is_empty())?;
        let mut tokens = message.subject.rsplit(|byte| *byte == b'.').map(subject::decimal);
        let (pull, key) = (tokens.next()??, tokens.next()??);
        Some((key, Kind::Status { pull }))
    }

    fn report(&self, Frame { message, reply }: &Frame) {
        if !self.senseless.is_due() {
            return;
        }
        let shown = |bytes: &[u8]| text::clip(&String::from_utf8_lossy(bytes), SHOWN).to_owned();
        let (subject, size) = (shown(&message.subject), message.body.len());
        match reply.is_empty() {
            true => warn!(
                subject,
                size,
                "a pull was answered with something that has no ack subject, and is ignored; look for another \
                 subscriber that answers on the JetStream API's subjects"
            ),
            false => warn!(
                subject,
                ack_subject = shown(reply),
                "a delivery is left unacknowledged, because its ack subject makes no sense. The server will send \
                 it again, and count that as a delivery; upgrade the server, or connect to the consumer's leader"
            ),
        }
    }
}
