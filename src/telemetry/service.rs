//! Answers the NATS services API, so that `redrive status` and `nats micro ls` both find the process.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Role, Status, Telemetry};
use crate::message::Headers;
use crate::nats::Error;
use crate::nats::wire::Client;

/// Nobody knows how many will answer, so asking ends after a silence.
const FIRST_ANSWER: Duration = Duration::from_secs(1);
const NEXT_ANSWER: Duration = Duration::from_millis(300);
const MAX_QUESTIONS: usize = 64;

impl Role {
    pub fn service(self) -> &'static str {
        match self {
            Self::Run => "redrive",
            Self::Watch => "redrive-watch",
        }
    }
}

/// Subscribes at once, and answers for as long as the result is polled. `endpoint` gets the bare [`Status`].
pub fn serve(client: &Client, telemetry: &Telemetry, endpoint: Option<String>) -> impl Future<Output = ()> + use<> {
    let (client, telemetry) = (client.clone(), telemetry.clone());
    let Status { id, role, .. } = telemetry.status();
    let (sender, mut questions) = mpsc::channel(MAX_QUESTIONS);
    let name = role.service();
    let subjects = ["PING", "INFO", "STATS"].into_iter().flat_map(|verb| {
        [format!("$SRV.{verb}"), format!("$SRV.{verb}.{name}"), format!("$SRV.{verb}.{name}.{id}")]
            .map(|subject| (verb, subject))
    });
    let subscribe = |(verb, subject): (&'static str, String)| {
        let sender = sender.clone();
        client.subscribe(&subject, move |frame| drop(sender.try_send((verb, frame.reply))))
    };
    let subscriptions: Vec<_> = subjects.chain(endpoint.clone().map(|subject| ("", subject))).map(subscribe).collect();
    // The `nats` CLI leaves out a service whose endpoint has no subject.
    let endpoint = endpoint.unwrap_or_else(|| format!("$SRV.STATS.{name}.{id}"));
    async move {
        let _subscriptions = subscriptions;
        while let Some((verb, reply)) = questions.recv().await {
            if !reply.is_empty() {
                let answer = answer(verb, &telemetry.status(), &endpoint);
                let _ = client.publish(&reply, b"", &Headers::default(), answer.to_string().as_bytes());
            }
        }
    }
}

fn answer(verb: &str, status: &Status, subject: &str) -> Value {
    let name = |name: &Option<String>| name.clone().unwrap_or_else(|| "*".into());
    let mut answer = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()),
        "name": status.role.service(), "id": status.id, "version": status.version,
        "metadata": { "stream": name(&status.stream), "consumer": name(&status.consumer), "host": status.host },
    });
    match verb {
        "PING" => {}
        "INFO" => {
            answer["description"] = env!("CARGO_PKG_DESCRIPTION").into();
            answer["endpoints"] = json!([{ "name": "status", "subject": subject, "queue_group": "" }]);
        }
        "STATS" => {
            answer["started"] = json!(status.started);
            answer["endpoints"] = json!([{
                "name": "status", "subject": subject, "queue_group": "", "data": status,
                "num_requests": status.processed + status.dead_letters, "num_errors": status.dead_letters,
                "last_error": status.cause.as_deref().unwrap_or_default(), "processing_time": 0,
                "average_processing_time": status.handler.map_or(0, |times| (times.p50 * 1e9) as u64),
            }]);
        }
        _ => return json!(status),
    }
    answer
}

/// Asks every running process of this role.
pub async fn gather(client: &Client, role: Role) -> Result<Vec<Status>, Error> {
    let (inbox, subject) = (client.new_inbox(), format!("$SRV.STATS.{}", role.service()));
    let (sender, mut answers) = mpsc::unbounded_channel();
    let _subscription = client.subscribe(&inbox, move |frame| drop(sender.send(frame.message)));
    client.publish(subject.as_bytes(), inbox.as_bytes(), &Headers::default(), b"")?;
    let (mut all, mut patience) = (Vec::<Status>::new(), FIRST_ANSWER);
    while let Ok(Some(answer)) = tokio::time::timeout(patience, answers.recv()).await {
        let Ok(mut stats) = serde_json::from_slice::<Value>(&answer.body) else { break };
        all.extend(stats.pointer_mut("/endpoints/0/data").and_then(|data| serde_json::from_value(data.take()).ok()));
        patience = NEXT_ANSWER;
    }
    client.allowed(&subject)?;
    all.sort_by(|a, b| (&a.stream, &a.consumer, a.started).cmp(&(&b.stream, &b.consumer, b.started)));
    Ok(all)
}
