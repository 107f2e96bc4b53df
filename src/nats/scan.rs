//! Reads a stream in order, quickly and in flat memory, through a throwaway consumer.

use std::time::{Duration, Instant};

use serde_json::json;

use super::temporary::TemporaryConsumer;
use super::{BRIEFLY, Error, JetStream, Lookup, PullEvent, PulledMessage, QueueScan, Stored, retry};

/// A short listing reads little; a long one soon reaches the full window.
const FIRST_WINDOW: usize = 64;
const WINDOW: usize = 4096;
const MEMORY: usize = 8 << 20;
/// A pull that ends sooner than this has ended because it was filled.
const IDLE: Duration = Duration::from_millis(500);
/// Tries for a replica that has caught up.
const CATCH_UP_TRIES: u32 = 100;
const CATCH_UP_PAUSE: Duration = Duration::from_millis(150);
/// How long one new consumer after another may bring nothing. An election takes less.
const BROKEN_FOR: Duration = Duration::from_secs(30);

pub struct Scan {
    js: JetStream,
    stream: String,
    filter: Option<String>,
    next: u64,
    /// `None` follows the stream for ever.
    last: Option<u64>,
    window: usize,
    has_bodies: bool,
    reader: Option<TemporaryConsumer>,
}

impl Scan {
    /// The messages from sequence `first` to `last`, without their bodies.
    pub fn new(js: &JetStream, stream: &str, filter: Option<String>, first: u64, last: Option<u64>) -> Self {
        Self {
            js: js.clone(),
            stream: stream.to_owned(),
            filter,
            next: first.max(1),
            last,
            window: FIRST_WINDOW,
            has_bodies: false,
            reader: None,
        }
    }

    pub fn with_bodies(self, has_bodies: bool) -> Self {
        Self { has_bodies, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Stored>, Error> {
        let (mut lagged, mut broken_since) = (0, None);
        while self.last.is_none_or(|last| self.next <= last) {
            let Some(reader) = &mut self.reader else {
                self.reader = Some(retry(BRIEFLY, || self.open()).await?);
                continue;
            };
            if let (0, Some(last)) = (reader.pending, self.last) {
                if !self.leader_has_more(last).await? {
                    break;
                }
                self.reader = None;
                lagged += 1;
                if lagged > CATCH_UP_TRIES {
                    return Err(Error::Behind(self.stream.clone()));
                }
                tokio::time::sleep(CATCH_UP_PAUSE).await;
                continue;
            }
            match read(reader, &mut self.window).await {
                PullEvent::Message(PulledMessage { sequence, time, message, .. }) => {
                    self.next = sequence + 1;
                    if self.last.is_none_or(|last| sequence <= last) {
                        return Ok(Some(Stored { sequence, time, message }));
                    }
                }
                PullEvent::Nothing if self.last.is_none() => broken_since = None,
                // What was still to come may have been deleted since. A new consumer knows.
                PullEvent::Nothing => self.reader = None,
                PullEvent::Refused(why) => {
                    reader.puller.check_allowed()?;
                    if broken_since.get_or_insert_with(Instant::now).elapsed() > BROKEN_FOR {
                        return Err(Error::PullsFail { stream: self.stream.clone(), why });
                    }
                    self.reader = None;
                    tokio::time::sleep(CATCH_UP_PAUSE).await;
                }
            }
        }
        self.reader = None;
        Ok(None)
    }

    /// The rest of the scan, for a stream that takes no more consumers. That way cannot follow, and it reads bodies
    /// too, which may be too large for the link to a remote JetStream.
    pub fn without_consumer(&self) -> Option<QueueScan> {
        let last = self.last.filter(|_| !self.js.capabilities().remote)?;
        let filter = self.filter.clone().unwrap_or(">".into());
        Some(QueueScan::new(&self.js, &self.stream, filter, last).starting_at(self.next))
    }

    /// The consumer may be on a replica that is behind, as after a restart, and would end the scan too soon.
    async fn leader_has_more(&self, last: u64) -> Result<bool, Error> {
        let filter = self.filter.as_deref().unwrap_or(">");
        let next = retry(BRIEFLY, || self.js.get(&self.stream, Lookup::Next(filter, self.next))).await?;
        Ok(next.is_some_and(|stored| (self.next..=last).contains(&stored.sequence)))
    }

    async fn open(&self) -> Result<TemporaryConsumer, Error> {
        let config = json!({
            "deliver_policy": "by_start_sequence", "opt_start_seq": self.next,
            "filter_subject": self.filter, "headers_only": !self.has_bodies,
        });
        TemporaryConsumer::create(&self.js, &self.stream, config).await
    }
}

/// Keeps the `window` of pulls filled. `Nothing` means that the stream has been idle for a while.
async fn read(consumer: &mut TemporaryConsumer, window: &mut usize) -> PullEvent {
    loop {
        let (asked, puller) = (Instant::now(), &mut consumer.puller);
        if puller.requested() <= *window / 2 {
            puller.pull(asked, *window - puller.requested(), MEMORY.saturating_sub(puller.reserved()), true);
            *window = (*window * 2).min(WINDOW);
        }
        match consumer.next().await {
            PullEvent::Nothing if asked.elapsed() < IDLE => {}
            event => return event,
        }
    }
}
