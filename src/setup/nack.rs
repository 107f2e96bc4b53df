//! redrive's streams as resources for NACK, the NATS Kubernetes controller.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::advisories::{self, AdvisoryKind};
use crate::config::{self, RetryQueueMode, Scope};
use crate::store::history_stream::HistoryStream;
use crate::store::{Contents, Dlq, OrderStream, ReplayStream, RetryStream};

const API_VERSION: &str = "jetstream.nats.io/v1beta2";
const DEFAULT_MAX_PAYLOAD: u64 = 1 << 20;

/// Serialized, it is a Kubernetes `List`. Displayed, it is YAML documents.
pub struct Resources(Vec<StreamResource>);

struct StreamResource {
    name: String,
    spec: Map<String, Value>,
}

impl Resources {
    /// With `all_sized`, every stream gets a size, as on an account with `max_bytes_required`.
    pub fn new(settings: &config::Streams, with_order: bool, history: Option<Duration>, all_sized: bool) -> Self {
        let advisories =
            advisories::stream_config(settings, &AdvisoryKind::ALL.map(|kind| kind.subject(&Scope::default())));
        let mut entries = vec![Dlq::stream_config(settings), ReplayStream::stream_config(settings)];
        if settings.retry_queue != RetryQueueMode::Off {
            // The account may not have room for the DLQ's size twice, so there it gets a share, as the others do.
            let max_bytes = settings.max_bytes.filter(|_| !all_sized);
            entries.push(RetryStream::stream_config(&config::Streams { max_bytes, ..settings.clone() }));
        }
        entries.extend(history.map(|age| HistoryStream::stream_config(settings, age)));
        let entries = entries.into_iter().map(|stream| (stream, Contents::Entries));
        let order = with_order.then(|| (OrderStream::stream_config(settings), Contents::Markers));
        let mut streams: Vec<_> = entries.chain(order).chain([(advisories, Contents::Advisories)]).collect();
        for (stream, contents) in &mut streams {
            if all_sized && stream["max_bytes"].as_u64().is_none() {
                // All that is known of the account is that the DLQ fits, so none is larger.
                let size = contents.size(settings.max_bytes, DEFAULT_MAX_PAYLOAD);
                contents.set_size(stream, size.min(settings.max_bytes.unwrap_or(size)));
            }
        }
        Self(streams.iter().map(|(stream, _)| StreamResource::new(stream, settings)).collect())
    }
}

impl StreamResource {
    /// `stream` is its configuration, as the JetStream API takes it.
    fn new(stream: &Value, settings: &config::Streams) -> Self {
        let mut spec = Map::new();
        for field in ["name", "description", "subjects", "storage", "retention", "discard"] {
            spec.insert(field.into(), stream[field].clone());
        }
        spec.insert("replicas".into(), settings.replicas.unwrap_or(3).into());
        if let Some(bytes) = stream["max_bytes"].as_u64() {
            spec.insert("maxBytes".into(), bytes.into());
        }
        if let Some(count) = stream["max_msgs_per_subject"].as_u64() {
            spec.insert("maxMsgsPerSubject".into(), count.into());
        }
        for (field, name) in [("max_age", "maxAge"), ("duplicate_window", "duplicateWindow")] {
            if let Some(nanos) = stream[field].as_u64().filter(|nanos| *nanos > 0) {
                spec.insert(name.into(), format!("{}s", nanos as f64 / 1e9).into());
            }
        }
        // Deleting the resource must not take the dead letters with it.
        spec.insert("preventDelete".into(), true.into());
        let name = stream["name"].as_str().unwrap_or_default().to_lowercase().replace('_', "-");
        // Kubernetes wants a letter or a digit first.
        Self { name: name.trim_start_matches('-').to_owned(), spec }
    }

    fn to_json(&self) -> Value {
        json!({ "apiVersion": API_VERSION, "kind": "Stream", "metadata": { "name": self.name }, "spec": self.spec })
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let items: Vec<Value> = self.0.iter().map(StreamResource::to_json).collect();
        json!({ "apiVersion": "v1", "kind": "List", "items": items }).serialize(serializer)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# On a single server, print this with --dlq-replicas 1.")?;
        writeln!(f, "# For an account with max_bytes_required, print this with --max-bytes-required.")?;
        writeln!(f, "# The retry stream turns the retry queue on. To do without, print this with --retry-queue off.")?;
        writeln!(f, "# For order by key, print this with --order and --key-from.")?;
        writeln!(f, "# For a history, and to undo `dlq rm`, print this with --history 30d.")?;
        writeln!(f, "# Leave out the last one if another stream captures those advisories.")?;
        for StreamResource { name, spec } in &self.0 {
            writeln!(f, "---\napiVersion: {API_VERSION}\nkind: Stream\nmetadata:\n  name: {name}\nspec:")?;
            spec.iter().try_for_each(|(field, value)| writeln!(f, "  {field}: {value}"))?;
        }
        Ok(())
    }
}
