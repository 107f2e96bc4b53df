//! Sending messages to the app, and taking its answers.

use std::time::Instant;

use super::{Event, Sidecar, Work};
use crate::app::{Answer, Parcel};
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
            let Some((work, attempt)) = request.keys.first().and_then(|key| self.dispatcher.get(*key)) else {
                continue;
            };
            let parcel = Parcel {
                letter: work.letter.clone(),
                attempt,
                max_attempts: work.arrival.max_attempts,
                replays: work.replays(),
            };
            let app = self.app.clone();
            self.spawn(async move {
                let answer = app.deliver(&parcel, request.isolated).await;
                Event::Answered(request, answer)
            });
        }
    }

    pub(super) fn answered(&mut self, now: Instant, request: Request, answer: Answer) {
        let outcome = answer.outcome;
        if answer.status.is_some() || outcome == Outcome::TimedOut {
            self.vitals.lock().handler.record(now, now - request.sent_at());
        }
        if outcome != Outcome::Accepted {
            self.monitor.cause = answer.cause();
            if let Some(work) = request.keys.first().and_then(|key| self.dispatcher.get_mut(*key)) {
                work.failure = Some(Box::new(answer));
            }
        }
        self.dispatcher.answered(now, request, Reply::Whole(outcome));
        self.report_state();
    }
}
