//! The sidecar: pull, forward, retry, dead-letter.
//!
//! One loop owns all the state. Whatever has to wait (a request, a write, a
//! check) runs as a task and comes back as an [`Event`], and after each batch
//! of events the loop does what the policy's dispatcher says.

mod bind;
mod forward;
mod intake;
mod monitor;
mod report;
mod settle;
mod stop;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::info;

use crate::advisories::{AdvisoryListener, Capture, FinalDeliveries, open_consumers};
use crate::app::{Answer, App};
use crate::config::{self, Config};
use crate::message::{Message, Origin};
use crate::nats::info::ConsumerInfo;
use crate::nats::wire::Subscription;
use crate::nats::{self, Ack, BRIEFLY, JetStream, PullFrame, Puller, UNTIL_ANSWERED, retry};
use crate::policy::{Arrival, Dispatcher, Key, Request, Rules};
use crate::store::replay_queue::{self, ReplayQueue};
use crate::store::{Dlq, DlqWriter, Head, ReplayStream};
use crate::telemetry::{Telemetry, service};
use crate::util::text;
use monitor::Monitor;
use stop::Stopping;

/// Events handled between two turns of the loop, at most.
const EVENTS_A_TURN: usize = 4096;
/// Work must not wait for an election among the stored advisories. The catcher hears live ones, and keeps trying.
const WAIT_FOR_FEEDS: Duration = Duration::from_secs(2);

enum Event {
    PullFrame {
        lane: bool,
        pulled: PullFrame,
    },
    /// A replay's parts have been read.
    Assembled(Key, Box<(Head, Message)>),
    Answered(Request, Answer),
    /// A settling message needs nothing more than its ack.
    Stored(Key),
    /// A settling message is done with.
    Settled(Key),
    Checked {
        started: Instant,
        result: Result<(), String>,
    },
    Described {
        asked: Instant,
        result: Result<Option<Box<ConsumerInfo>>, nats::Error>,
    },
    LaneChecked,
    /// The server says that the consumer was deleted.
    Deleted,
    /// A replay went back to the DLQ.
    Cancelled(Key),
}

/// A message in hand.
struct Work {
    letter: Arc<(Origin, Message)>,
    arrival: Arrival,
    ack: Ack,
    /// The sidecar's epoch when the message was delivered.
    epoch: u64,
    received: Instant,
    /// When the server last heard of it.
    renewed: Instant,
    failure: Option<Box<Answer>>,
    /// While its dead letter is being written: the attempts that it had.
    dying: Option<u32>,
    /// Why its replay failed.
    failed_again: Option<String>,
    /// How it is stored, if it came through the lane.
    head: Option<Box<Head>>,
}

pub struct Sidecar {
    js: JetStream,
    app: Arc<App>,
    settings: config::Sidecar,
    batch: usize,
    stream: Arc<str>,
    name: Arc<str>,
    consumer: ConsumerInfo,
    writer: DlqWriter,
    lane: ReplayQueue,
    final_deliveries: FinalDeliveries,

    events: mpsc::UnboundedSender<Event>,
    inbox: mpsc::UnboundedReceiver<Event>,
    _background: JoinSet<()>,
    telemetry: Telemetry,
    _cancellations: Subscription,
    live: Puller,
    replays: Puller,
    /// The lane had more when it last delivered.
    lane_is_busy: bool,
    dispatcher: Dispatcher<Work>,
    /// Messages that a task is storing, loading or confirming, and their size.
    settling: FxHashMap<Key, Work>,
    settling_bytes: usize,
    /// Rises whenever the stream or the consumer may have been replaced. An ack from an
    /// earlier epoch could acknowledge a different message with the same sequence.
    epoch: u64,
    /// The newest ack that was sent unconfirmed, and its epoch.
    last_ack: Option<(Ack, u64)>,
    next_renewal: Option<Instant>,
    monitor: Monitor,
    stopping: Option<Stopping>,
}

