//! A message that a consumer delivered, and the ways to answer it.

use std::time::Duration;

use bytes::Bytes;

use super::Error;
use super::raw::{Frame, RawLink};
use crate::message::{Headers, Message, Time};

#[derive(Clone, Debug)]
pub struct PulledMessage {
    pub message: Message,
    pub ack: Ack,
    /// How many times the server has delivered it, this time included.
    pub deliveries: u32,
    pub sequence: u64,
    /// This delivery's number among all of the consumer's.
    pub consumer_sequence: u64,
    pub time: Time,
    /// How many messages the consumer has yet to deliver.
    pub pending: u64,
}

impl PulledMessage {
    /// `numbers` are those of its ack subject.
    pub(super) fn new(frame: Frame, [deliveries, sequence, consumer_sequence, time, pending]: [u64; 5]) -> Self {
        Self {
            message: frame.message,
            ack: Ack(frame.reply),
            deliveries: u32::try_from(deliveries).unwrap_or(u32::MAX),
            sequence,
            consumer_sequence,
            time: Time::from_nanos(i64::try_from(time).unwrap_or(i64::MAX)),
            pending,
        }
    }
}

/// The subject on which one delivery is answered.
///
/// The plain answers are only queued. If one is lost, the server delivers the message again.
#[derive(Clone, Debug)]
pub struct Ack(Bytes);

impl Ack {
    /// Stands for no message. Progress on it changes nothing, but the server counts it as activity.
    pub fn of_nothing(stream: &str, consumer: &str) -> Self {
        Self(format!("$JS.ACK.{stream}.{consumer}.1.0.0.0.0").into())
    }

    pub fn ack(&self, link: &RawLink) {
        self.send(link, b"");
    }

    /// Restarts the server's wait for an ack.
    pub fn progress(&self, link: &RawLink) {
        self.send(link, b"+WPI");
    }

    /// Asks for a redelivery, which the server counts.
    pub fn nak(&self, link: &RawLink, delay: Duration) {
        if delay.is_zero() {
            self.send(link, b"-NAK");
        } else {
            self.send(link, format!("-NAK {{\"delay\":{}}}", delay.as_nanos()).as_bytes());
        }
    }

    /// Acknowledges, and waits for the consumer to say that it knows.
    pub async fn confirm(&self, link: &RawLink) -> Result<(), Error> {
        self.ask(link, b"").await
    }

    /// Shows that acks get through at all.
    pub async fn reaches_the_consumer(&self, link: &RawLink) -> Result<(), Error> {
        self.ask(link, b"+WPI").await
    }

    async fn ask(&self, link: &RawLink, verb: &[u8]) -> Result<(), Error> {
        link.request(&self.0, &Headers::default(), verb, |answer| answer.body.is_empty()).await.map(drop)
    }

    fn send(&self, link: &RawLink, verb: &[u8]) {
        let _ = link.publish(&self.0, b"", &Headers::default(), verb);
    }
}
