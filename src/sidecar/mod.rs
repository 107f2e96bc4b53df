//! The sidecar: pull, forward, retry, dead-letter.
//!
//! One loop owns all the state. Whatever has to wait (a request, a write, a
//! check) runs as a task and comes back as an [`Event`], and after each batch
//! of events the loop does what the policy's dispatcher says.
//!
//! A message goes from the [`Intake`] to the [`Dispatcher`], by the [`Forwarder`] to the app and back,
//! through the [`Copier`] or the [`RetryQueue`] if it must be stored, and last to the [`Acknowledger`] or [`Naks`].

mod acknowledger;
mod awaiting_io;
mod background;
mod binding;
mod consumer_checks;
mod copier;
mod delivery;
mod events;
mod forwarder;
mod intake;
mod mover;
mod naks;
mod periodic;
mod promoter;
mod redeliveries;
mod reporter;
mod retry_queue;
mod sequence_set;
mod shutdown;
mod task_limit;

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::advisories::{Capture, FinalDeliveries};
use crate::app::App;
use crate::config::{Config, RetryQueueMode};
use crate::message::Time;
use crate::nats::info::limit;
use crate::nats::{JetStream, RawLink, Retrier, Subscription, UNTIL_ANSWERED, retry};
use crate::policy::{Action, ConsumerState, Dispatcher, MessageId, Rules, Source};
use crate::store::{Custody, Dlq, DlqWriter, Notice, Notices, ReplayQueue, ReplayStream, RetryStream};
use crate::telemetry::Telemetry;
use acknowledger::Acknowledger;
use awaiting_io::AwaitingIo;
use binding::Binding;
use copier::Copier;
use delivery::Delivery;
use events::{Event, Events};
use forwarder::Forwarder;
use intake::{Demand, Intake};
use naks::{Nak, Naks};
use redeliveries::Redeliveries;
use reporter::Reporter;
use retry_queue::RetryQueue;
use shutdown::Shutdown;

/// Events handled between two turns of the loop, at most.
const EVENTS_A_TURN: usize = 4096;
/// While requests are in flight the loop turns at least this often, so a far longer gap shows that it was not running.
const PULSE: Duration = Duration::from_millis(250);
const FROZEN: Duration = Duration::from_millis(750);

pub struct Sidecar {
    link: RawLink,
    inbox: mpsc::UnboundedReceiver<Event>,
    binding: Binding,
    intake: Intake,
    redeliveries: Redeliveries,
    dispatcher: Dispatcher<Delivery>,
    forwarder: Forwarder,
    copier: Copier,
    retry_queue: RetryQueue,
    acknowledger: Acknowledger,
    naks: Naks,
    awaiting_io: AwaitingIo,
    shutdown: Shutdown,
    reporter: Reporter,
    notices: Notices,
    _listening: Subscription,
    _background: JoinSet<()>,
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
        let (app, link) = (App::new(&config.app, settings)?, js.raw_link().await?);
        let (stream_info, consumer) =
            retry(UNTIL_ANSWERED, || consumer_checks::find_or_create(js, stream, name, settings)).await?;
        let writer = DlqWriter::new(Dlq::new(js, &config.streams), telemetry);
        let retries = RetryStream::new(js, &config.streams);
        let mode = config.streams.retry_queue;
        let is_new_installation = mode == RetryQueueMode::Auto && retry(UNTIL_ANSWERED, || retries.is_wanted()).await?;
        retry(UNTIL_ANSWERED, || writer.dlq.ensure()).await?;
        let queue = ReplayQueue { store: ReplayStream::new(js, &config.streams), scope: scope.clone() };
        let queue_consumer = retry(UNTIL_ANSWERED, || queue.ensure()).await?;

        let (retrier, final_deliveries) = (Retrier::default(), FinalDeliveries::default());
        let capture = Capture::new(js, writer.clone(), retrier.clone(), final_deliveries.clone(), false);
        let background = background::start(link, config, telemetry, capture, &writer.dlq, &queue.store).await;
        if is_new_installation {
            retries.create().await?;
        }

