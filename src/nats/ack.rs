//! A message that a consumer delivered, and the ways to answer it.

use std::time::Duration;

use bytes::Bytes;

use super::Error;
use super::wire::protocol::decimal;
use super::wire::{Client, Frame};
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
    /// Whatever has an ack subject is data, even if its headers look like a status. The rest comes back.
    pub fn from_frame(frame: Frame) -> Result<Self, Message> {
        match numbers(&frame.reply) {
            Some([deliveries, sequence, consumer_sequence, time, pending]) => Ok(Self {
                message: frame.message,
                ack: Ack(frame.reply),
                deliveries: u32::try_from(deliveries).unwrap_or(u32::MAX),
                sequence,
                consumer_sequence,
                time: Time::from_nanos(i64::try_from(time).unwrap_or(i64::MAX)),
                pending,
            }),
            None => Err(frame.message),
        }
    }
}

fn numbers(reply: &[u8]) -> Option<[u64; 5]> {
    parse_ack_subject(reply).map(|(_, numbers)| numbers)
}

/// The `<stream>.<consumer>` and the five numbers in
/// `$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<numbers>[.<more>]`.
pub fn parse_ack_subject(subject: &[u8]) -> Option<(&[u8], [u64; 5])> {
    let mut rest = subject.strip_prefix(b"$JS.ACK.")?;
    let second_dot = |text: &[u8]| memchr::memchr_iter(b'.', text).nth(1);
    if memchr::memchr_iter(b'.', rest).count() != 6 {
        rest = &rest[second_dot(rest)? + 1..];
    }
    let (names, numbers) = rest.split_at(second_dot(rest)?);
    let mut tokens = numbers[1..].split(|byte| *byte == b'.');
    let mut next = || decimal(tokens.next()?);
    Some((names, [next()?, next()?, next()?, next()?, next()?]))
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

    pub fn ack(&self, client: &Client) {
        self.send(client, b"");
    }

    /// Restarts the server's wait for an ack.
    pub fn progress(&self, client: &Client) {
        self.send(client, b"+WPI");
    }

    /// Asks for a redelivery, which the server counts.
    pub fn nak(&self, client: &Client, delay: Duration) {
        if delay.is_zero() {
            self.send(client, b"-NAK");
        } else {
            self.send(client, format!("-NAK {{\"delay\":{}}}", delay.as_nanos()).as_bytes());
        }
    }

    /// Acknowledges, and waits for the consumer to say that it knows.
    pub async fn confirm(&self, client: &Client) -> Result<(), Error> {
        client.request(&self.0, &Headers::default(), b"").await.map(drop)
    }

    /// Shows that acks get through at all.
    pub async fn reaches_the_consumer(&self, client: &Client) -> Result<(), Error> {
        client.request(&self.0, &Headers::default(), b"+WPI").await.map(drop)
    }

    fn send(&self, client: &Client, verb: &[u8]) {
        let _ = client.publish(&self.0, b"", &Headers::default(), verb);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_ack_subject_are_read() {
        for reply in ["$JS.ACK.S.7.1.2.3.4.5", "$JS.ACK.hub.ACC.S.7.1.2.3.4.5", "$JS.ACK._.ACC.S.7.1.2.3.4.5.x"] {
            assert_eq!(numbers(reply.as_bytes()), Some([1, 2, 3, 4, 5]), "{reply}");
        }
        for reply in ["", "_INBOX.x", "$JS.ACK.S.C.1.2.3.4", "$JS.ACK.S.C.1.2.x.4.5"] {
            assert_eq!(numbers(reply.as_bytes()), None, "{reply}");
        }
    }
}
