//! The stream in which messages wait for a retry.
//!
//! It has no consumer: a server that keeps a timer for each waiting message is busy at 100,000 of them. A
//! message that is due is promoted to its consumer's replay queue, whose acks give it to exactly one sidecar.

use std::ops::Deref;
use std::time::Duration;

use serde_json::Value;
use tracing::{info, warn};

use super::entry_store::{EntryStore, StoreSpec, Subjects};
use super::{Entry, EntryKind, Put, Record, ReplayStream};
use crate::config::{self, Namespace, RetryQueueMode, Scope};
use crate::message::{Message, Time};
use crate::nats::{BRIEFLY, Error, JetStream, Lookup, MaybeTransient, code, found, retry};

/// For this long, the stream knows a message that comes again because its sidecar was killed before the ack.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(600);
/// Time enough for another sidecar's promotion to get through a cluster.
const OTHER_PROMOTION: Duration = Duration::from_millis(500);
/// Half of the replay stream's duplicate window, which is the server's default.
const PROMOTION_REMEMBERED: Duration = Duration::from_secs(60);

const SPEC: StoreSpec = StoreSpec {
    name: Namespace::retry_stream,
    token: "retry",
    description: "Messages that wait for redrive to retry them",
    kinds: &[EntryKind::Requeued],
    subjects: Subjects::ByDelay,
    warns_of_drift: false,
    configure: |config, settings| {
        config["max_bytes"] = settings.retry_max_bytes.or(settings.max_bytes).map_or(Value::from(-1), Value::from);
        config["duplicate_window"] = (DUPLICATE_WINDOW.as_nanos() as u64).into();
    },
};

#[derive(Clone)]
pub struct RetryStream(EntryStore);

/// One consumer's messages with about the same wait.
pub struct WaitingClass {
    pub subject: String,
    pub scope: Scope,
    pub messages: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    Done,
    DoneByAnother,
}

impl RetryStream {
    pub fn new(js: &JetStream, settings: &config::Streams) -> Self {
        Self(EntryStore::new(js, settings, &SPEC))
    }

    /// For a consumer with its own `REDRIVE_RETRY_QUEUE`. Both count the room that is left together.
    pub fn with_mode(&self, retry_queue: RetryQueueMode) -> Self {
        Self(EntryStore { settings: config::Streams { retry_queue, ..self.settings.clone() }, ..self.0.clone() })
    }

    pub fn stream_config(settings: &config::Streams) -> Value {
        SPEC.stream_config(settings)
    }

    /// Whether [`Self::create`] is to be called. It must be asked before the DLQ is created.
    ///
    /// An upgrade alone creates nothing: a moved message leaves the consumer's lag, and a rollback would strand it.
    pub async fn is_wanted(&self) -> Result<bool, Error> {
        Ok(match self.settings.retry_queue {
            RetryQueueMode::Auto => self.js.stream(&self.namespace().dlq_stream()).await?.is_none(),
            mode => mode == RetryQueueMode::On,
        })
    }

    /// Comes after the streams that redrive cannot do without, so that it never takes the last of a limit from them.
    /// Only `REDRIVE_RETRY_QUEUE=on` makes a failure an error.
    pub async fn create(&self) -> anyhow::Result<()> {
        if self.settings.retry_queue == RetryQueueMode::On {
            return retry(BRIEFLY, || self.ensure()).await;
        }
        let replays = ReplayStream::new(&self.js, &self.settings);
        let both = || async {
            if self.js.stream(&replays.stream).await?.is_none() {
                replays.ensure().await?;
            }
            self.ensure().await
        };
        match retry(BRIEFLY, both).await {
            Ok(()) => info!("created the retry queue {}", self.stream),
            Err(error) => warn!("there is no retry queue, so messages will wait in their consumer: {error:#}"),
        }
        Ok(())
    }

    /// It asks by subject, which a user who may not look at the stream may still do.
    pub async fn exists(&self) -> Result<bool, Error> {
        Ok(self.js.stream_names(Some(&format!("{}.>", self.heads))).await?.contains(&self.stream))
    }

