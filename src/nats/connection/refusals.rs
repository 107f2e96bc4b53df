//! What the server refuses on a connection that it keeps.
//!
//! It says so with `-ERR` each time, and says nothing once it no longer refuses. So what was refused
//! is tried again and again, and a refusal stands for as long as it is repeated.

use std::time::{Duration, Instant};

use dashmap::DashMap;

use crate::nats::{Error, ack_subject};

pub const RETRY_EVERY: Duration = Duration::from_secs(2);
/// More than two tries.
const STANDS_FOR: Duration = Duration::from_secs(5);
/// Answers that may not be sent each have a subject of their own. Only so many are kept.
const MAX_STANDING: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    Publish(Vec<u8>),
    /// Those of one `<stream>.<consumer>`.
    Acks(Vec<u8>),
    Subscribe(Vec<u8>),
    /// One of the connection's own inboxes, so answers or deliveries cannot arrive.
    Inbox {
        prefix: String,
    },
    /// The server does not say which was too many.
    TooManySubscriptions,
}

impl Refusal {
    /// The refusal in the text of an `-ERR`, with the subject that it names.
    pub fn parse(text: &str, inbox: &str) -> Option<(Self, Vec<u8>)> {
        if text.to_lowercase().starts_with("maximum subscriptions exceeded") {
            return Some((Self::TooManySubscriptions, Vec::new()));
        }
        let (action, quoted) = text.strip_prefix("Permissions Violation for ")?.split_once(" to \"")?;
        // A subject has no space, so what follows one is a remark.
        let quoted = quoted.split(' ').next()?.trim_end_matches(',').strip_suffix('"')?;
        let subject = unquote(quoted)?;
        let refusal = match (action, ack_subject::parse(&subject)) {
            ("Publish", Some((names, _))) => Self::Acks(names.into()),
            ("Publish", None) => Self::Publish(subject.clone()),
            _ if subject.starts_with(inbox.as_bytes()) => Self::Inbox { prefix: inbox.rsplit_once('.')?.0.to_owned() },
            _ => Self::Subscribe(subject.clone()),
        };
        Some((refusal, subject))
    }

    pub fn error(&self) -> Error {
        let denied =
            |action, subject: &[u8]| Error::Denied { action, subject: String::from_utf8_lossy(subject).into() };
        match self {
            Self::Publish(subject) => denied("publish to", subject),
            Self::Acks(names) => {
                denied("publish to", &[b"$JS.ACK.", &names[..], b".> (and $JS.ACK.*.*.", names, b".>)"].concat())
            }
            Self::Subscribe(subject) => denied("subscribe to", subject),
            Self::Inbox { prefix } => denied(
                "subscribe to",
                format!("{prefix}.> (where answers come, unless REDRIVE_INBOX_PREFIX is changed)").as_bytes(),
            ),
            Self::TooManySubscriptions => Error::TooManySubscriptions,
        }
    }

    /// Whether messages cannot be pulled or acknowledged. Without the rest, redrive does less but still works.
    /// Only a `<stream>.<consumer>` that `matters` counts.
    pub fn stops_work(&self, matters: &dyn Fn(&[u8]) -> bool) -> bool {
        const PULL: &[u8] = b".CONSUMER.MSG.NEXT.";
        match self {
            Self::Publish(subject) => {
                memchr::memmem::find(subject, PULL).is_some_and(|at| matters(&subject[at + PULL.len()..]))
            }
            Self::Acks(names) => matters(names),
            Self::Subscribe(_) => false,
            Self::Inbox { .. } | Self::TooManySubscriptions => true,
        }
    }
}

/// The bytes of a string as Go's `%q` writes it, less the quotes.
fn unquote(mut quoted: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = quoted.split_once('\\') {
        bytes.extend(plain.bytes());
        let (escape, rest) = rest.split_at_checked(1)?;
        let (digits, rest) = rest.split_at_checked(match escape {
            "x" => 2,
            "u" => 4,
            "U" => 8,
            _ => 0,
        })?;
        match escape {
            "x" => bytes.push(u8::from_str_radix(digits, 16).ok()?),
            "u" | "U" => bytes.extend(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?.to_string().bytes()),
            _ => bytes.push(*b"\x07\x08\x0c\x0b\\\"".get("abfv\\\"".find(escape)?)?),
        }
        quoted = rest;
    }
    bytes.extend(quoted.bytes());
    Some(bytes)
}

#[derive(Default)]
pub struct Refusals(DashMap<Refusal, Latest>);

