//! Writes each death once.
//!
//! A death is written once because its subject names it, and the write says
//! which message it expects to be that subject's last. `Nats-Msg-Id` could not
//! do it: that holds only for minutes, and some servers remember the id of a
//! write that they refused.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::capacity::Claim;
use super::{Entry, EntryStore, Head, Record, format, parts};
use crate::message::{Headers, Message};
use crate::nats::{Error, code};

/// More than a stored message takes beyond its subject, its fields and its body.
const FRAMING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Stored(u64),
    AlreadyThere(u64),
    /// The stream had this write a moment ago, and may or may not still have it. Without a number, it may have refused it.
    Repeated(Option<u64>),
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct NoRoom {
    pub cause: String,
    remedy: String,
}

impl Put {
    /// 0 if it is not known.
    pub fn number(self) -> u64 {
        match self {
            Self::Stored(number) | Self::AlreadyThere(number) => number,
            Self::Repeated(number) => number.unwrap_or(0),
        }
    }
}

/// After a timeout the head may yet land, and then it needs its parts.
fn has_no_head(written: &Result<Put, Error>) -> bool {
    !matches!(written, Ok(Put::Stored(_))) && !written.as_ref().is_err_and(Error::is_unanswered)
}

impl EntryStore {
    /// Stores a message, unless its death is stored already. An error may leave it stored or not.
    pub async fn put(&self, record: &Record, message: &Message) -> anyhow::Result<Put> {
        self.put_unless(record, message, None, |stored| record.is_same_death(stored)).await
    }

    /// As [`Self::put`], for what has been an entry before.
    pub async fn put_entry(&self, record: &Record, message: &Message) -> anyhow::Result<Put> {
        self.put_unless(record, message, None, |stored| record.is_same_entry(stored)).await
    }

    /// `same` picks an entry that makes this one needless. Writes with one `once` are taken once, for a while.
    pub async fn put_unless(
        &self,
        record: &Record,
        message: &Message,
        once: Option<&str>,
        same: impl Fn(&Record) -> bool,
    ) -> anyhow::Result<Put> {
        let (head, fields) = Head::lay_out(record, message, self.js.client.max_payload());
        let mut result = self.write(&head, &fields, message, once, &same).await;
        if let Err(Error::NoResponders(_)) = result {
            // The rare paths are boxed, which keeps every write's future small.
            Box::pin(self.ensure()).await?;
            result = Box::pin(self.write(&head, &fields, message, once, &same)).await;
        }
        // Only its own: other parts under this subject may be of a message that is still being written.
        if let Some(parts) = head.parts.filter(|_| has_no_head(&result)) {
            let _ = Box::pin(self.delete_orphan_parts(&record.subject_end(), |token| token == parts.token)).await;
        }
        let stream = &self.stream;
        result.map_err(|error| match error {
            Error::NeverFits(_) => anyhow::Error::new(NoRoom {
                cause: format!("{stream} is too small: {error}"),
                remedy: format!("raise that (`nats stream edit {stream}`)"),
            }),
            _ if error.is_full() => anyhow::Error::new(NoRoom {
                cause: match error.is_account_full() {
                    true => {
                        format!("the account's or the server's storage is full, so {stream} takes nothing ({error})")
                    }
                    false => format!("{stream} is full ({error})"),
                },
                remedy: format!(
                    "replay or delete entries, or raise its limit (`nats stream edit {stream}`) or the account's"
                ),
            }),
            _ => error.into(),
        })
    }