        consumer_checks::warn_of_risks(&stream_info, &consumer, settings);
        let (events, inbox) = Events::channel();
        let retry_queue = RetryQueue::start(retries, mode, &queue, telemetry, &events).await?;
        let (notices, sink) = (Notices::new(link, &config.streams.namespace, scope), events.clone());
        let listening = notices.listen(move |notice, reply| sink.send(Event::Heard(notice, reply)));
        let now = Instant::now();
        let intake = Intake::new(now, link, config, &events, &retrier, &queue, [&consumer, &queue_consumer]);
        let binding = Binding::new(now, js, link, &events, consumer, stream_info.config, settings.max_attempts);
        // What the server refuses of all this is known before the sidecar can be ready.
        link.flush().await;
        let reporter = Reporter::new(telemetry, config);
        reporter.announce(config, &app, &binding);
        Ok(Self {
            link: link.clone(),
            inbox,
            binding,
            intake,
            redeliveries: Redeliveries::default(),
            dispatcher: Dispatcher::new(now, &rules(config, &app), fastrand::Rng::new()),
            forwarder: Forwarder::new(now, app, &events),
            copier: Copier::new(writer, queue.store.clone(), retrier.clone()),
            retry_queue,
            naks: Naks::new(link, &queue.store, &notices, &events, &retrier),
            acknowledger: Acknowledger::new(link, queue, retrier, final_deliveries),
            awaiting_io: AwaitingIo::new(&events),
            shutdown: Shutdown::new(settings.shutdown_grace),
            reporter,
            notices,
            _listening: listening,
            _background: background,
        })
    }

    /// Works until `stop` completes, and then shuts down.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut link = self.link.watch();
        let mut events = Vec::new();
        let mut woke = Instant::now();
        self.described(woke, woke);
        while let Some(deadline) = self.turn(Instant::now()) {
            // A timer that is early only costs a turn, while setting it anew costs every message.
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.shutdown.has_begun() => {
                    self.dispatcher.begin_shutdown(Instant::now());
                    self.shutdown.begin(Instant::now(), self.dispatcher.in_flight());
                }
                Ok(()) = link.changed() => self.binding.may_have_been_replaced(),
                _ = self.inbox.recv_many(&mut events, EVENTS_A_TURN) => {}
                () = &mut timer => {}
            }
            let now = Instant::now();
            if now - std::mem::replace(&mut woke, now) > FROZEN {
                self.dispatcher.woke(now);
            }
            events.drain(..).for_each(|event| self.handle(now, event));
        }
        self.acknowledger.confirm_all(&self.binding).await;
    }

    fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Pulled(source, frame) => {
                if let Some(delivery) = self.intake.accept(now, source, frame, &mut self.binding) {
                    self.pulled(now, delivery);
                }
            }
            Event::LookedUp { id, whole, removed } => {
                self.intake.looked_up();
                let Some(mut delivery) = self.awaiting_io.take(id) else { return };
                if let Some(whole) = whole {
                    delivery = delivery.assembled(whole.0, whole.1);
                }
                self.admit(now, delivery);
                if removed {
                    self.dispatcher.removed(now, id);
                }
            }
            Event::Answered(request, answer) => {
                self.reporter.count_answer(now, &request, &answer);
                self.forwarder.answered(now, request, &answer, &mut self.dispatcher);
                self.reporter.log_state(&self.dispatcher, self.forwarder.cause());
            }
            Event::Copied(id) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    self.acknowledger.ack(delivery, &self.binding, &mut self.awaiting_io);
                }
            }
            Event::Moved(id, result) => {
                self.retry_queue.mover.finished(now, &result);
                result.iter().for_each(|due| self.retry_queue.expect(*due));
                self.dispatcher.set_retry_queue(self.retry_queue.mover.state(now));
                self.dispatcher.moved(now, id, result.is_ok());
            }
            Event::AckConfirmed(id) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    self.acknowledger.confirmed(now, delivery, &self.binding);
                }
            }
            Event::NakChecked(id, found) => {
                if let Some(Nak { delivery, attempts, .. }) = self.naks.checked(now, id, found) {
                    self.copier.dead_letter_removed(delivery, attempts, &mut self.awaiting_io);
                }
            }
            Event::AppChecked { started, result } => {
                self.forwarder.checked(now, started, result, &mut self.dispatcher);
                self.reporter.app_was_checked();
                self.reporter.log_state(&self.dispatcher, self.forwarder.cause());
            }
            Event::ConsumerDescribed { asked, result } => {
                if self.binding.described(now, result) {
                    self.described(now, asked);
                }
            }
            Event::StreamDescribed(config) => self.binding.stream_described(now, config),
            Event::ConsumerDeleted => self.binding.may_have_been_replaced(),
            Event::ReplayQueueOpened => self.intake.queue_opened(now),
            Event::RetryQueueChecked(result) => self.retry_queue.mover.checked(result),
            Event::Heard(notice, reply) => self.heard(now, notice, &reply),
        }
    }

    fn heard(&mut self, now: Instant, notice: Notice, reply: &[u8]) {
        match notice {
            Notice::News(news) => self.dispatcher.heard(now, &news),
            Notice::Moved { due } => self.retry_queue.expect(due),
            Notice::Naked { sequence } => self.redeliveries.naked(sequence, self.binding.info().created),
            Notice::Removed { sequence, at } => {
                if let Some(custody) = self.removed(now, sequence, at) {
                    self.notices.answer(reply, custody);
                }
            }
            Notice::WhoMoves => {
                if self.retry_queue.mover.has_queue() && self.binding.info().config.max_ack_pending != 1 {
                    self.notices.answer(reply, Custody::Held);
                }
            }
            Notice::Cancelled { sequence, time } => {
                self.dispatcher.withdraw(MessageId { source: Source::ReplayQueue, sequence, time: time.nanos() });
            }
        }
    }

    /// The stream dropped a message `at` that time. Tells what has become of it here, if anything.
    fn removed(&mut self, now: Instant, sequence: u64, at: Time) -> Option<Custody> {
        if self.acknowledger.has_finished(sequence, &self.binding) {
            return Some(Custody::Finished);
        }
        let mut held = self.dispatcher.messages_mut().chain(self.awaiting_io.iter_mut()).map(|held| held.info.id);
        let id = held.find(|id| (id.source, id.sequence) == (Source::Consumer, sequence) && id.time <= at.nanos())?;
        drop(held);
        self.dispatcher.removed(now, id);
        Some(Custody::Held)
    }

    fn pulled(&mut self, now: Instant, mut delivery: Delivery) {
        self.redeliveries.arrived(&mut delivery.info, self.binding.info().created);
        self.naks.redelivered(delivery.info.id);
        self.acknowledger.note_final_delivery(&delivery);
        let is_new = delivery.head.is_some() && self.held(&delivery).is_none();
        match is_new.then(|| self.intake.look_up(&delivery, &self.binding)).flatten() {
            Some(look_up) => self.awaiting_io.hold(delivery, look_up),
            None => self.admit(now, delivery),
        }
    }

    /// An earlier delivery of the same message, if that is still here.
    fn held(&mut self, delivery: &Delivery) -> Option<&mut Delivery> {
        self.awaiting_io.get_mut(delivery.info.id).or_else(|| self.dispatcher.get_mut(delivery.info.id))
    }

    fn admit(&mut self, now: Instant, delivery: Delivery) {
        let Some(delivery) = self.intake.prepare(delivery) else { return };
        if let Some(earlier) = self.held(&delivery) {
            earlier.redelivered(now, &delivery);
        }
        if self.awaiting_io.get_mut(delivery.info.id).is_none() {
            self.dispatcher.arrived(now, delivery.info, delivery);
        }
    }

    fn described(&mut self, now: Instant, asked: Instant) {
        let info = self.binding.info();
        // The answer follows the deliveries that it counts, so none of those is still on its way.
        let nothing_new = info.num_pending == 0 || info.at_ack_cap() || info.paused;
        let full = self.intake.is_full() && self.awaiting_io.len() == 0;
        let state = ConsumerState {
            asked,
            nothing_new,
            memory_full: full && !nothing_new,
            has_peers: self.binding.has_peers(self.intake.open_consumer_pulls()),
            unacknowledged: info.num_ack_pending,
            max_ack_pending: limit(info.config.max_ack_pending),
        };
        self.dispatcher.described(now, state);
        self.reporter.explain_standstill(&self.dispatcher, info, full);
        self.intake.follow_limits(&info.config);
    }

    /// Does all that can be done now. Returns when to look again, or `None` once stopped.
    fn turn(&mut self, now: Instant) -> Option<Instant> {
        self.intake.expire_pulls(now, &mut self.binding);
        self.retry_queue.tick(now, &mut self.dispatcher, &self.binding, self.shutdown.has_begun());
        self.dispatcher.tick(now, self.intake.is_pulling());
        if self.shutdown.may_send(now) {
            self.forwarder.send(now, &mut self.dispatcher);
        }
        let next_stage = self.shut_down(now);
        while let Some(action) = self.dispatcher.next_action() {
            self.act(now, action);
        }
        self.pull(now);
        let held = self.dispatcher.messages_mut().chain(self.awaiting_io.iter_mut());
        let next_progress = self.acknowledger.progress(now, held, &self.binding);
        let next_check = self.forwarder.check(now, self.dispatcher.state());
        let next_description = self.binding.tick(now, self.dispatcher.describe_every());
        let next_notice = self.tell_peers(now);

        let (cause, awaiting_io) = (self.forwarder.cause(), self.awaiting_io.len());
        self.reporter.log_state(&self.dispatcher, cause);
        self.reporter.update_status(&self.dispatcher, &self.binding, cause, awaiting_io, self.shutdown.has_begun());
        if self.shutdown.is_over(now, awaiting_io + self.dispatcher.held() + self.naks.unchecked()) {
            return None;
        }
        let pulse = (self.dispatcher.in_flight() > 0).then(|| now + PULSE);
        let deadlines = [
            self.dispatcher.deadline(now),
            self.intake.deadline(),
            next_progress,
            next_check,
            next_stage,
            next_notice,
            pulse,
        ];
        Some(deadlines.into_iter().flatten().fold(next_description, Instant::min))
    }

    /// Returns when there is more to tell.
    fn tell_peers(&mut self, now: Instant) -> Option<Instant> {
        if let Some(news) = self.dispatcher.take_news(now) {
            self.notices.tell(&Notice::News(news));
        }
        self.retry_queue.mover.announce(now, &self.notices, self.shutdown.has_begun())
    }

    fn act(&mut self, now: Instant, action: Action<Delivery>) {
        let awaiting = &mut self.awaiting_io;
        match action {
            Action::Ack(delivery) => {
                self.reporter.count_processed(now, &delivery);
                match delivery.info.replay {
                    true => self.copier.finish_replay(delivery, None, awaiting),
                    false => self.acknowledger.ack(delivery, &self.binding, awaiting),
                }
            }
            Action::Nak { message, after, attempts } => {
                let nak = Nak { delivery: message, due: now + after, attempts };
                match self.shutdown.has_begun() && self.intake.is_pulling() {
                    true => self.shutdown.defer_nak(nak),
                    false => self.naks.send(now, nak, &self.binding),
                }
            }
            Action::Move(order) => {
                if let Some((delivery, _)) = self.dispatcher.get(order.id) {
                    self.retry_queue.mover.start(order, delivery, &self.binding);
                }
            }
            Action::Moved(delivery) => {
                self.acknowledger.ack(Delivery { has_moved: true, ..delivery }, &self.binding, awaiting)
            }
            Action::Removed { message, attempts } => self.copier.dead_letter_removed(message, attempts, awaiting),
            Action::DeadLetter { message, reason, attempts } => {
                self.copier.dead_letter(message, reason, attempts, awaiting)
            }
            Action::RequeueOnShutdown { message, attempts } => {
                self.copier.requeue_on_shutdown(message, attempts, awaiting)
            }
        }
    }

    fn pull(&mut self, now: Instant) {
        if self.shutdown.has_begun() {
            return;
        }
        let demand = Demand {
            wanted: self.dispatcher.wanted(now, self.intake.round_trip()),
            held_bytes: self.dispatcher.bytes() + self.awaiting_io.bytes(),
            awaiting_io: self.awaiting_io.len(),
        };
        self.intake.pull(now, demand, &self.binding);
    }

    /// Takes the steps of a shutdown that are due, and returns when the next is.
    fn shut_down(&mut self, now: Instant) -> Option<Instant> {
        if !self.shutdown.has_begun() || self.intake.is_pulling() {
            return None;
        }
        let next = self.shutdown.advance(now, self.dispatcher.in_flight());
        if self.shutdown.is_releasing() {
            self.dispatcher.release_all(now, self.shutdown.is_time_to_requeue(now));
        }
        for nak in self.shutdown.take_deferred_naks() {
            self.naks.send(now, nak, &self.binding);
        }
        if self.shutdown.is_time_to_requeue(now) {
            self.copier.requeue_unwritten_dead_letters(&mut self.awaiting_io);
        }
        next
    }
}

fn rules(config: &Config, app: &App) -> Rules {
    Rules {
        concurrency: config.sidecar.concurrency as usize,
        batch: config.app.batch,
        rate: config.sidecar.rate,
        timeout: config.app.timeout,
        backoff: config.sidecar.backoff.clone(),
        outage_grace: config.sidecar.outage_grace,
        reject_limit: config.sidecar.reject_limit,
        memory: config.sidecar.memory,
        has_health_check: app.has_health_check(),
    }
}
