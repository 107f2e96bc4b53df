//! The sidecar: pull, forward, retry, dead-letter.
//!
//! One loop owns all the state. Whatever has to wait (a request, a write, a
//! check) runs as a task and comes back as an [`Event`], and after each batch
//! of events the loop does what the policy's dispatcher says.
//!
//! A message goes from the [`Intake`] to the [`Dispatcher`], by the [`Forwarder`] to the app and back,
//! through the [`Copier`] or the [`RetryQueue`] if it must be stored, and last to the [`Acknowledger`] or [`Naks`].
//! With `REDRIVE_ORDER` it first waits for its turn in [`Order`]. A process has one such loop for each consumer.

mod acknowledger;
mod actions;
mod awaiting_io;
mod background;
mod binding;
mod consumer_checks;
mod copier;
mod delivery;
mod events;
mod forwarder;
mod intake;
mod key_report;
mod memory;
mod mover;
mod naks;
mod order;
mod pause;
mod periodic;
pub mod process;
mod promoter;
mod reactions;
mod recalls;
mod redeliveries;
mod reporter;
mod retry_queue;
mod sequence_set;
mod shared;
mod shutdown;
mod sightings;
mod spans;
mod standstill;
mod start;
mod task_limit;

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::nats::{RawLink, Subscription};
use crate::policy::{Dispatcher, State};
use crate::store::{Notice, Notices};
use crate::telemetry::Blocked;
use acknowledger::Acknowledger;
use awaiting_io::AwaitingIo;
use binding::Binding;
use copier::Copier;
use delivery::Delivery;
use events::Event;
use forwarder::Forwarder;
use intake::{Demand, Intake};
use key_report::KeyReport;
use naks::{Nak, Naks};
use order::Order;
use pause::PauseCheck;
use recalls::Recalls;
use redeliveries::Redeliveries;
use reporter::Reporter;
use retry_queue::RetryQueue;
use shutdown::Shutdown;
use standstill::Standstill;

/// Events handled between two turns of the loop, at most.
const EVENTS_A_TURN: usize = 4096;
/// While requests are in flight the loop turns at least this often, so a far longer gap shows that it was not running.
const PULSE: Duration = Duration::from_millis(250);
const FROZEN: Duration = Duration::from_millis(750);

/// How a sidecar's work has ended.
enum Ending {
    Stopped,
    /// Another has the lease now. The process is to start a new sidecar, as a standby.
    LostLease,
    SteppedDown,
}

struct Sidecar {
    link: RawLink,
    inbox: mpsc::UnboundedReceiver<Event>,
    binding: Binding,
    pause: PauseCheck,
    standstill: Standstill,
    intake: Intake,
    redeliveries: Redeliveries,
    recalls: Recalls,
    order: Option<Box<Order>>,
    dispatcher: Dispatcher<Delivery>,
    forwarder: Forwarder,
    copier: Copier,
    retry_queue: RetryQueue,
    acknowledger: Acknowledger,
    naks: Naks,
    awaiting_io: AwaitingIo,
    shutdown: Shutdown,
    reporter: Reporter,
    keys: Option<KeyReport>,
    notices: Notices,
    _listening: Subscription,
    _background: JoinSet<()>,
}

fn all_held<'a>(
    dispatcher: &'a mut Dispatcher<Delivery>,
    awaiting_io: &'a mut AwaitingIo,
    order: &'a mut Option<Box<Order>>,
) -> impl Iterator<Item = &'a mut Delivery> {
    dispatcher.messages_mut().chain(awaiting_io.iter_mut()).chain(order.iter_mut().flat_map(|it| it.messages_mut()))
}

