//! Turns the server's advisories into dead letters.
//!
//! Each advisory comes two ways, because either alone loses some. A stream
//! keeps them while redrive is away, but misses those sent while it has no
//! leader. A plain subscription sees those, but only while redrive runs.

mod advisory;
mod capture;
mod clear;
mod custody;
mod feeds;
#[cfg(test)]
mod fuzz;
mod stranded;
mod watch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::warn;

use crate::config::{self, Scope};
use crate::jetstream::wire::Subscription;
use crate::jetstream::{Ack, Error, JetStream, PullEvent, Pulled, Puller};
use crate::logging::Reminder;
use crate::message::Message;
use advisory::Advisory;
pub use advisory::Kind;
pub use capture::Capture;
pub use custody::Custody;
use feeds::Feed;
pub use feeds::{ensure_captured, open as open_feeds, own_config as advisory_stream};
pub use watch::watch;

/// Live advisories beyond this many are left to the stream, which keeps memory flat in a burst.
const LIVE_QUEUE: usize = 16_384;
const MOST_AT_ONCE: usize = 32;
/// For messages being copied. Reading one takes about four times its size.
const MEMORY: usize = 32 << 20;
const PULL: usize = 128;
const REOPEN_AFTER: Duration = Duration::from_secs(2);

/// Another stream may stop capturing advisories, or start to, and nothing would tell.
const RECHECK_AFTER: Duration = Duration::from_secs(30);
/// How long an advisory waits when its stream cannot be read.
const POSTPONE: Duration = Duration::from_secs(30);

type Id = u64;

pub struct Catcher {
    js: JetStream,
    settings: config::Streams,
    scope: Scope,
    capture: Arc<Capture>,
    live: mpsc::Receiver<Result<Advisory, String>>,
    _subscriptions: Vec<Subscription>,
    feeds: Vec<(Feed, Puller)>,
    pulled: mpsc::UnboundedReceiver<(usize, Pulled)>,
    reopen: Option<Instant>,
    queue: VecDeque<(Advisory, Ack)>,
    copying: JoinSet<(Id, Result<usize, Error>)>,
    /// The advisories being copied, each with its latest delivery from the stream.
    started: HashMap<Id, Option<Ack>>,
    /// Two generations of finished advisories, so that the second copy of each costs nothing.
    finished: [HashSet<Id>; 2],
    ids: RandomState,
    /// The largest message lately.
    largest: usize,
    malformed: Reminder,
    unfed: Reminder,
    unreadable: Reminder,
}

impl Catcher {
    /// Starts listening. It opens the stream's side by itself, unless it is given that with [`Self::adopt`].
    pub fn new(js: &JetStream, settings: &config::Streams, scope: Scope, capture: Arc<Capture>) -> Self {
        let (sender, live) = mpsc::channel(LIVE_QUEUE);
        let subscribe = |kind: Kind| {
            let sender = sender.clone();
            js.client
                .subscribe(&kind.subject(&scope), move |frame| drop(sender.try_send(Advisory::parse(&frame.message))))
        };
        Self {
            _subscriptions: Kind::ALL.into_iter().filter(|_| !js.imported).map(subscribe).collect(),
            capture,
            largest: js.client.max_payload(),
            js: js.clone(),
            settings: settings.clone(),
            scope,
            live,
            feeds: Vec::new(),
            pulled: mpsc::unbounded_channel().1,
            reopen: Some(Instant::now()),
            queue: VecDeque::new(),
            copying: JoinSet::new(),
            started: HashMap::new(),
            finished: Default::default(),
            ids: RandomState::new(),
            malformed: Reminder::default(),
            unfed: Reminder::default(),
            unreadable: Reminder::default(),
        }
    }

    pub fn adopt(&mut self, feeds: Vec<Feed>) {
        self.reopen = Some(Instant::now() + RECHECK_AFTER);
        let identity = |feed: &Feed| (feed.consumer.stream_name.clone(), feed.consumer.name.clone());
        if feeds.iter().map(identity).eq(self.feeds.iter().map(|(feed, _)| identity(feed))) {
            return;
        }
        let (sender, pulled) = mpsc::unbounded_channel();
        let pullers = feeds.into_iter().enumerate().map(|(index, feed)| {
            let (consumer, sender) = (&feed.consumer, sender.clone());
            let sink = move |pulled| drop(sender.send((index, pulled)));
            let puller = Puller::new(&self.js, &consumer.stream_name, &consumer.name, (&consumer.config).into(), sink);
            (feed, puller)
        });
        (self.feeds, self.pulled) = (pullers.collect(), pulled);
    }

