//! Creating redrive's own streams, within the account's limits. One that exists is used as it is.

use anyhow::{Context, anyhow, bail};
use bytesize::ByteSize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::info;

use super::allowance::Allowance;
use super::neighbours;
use super::sizing::{self, Contents};
use crate::config;
use crate::nats::info::StreamInfo;
use crate::nats::{Error, JetStream, code};

/// What all of redrive's streams have in common. Full, they refuse new messages, and keep the old.
pub fn stream_config(settings: &config::Streams, name: &str, description: &str, subjects: &[String]) -> Value {
    json!({
        "name": name, "description": description, "subjects": subjects,
        "storage": settings.storage.name(), "retention": "limits", "discard": "new",
    })
}

pub async fn ensure_stream(
    js: &JetStream,
    settings: &config::Streams,
    config: Value,
    contents: Contents,
) -> anyhow::Result<StreamInfo> {
    let name = config["name"].as_str().unwrap_or_default().to_owned();
    if let Some(info) = js.stream(&name).await? {
        return Ok(info);
    }
    let created = Box::pin(create(js, settings, &name, config, contents)).await;
    match js.stream(&name).await? {
        // Another process may have been quicker, and have taken the last of a limit for it.
        Some(info) => Ok(info),
        None => Err(created.err().unwrap_or_else(|| Error::NoResponders(name).into())),
    }
}

async fn create(
    js: &JetStream,
    settings: &config::Streams,
    name: &str,
    mut config: Value,
    contents: Contents,
) -> anyhow::Result<()> {
    let allowance = Allowance::ask(js, settings).await?;
    let may_be_clustered = js.capabilities().may_be_clustered;
    let mut replicas = settings.replicas.unwrap_or_else(|| allowance.default_replicas(may_be_clustered));
    let choose = |replicas| allowance.size(replicas, contents, js.client.max_payload() as u64);
    let mut chosen: Option<u64> = None;
    let error = loop {
        config["num_replicas"] = replicas.into();
        if let Some(size) = chosen {
            contents.set_size(&mut config, size);
        }
        let error = match js.call::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), &config).await {
            Err(error) if error.is(code::STREAM_NAME_IN_USE) => return Ok(()),
            Err(error) => error,
            Ok(_) => {
                announce(settings, &allowance, name, replicas, chosen);
                return Ok(());
            }
        };
        if settings.replicas.is_none() && replicas > 1 && is_single_server(js, name, &config, &error).await {
            replicas = 1;
            chosen = chosen.map(|_| choose(replicas));
        } else if error.is(code::MAX_BYTES_REQUIRED) && chosen.is_none() {
            chosen = Some(choose(replicas));
        } else if let Some(size) = chosen.and_then(sizing::smaller).filter(|_| error.is_too_large_a_stream()) {
            chosen = Some(size);
        } else {
            break error;
        }
    };
    let asked = config["max_bytes"].as_u64().filter(|_| chosen.is_none());
    if let Some(why) = allowance.explain(&error, replicas, asked) {
        bail!("cannot create the stream {name} ({error}): {why}");
    }
    let remedy = match &error {
        _ if error.is(code::SUBJECTS_OVERLAP) => {
            let subjects: Vec<String> = serde_json::from_value(config["subjects"].take())?;
            let overlap = neighbours::overlap(js, &settings.namespace, name, &subjects).await;
            overlap.unwrap_or("another stream takes its subjects; `nats stream ls --subject` finds it".into())
        }
        _ if error.is(code::CLUSTER_NO_PEERS) || error.is(code::REPLICAS_NOT_SUPPORTED) => {
            "start the missing servers, or lower REDRIVE_DLQ_REPLICAS".into()
        }
        _ if error.is_transient() => return Err(error.into()),
        Error::Denied { .. } => "an administrator can create it ahead of time, with `redrive setup`".into(),
        _ => "check the account's JetStream limits, and REDRIVE_DLQ_MAX_BYTES".into(),
    };
    Err(anyhow!(error)).context(format!("cannot create the stream {name} ({remedy})"))
}

/// A single server checks the room for all replicas before it says that it has none. So after that refusal it is
/// asked for a stream that needs no room, and that no cluster can place.
async fn is_single_server(js: &JetStream, name: &str, config: &Value, refusal: &Error) -> bool {
    if !refusal.is_too_large_a_stream() {
        return refusal.is(code::REPLICAS_NOT_SUPPORTED);
    }
    let mut config = config.clone();
    config["max_bytes"] = 1.into();
    config["placement"] = json!({ "tags": [crate::util::unique_token()] });
    let answer = js.call::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), &config).await;
    answer.is_err_and(|error| error.is(code::REPLICAS_NOT_SUPPORTED))
}

/// Says what the account's limits decided.
fn announce(settings: &config::Streams, allowance: &Allowance, name: &str, replicas: u32, chosen: Option<u64>) {
    if settings.replicas.is_none() && !allowance.allows(3) {
        info!("{name} was created in the account's tier R{replicas}, since it has no tier R3 for it");
    }
    if let Some(size) = chosen.map(ByteSize) {
        info!(
            "the account has max_bytes_required, so {name} was created with a limit of {size}; to change it: \
             nats stream edit {name} --max-bytes SIZE"
        );
    }
}