impl Sidecar {
    /// Works until `stop` completes, and then shuts down; or until it no longer has the lease.
    async fn run(mut self, stop: impl Future<Output = ()>) -> Ending {
        let mut stop = std::pin::pin!(stop);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let (mut link, mut lease) = (self.link.watch(), self.order.as_ref().map(|order| order.lease.watch()));
        let (mut events, mut ending) = (Vec::new(), Ending::Stopped);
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
                    info!(in_flight = self.dispatcher.in_flight(), "stopping");
                    self.begin_shutdown(Instant::now());
                }
                Ok(()) = link.changed() => {
                    self.binding.may_have_been_replaced();
                    self.order.iter_mut().for_each(|order| order.reconnected());
                    self.dispatcher.total_rate().into_iter().for_each(|rate| rate.reconnected(Instant::now()));
                }
                Some(()) = async { lease.as_mut()?.changed().await.ok() } => {}
                _ = self.inbox.recv_many(&mut events, EVENTS_A_TURN) => {}
                () = &mut timer => {}
            }
            if let Some(order) = self.order.as_ref().filter(|order| order.has_lapsed(Instant::now())) {
                if self.shutdown.has_begun() {
                    warn!("stopped without the lease; unfinished messages will be delivered again");
                    return ending;
                }
                self.reporter.update_blocked(Some(Blocked::Standby), None);
                tokio::select! {
                    () = &mut stop => return Ending::Stopped,
                    is_renewed = order.lease.wait_for_renewal() => if !is_renewed { return Ending::LostLease },
                }
            }
            let now = Instant::now();
            if now - std::mem::replace(&mut woke, now) > FROZEN {
                self.dispatcher.woke(now);
            }
            events.drain(..).for_each(|event| self.handle(now, event));
            if !self.shutdown.has_begun()
                && self.order.as_mut().is_some_and(|order| order.should_step_down(now, &self.dispatcher))
            {
                warn!("the app is not healthy, and a standby's is; leaving the work to that one");
                self.begin_shutdown(now);
                ending = Ending::SteppedDown;
            }
        }
        if let Some(notice) = self.dispatcher.total_rate().and_then(|rate| rate.resign()) {
            self.notices.tell(&Notice::Rate(notice));
        }
        let is_confirmed = self.acknowledger.confirm_all(&self.binding).await;
        if let Some(order) = &mut self.order {
            order.lease.give_up().await;
        }
        self.forwarder.app.stop(self.shutdown.grace_ends(Instant::now())).await;
        match (&ending, is_confirmed) {
            (Ending::Stopped, true) => info!("stopped"),
            (Ending::Stopped, false) => {
                warn!("stopped without the server confirming the last acks; those messages may be delivered again");
            }
            _ => {}
        }
        ending
    }

    fn is_standby(&self) -> bool {
        self.order.as_ref().is_some_and(|order| !order.is_active())
    }

    fn begin_shutdown(&mut self, now: Instant) {
        self.dispatcher.begin_shutdown(now);
        self.shutdown.begin(now);
    }

    /// Does all that can be done now. Returns when to look again, or `None` once stopped.
    fn turn(&mut self, now: Instant) -> Option<Instant> {
        self.intake.expire_pulls(now, &mut self.binding);
        let is_idle = self.shutdown.has_begun() || self.is_standby();
        self.retry_queue.tick(now, &mut self.dispatcher, &self.binding, is_idle);
        self.dispatcher.tick(now, self.intake.is_pulling());
        if self.order.is_some() {
            // What has finished lets its successor go in this turn.
            self.take_steps(now);
        }
        let next_send = self.send(now);
        let next_in_order = self.keep_order(now);
        let next_stage = self.shut_down(now);
        self.take_steps(now);
        self.pull(now);
        let held = all_held(&mut self.dispatcher, &mut self.awaiting_io, &mut self.order);
        let next_progress = self.acknowledger.progress(now, held, &self.binding);
        let watches_it_idle =
            self.dispatcher.held() == 0 && !self.shutdown.has_begun() && self.reporter.is_watched(now);
        let next_check = self.forwarder.check(now, self.dispatcher.state(), watches_it_idle);
        let often = [
            self.dispatcher.describe_every(),
            self.standstill.describe_every(),
            self.order.as_ref().and_then(|order| order.describe_every()),
        ];
        let next_description = self.binding.tick(now, often.into_iter().flatten().min());
        let sequencer = self.order.as_ref().map(|order| &order.sequencer);
        let next_report =
            self.keys.as_mut().and_then(|keys| keys.tick(now, &self.dispatcher, &self.awaiting_io, sequencer));
        let next_notice = self.tell_peers(now);

        let (cause, awaiting_io) =
            (self.forwarder.cause(), self.awaiting_io.len() + self.order.as_ref().map_or(0, |order| order.len()));
        self.reporter.log_state(&self.dispatcher, cause);
        self.reporter.update_status(&self.dispatcher, &self.binding, cause, awaiting_io, self.shutdown.has_begun());
        self.report_blocked(now);
        if self.shutdown.is_over(now, awaiting_io + self.dispatcher.held() + self.naks.unchecked()) {
            return None;
        }
        let pulse = (self.dispatcher.in_flight() > 0).then(|| now + PULSE);
        let deadlines = [
            self.dispatcher.deadline(now),
            self.intake.deadline(),
            next_send,
            next_progress,
            next_check,
            next_stage,
            next_notice,
            next_in_order,
            next_report,
            pulse,
        ];
        Some(deadlines.into_iter().flatten().fold(next_description, Instant::min))
    }

    /// Starts the requests that a pause, the descriptors and the total rate allow. Returns when to look again.
    fn send(&mut self, now: Instant) -> Option<Instant> {
        let could_send = self.dispatcher.state() != State::Down && self.dispatcher.has_ready();
        let held_until = self.pause.check(now, could_send, &mut self.binding);
        let by_descriptors = self.forwarder.app.max_by_descriptors(now);
        let room = self.forwarder.app.room();
        let limits = [held_until.map(|_| 0), by_descriptors, room];
        self.dispatcher.set_max_in_flight(limits.into_iter().flatten().min().unwrap_or(usize::MAX));
        if self.shutdown.may_send(now) {
            self.forwarder.send(now, &mut self.dispatcher);
        }
        self.dispatcher.ask_for_permits(now, |notice| self.notices.tell(&Notice::Rate(notice)));
        self.reporter.update_limit(self.dispatcher.limit().min(room.unwrap_or(usize::MAX)), by_descriptors);
        held_until
    }

    fn report_blocked(&mut self, now: Instant) {
        if self.dispatcher.total_rate().is_some_and(|rate| rate.is_cut_off(now)) {
            self.reporter.has_no_permits();
            if let Err(denied) = self.notices.check_allowed() {
                return self.reporter.update_blocked(Some(Blocked::Denied), Some(&denied.to_string()));
            }
        }
        match self.standstill.blocked().filter(|_| self.binding.is_bound()) {
            _ if self.is_standby() => self.reporter.update_blocked(Some(Blocked::Standby), None),
            Some((blocked, cause)) => self.reporter.update_blocked(Some(*blocked), Some(cause)),
            None => self.reporter.update_blocked(None, None),
        }
    }

    /// Returns when to look again.
    fn keep_order(&mut self, now: Instant) -> Option<Instant> {
        let order = self.order.as_mut().filter(|_| !self.shutdown.has_begun())?;
        let room = self.dispatcher.wanted(now, self.intake.round_trip());
        let next = order.tick(now, room, &self.dispatcher, &self.retry_queue.mover, &mut self.binding);
        self.reporter.update_order(order.warning());
        next
    }

    /// Returns when there is more to tell.
    fn tell_peers(&mut self, now: Instant) -> Option<Instant> {
        if let Some(news) = self.dispatcher.take_news(now) {
            self.notices.tell(&Notice::News(news));
        }
        self.retry_queue.mover.announce(now, &self.notices, self.shutdown.has_begun())
    }

    fn pull(&mut self, now: Instant) {
        if self.shutdown.has_begun() {
            return;
        }
        let mut demand = Demand {
            wanted: self.dispatcher.wanted(now, self.intake.round_trip()),
            held_bytes: self.dispatcher.bytes() + self.awaiting_io.bytes(),
            awaiting_io: self.awaiting_io.len(),
            at_barrier: None,
        };
        if let Some(order) = &self.order {
            demand.wanted = order.wanted(now, demand.wanted);
            demand.held_bytes += order.bytes();
            demand.at_barrier = order.bytes_at_barrier();
        }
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
            for delivery in self.order.iter_mut().flat_map(|order| order.close()) {
                self.shutdown.defer_nak(Nak { delivery, due: now, attempts: 0 });
            }
        }
        if self.order.is_some() && self.shutdown.is_time_to_requeue(now) {
            for delivery in self.awaiting_io.take_unwritten_dead_letters() {
                self.shutdown.defer_nak(Nak { delivery, due: now, attempts: 0 });
            }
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
