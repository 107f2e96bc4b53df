//! The consumer's lane: where its replays wait.

use std::time::Duration;

use serde_json::json;

use crate::config::Scope;
use crate::dlq::Shelf;
use crate::jetstream::durable_name;
use crate::jetstream::info::ConsumerInfo;

/// How soon another sidecar gets the replays of one that was killed.
pub const ACK_WAIT: Duration = Duration::from_secs(10);

pub fn name(scope: &Scope) -> String {
    durable_name("lane", &scope.tokens())
}

pub async fn ensure(lanes: &Shelf, scope: &Scope) -> anyhow::Result<ConsumerInfo> {
    let name = name(scope);
    if let Some(consumer) = lanes.js.consumer(&lanes.stream, &name).await? {
        return Ok(consumer);
    }
    lanes.ensure().await?;
    let config = json!({
        "durable_name": name, "description": format!("Replays for {scope}"), "filter_subject": lanes.filter(scope),
        "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64, "max_deliver": -1,
    });
    Ok(lanes.js.put_consumer(&lanes.stream, &name, &config).await?)
}
