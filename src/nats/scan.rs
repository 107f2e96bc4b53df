//! Reads a stream's headers in order, quickly and in flat memory, through a throwaway consumer.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::mpsc;

use super::{
    BRIEFLY, Error, JetStream, Lookup, PullEvent, PullFrame, PulledMessage, Puller, QueueScan, RawLink, Stored, code,
    retry,
};

/// A short listing reads little; a long one soon reaches the full window.
const FIRST_WINDOW: usize = 64;
const WINDOW: usize = 4096;
const MEMORY: usize = 8 << 20;
/// A reader that stalls for longer, as behind a pager, gets a new consumer where the old one stopped.
const INACTIVE: Duration = Duration::from_secs(30);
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
    reader: Option<Reader>,
}

struct Reader {
    name: String,
    link: RawLink,
    puller: Puller,
    arrivals: mpsc::UnboundedReceiver<PullFrame>,
    delivered: u64,
    pending: u64,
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
            reader: None,
        }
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
                self.close();
                lagged += 1;
                if lagged > CATCH_UP_TRIES {
                    return Err(Error::Behind(self.stream.clone()));
                }
                tokio::time::sleep(CATCH_UP_PAUSE).await;
                continue;
            }
            match reader.next(&mut self.window).await {
                Step::Message(PulledMessage { sequence, time, message, .. }) => {
                    self.next = sequence + 1;
                    if self.last.is_none_or(|last| sequence <= last) {
                        return Ok(Some(Stored { sequence, time, message }));
                    }
                }
                Step::Idle if self.last.is_none() => broken_since = None,
                // What was still to come may have been deleted since. A new consumer knows.
                Step::Idle => self.close(),
                Step::Broken(why) => {
                    reader.puller.check_allowed()?;
                    if broken_since.get_or_insert_with(Instant::now).elapsed() > BROKEN_FOR {
                        return Err(Error::PullsFail { stream: self.stream.clone(), why });
                    }
                    self.close();
                    tokio::time::sleep(CATCH_UP_PAUSE).await;
                }
            }
        }
        self.close();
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

    async fn open(&self) -> Result<Reader, Error> {
        let name = format!("redrive-scan-{}", crate::util::unique_token());
        let mut config = json!({
            "name": name, "deliver_policy": "by_start_sequence", "opt_start_seq": self.next,
            "filter_subject": self.filter, "ack_policy": "none", "headers_only": true,
            "mem_storage": true, "num_replicas": 1, "inactive_threshold": INACTIVE.as_nanos() as u64,
        });
        let link = self.js.raw_link().await?.clone();
        let info = match self.js.put_consumer_within_limits(&self.stream, &name, config.clone()).await {
            // The account has no tier R1, or that is full. The stream's own tier may have room.
            Err(error) if error.is(code::NO_TIER) || matches!(error, Error::TooManyConsumers { .. }) => {
                let replicas = self.js.stream(&self.stream).await?.map(|info| info.config.num_replicas);
                config["num_replicas"] = replicas.filter(|replicas| *replicas > 1).ok_or(error)?.into();
                self.js.put_consumer_within_limits(&self.stream, &name, config).await?
            }
            created => created?,
        };
        let (sender, arrivals) = mpsc::unbounded_channel();
        let puller = Puller::new(&self.js, &link, &info, move |pulled| drop(sender.send(pulled)));
        Ok(Reader { name, link, puller, arrivals, delivered: 0, pending: info.num_pending })
    }

    fn close(&mut self) {
        if let Some(reader) = self.reader.take() {
            let subject = self.js.api_subject(&format!("CONSUMER.DELETE.{}.{}", self.stream, reader.name));
            // If this is lost, the consumer expires by itself.
            let _ = reader.link.request_unheard(subject.as_bytes());
        }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        self.close();
    }
}

enum Step {
    Message(PulledMessage),
    Idle,
    Broken(String),
}

impl Reader {
    async fn next(&mut self, window: &mut usize) -> Step {
        let mut heard = Instant::now();
        loop {
            let requested = self.puller.requested();
            if requested <= *window / 2 {
                let room = MEMORY.saturating_sub(self.puller.reserved());
                self.puller.pull(heard, *window - requested, room, true);
                *window = (*window * 2).min(WINDOW);
            }
            let pulled = match self.arrivals.try_recv() {
                Ok(pulled) => pulled,
                Err(_) => match tokio::time::timeout(Duration::from_secs(2), self.arrivals.recv()).await {
                    Ok(Some(pulled)) => pulled,
                    _ => return Step::Broken("no answer".into()),
                },
            };
            let now = Instant::now();
            match self.puller.accept(now, pulled) {
                PullEvent::Message(delivery) if delivery.consumer_sequence == self.delivered + 1 => {
                    (self.delivered, self.pending) = (delivery.consumer_sequence, delivery.pending);
                    return Step::Message(delivery);
                }
                PullEvent::Nothing if now - heard < Duration::from_millis(500) => heard = now,
                PullEvent::Nothing => return Step::Idle,
                PullEvent::Message(_) => return Step::Broken("some deliveries were lost".into()),
                PullEvent::Refused(status) => return Step::Broken(status),
            }
        }
    }
}
