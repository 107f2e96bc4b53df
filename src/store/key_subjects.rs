//! Subjects that stand for a key, and listing them in bounded memory.

use crate::message::KeyId;
use crate::nats::{Error, JetStream};

/// A stream with more subjects than this is listed a shard at a time.
const AT_ONCE: u64 = 20_000;

/// Two tokens, of which the first is its shard.
pub fn tokens(key: KeyId) -> String {
    format!("{:x}.{:015x}", key.0 >> 60, key.0 << 4 >> 4)
}

pub fn parse(shard: &str, rest: &str) -> Option<KeyId> {
    u64::from_str_radix(&[shard, rest].concat(), 16).ok().map(KeyId)
}

/// Shows `visit` each subject `<before>.<shard>.<after>` with its number of messages. The stream has so many `subjects`.
pub async fn list(
    js: &JetStream,
    stream: &str,
    subjects: u64,
    (before, after): (&str, &str),
    mut visit: impl FnMut(&str, u64),
) -> Result<(), Error> {
    let shards = if subjects > AT_ONCE { "0123456789abcdef" } else { "*" };
    for shard in shards.chars() {
        let listed = js.subjects(stream, &format!("{before}.{shard}.{after}")).await?;
        listed.iter().for_each(|(subject, messages)| visit(subject, *messages));
    }
    Ok(())
}
