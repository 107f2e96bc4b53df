//! Hears advisories, and has each captured once.
//!
//! Each advisory comes two ways, because either alone loses some. A stream
//! keeps them while redrive is away, but misses those sent while it has no
//! leader. A plain subscription sees those, but only while redrive runs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{Instrument, warn};

use super::advisory::{Advisory, AdvisoryKind};
use super::capture::Capture;
use super::consumers::{AdvisoryConsumer, open_consumers};
use crate::config::{self, Scope};
use crate::message::Message;
use crate::nats::{Ack, Error, Frame, JetStream, PullEvent, PullFrame, Puller, RawLink, Subscription};
use crate::util::LogThrottle;

/// Live advisories beyond this many are left to the stream, which keeps memory flat in a burst.
const LIVE_QUEUE: usize = 16_384;
const MAX_AT_ONCE: usize = 32;
/// For messages being copied. Reading one takes about four times its size.
const MEMORY: usize = 32 << 20;
const PULL: usize = 128;
const REOPEN_AFTER: Duration = Duration::from_secs(2);

/// Another stream may stop capturing advisories, or start to, and nothing would tell.
const RECHECK_AFTER: Duration = Duration::from_secs(30);
/// In a process with very many listeners, each pulls and checks up to so many times less often.
const MAX_SLOWDOWN: usize = 10;
/// How long an advisory waits when its stream cannot be read, or a sidecar still has its message.
const POSTPONE: Duration = Duration::from_secs(30);

type Id = u64;

pub struct AdvisoryListener {
    js: JetStream,
    link: RawLink,
    settings: config::Streams,
    scope: Scope,
    capture: Arc<Capture>,
    live: mpsc::Receiver<Result<Advisory, String>>,
    _subscriptions: Vec<Subscription>,
    consumers: Vec<(AdvisoryConsumer, Puller)>,
    pulled: mpsc::UnboundedReceiver<(usize, PullFrame)>,
    reopen: Option<Instant>,
    slowdown: u32,
    queue: VecDeque<(Advisory, Ack)>,
    copying: JoinSet<(Id, Result<Option<usize>, Error>)>,
    /// The advisories being copied, each with its latest delivery from the stream.
    started: HashMap<Id, Option<Ack>>,
    /// Two generations of finished advisories, so that the second copy of each costs nothing.
    finished: [HashSet<Id>; 2],
    ids: RandomState,
    /// The largest message lately.
    largest: usize,
    malformed: LogThrottle,
    unopened: LogThrottle,
    unreadable: LogThrottle,
}

impl AdvisoryListener {
    /// Starts listening. It opens the stream's side by itself, unless it is given that with [`Self::adopt`].
    pub fn new(
        js: &JetStream,
        link: &RawLink,
        settings: &config::Streams,
        scope: Scope,
        capture: Arc<Capture>,
    ) -> Self {
        let (sender, live) = mpsc::channel(LIVE_QUEUE);
        let subscribe = |kind: AdvisoryKind| {
            let sender = sender.clone();
            let sink = move |frame: Frame| drop(sender.try_send(Advisory::parse(&frame.message)));
            match scope.stream.is_some() && scope.consumer.is_some() {
                true => link.subscribe_for_consumer(&kind.subject(&scope), sink),
                false => link.subscribe(&kind.subject(&scope), sink),
            }
        };
        Self {
            _subscriptions: AdvisoryKind::ALL.into_iter().filter(|_| !js.imported).map(subscribe).collect(),
            capture,
            largest: link.max_payload(),
            js: js.clone(),
            link: link.clone(),
            settings: settings.clone(),
            scope,
            live,
            consumers: Vec::new(),
            pulled: mpsc::unbounded_channel().1,
            reopen: Some(Instant::now()),
            slowdown: 1,
            queue: VecDeque::new(),
            copying: JoinSet::new(),
            started: HashMap::new(),
            finished: Default::default(),
            ids: RandomState::new(),
            malformed: LogThrottle::default(),
            unopened: LogThrottle::default(),
            unreadable: LogThrottle::default(),
        }
    }

    /// For one of so many in a process.
    pub fn among(self, listeners: usize) -> Self {
        Self { slowdown: (listeners / 5).clamp(1, MAX_SLOWDOWN) as u32, ..self }
    }

    pub fn adopt(&mut self, consumers: Vec<AdvisoryConsumer>) {
        // Each check lists all of the stream's consumers, so many must not come at once.
        self.reopen = Some(Instant::now() + RECHECK_AFTER * fastrand::u32(1..2 * self.slowdown));
        let identity = |consumer: &AdvisoryConsumer| (consumer.info.stream_name.clone(), consumer.info.name.clone());
        if consumers.iter().map(identity).eq(self.consumers.iter().map(|(consumer, _)| identity(consumer))) {
            return;
        }
        let (sender, pulled) = mpsc::unbounded_channel();
        let pullers = consumers.into_iter().enumerate().map(|(index, consumer)| {
            let (info, sender) = (&consumer.info, sender.clone());
            let sink = move |pulled| drop(sender.send((index, pulled)));
            let mut puller = Puller::new(&self.js, &self.link, info, sink);
            puller.expires *= self.slowdown;
            (consumer, puller)
        });
        (self.consumers, self.pulled) = (pullers.collect(), pulled);
    }

