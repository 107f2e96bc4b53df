//! Sends the dispatcher's requests and the health checks to the app, and hands the answers back.

use std::time::{Duration, Instant};

use opentelemetry_sdk::trace::SdkTracer;

use super::delivery::Delivery;
use super::events::{Event, Events};
use super::key_report::KeyReport;
use super::periodic::Periodic;
use super::spans::Span;
use crate::app::{Answer, App, Circumstance, Envelope};
use crate::policy::{Dispatcher, Outcome, Reply, Request, State};
use crate::store::fingerprint;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_WHILE_WATCHED: Duration = Duration::from_millis(500);
const CHECK_WHILE_DOWN: Duration = Duration::from_millis(250);

pub struct Forwarder {
    pub app: App,
    events: Events,
    tracer: Option<SdkTracer>,
    check: Periodic,
    /// The last thing that went wrong with the app.
    cause: String,
}

impl Forwarder {
    pub fn new(now: Instant, app: App, events: &Events, tracer: Option<SdkTracer>) -> Self {
        Self { app, events: events.clone(), tracer, check: Periodic::at_once(now), cause: String::new() }
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Starts every request that may go now.
    pub fn send(&self, now: Instant, dispatcher: &mut Dispatcher<Delivery>) {
        while let Some(request) = dispatcher.next_request(now) {
            let envelope = |(delivery, attempt): (&Delivery, u32)| Envelope {
                received: delivery.received.clone(),
                attempt,
                max_attempts: delivery.info.max_attempts,
                replays: delivery.replays(),
                reprocess: delivery.is_reprocessed(),
                batch_trace: None,
            };
            let mut envelopes: Vec<_> = request.ids.iter().filter_map(|id| dispatcher.get(*id)).map(envelope).collect();
            let batch =
                self.tracer.as_ref().and_then(|tracer| self.start_spans(tracer, &request, &mut envelopes, dispatcher));
            let (isolated, on_answer) = (request.isolated, self.events.on_answer(request));
            self.app.send(envelopes, isolated, move |answer| {
                batch.into_iter().for_each(|mut span| span.answered(&answer));
                on_answer(answer);
            });
        }
    }

    /// Each message keeps its own. Returns that of the batch, if it is one.
    fn start_spans(
        &self,
        tracer: &SdkTracer,
        request: &Request,
        envelopes: &mut [Envelope],
        dispatcher: &mut Dispatcher<Delivery>,
    ) -> Option<Box<Span>> {
        let (mut unspanned, mut links) = (envelopes.iter_mut(), Vec::new());
        for id in &request.ids {
            if let Some(delivery) = dispatcher.get_mut(*id) {
                links.push(delivery.span.insert(Box::new(Span::of_attempt(tracer, unspanned.next()?))).link());
            }
        }
        let first = envelopes.first_mut().filter(|_| self.app.takes_batches())?;
        Some(Box::new(Span::of_batch(tracer, first, links)))
    }

    pub fn note_in_spans(&self, request: &Request, answer: &Answer, dispatcher: &mut Dispatcher<Delivery>) {
        if self.tracer.is_none() {
            return;
        }
        for (index, id) in request.ids.iter().enumerate() {
            if let Some(span) = dispatcher.get_mut(*id).and_then(|delivery| delivery.span.as_mut()) {
                span.attempt_answered(answer.each.get(index).unwrap_or(answer));
            }
        }
    }

    pub fn answered(
        &mut self,
        now: Instant,
        request: Request,
        answer: &Answer,
        dispatcher: &mut Dispatcher<Delivery>,
        mut keys: Option<&mut KeyReport>,
    ) {
        self.note_in_spans(&request, answer, dispatcher);
        let (reply, answers) = match answer.each.is_empty() {
            true => (Reply::Whole(answer.outcome), std::slice::from_ref(answer)),
            false => (Reply::Each(answer.each.iter().map(|one| one.outcome).collect()), &answer.each[..]),
        };
        // When a whole batch fails, each message is tried again before it can die, so one error will do.
        for (id, answer) in request.ids.iter().zip(answers).filter(|(_, answer)| answer.outcome != Outcome::Accepted) {
            self.cause = answer.cause();
            let Some(delivery) = dispatcher.get_mut(*id) else { continue };
            if let Some((keys, key)) = keys.as_mut().zip(delivery.received.key.clone()) {
                keys.name(key, self.cause.clone());
            }
            // That the app is away says less than what it last answered.
            if answer.outcome != Outcome::Unreachable {
                delivery.last_failure = Some(Box::new(answer.clone()));
            }
            if let Some(death) = delivery.replayed() {
                let same = fingerprint(death.reason, death.status, &death.error)
                    == fingerprint(answer.reason(), answer.status, &answer.error);
                dispatcher.compare_with_death(*id, same);
            }
        }
        if answer.circumstance == Some(Circumstance::Crash) {
            dispatcher.expect_crash();
        }
        dispatcher.answered(now, request, reply);
    }

    /// Starts a check of the app if one is due, and returns when the next is.
    ///
    /// With no health path and no request, nothing would tell that the app has gone. That matters only to someone who
    /// `watches_it_idle`, so only then does the app get connections that it did not ask for.
    pub fn check(&mut self, now: Instant, state: State, watches_it_idle: bool) -> Option<Instant> {
        let period = match state {
            State::Down => CHECK_WHILE_DOWN,
            _ if self.app.has_health_check() => CHECK_EVERY,
            State::Healthy if watches_it_idle && !self.app.starts_a_process() => CHECK_WHILE_WATCHED,
            _ => return None,
        };
        if self.check.start(now, period) {
            let app = self.app.clone();
            self.events.spawn(async move { Event::AppChecked { started: now, result: app.check().await } });
        }
        self.check.due(period)
    }

    pub fn checked(
        &mut self,
        now: Instant,
        started: Instant,
        result: Result<(), String>,
        dispatcher: &mut Dispatcher<Delivery>,
    ) {
        self.check.finish(now);
        dispatcher.checked(now, started, result.is_ok());
        if let Err(cause) = result {
            self.cause = cause;
        }
    }
}
