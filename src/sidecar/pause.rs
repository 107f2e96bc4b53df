//! Keeps a paused consumer's retries and replays from the app, which the server cannot do.
//!
//! Only the consumer's description tells of a pause, and only a delivery shows that there is none. So a message waits
//! for one of them to be recent.

use std::time::{Duration, Instant};

use super::binding::Binding;

const ASK_AFTER: Duration = Duration::from_millis(200);
const RECENT: Duration = Duration::from_millis(400);
/// Work does not wait for an election.
const PATIENCE: Duration = Duration::from_millis(250);
const WHILE_PAUSED: Duration = Duration::from_millis(500);

pub struct PauseCheck {
    heard: Instant,
    asked: Option<Instant>,
}

impl PauseCheck {
    pub fn new(now: Instant) -> Self {
        Self { heard: now, asked: None }
    }

    /// The consumer has delivered a message, or the call for its description has ended.
    pub fn heard(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    /// Tells until when nothing may be sent, if the server does not answer first.
    pub fn check(&mut self, now: Instant, has_something_to_send: bool, binding: &mut Binding) -> Option<Instant> {
        let is_paused = binding.info().paused;
        let ask_at = self.heard + if is_paused { WHILE_PAUSED } else { ASK_AFTER };
        if self.asked.is_none() && now >= ask_at && (has_something_to_send || is_paused) {
            self.asked = Some(now);
            binding.describe_soon();
        }
        match self.asked {
            Some(_) if is_paused => Some(now + WHILE_PAUSED),
            None if is_paused => Some(ask_at),
            asked => Some(asked? + PATIENCE).filter(|until| (self.heard + RECENT..*until).contains(&now)),
        }
    }
}
