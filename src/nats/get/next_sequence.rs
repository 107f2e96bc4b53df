//! Where a stream's next message is, without reading it.

use serde::Deserialize;
use serde_json::json;

use crate::message::subject;
use crate::nats::info::StreamConfig;
use crate::nats::{Error, JetStream};

/// So many sequences still make an answer that crosses a leaf node.
const MAX_DELETED: u64 = 20_000;

/// The first message from a sequence on.
pub struct NextSequence {
    /// Past the stream's last, if there is none.
    pub sequence: u64,
    /// The filter takes all of the stream. Otherwise its next message may be a later one.
    pub is_taken: bool,
}

#[derive(Deserialize)]
struct Stream {
    config: StreamConfig,
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    first_seq: u64,
    num_deleted: u64,
    deleted: Vec<u64>,
}

impl JetStream {
    /// Across a leaf node, a search must not read a message that it does not want. `None` anywhere else,
    /// and if the stream has too many gaps to tell.
    pub async fn next_sequence(&self, stream: &str, filter: &str, from: u64) -> Result<Option<NextSequence>, Error> {
        if !self.is_across_leaf() {
            return Ok(None);
        }
        let endpoint = format!("STREAM.INFO.{stream}");
        let Stream { config, mut state } = self.call(&endpoint, &json!({})).await?;
        if from > state.first_seq && state.num_deleted > 0 {
            if state.num_deleted > MAX_DELETED {
                return Ok(None);
            }
            state = self.call::<Stream>(&endpoint, &json!({ "deleted_details": true })).await?.state;
            state.deleted.sort_unstable();
        }
        let sequence = (from.max(state.first_seq)..).find(|sequence| state.deleted.binary_search(sequence).is_err());
        let covers = |subjects: &String| subject::covers(filter, subjects.as_bytes());
        let is_taken = filter == ">" || (config.holds_only_its_subjects() && config.subjects.iter().all(covers));
        Ok(sequence.map(|sequence| NextSequence { sequence, is_taken }))
    }
}
