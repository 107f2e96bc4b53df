//! Sending messages to the app, and taking its answers.

use std::time::Instant;

use super::{Event, Sidecar, Work};
use crate::app::{Answer, Envelope};
use crate::policy::{Outcome, Reply, Request};

impl Work {
    /// How many times it has been replayed, this time included.
    pub(super) fn replays(&self) -> u32 {
        self.head.as_ref().map_or(0, |head| head.record.replays.saturating_add(self.arrival.replay.into()))
    }
}

impl Sidecar {
    pub(super) fn forward(&mut self, now: Instant) {
        while self.may_send(now)
            && let Some(request) = self.dispatcher.next_request(now)
        {
            let envelope = |(work, attempt): (&Work, u32)| Envelope {
                letter: work.letter.clone(),
                attempt,
                max_attempts: work.arrival.max_attempts,
                replays: work.replays(),
            };
            let envelopes: Vec<Envelope> =
                request.keys.iter().filter_map(|key| self.dispatcher.get(*key)).map(envelope).collect();
            let app = self.app.clone();
            self.spawn(async move {
                let answer = app.deliver(&envelopes, request.isolated).await;
                Event::Answered(request, answer)
            });
        }
    }

    pub(super) fn answered(&mut self, now: Instant, request: Request, answer: Answer) {
        if answer.status.is_some() || answer.outcome == Outcome::TimedOut {
            self.telemetry.lock().handler.record(now, now - request.sent_at());
            self.telemetry.metrics.handler.observe((now - request.sent_at()).as_secs_f64());
        }
        if answer.each.is_empty() {
            self.telemetry.metrics.delivered(answer.outcome, request.keys.len());
        }
        answer.each.iter().for_each(|one| self.telemetry.metrics.delivered(one.outcome, 1));
        let (reply, answers) = match answer.each.is_empty() {
            true => (Reply::Whole(answer.outcome), std::slice::from_ref(&answer)),
            false => (Reply::Each(answer.each.iter().map(|one| one.outcome).collect()), &answer.each[..]),
        };
        // When a whole batch fails, each message is tried again before it can die, so one error will do.
        for (key, answer) in request.keys.iter().zip(answers).filter(|(_, answer)| answer.outcome != Outcome::Accepted)
        {
            self.monitor.cause = answer.cause();
            if let Some(work) = self.dispatcher.get_mut(*key) {
                work.failure = Some(Box::new(answer.clone()));
            }
        }
        self.dispatcher.answered(now, request, reply);
        self.report_state();
    }
}