    /// Runs until it is dropped. Whatever it had not finished is still in the stream.
    pub async fn run(mut self) {
        let mut opening = JoinSet::new();
        loop {
            let now = Instant::now();
            if opening.is_empty() && self.reopen.take_if(|at| *at <= now).is_some() {
                let (js, settings, scope) = (self.js.clone(), self.settings.clone(), self.scope.clone());
                opening.spawn(async move { feeds::open(&js, &settings, &scope).await });
            }
            while self.has_room() {
                let Some((advisory, ack)) = self.queue.pop_front() else { break };
                self.start(advisory, Some(ack));
            }
            self.pull(now);
            let reopen = self.reopen.filter(|_| opening.is_empty());
            let deadline = self.feeds.iter().filter_map(|(_, puller)| puller.deadline()).chain(reopen).min();
            let has_room = self.has_room();
            tokio::select! {
                Some(copied) = self.copying.join_next() => if let Ok((id, copied)) = copied {
                    self.finish(id, copied);
                },
                Some((feed, pulled)) = self.pulled.recv() => self.accept(feed, pulled),
                Some(parsed) = self.live.recv(), if has_room => match parsed {
                    Ok(advisory) => self.start(advisory, None),
                    Err(why) => self.step_over("an advisory", &why),
                },
                Some(Ok(opened)) = opening.join_next() => match opened {
                    Ok(feeds) => self.adopt(feeds),
                    Err(error) => {
                        self.reopen = Some(Instant::now() + REOPEN_AFTER);
                        if self.unfed.is_due() {
                            warn!("cannot read stored advisories, so only live ones are captured for now: {error:#}");
                        }
                    }
                },
                () = crate::sleep_until(deadline) => {}
            }
        }
    }

    fn has_room(&self) -> bool {
        self.copying.len() < (MEMORY / 4 / self.largest.max(1)).clamp(2, MOST_AT_ONCE)
    }

    fn pull(&mut self, now: Instant) {
        for (_, puller) in &mut self.feeds {
            if puller.expire(now) {
                hasten(&mut self.reopen, now);
            }
            if self.queue.len() + puller.requested() <= PULL / 2 {
                puller.pull(now, PULL, MEMORY / 4, true);
            }
        }
    }

    fn accept(&mut self, feed: usize, pulled: Pulled) {
        let now = Instant::now();
        let Some((feed, puller)) = self.feeds.get_mut(feed) else { return };
        match puller.accept(now, pulled) {
            PullEvent::Message(delivery) => {
                let Message { subject, .. } = &delivery.message;
                match Advisory::parse(&delivery.message) {
                    _ if feed.was_done_elsewhere(subject, delivery.sequence) => {}
                    Ok(advisory) => return self.queue.push_back((advisory, delivery.ack)),
                    Err(why) => {
                        let what = format!("message {} of {}", delivery.sequence, feed.consumer.stream_name);
                        self.step_over(&what, &why);
                    }
                }
                delivery.ack.done(&self.js.client);
            }
            PullEvent::Trouble(_) => hasten(&mut self.reopen, now),
            PullEvent::Quiet => {}
        }
    }

    fn step_over(&mut self, what: &str, why: &str) {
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
            ack.inspect(|ack| ack.done(&self.js.client));
        } else if let Some(waiting) = self.started.get_mut(&id) {
            *waiting = ack.or(waiting.take());
        } else {
            self.started.insert(id, ack);
            let capture = self.capture.clone();
            self.copying.spawn(async move { (id, capture.capture(&advisory).await) });
        }
    }

    fn finish(&mut self, id: Id, copied: Result<usize, Error>) {
        let ack = self.started.remove(&id).flatten();
        let size = match copied {
            Ok(size) => size,
            Err(error) => {
                if self.unreadable.is_due() {
                    warn!("cannot read an exhausted message: {error}; its advisory is kept for later");
                }
                return ack.iter().for_each(|ack| ack.again_after(&self.js.client, POSTPONE));
            }
        };
        ack.inspect(|ack| ack.done(&self.js.client));
        if self.finished[0].len() >= 2 * LIVE_QUEUE {
            self.finished.swap(0, 1);
            self.finished[0].clear();
        }
        self.finished[0].insert(id);
        self.largest = size.max(self.largest - self.largest / 8);
    }
}

fn hasten(reopen: &mut Option<Instant>, now: Instant) {
    *reopen = reopen.iter().copied().chain([now + REOPEN_AFTER]).min();
}
