//! Sees republished messages arrive in a stream that mirrors or sources the one that took them.
//!
//! Settings alone cannot promise that: the stream may be full, or ahead of an origin that was re-created.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::nats::info::{Retention, StreamInfo};
use crate::nats::{BRIEFLY, Error, JetStream, QueueScan, retry};

pub const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);
pub const ID_PREFIX: &str = "redrive-";

pub struct Arrivals {
    stream: String,
    /// An ack removes a message, perhaps before it is seen.
    acks_remove: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    last: u64,
    ids: HashSet<Vec<u8>>,
    /// Messages that came and went unseen.
    gone: u64,
}

impl Arrivals {
    /// Of what comes after this.
    pub fn new(info: &StreamInfo) -> Self {
        let seen = Mutex::new(Seen { last: info.state.last_seq, ..Seen::default() });
        Self { stream: info.config.name.clone(), acks_remove: info.config.retention != Retention::Limits, seen }
    }

    /// Tells whether the message with this `Nats-Msg-Id` has come in time.
    pub async fn wait_for(&self, js: &JetStream, id: &str) -> Result<bool, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut seen = self.seen.lock().await;
            if !seen.ids.contains(id.as_bytes()) {
                self.read_on(js, &mut seen).await?;
            }
            if seen.ids.remove(id.as_bytes()) {
                return Ok(true);
            } else if self.acks_remove && seen.gone > 0 {
                seen.gone -= 1;
                return Ok(true);
            } else if Instant::now() > deadline {
                return Ok(false);
            }
            drop(seen);
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn read_on(&self, js: &JetStream, seen: &mut Seen) -> Result<(), Error> {
        let last = retry(BRIEFLY, || js.stream(&self.stream)).await?.map_or(0, |info| info.state.last_seq);
        let mut scan = QueueScan::new(js, &self.stream, ">".into(), last).starting_at(seen.last + 1).of_any_size();
        let mut gone = last.saturating_sub(seen.last);
        while let Some(stored) = scan.next().await? {
            let id = stored.message.headers.get("Nats-Msg-Id").filter(|id| id.starts_with(ID_PREFIX.as_bytes()));
            seen.ids.extend(id.map(Vec::from));
            gone -= 1;
        }
        (seen.last, seen.gone) = (last.max(seen.last), seen.gone + gone);
        Ok(())
    }
}
