//! How tasks and subscriptions report back to the loop.

use std::time::Instant;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use crate::app::Answer;
use crate::message::Message;
use crate::nats::info::ConsumerInfo;
use crate::nats::{self, PullFrame};
use crate::policy::{MessageId, Request, Source};
use crate::store::Head;

pub enum Event {
    Pulled(Source, PullFrame),
    /// A replay's parts have been read.
    Assembled(MessageId, Box<(Head, Message)>),
    Answered(Request, Answer),
    /// A message's copy is confirmed, so it needs nothing more than its ack.
    Copied(MessageId),
    AckConfirmed(MessageId),
    AppChecked {
        started: Instant,
        result: Result<(), String>,
    },
    ConsumerDescribed {
        asked: Instant,
        result: Result<Option<Box<ConsumerInfo>>, nats::Error>,
    },
    ConsumerDeleted,
    ReplayQueueOpened,
    /// A replay went back to the DLQ.
    ReplayCancelled(MessageId),
}

#[derive(Clone)]
pub struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        (Self(sender), inbox)
    }

    /// Once the loop has ended, nobody needs to know.
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }

    /// Runs `task` in the background, and hands its result to the loop.
    pub fn spawn(&self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.clone();
        // An `async` block here would hold the future twice, and copy it once more.
        tokio::spawn(task.map(move |event| events.send(event)));
    }
}