    /// Why a sidecar cannot use it, and what to do, if it cannot. Nothing may move that could not be taken out again.
    pub async fn check_usable(&self) -> anyhow::Result<Result<(), String>> {
        let (js, stream) = (&self.js, &self.stream);
        let check = async {
            if !self.exists().await? {
                if self.settings.retry_queue != RetryQueueMode::On {
                    return Ok(Err(format!(
                        "there is no retry queue. To have one, read docs/retries.md and set REDRIVE_RETRY_QUEUE=on, which creates {stream}"
                    )));
                }
                self.ensure().await?;
            }
            js.stream(stream).await?;
            js.get_small(stream, Lookup::Sequence(1)).await?;
            js.check_may_delete(stream).await?;
            anyhow::Ok(Ok(()))
        };
        match check.await {
            Err(error) if !error.is_transient() => Ok(Err(format!("cannot use {stream}: {error:#}"))),
            other => other,
        }
    }

    /// All that waits in a scope and is not parked, from one call. `None` if the stream is missing.
    pub async fn classes(&self, scope: &Scope) -> Result<Option<Vec<WaitingClass>>, Error> {
        let subjects = self.js.subjects(&self.stream, &format!("{}.{}.*", self.heads, scope.tokens())).await;
        let class = |(subject, messages): (String, u64)| {
            let mut names = subject.rsplit('.').skip(1);
            let (consumer, stream) = (names.next()?, names.next()?);
            Some(WaitingClass { scope: Scope::one(stream, consumer), subject, messages })
        };
        Ok(found(subjects, &[code::STREAM_NOT_FOUND])?.map(|subjects| subjects.into_iter().filter_map(class).collect()))
    }

    /// Stores a message to wait. `delivery` names what is acknowledged once this returns.
    ///
    /// If this is a `repeat` and the stream knows the name, the first copy goes on alone. A first try for a first
    /// delivery cannot have been stored, so it is stored again unless that copy is still here.
    pub async fn put(&self, record: &Record, message: &Message, delivery: &str, repeat: bool) -> Result<(), Error> {
        match self.append(record, message, Some(delivery)).await {
            Ok(Put::Repeated(Some(number))) => {
                if repeat || self.js.get_small(&self.stream, Lookup::Sequence(number)).await?.is_some() {
                    return Ok(());
                }
            }
            Ok(Put::Repeated(None)) => {}
            Err(error) if error.is_duplicate_in_progress() => {}
            other => return other.map(drop),
        }
        Box::pin(self.append(record, message, None)).await.map(drop)
    }

    /// Moves an entry to its consumer's replay queue: copy, confirm, then delete. Any number may try at once.
    ///
    /// The copy expects nothing of its subject, which the message's last turn may still hold. On 2.10 each replica
    /// checks that by itself, and in a work queue each deletes at its own pace, so they would drift apart.
    pub async fn promote(&self, entry: &Entry, message: &Message, replays: &ReplayStream) -> Result<Promotion, Error> {
        let record = &entry.head.record;
        let is_queued = async || {
            let queued = Box::pin(replays.all_under(&replays.subject(record))).await?;
            let is_this_turn = |queued: &Record| queued.died == record.died && record.is_same_death(queued);
            Ok::<_, Error>(queued.iter().any(|queued| is_this_turn(&queued.head.record)))
        };
        let once = format!("retry.{}.{}", entry.number, entry.stored.nanos());
        let may_be_forgotten = record.wait.is_none_or(|wait| Time::now().since(wait.due) > PROMOTION_REMEMBERED);
        if may_be_forgotten && is_queued().await? {
            return self.remove(entry).await.map(|_| Promotion::DoneByAnother);
        }
        let mut put = match replays.append(record, message, Some(&once)).await {
            Err(error) if error.is_duplicate_in_progress() => Put::Repeated(None),
            put => put?,
        };
        if put == Put::Repeated(None) {
            tokio::time::sleep(OTHER_PROMOTION).await;
            let is_queued = is_queued().await?;
            if self.get(entry.number, Some(0)).await?.is_none() {
                return Ok(Promotion::DoneByAnother);
            }
            if !is_queued {
                put = Box::pin(replays.append(record, message, None)).await?;
            }
        }
        self.remove(entry).await?;
        Ok(if matches!(put, Put::Stored(_)) { Promotion::Done } else { Promotion::DoneByAnother })
    }
}

impl Deref for RetryStream {
    type Target = EntryStore;

    fn deref(&self) -> &EntryStore {
        &self.0
    }
}
