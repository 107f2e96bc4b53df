//! Answers the NATS services API, so that `redrive status` and `nats micro ls` both find the process.

use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::process::ProcessTelemetry;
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

/// Answers for as long as it is polled. `endpoints` has, for each sidecar, the subject on which it gives its bare [`Status`].
///
/// async-nats' own service takes nine subscriptions, and its counters are not ours to set.
pub async fn serve(client: Client, telemetry: ProcessTelemetry, mut endpoints: Vec<String>) {
    let (id, name) = (telemetry.parts[0].status().id, telemetry.role.service());
    // The `nats` CLI leaves out a service whose endpoint has no subject.
    endpoints.resize(telemetry.parts.len(), format!("{}.{name}.{id}", Verb::Stats.subject()));
    let answer = |subject: &str| {
        let verb = Verb::ALL.into_iter().find(|verb| Some(verb.name()) == subject.split('.').nth(1))?;
        telemetry.parts.iter().for_each(|part| part.lock().asked = Some(Instant::now()));
        let mut statuses = telemetry.statuses();
        // `allow_responses` allows one answer, so all must fit in that.
        let whole = answer(verb, &statuses, &endpoints).to_string();
        if whole.len() <= client.max_payload() {
            return Some(whole.into());
        }
        statuses.iter_mut().for_each(|status| status.stuck_keys.clear());
        Some(answer(verb, &statuses, &endpoints).to_string().into())
    };
    let subjects = ["$SRV.*".to_owned(), format!("$SRV.*.{name}"), format!("$SRV.*.{name}.{id}")];
    join_all(subjects.map(|subject| client.serve(subject, &answer))).await;
}

fn answer(verb: Verb, statuses: &[Status], subjects: &[String]) -> Value {
    let (first, each) = (&statuses[0], statuses.iter().zip(subjects));
    let names = |name: fn(&Status) -> &Option<String>| {
        statuses.iter().map(|status| name(status).as_deref().unwrap_or("*")).collect::<Vec<_>>().join(",")
    };
    let mut answer = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.name().to_lowercase()),
        "name": first.role.service(), "id": first.id, "version": first.version,
        "metadata": { "stream": names(|it| &it.stream), "consumer": names(|it| &it.consumer), "host": first.host },
    });
    match verb {
        Verb::Ping => {}
        Verb::Info => {
            answer["description"] = env!("CARGO_PKG_DESCRIPTION").into();
            let endpoint = |subject| json!({ "name": "status", "subject": subject, "queue_group": "" });
            answer["endpoints"] = subjects.iter().map(endpoint).collect();
        }
        Verb::Stats => {
            answer["started"] = json!(first.started);
            let endpoint = |(status, subject): (&Status, _)| {
                json!({
                    "name": "status", "subject": subject, "queue_group": "", "data": status,
                    "num_requests": status.processed + status.dead_letters, "num_errors": status.dead_letters,
                    "last_error": status.cause.as_deref().unwrap_or_default(), "processing_time": 0,
                    "average_processing_time": status.handler.map_or(0, |times| (times.p50 * 1e9) as u64),
                })
            };
            answer["endpoints"] = each.map(endpoint).collect();
        }
    }
    answer
}

#[derive(Deserialize)]
struct Stats {
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    #[serde(default)]
    subject: String,
    data: Status,
}

/// Asks every running process of this role, whatever its namespace.
pub async fn gather(client: &Client, role: Role) -> Result<Vec<Status>, Error> {
    let status = |Endpoint { subject, data }| {
        let of_subject = || Some(subject.split_once(".sidecar.")?.0.to_owned());
        Status { namespace: data.namespace.or_else(of_subject), ..data }
    };
    let answers = client.request_all(&format!("{}.{}", Verb::Stats.subject(), role.service()), Bytes::new()).await?;
    let stats = answers.iter().filter_map(|answer| serde_json::from_slice::<Stats>(answer).ok());
    let mut all: Vec<Status> = stats.flat_map(|stats| stats.endpoints).map(status).collect();
    all.sort_by(|a, b| (&a.stream, &a.consumer, a.started).cmp(&(&b.stream, &b.consumer, b.started)));
    Ok(all)
}
