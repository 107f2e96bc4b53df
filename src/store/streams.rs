//! Creating redrive's own streams. One that exists is used as it is.

use anyhow::{Context, anyhow};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::config;
use crate::nats::info::StreamInfo;
use crate::nats::{Error, JetStream, code};

/// What all of redrive's streams have in common. Full, they refuse new messages, and keep the old.
pub fn stream_config(name: &str, description: &str, subjects: &[String]) -> Value {
    json!({
        "name": name, "description": description, "subjects": subjects,
        "storage": "file", "retention": "limits", "discard": "new",
    })
}

pub async fn ensure_stream(
    js: &JetStream,
    settings: &config::Streams,
    mut config: Value,
) -> anyhow::Result<StreamInfo> {
    let name = config["name"].as_str().unwrap_or_default().to_owned();
    if let Some(info) = js.stream(&name).await? {
        return Ok(info);
    }
    let mut replicas = settings.replicas.unwrap_or(js.default_replicas());
    loop {
        config["num_replicas"] = replicas.into();
        let error = match js.call::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), &config).await {
            // Another process may have been quicker.
            Err(error) if !error.is(code::STREAM_NAME_IN_USE) => error,
            _ => return Ok(js.stream(&name).await?.ok_or(Error::NoResponders(name))?),
        };
        let remedy = match &error {
            _ if error.is(code::REPLICAS_NOT_SUPPORTED) && settings.replicas.is_none() && replicas > 1 => {
                replicas = 1;
                continue;
            }
            _ if error.is_transient() && !error.is(code::CLUSTER_NO_PEERS) => return Err(error.into()),
            _ if error.is(code::SUBJECTS_OVERLAP) => {
                "another stream takes its subjects; narrow that one, or set REDRIVE_NAMESPACE"
            }
            _ if error.is(code::CLUSTER_NO_PEERS) || error.is(code::REPLICAS_NOT_SUPPORTED) => {
                "start the missing servers, or lower REDRIVE_DLQ_REPLICAS"
            }
            Error::Denied { .. } => "an administrator can create it ahead of time, with `redrive setup`",
            _ => "check the account's JetStream limits, and REDRIVE_DLQ_MAX_BYTES",
        };
        return Err(anyhow!(error)).context(format!("cannot create the stream {name} ({remedy})"));
    }
}
