//! Answers the NATS services API, so that `redrive status` and `nats micro ls` both find the process.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::readings::Telemetry;
use super::status::{Role, Status};
use crate::nats::{Client, Error};

impl Role {
    pub fn service(self) -> &'static str {
        match self {
            Self::Run => "redrive",
            Self::Watch => "redrive-watch",
        }
    }
}

/// A request of the services API.
#[derive(Clone, Copy)]
enum Verb {
    Ping,
    Info,
    Stats,
}

impl Verb {
    const ALL: [Self; 3] = [Self::Ping, Self::Info, Self::Stats];

    fn name(self) -> &'static str {
        match self {
            Self::Ping => "PING",
            Self::Info => "INFO",
            Self::Stats => "STATS",
        }
    }

    /// The subject that reaches every service.
    fn subject(self) -> String {
        format!("$SRV.{}", self.name())
    }
}

/// Answers for as long as it is polled. `endpoint` is the subject on which the process gives its bare [`Status`], if any.
///
/// async-nats' own service takes nine subscriptions, and its counters are not ours to set.
pub async fn serve(client: Client, telemetry: Telemetry, endpoint: Option<String>) {
    let Status { id, role, .. } = telemetry.status();
    let name = role.service();
    // The `nats` CLI leaves out a service whose endpoint has no subject.
    let endpoint = endpoint.unwrap_or_else(|| format!("{}.{name}.{id}", Verb::Stats.subject()));
    let answer = |subject: &str| {
        let verb = Verb::ALL.into_iter().find(|verb| Some(verb.name()) == subject.split('.').nth(1))?;
        Some(answer(verb, &telemetry.status(), &endpoint).to_string().into())
    };
    let subjects = ["$SRV.*".to_owned(), format!("$SRV.*.{name}"), format!("$SRV.*.{name}.{id}")];
    join_all(subjects.map(|subject| client.serve(subject, &answer))).await;
}

fn answer(verb: Verb, status: &Status, subject: &str) -> Value {
    let name = |name: &Option<String>| name.clone().unwrap_or_else(|| "*".into());
    let mut answer = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.name().to_lowercase()),
        "name": status.role.service(), "id": status.id, "version": status.version,
        "metadata": { "stream": name(&status.stream), "consumer": name(&status.consumer), "host": status.host },
    });
    match verb {
        Verb::Ping => {}
        Verb::Info => {
            answer["description"] = env!("CARGO_PKG_DESCRIPTION").into();
            answer["endpoints"] = json!([{ "name": "status", "subject": subject, "queue_group": "" }]);
        }
        Verb::Stats => {
            answer["started"] = json!(status.started);
            answer["endpoints"] = json!([{
                "name": "status", "subject": subject, "queue_group": "", "data": status,
                "num_requests": status.processed + status.dead_letters, "num_errors": status.dead_letters,
                "last_error": status.cause.as_deref().unwrap_or_default(), "processing_time": 0,
                "average_processing_time": status.handler.map_or(0, |times| (times.p50 * 1e9) as u64),
            }]);
        }
    }
    answer
}

/// Asks every running process of this role.
pub async fn gather(client: &Client, role: Role) -> Result<Vec<Status>, Error> {
    let status = |answer: bytes::Bytes| {
        let mut stats: Value = serde_json::from_slice(&answer).ok()?;
        serde_json::from_value(stats.pointer_mut("/endpoints/0/data")?.take()).ok()
    };
    let answers = client.request_all(&format!("{}.{}", Verb::Stats.subject(), role.service())).await?;
    let mut all: Vec<Status> = answers.into_iter().filter_map(status).collect();
    all.sort_by(|a, b| (&a.stream, &a.consumer, a.started).cmp(&(&b.stream, &b.consumer, b.started)));
    Ok(all)
}