    /// Runs until it is dropped. Whatever it had not finished is still in the stream.
    pub async fn run(mut self) {
        let mut opening = JoinSet::new();
        loop {
            let now = Instant::now();
            if opening.is_empty() && self.reopen.take_if(|at| *at <= now).is_some() {
                let (js, settings, scope) = (self.js.clone(), self.settings.clone(), self.scope.clone());
                opening.spawn(async move { open_consumers(&js, &settings, &scope).await }.in_current_span());
            }
            while self.has_room() {
                let Some((advisory, ack)) = self.queue.pop_front() else { break };
                self.start(advisory, Some(ack));
            }
            self.pull(now);
            let reopen = self.reopen.filter(|_| opening.is_empty());
            let deadline = self.consumers.iter().filter_map(|(_, puller)| puller.deadline()).chain(reopen).min();
            let has_room = self.has_room();
            tokio::select! {
                Some(copied) = self.copying.join_next() => if let Ok((id, copied)) = copied {
                    self.finish(id, copied);
                },
                Some((index, pulled)) = self.pulled.recv() => self.accept(index, pulled),
                Some(parsed) = self.live.recv(), if has_room => match parsed {
                    Ok(advisory) => self.start(advisory, None),
                    Err(why) => self.ignore("an advisory", &why),
                },
                Some(Ok(opened)) = opening.join_next() => match opened {
                    Ok(consumers) => self.adopt(consumers),
                    Err(error) => {
                        self.reopen = Some(Instant::now() + REOPEN_AFTER);
                        if self.unopened.is_due() {
                            warn!("cannot read stored advisories, so only live ones are captured for now: {error:#}");
                        }
                    }
                },
                () = crate::util::sleep_until(deadline) => {}
            }
        }
    }

    fn has_room(&self) -> bool {
        self.copying.len() < (MEMORY / 4 / self.largest.max(1)).clamp(2, MAX_AT_ONCE)
    }

    fn pull(&mut self, now: Instant) {
        for (_, puller) in &mut self.consumers {
            if puller.expire(now) {
                reopen_soon(&mut self.reopen, now);
            }
            if self.queue.len() + puller.requested() <= PULL / 2 {
                puller.pull(now, PULL, MEMORY / 4, true);
            }
        }
    }

    fn accept(&mut self, index: usize, pulled: PullFrame) {
        let now = Instant::now();
        let Some((consumer, puller)) = self.consumers.get_mut(index) else { return };
        match puller.accept(now, pulled) {
            PullEvent::Message(delivery) => {
                let Message { subject, .. } = &delivery.message;
                match Advisory::parse(&delivery.message) {
                    _ if consumer.was_done_elsewhere(subject, delivery.sequence) => {}
                    Ok(advisory) => return self.queue.push_back((advisory, delivery.ack)),
                    Err(why) => {
                        let what = format!("message {} of {}", delivery.sequence, consumer.info.stream_name);
                        self.ignore(&what, &why);
                    }
                }
                delivery.ack.ack(&self.link);
            }
            PullEvent::Refused(_) => reopen_soon(&mut self.reopen, now),
            PullEvent::Nothing => {}
        }
    }

    fn ignore(&mut self, what: &str, why: &str) {
        if self.malformed.is_due() {
            warn!("{what} is ignored: {why}");
        }
    }

    fn start(&mut self, advisory: Advisory, ack: Option<Ack>) {
        let id = self.ids.hash_one(&advisory);
        // Across a leaf node come advisories of other domains, whose streams may have the same names.
        let foreign = self.settings.namespace.owns(&advisory.stream)
            || self.js.domain.as_deref().is_some_and(|own| own != advisory.domain);
        if foreign || self.finished.iter().any(|ids| ids.contains(&id)) {
            ack.inspect(|ack| ack.ack(&self.link));
        } else if let Some(waiting) = self.started.get_mut(&id) {
            *waiting = ack.or(waiting.take());
        } else {
            self.started.insert(id, ack);
            let capture = self.capture.clone();
            self.copying.spawn(async move { (id, capture.capture(&advisory).await) }.in_current_span());
        }
    }

    fn finish(&mut self, id: Id, copied: Result<Option<usize>, Error>) {
        let ack = self.started.remove(&id).flatten();
        if let Err(error) = &copied
            && self.unreadable.is_due()
        {
            warn!("cannot read an exhausted message: {error}; its advisory is kept for later");
        }
        let Ok(Some(size)) = copied else { return ack.iter().for_each(|ack| ack.nak(&self.link, POSTPONE)) };
        ack.inspect(|ack| ack.ack(&self.link));
        if self.finished[0].len() >= 2 * LIVE_QUEUE {
            self.finished.swap(0, 1);
            self.finished[0].clear();
        }
        self.finished[0].insert(id);
        self.largest = size.max(self.largest - self.largest / 8);
    }
}

fn reopen_soon(reopen: &mut Option<Instant>, now: Instant) {
    *reopen = reopen.iter().copied().chain([now + REOPEN_AFTER]).min();
}
