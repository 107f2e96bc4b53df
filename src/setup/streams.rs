//! Creates redrive's streams, and reports on those that were there.

use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use tracing::warn;

use crate::advisories::{self, AdvisoryKind};
use crate::config::{self, Scope};
use crate::nats::info::Retention;
use crate::nats::{BRIEFLY, JetStream, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::{Dlq, OrderStream, ReplayStream, RetryStream, replay_queue};
use crate::util::text;

/// A stream that redrive will use, or that takes advisories which it needs.
pub struct StreamReport {
    pub name: String,
    pub state: StreamState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamState {
    Created,
    /// One of redrive's own, left as it was.
    Existed,
    /// Someone else's stream captures the advisories, and redrive reads them there.
    SharedAdvisories,
    /// Someone else's stream captures the advisories, under a retention that reading would disturb.
    UnreadableAdvisories,
}

impl Serialize for StreamReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("StreamReport", 2)?;
        object.serialize_field("name", &self.name)?;
        object.serialize_field("created", &(self.state == StreamState::Created))?;
        object.end()
    }
}

/// The DLQ comes first, then the replay stream, those that capture the scope's advisories, any retry queue,
/// and the stream that order needs and the history, if they are wanted or are there.
pub async fn create_streams(
    js: &JetStream,
    settings: &config::Streams,
    scope: &Scope,
    wants_order: bool,
    history_age: Option<Duration>,
) -> anyhow::Result<Vec<StreamReport>> {
    let before = retry(BRIEFLY, || js.stream_names(None)).await?;
    let (dlq, replays) = (Dlq::new(js, settings), ReplayStream::new(js, settings));
    let retries = RetryStream::new(js, settings);
    let wants_retries = retry(BRIEFLY, || retries.is_wanted()).await?;
    retry(BRIEFLY, || dlq.ensure()).await?;
    retry(BRIEFLY, || replays.ensure()).await?;
    retry(BRIEFLY, || advisories::ensure_captured(js, settings, scope)).await?;
    if wants_retries {
        retries.create().await?;
    }
    let order = OrderStream::new(js, settings, scope);
    if wants_order {
        retry(BRIEFLY, || order.ensure()).await?;
    }
    let history = HistoryStream::new(js, settings);
    if let Some(wanted) = history_age
        && retry(BRIEFLY, || history.create(wanted)).await? != wanted
    {
        let (name, wanted) = (history.name(), text::duration(wanted));
        warn!("{name} exists with another max_age; to change that: nats stream edit {name} --max-age {wanted}");
    }
    replay_queue::warn_of_neighbours(js, &settings.namespace, scope).await;
    let mut names: Vec<String> = vec![dlq.stream.clone(), replays.stream.clone()];
    for kind in AdvisoryKind::ALL {
        let capturing = js.stream_names(Some(&kind.subject(scope))).await?;
        names.extend(capturing.into_iter().filter(|name| !names.contains(name)).collect::<Vec<_>>());
    }
    if retry(BRIEFLY, || retries.exists()).await? {
        names.push(retries.stream.clone());
    }
    if wants_order || before.contains(&order.stream) {
        names.push(order.stream);
    }
    if history_age.is_some() || before.iter().any(|name| name == history.name()) {
        names.push(history.name().to_owned());
    }
    let mut reports = Vec::new();
    for name in names {
        let state = if !before.contains(&name) {
            StreamState::Created
        } else if settings.namespace.owns(&name) {
            StreamState::Existed
        } else if js.stream(&name).await?.is_some_and(|info| info.config.retention != Retention::Limits) {
            StreamState::UnreadableAdvisories
        } else {
            StreamState::SharedAdvisories
        };
        reports.push(StreamReport { name, state });
    }
    Ok(reports)
}