impl Sidecar {
    /// Binds to the consumer, and prepares redrive's own streams.
    pub async fn start(js: &JetStream, config: &Config, telemetry: &Telemetry) -> anyhow::Result<Self> {
        let (scope, settings) = (&config.scope, &config.sidecar);
        let (stream, name) =
            scope.stream.as_deref().zip(scope.consumer.as_deref()).context("no stream or consumer is set")?;
        anyhow::ensure!(
            !config.streams.namespace.owns(stream),
            "{stream} is one of redrive's own streams; set REDRIVE_STREAM to yours"
        );
        let app = Arc::new(App::new(&config.app, &settings.reject_status)?);
        let (stream_info, consumer) = retry(UNTIL_ANSWERED, || bind::bind(js, stream, name, settings)).await?;
        let (writer, replays) =
            (DlqWriter::new(Dlq::new(js, &config.streams), telemetry), ReplayStream::new(js, &config.streams));
        retry(UNTIL_ANSWERED, || writer.dlq.ensure()).await?;
        let lane = ReplayQueue { store: replays.clone(), scope: scope.clone() };
        let lane_consumer = retry(UNTIL_ANSWERED, || lane.ensure()).await?;

        // The first pull makes the server send the advisories that a killed sidecar left due.
        let final_deliveries = FinalDeliveries::default();
        let capture = Arc::new(Capture::new(js, writer.clone(), Default::default(), final_deliveries.clone(), false));
        let mut catcher = AdvisoryListener::new(js, &config.streams, scope.clone(), capture);
        let feeds = retry(BRIEFLY, || open_consumers(js, &config.streams, scope));
        if let Ok(Ok(feeds)) = tokio::time::timeout(WAIT_FOR_FEEDS, feeds).await {
            catcher.adopt(feeds);
        }
        let mut background = JoinSet::new();
        let roll_call = replay_queue::sidecar_subject(&config.streams.namespace, scope);
        background.spawn(service::serve(&js.client, telemetry, Some(roll_call)));
        background.spawn(catcher.run());
        let (a, b) = (writer.dlq.clone(), replays.clone());
        background.spawn(async move {
            tokio::join!(a.keep_deleting_orphan_parts(), b.keep_deleting_orphan_parts());
        });

        let (events, inbox) = mpsc::unbounded_channel();
        let puller = |consumer: &ConsumerInfo, lane| {
            let events = events.clone();
            let sink = move |pulled| drop(events.send(Event::PullFrame { lane, pulled }));
            Puller::new(js, &consumer.stream_name, &consumer.name, (&consumer.config).into(), sink)
        };
        let rules = Rules {
            concurrency: settings.concurrency as usize,
            batch: config.app.batch,
            rate: settings.rate,
            timeout: config.app.timeout,
            backoff: settings.backoff.clone(),
            outage_grace: settings.outage_grace,
            has_health_check: app.has_health_check(),
        };
        bind::warn_of_risks(&stream_info, &consumer, settings);
        announce(config, &app, &consumer);
        let cancelled = events.clone();
        let _cancellations = lane.on_cancel(move |sequence, time| {
            drop(cancelled.send(Event::Cancelled(Key { lane: true, sequence, time: time.nanos() })));
        });
        let now = Instant::now();
        Ok(Self {
            telemetry: telemetry.clone(),
            _cancellations,
            live: puller(&consumer, false),
            replays: puller(&lane_consumer, true),
            lane_is_busy: false,
            dispatcher: Dispatcher::new(now, rules, fastrand::Rng::new()),
            monitor: Monitor::new(now, js, &consumer, &events),
            js: js.clone(),
            app,
            settings: settings.clone(),
            batch: config.app.batch,
            stream: stream.into(),
            name: name.into(),
            consumer,
            writer,
            lane,
            final_deliveries,
            events,
            inbox,
            _background: background,
            settling: FxHashMap::default(),
            settling_bytes: 0,
            epoch: 0,
            last_ack: None,
            next_renewal: None,
            stopping: None,
        })
    }

    /// Works until `stop` completes, and then winds down.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut link = self.js.client.link();
        let mut events = Vec::new();
        while let Some(deadline) = self.turn(Instant::now()) {
            // A timer that is early only costs a turn, while setting it anew costs every message.
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                () = &mut stop, if self.stopping.is_none() => self.begin_stopping(Instant::now()),
                Ok(()) = link.changed() => self.doubt_binding(),
                _ = self.inbox.recv_many(&mut events, EVENTS_A_TURN) => {}
                () = &mut timer => {}
            }
            let now = Instant::now();
            events.drain(..).for_each(|event| self.handle(now, event));
        }
        self.confirm_last_ack().await;
    }

    fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::PullFrame { lane, pulled } => self.pulled(now, lane, pulled),
            Event::Assembled(key, whole) => self.assembled(now, key, *whole),
            Event::Answered(request, answer) => self.answered(now, request, answer),
            Event::Stored(key) => self.unsettle(key).into_iter().for_each(|work| self.acknowledge(work)),
            Event::Settled(key) => self.settled(now, key),
            Event::Checked { started, result } => self.checked(now, started, result),
            Event::Described { asked, result } => self.described(now, asked, result),
            Event::LaneChecked => self.monitor.lane_checked(now),
            Event::Cancelled(key) => self.dispatcher.withdraw(key),
            Event::Deleted => self.doubt_binding(),
        }
    }

    /// Does all that can be done now. Returns when to look again, or `None` once stopped.
    fn turn(&mut self, now: Instant) -> Option<Instant> {
        self.expire_pulls(now);
        self.dispatcher.tick(now, self.is_pulling());
        self.forward(now);
        let stop = self.wind_down(now);
        while let Some(action) = self.dispatcher.next_action() {
            self.act(now, action);
        }
        self.pull(now);
        self.renew(now);
        let look = self.look_around(now);
        self.take_readings();
        if self.has_stopped(now) {
            return None;
        }
        let deadlines =
            [self.dispatcher.deadline(now), self.live.deadline(), self.replays.deadline(), self.next_renewal, stop];
        Some(deadlines.into_iter().flatten().fold(look, Instant::min))
    }

    /// Runs `work` in the background, and hands its result to the loop.
    fn spawn(&self, work: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        // An `async` block here would hold the future twice, and copy it once more.
        tokio::spawn(futures_util::FutureExt::map(work, move |event| drop(events.send(event))));
    }
}

fn announce(config: &Config, app: &App, consumer: &ConsumerInfo) {
    let settings = &config.sidecar;
    info!(
        stream = consumer.stream_name,
        consumer = consumer.name,
        filter = consumer.config.filters().join(","),
        app = %app.address(),
        concurrency = settings.concurrency,
        batch = config.app.batch,
        max_attempts = bind::max_attempts(settings, &consumer.config).unwrap_or(0),
        backoff = settings.backoff.iter().map(|wait| text::duration(*wait)).collect::<Vec<_>>().join(","),
        timeout = text::duration(config.app.timeout),
        memory = %bytesize::ByteSize(settings.memory as u64),
        rate = settings.rate.map(|gap| format!("{:.4}", 1.0 / gap.as_secs_f64()).trim_end_matches('0').trim_end_matches('.').to_owned() + "/s"),
        dlq = config.streams.namespace.dlq_stream(),
        "running"
    );
}
