//! The state of a message of which redrive holds no copy.
//!
//! The server keeps no record of single messages. It tells only how far a consumer has delivered, below which sequence
//! nothing is unacknowledged, and how many are above that.

use super::story::State;
use crate::message::Origin;
use crate::nats::Stored;
use crate::nats::info::{ConsumerInfo, Retention, StreamInfo};
use crate::store::Sighting;

pub struct Facts<'a> {
    pub asked: &'a Origin,
    pub stream: StreamInfo,
    pub consumer: ConsumerInfo,
    /// What the stream has under that sequence.
    pub stored: Option<&'a Stored>,
    /// The consumer's first message above its ack floor.
    pub next_unacknowledged: Option<u64>,
    pub sightings: Vec<Sighting>,
}

const DONE: &str = "it was acknowledged, and redrive holds no copy: it was accepted, or was terminated or a dead letter \
    that has been replayed or deleted since";

impl Facts<'_> {
    pub fn judge(&self) -> (State, String) {
        let (state, detail) = self.before_delivery().unwrap_or_else(|| self.after_delivery());
        (state, detail.into())
    }

    /// `None` if the consumer has come past it, and may have delivered it.
    fn before_delivery(&self) -> Option<(State, &'static str)> {
        let (sequence, config) = (self.asked.sequence, &self.consumer.config);
        let is_replaced = self.asked.published.is_some_and(|published| match self.stored {
            Some(stored) => stored.time != published,
            None => published < self.stream.created && self.stream.config.mirror.is_none(),
        });
        let starts_later = |stored: &Stored| match config.deliver_policy.as_str() {
            "new" => stored.time < self.consumer.created,
            "by_start_sequence" => sequence < config.opt_start_seq,
            "by_start_time" => Some(stored.time) < config.opt_start_time,
            _ => false,
        };
        Some(match self.stored {
            _ if is_replaced => (State::Unknown, "its stream was re-created, or that id is of no message of it"),
            None if sequence > self.stream.state.last_seq => {
                (State::Unknown, "the stream has not had so many messages")
            }
            Some(it) if !config.takes(&it.message.subject) => {
                (State::Filtered, "the consumer's filter does not take it")
            }
            Some(it) if starts_later(it) => (State::Filtered, "the consumer's deliver policy starts after it"),
            _ if sequence <= self.consumer.delivered.stream_seq => return None,
            Some(_) => (State::Pending, "the consumer has yet to deliver it"),
            None => (State::Unknown, "it is no longer in its stream, and the consumer has not delivered it"),
        })
    }

    fn after_delivery(&self) -> (State, &'static str) {
        let (sequence, stream) = (self.asked.sequence, &self.stream.config);
        let ConsumerInfo { config, ack_floor, delivered, num_ack_pending, num_redelivered, .. } = &self.consumer;
        let is_open = *num_ack_pending > 0 && sequence > ack_floor.stream_seq;
        let seen = |finished| self.sightings.iter().any(|it| matches!(it, Sighting::Finished) == finished);
        // An exhausted message is not counted as unacknowledged, but stays among the redelivered.
        let may_be_exhausted = config.delivery_limit().is_some_and(|limit| *num_redelivered > 0 || limit == 1);
        let all_are_open = *num_ack_pending == delivered.stream_seq.saturating_sub(ack_floor.stream_seq);
        let is_first_open = self.next_unacknowledged == Some(sequence) && !may_be_exhausted;
        match self.stored {
            _ if is_open && seen(false) => {
                (State::Unacknowledged, "a sidecar has it, or has given it back for a retry")
            }
            _ if seen(true) => (State::Done, DONE),
            Some(_) if is_open && (all_are_open || is_first_open || config.ack_policy == "all") => {
                (State::Unacknowledged, "it was delivered, and has not been acknowledged")
            }
            Some(_) if config.ack_policy == "none" => {
                (State::Unknown, "it was delivered, and the consumer takes no acks")
            }
            None => {
                (State::Unknown, "it is no longer in its stream, and the server cannot tell whether it was processed")
            }
            Some(_) if may_be_exhausted => (
                State::Unknown,
                "it was delivered, and the server cannot tell whether it was acknowledged or has used up its deliveries",
            ),
            Some(_) if is_open && stream.retention == Retention::WorkQueue => {
                (State::Unacknowledged, "it was delivered, and is still in its work queue")
            }
            Some(_) if is_open => (
                State::Unknown,
                "it was delivered, and the server cannot tell whether it is among the consumer's unacknowledged messages",
            ),
            Some(it) if config.deliver_policy.starts_with("last") && it.time < self.consumer.created => {
                (State::Unknown, "it is older than the consumer, whose deliver policy may have passed it over")
            }
            Some(_) => (State::Done, DONE),
        }
    }
}
