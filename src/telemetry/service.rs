//! Answers the NATS services API, so that `redrive status` and `nats micro ls` both find the process.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::readings::Telemetry;
use super::status::{Role, Status};
use crate::message::Headers;
use crate::nats::Error;
use crate::nats::wire::Client;

/// Nobody knows how many will answer, so asking ends after a silence.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const NEXT_ANSWER_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_QUEUED_REQUESTS: usize = 64;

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

#[derive(Clone, Copy)]
enum Request {
    Service(Verb),
    /// On the process's own endpoint.
    Status,
}

/// Subscribes at once, and answers for as long as the result is polled. `endpoint` gets the bare [`Status`].
pub fn serve(client: &Client, telemetry: &Telemetry, endpoint: Option<String>) -> impl Future<Output = ()> + use<> {
    let (client, telemetry) = (client.clone(), telemetry.clone());
    let Status { id, role, .. } = telemetry.status();
    let (sender, mut requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let name = role.service();
    let subjects = Verb::ALL.into_iter().flat_map(|verb| {
        let all = verb.subject();
        [all.clone(), format!("{all}.{name}"), format!("{all}.{name}.{id}")]
            .map(|subject| (Request::Service(verb), subject))
    });
    let subscribe = |(request, subject): (Request, String)| {
        let sender = sender.clone();
        client.subscribe(&subject, move |frame| drop(sender.try_send((request, frame.reply))))
    };
    let subscriptions: Vec<_> =
        subjects.chain(endpoint.clone().map(|subject| (Request::Status, subject))).map(subscribe).collect();
    // The `nats` CLI leaves out a service whose endpoint has no subject.
    let endpoint = endpoint.unwrap_or_else(|| format!("{}.{name}.{id}", Verb::Stats.subject()));
    async move {
        let _subscriptions = subscriptions;
        while let Some((request, reply)) = requests.recv().await {
            if !reply.is_empty() {
                let answer = match request {
                    Request::Service(verb) => answer(verb, &telemetry.status(), &endpoint),
                    Request::Status => json!(telemetry.status()),
                };
                let _ = client.publish(&reply, b"", &Headers::default(), answer.to_string().as_bytes());
            }
        }
    }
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
    let (inbox, subject) = (client.new_inbox(), format!("{}.{}", Verb::Stats.subject(), role.service()));
    let (sender, mut answers) = mpsc::unbounded_channel();
    let _subscription = client.subscribe(&inbox, move |frame| drop(sender.send(frame.message)));
    client.publish(subject.as_bytes(), inbox.as_bytes(), &Headers::default(), b"")?;
    let (mut all, mut timeout) = (Vec::<Status>::new(), FIRST_ANSWER_TIMEOUT);
    while let Ok(Some(answer)) = tokio::time::timeout(timeout, answers.recv()).await {
        let Ok(mut stats) = serde_json::from_slice::<Value>(&answer.body) else { break };
        all.extend(stats.pointer_mut("/endpoints/0/data").and_then(|data| serde_json::from_value(data.take()).ok()));
        timeout = NEXT_ANSWER_TIMEOUT;
    }
    client.allowed(&subject)?;
    all.sort_by(|a, b| (&a.stream, &a.consumer, a.started).cmp(&(&b.stream, &b.consumer, b.started)));
    Ok(all)
}
