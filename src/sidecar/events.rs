//! How tasks and subscriptions report back to the loop.

use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tracing::{Instrument, Span};

use crate::app::Answer;
use crate::message::{Key, KeyId, Message, Time};
use crate::nats::info::{ConsumerInfo, StreamConfig};
use crate::nats::{self, PullFrame};
use crate::policy::{MessageId, Request, Source};
use crate::store::{Front, Head, Hold, Notice};

pub enum Event {
    Pulled(Source, PullFrame),
    /// A message from the replay queue has been looked into.
    LookedUp {
        id: MessageId,
        /// What its parts gave.
        whole: Option<Box<(Head, Message)>>,
        /// It is a retry, and its stream has dropped the original.
        removed: bool,
    },
    Answered(Request, Answer),
    /// A message's copy is confirmed, so it needs nothing more than its ack.
    Copied(MessageId),
    /// A copy to the retry queue has ended. If it is confirmed, this has its due time.
    Moved(MessageId, Result<Time, Box<nats::Error>>),
    AckConfirmed(MessageId),
    NakChecked(MessageId, Found),
    AppChecked {
        started: Instant,
        result: Result<(), String>,
    },
    /// The app's workers can take more.
    AppHasRoom,
    ConsumerDescribed {
        asked: Instant,
        result: Result<Option<Box<ConsumerInfo>>, nats::Error>,
    },
    StreamDescribed(Option<Box<StreamConfig>>),
    ConsumerDeleted,
    ReplayQueueOpened,
    /// The error says why it cannot be used.
    RetryQueueChecked(Result<(), String>),
    /// With the subject for an answer.
    Heard(Notice, Bytes),
    Order(OrderEvent),
}

pub enum OrderEvent {
    /// The keys that have parked messages, and the dead letters that hold theirs.
    Listed {
        keys: Vec<KeyId>,
        holds: Vec<Hold>,
    },
    Read(KeyId, Option<Box<Front>>),
    /// How many entries the DLQ has ever lost.
    DlqDescribed(Option<u64>),
    /// The same, as of the start of a sweep that got every answer.
    HoldsSwept(Option<u64>),
    /// A key is still held, by a dead letter with this cause.
    StillHeld(Key, String),
    Released(Hold),
}

/// Where a message is that was about to get a nak.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    InItsStream,
    /// Another worker has had it, or somebody has deleted it.
    Settled,
    /// The stream's limits have removed it, and no other sidecar has had it.
    Nowhere,
}

#[derive(Clone)]
pub struct Events {
    sender: mpsc::UnboundedSender<Event>,
    /// Names the consumer in what its tasks log, where a process has several.
    span: Span,
}

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        (Self { sender, span: Span::current() }, inbox)
    }

    /// Once the loop has ended, nobody needs to know.
    pub fn send(&self, event: Event) {
        let _ = self.sender.send(event);
    }

    /// For a request, which is cheaper without a span.
    pub fn on_answer(&self, request: Request) -> impl FnOnce(Answer) + Send + use<> {
        let sender = self.sender.clone();
        move |answer| drop(sender.send(Event::Answered(request, answer)))
    }

    /// Runs `task` in the background, and hands its result to the loop.
    pub fn spawn(&self, task: impl Future<Output = Event> + Send + 'static) {
        let sender = self.sender.clone();
        // An `async` block here would hold the future twice, and copy it once more.
        tokio::spawn(task.map(move |event| drop(sender.send(event))).instrument(self.span.clone()));
    }
}