    async fn write(
        &self,
        head: &Head,
        fields: &[u8],
        message: &Message,
        once: Option<&str>,
        same: &impl Fn(&Record) -> bool,
    ) -> Result<Put, Error> {
        let started = Instant::now();
        let subject = self.subject(&head.record);
        let _claim = match self.claim(head, fields, message, &subject).await {
            // A death that is stored already needs no room.
            Err(error @ (Error::Full | Error::NeverFits(_))) => {
                let (_, duplicates) = Box::pin(self.duplicates(&subject, same)).await?;
                return Box::pin(self.already_there(&head.record, &duplicates)).await?.ok_or(error);
            }
            claim => claim?,
        };
        let body = self.write_parts(head, message).await?;
        let (mut last, mut placeholder) = (0, None);
        while started.elapsed() < parts::WRITE_TIME {
            match self.publish(&subject, &format::block(fields, last, once), body.clone()).await {
                Err(error) if error.is(code::WRONG_LAST_SEQUENCE) || error.is(code::CONCURRENT_WRITE) => {}
                Ok(Put::Stored(number)) => {
                    if let Some(placeholder) = placeholder {
                        Box::pin(self.js.delete(&self.stream, placeholder)).await?;
                    }
                    return Ok(Put::Stored(number));
                }
                other => return other,
            }
            let (newest, duplicates) = Box::pin(self.duplicates(&subject, same)).await?;
            if let Some(put) = Box::pin(self.already_there(&head.record, &duplicates)).await? {
                return Ok(put);
            }
            placeholder = duplicates.first().map(|entry| entry.number);
            if std::mem::replace(&mut last, newest) == newest {
                // Another writer's entry is on its way through the cluster.
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Err(Error::Timeout(subject))
    }

    /// The subject's last sequence, and those of its entries that `same` picks.
    async fn duplicates(&self, subject: &str, same: &impl Fn(&Record) -> bool) -> Result<(u64, Vec<Entry>), Error> {
        let (newest, mut entries) = self.under(subject).await?;
        entries.retain(|entry| same(&entry.head.record));
        Ok((newest, entries))
    }

    /// `None` if `record` must still be written: all its `duplicates` are then placeholders, without a payload.
    async fn already_there(&self, record: &Record, duplicates: &[Entry]) -> Result<Option<Put>, Error> {
        let (whole, empty): (Vec<_>, Vec<_>) = duplicates.iter().partition(|entry| entry.head.record.missing.is_none());
        let Some(entry) = whole.first().or(empty.first().filter(|entry| entry.supersedes(record))) else {
            return Ok(None);
        };
        // Whoever wrote the whole one may not have come as far as deleting this.
        if let Some(placeholder) = empty.first().filter(|_| record.missing.is_none()) {
            self.js.delete(&self.stream, placeholder.number).await?;
        }
        Ok(Some(Put::AlreadyThere(entry.number)))
    }

    /// Stores a message after the others on its subject. An error may leave it stored or not.
    pub(super) async fn append(&self, record: &Record, message: &Message, once: Option<&str>) -> Result<Put, Error> {
        let ((head, fields), subject) =
            (Head::lay_out(record, message, self.js.client.max_payload()), self.subject(record));
        let _claim = self.claim(&head, &fields, message, &subject).await?;
        let write = async {
            let body = self.write_parts(&head, message).await?;
            self.publish(&subject, &format::appended_block(&fields, once), body).await
        };
        let result = write.await;
        if has_no_head(&result) {
            Box::pin(self.remove_parts(&head)).await;
        }
        result
    }

    async fn claim(&self, head: &Head, fields: &[u8], message: &Message, subject: &str) -> Result<Claim, Error> {
        let count = 1 + head.parts.as_ref().map_or(0, |parts| parts.count);
        let size = message.size() + fields.len() + count * (subject.len() + FRAMING);
        self.capacity.claim(&self.js, &self.stream, size, count).await
    }

    /// Returns the body that is left for the head.
    async fn write_parts(&self, head: &Head, message: &Message) -> Result<Bytes, Error> {
        let Some(parts) = &head.parts else { return Ok(message.body.clone()) };
        for (index, part) in parts.cut(message).enumerate() {
            self.publish(&self.part_subject(&head.record, parts, index), &Headers::default(), part.into()).await?;
        }
        Ok(Bytes::new())
    }

    async fn publish(&self, subject: &str, headers: &Headers, body: Bytes) -> Result<Put, Error> {
        match self.js.publish(subject, headers, body).await? {
            receipt if receipt.stream != self.stream => {
                Err(Error::Unexpected(format!("{subject} went to the stream {}, not {}", receipt.stream, self.stream)))
            }
            receipt
                if self.js.domain.as_deref().is_some_and(|own| own != receipt.domain && !receipt.domain.is_empty()) =>
            {
                let domain = receipt.domain;
                Err(Error::Unexpected(format!(
                    "{subject} went to the domain {domain}; give each domain its own REDRIVE_NAMESPACE"
                )))
            }
            receipt if receipt.duplicate => Ok(Put::Repeated(Some(receipt.seq).filter(|number| *number > 0))),
            receipt => Ok(Put::Stored(receipt.seq)),
        }
    }
}