struct Latest {
    at: Instant,
    subject: Vec<u8>,
}

impl Refusals {
    /// Tells whether this is news.
    pub fn record(&self, refusal: Refusal, subject: Vec<u8>) -> bool {
        self.0.retain(|_, latest| latest.at.elapsed() < STANDS_FOR);
        let matters = !matches!(refusal, Refusal::Publish(_)) || refusal.stops_work(&|_| true);
        (matters || self.0.len() < MAX_STANDING)
            && self.0.insert(refusal, Latest { at: Instant::now(), subject }).is_none()
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    /// The refusals that stand and that `pick` takes, each with the subject that was last refused.
    fn standing(&self, pick: impl Fn(&Refusal) -> bool) -> impl Iterator<Item = (Refusal, Vec<u8>)> {
        let stand = self.0.iter().filter(move |one| one.at.elapsed() < STANDS_FOR && pick(one.key()));
        stand.map(|one| (one.key().clone(), one.subject.clone()))
    }

    fn check(&self, pick: impl Fn(&Refusal) -> bool) -> Result<(), Error> {
        // This is asked before every pull, and iterating allocates.
        if self.0.is_empty() {
            return Ok(());
        }
        self.standing(pick).next().map_or(Ok(()), |(refusal, _)| Err(refusal.error()))
    }

    pub fn any(&self) -> bool {
        self.check(|_| true).is_err()
    }

    pub fn check_work(&self, matters: &dyn Fn(&[u8]) -> bool) -> Result<(), Error> {
        self.check(|refusal| refusal.stops_work(matters))
    }

    pub fn has_too_many_subscriptions(&self) -> bool {
        self.check(|refusal| *refusal == Refusal::TooManySubscriptions).is_err()
    }

    pub fn check_inbox(&self) -> Result<(), Error> {
        self.check(|refusal| matches!(refusal, Refusal::Inbox { .. }))
    }

    /// Fails if a delivery from `<stream>.<consumer>` might not arrive, or could not be acknowledged.
    pub fn check_deliveries(&self, names: &str) -> Result<(), Error> {
        self.check(|refusal| match refusal {
            Refusal::Acks(refused) => refused == names.as_bytes(),
            other => matches!(other, Refusal::Inbox { .. } | Refusal::TooManySubscriptions),
        })
    }

    pub fn check_publish(&self, subject: &str) -> Result<(), Error> {
        self.check(|refusal| matches!(refusal, Refusal::Publish(refused) if refused == subject.as_bytes()))
    }

    /// Fails if the server may not have this subscription.
    pub fn check_subscription(&self, subject: &str, is_inbox: bool) -> Result<(), Error> {
        self.check(|refusal| match refusal {
            Refusal::Subscribe(refused) => refused == subject.as_bytes(),
            Refusal::Inbox { .. } => is_inbox,
            other => *other == Refusal::TooManySubscriptions,
        })
    }

    /// For each consumer whose acks are refused, the subject of one.
    pub fn ack_subjects(&self) -> Vec<Vec<u8>> {
        self.standing(|refusal| matches!(refusal, Refusal::Acks(_))).map(|(_, subject)| subject).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violation_gives_the_subject_as_it_was_sent() {
        let parse = |rest: &str| Refusal::parse(&format!("Permissions Violation for {rest}"), "_IN.x").map(|one| one.0);
        let odd = [r#"a"b\"#.as_bytes(), "\u{3000}é\u{e0001}\x0b".as_bytes(), b"\xff"].concat();
        assert_eq!(parse(r#"Publish to "a\"b\\\u3000é\U000e0001\v\xff""#), Some(Refusal::Publish(odd)));
        assert_eq!(parse(r#"Publish to "$JS.ACK.S.C.1.2.3.4.5""#), Some(Refusal::Acks(b"S.C".into())));
        assert_eq!(parse(r#"Subscription to "a.*" (sid "7")"#), Some(Refusal::Subscribe(b"a.*".into())));
        assert_eq!(parse(r#"Subscription to "a", too many tokens"#), Some(Refusal::Subscribe(b"a".into())));
        assert_eq!(parse(r#"Subscription to "_IN.x.r.*""#), Some(Refusal::Inbox { prefix: "_IN".into() }));
        for unknown in [r#"Publish with Reply of "a""#, r#"Publish to "a\"#, r#"Publish to "\u30é""#] {
            assert_eq!(parse(unknown), None, "{unknown}");
        }
    }
}
