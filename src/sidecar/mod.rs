//! The sidecar: pull, forward, retry, dead-letter.
//!
//! One loop owns all the state. Whatever has to wait (a request, a write, a
//! check) runs as a task and comes back as an [`Event`], and after each batch
//! of events the loop does what the policy's dispatcher says.
//!
//! A message goes from the [`Intake`] to the [`Dispatcher`], by the [`Forwarder`] to the app and back,
//! through the [`Copier`] if it must be stored, and last to the [`Acknowledger`].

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
mod periodic;
mod reporter;
mod shutdown;

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::advisories::{Capture, FinalDeliveries};
use crate::app::App;
use crate::config::Config;
use crate::nats::{JetStream, RawLink, Retrier, UNTIL_ANSWERED, retry};
use crate::policy::{Action, ConsumerState, Dispatcher, Rules};
use crate::store::{Dlq, DlqWriter, ReplayQueue, ReplayStream};
use crate::telemetry::Telemetry;
use acknowledger::Acknowledger;
use awaiting_io::AwaitingIo;
use binding::Binding;
use copier::Copier;
use delivery::Delivery;
use events::{Event, Events};
use forwarder::Forwarder;
use intake::{Demand, Intake};
use reporter::Reporter;
use shutdown::Shutdown;

/// Events handled between two turns of the loop, at most.
const EVENTS_A_TURN: usize = 4096;

pub struct Sidecar {
    link: RawLink,
    inbox: mpsc::UnboundedReceiver<Event>,
    binding: Binding,
    intake: Intake,
    dispatcher: Dispatcher<Delivery>,
    forwarder: Forwarder,
    copier: Copier,
    acknowledger: Acknowledger,
    awaiting_io: AwaitingIo,
    shutdown: Shutdown,
    reporter: Reporter,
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
        let (app, link) = (App::new(&config.app, &settings.reject_status)?, js.raw_link().await?);
        let (stream_info, consumer) =
            retry(UNTIL_ANSWERED, || consumer_checks::find_or_create(js, stream, name, settings)).await?;
        let writer = DlqWriter::new(Dlq::new(js, &config.streams), telemetry);
        retry(UNTIL_ANSWERED, || writer.dlq.ensure()).await?;
        let queue = ReplayQueue { store: ReplayStream::new(js, &config.streams), scope: scope.clone() };
        let queue_consumer = retry(UNTIL_ANSWERED, || queue.ensure()).await?;

        let (retrier, final_deliveries) = (Retrier::default(), FinalDeliveries::default());
        let capture = Capture::new(js, writer.clone(), retrier.clone(), final_deliveries.clone(), false);
        let background = background::start(link, config, telemetry, capture, &writer.dlq, &queue.store).await;

        consumer_checks::warn_of_risks(&stream_info, &consumer, settings);
        let (now, (events, inbox)) = (Instant::now(), Events::channel());
        let intake = Intake::new(now, link, config, &events, &retrier, &queue, [&consumer, &queue_consumer]);
        let binding = Binding::new(now, js, link, &events, consumer, settings.max_attempts);
        // What the server refuses of all this is known before the sidecar can be ready.
        link.flush().await;
        let reporter = Reporter::new(telemetry, config);
        reporter.announce(config, &app, &binding);
        Ok(Self {
            link: link.clone(),
            inbox,
            binding,
            intake,
            dispatcher: Dispatcher::new(now, &rules(config, &app), fastrand::Rng::new()),
            forwarder: Forwarder::new(now, app, &events),
            copier: Copier::new(writer, queue.store.clone(), retrier.clone()),
            acknowledger: Acknowledger::new(link, queue, retrier, final_deliveries),
            awaiting_io: AwaitingIo::new(&events),
            shutdown: Shutdown::new(settings.shutdown_grace),
            reporter,
            _background: background,
        })
    }

    /// Works until `stop` completes, and then shuts down.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut link = self.link.watch();
        let mut events = Vec::new();
        while let Some(deadline) = self.turn(Instant::now()) {
            // A timer that is early only costs a turn, while setting it anew costs every message.
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.shutdown.has_begun() => {
                    self.shutdown.begin(Instant::now(), self.dispatcher.in_flight());
                }
                Ok(()) = link.changed() => self.binding.may_have_been_replaced(),
                _ = self.inbox.recv_many(&mut events, EVENTS_A_TURN) => {}
                () = &mut timer => {}
            }
            let now = Instant::now();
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
            Event::Assembled(id, whole) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    self.admit(now, delivery.assembled(whole.0, whole.1));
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
            Event::AckConfirmed(id) => {
                if let Some(delivery) = self.awaiting_io.take(id) {
                    self.acknowledger.confirmed(now, delivery, &self.binding);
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
            Event::ConsumerDeleted => self.binding.may_have_been_replaced(),
            Event::ReplayQueueOpened => self.intake.queue_opened(now),
            Event::ReplayCancelled(id) => self.dispatcher.withdraw(id),
        }
    }

    fn pulled(&mut self, now: Instant, delivery: Delivery) {
        self.acknowledger.note_final_delivery(&delivery);
        match self.intake.read_parts(&delivery) {
            Some(read) if self.held(&delivery).is_none() => self.awaiting_io.hold(delivery, read),
            _ => self.admit(now, delivery),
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
        let nothing_new = info.num_pending == 0 || info.at_ack_cap();
        let full = self.intake.is_full() && self.awaiting_io.len() == 0;
        let has_peers = self.binding.has_peers(self.intake.open_consumer_pulls());
        self.dispatcher
            .described(now, ConsumerState { asked, nothing_new, memory_full: full && !nothing_new, has_peers });
        self.reporter.explain_standstill(&self.dispatcher, info, full);
        self.intake.follow_limits(&info.config);
    }

    /// Does all that can be done now. Returns when to look again, or `None` once stopped.
    fn turn(&mut self, now: Instant) -> Option<Instant> {
        self.intake.expire_pulls(now, &mut self.binding);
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
        let next_description = self.binding.tick(now, self.dispatcher.has_pending_dead_letters());

        let (cause, awaiting_io) = (self.forwarder.cause(), self.awaiting_io.len());
        self.reporter.log_state(&self.dispatcher, cause);
        self.reporter.update_status(&self.dispatcher, &self.binding, cause, awaiting_io, self.shutdown.has_begun());
        if self.shutdown.is_over(now, awaiting_io) {
            return None;
        }
        let deadlines = [self.dispatcher.deadline(now), self.intake.deadline(), next_progress, next_check, next_stage];
        Some(deadlines.into_iter().flatten().fold(next_description, Instant::min))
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
            Action::Nak { message, after } if self.shutdown.has_begun() && self.intake.is_pulling() => {
                self.shutdown.defer_nak(message, after);
            }
            Action::Nak { message, after } => self.acknowledger.nak(message, after, &self.binding),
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
            self.dispatcher.release_all(now);
        }
        for (delivery, after) in self.shutdown.take_deferred_naks() {
            self.acknowledger.nak(delivery, after, &self.binding);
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
        has_health_check: app.has_health_check(),
    }
}
