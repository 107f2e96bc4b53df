//! Replays and deletes. Each is planned first, so that what is confirmed is exactly what is done.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::anyhow;
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tracing::info;

use super::{Console, Query, Refusal, ok};
use crate::config::{Invalid, values};
use crate::dlq::{Plan, Selection};
use crate::replay::republish::Audience;
use crate::replay::{Destination, Options, Replay, StopReason, Totals};
use crate::util::http::Response;
use crate::util::text;

/// Beyond this many, the oldest that is not running is forgotten.
const MAX_JOBS: usize = 8;
const LARGEST_BODY: usize = 8 << 20;

#[derive(Default)]
pub struct Jobs(Mutex<VecDeque<Job>>);

struct Job {
    id: String,
    /// Taken when it starts.
    work: Option<Work>,
    stop: Arc<Notify>,
    /// What the page is told: the plan, `state`, and `progress` once it has started.
    report: Value,
}

enum Work {
    Replay(Box<Replay>),
    Delete(Plan),
}

pub fn describe(plan: &Plan, selection: &Selection, command: String) -> Value {
    let consumers: Vec<Value> = plan
        .consumers
        .iter()
        .map(|(scope, count)| json!({ "stream": scope.stream, "consumer": scope.consumer, "count": count }))
        .collect();
    json!({ "selected": plan.len(), "scope": selection.to_string(), "consumers": consumers, "command": command })
}

fn command(verb: &str, query: &Query, selection: &Selection) -> String {
    format!("redrive dlq {verb}{}{}", query.arguments(), if selection.is_narrowed() { "" } else { " --all" })
}

impl Jobs {
    fn add(&self, action: &str, work: Work, mut report: Value) -> anyhow::Result<Response> {
        let (id, mut jobs) = (crate::util::unique_token(), self.0.lock());
        if jobs.len() >= MAX_JOBS {
            let idle = jobs.iter().position(|job| job.report["state"] != "running");
            jobs.remove(idle.ok_or_else(|| anyhow!("{MAX_JOBS} actions are running; wait for one, or stop it"))?);
        }
        (report["id"], report["action"], report["state"]) = (id.as_str().into(), action.into(), "planned".into());
        let response = ok(&report);
        jobs.push_back(Job { id, work: Some(work), stop: Arc::default(), report });
        response
    }

    fn with<T>(&self, id: &str, act: impl FnOnce(&mut Job) -> T) -> Result<T, Refusal> {
        let found = self.0.lock().iter_mut().find(|job| job.id == id).map(act);
        found.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "that action has been forgotten; start it again".into()))
    }

    pub(super) fn report(&self, id: &str) -> Result<Value, Refusal> {
        self.with(id, |job| job.report.clone())
    }

    pub(super) fn stop(&self, id: &str) -> Result<Value, Refusal> {
        self.with(id, |job| job.stop.notify_one())?;
        let report = self.report(id)?;
        info!(command = text::harmless(report["command"].as_str().unwrap_or_default()), "console: stop");
        Ok(report)
    }

    pub fn running(&self) -> Vec<Value> {
        self.0.lock().iter().map(|job| &job.report).filter(|report| report["state"] == "running").cloned().collect()
    }

    fn set(&self, id: &str, field: &str, value: Value) {
        let _ = self.with(id, |job| job.report[field] = value);
    }
}

impl Console {
    /// A body of `{"data": "…"}` corrects the one selected entry.
    pub(super) async fn plan_replay(&self, query: &Query, body: Incoming) -> anyhow::Result<Response> {
        let body = Limited::new(body, LARGEST_BODY).collect().await;
        let body = body
            .map_err(|_| Invalid::one("the request was cut short or is over 8 MiB; use `dlq replay --data`"))?
            .to_bytes();
        let data = match serde_json::from_slice::<Value>(&body).as_ref().map(|body| &body["data"]) {
            _ if body.is_empty() => None,
            Ok(Value::String(data)) => Some(data.clone().into()),
            _ => Err(Invalid::one(r#"the request's body must be empty, or {"data": "text"}"#))?,
        };
        let (selection, republish) = (query.selection()?, query.get("republish", values::switch)?.unwrap_or(false));
        if data.is_some() && selection.entries.len() != 1 {
            Err(Invalid::one("a corrected body is for exactly one entry"))?;
        }
        let mut audience = Audience::default();
        let plan = Plan::make(&self.dlq, &selection, |entry| {
            audience.add(&entry.head.subject, &entry.head.record.origin.stream);
            true
        });
        let plan = plan.await?;
        let flags = [(republish, " --republish"), (data.is_some(), " --data FILE")]
            .map(|(given, flag)| if given { flag } else { "" });
        let mut report = describe(&plan, &selection, command("replay", query, &selection) + &flags.concat());
        let destination = if republish { Destination::OriginalSubject } else { Destination::ReplayQueue };
        let replay =
            Replay::prepare(&self.dlq, &self.replays, plan, Options { destination, data, ..Options::default() })
                .await?;
        report["unserved"] = replay.unserved.iter().map(ToString::to_string).collect();
        if republish {
            report["audience"] = audience.consumers(&self.js).await?.into();
        }
        self.jobs.add("replay", Work::Replay(Box::new(replay)), report)
    }

    pub(super) async fn plan_delete(&self, query: &Query) -> anyhow::Result<Response> {
        let selection = query.selection()?;
        let plan = Plan::make(&self.dlq, &selection, |_| true).await?;
        let report = describe(&plan, &selection, command("rm", query, &selection));
        self.jobs.add("delete", Work::Delete(plan), report)
    }

    /// The work goes on if the page is closed.
    pub(super) fn start(self: &Arc<Self>, id: &str) -> anyhow::Result<Value> {
        let (work, stop, report) = self.jobs.with(id, |job| (job.work.take(), job.stop.clone(), job.report.clone()))?;
        let work = work.ok_or_else(|| Refusal(StatusCode::CONFLICT, "that action has been started already".into()))?;
        let command = text::harmless(report["command"].as_str().unwrap_or_default());
        info!(command, selected = report["selected"].as_u64(), "console: started");
        self.jobs.set(id, "state", "running".into());
        let (console, job) = (self.clone(), id.to_owned());
        tokio::spawn(async move {
            let progress = match work {
                Work::Replay(replay) => console.replay(&job, &replay, &stop).await,
                Work::Delete(plan) => console.delete(&job, &plan, &stop).await,
            };
            // Causes may quote a message, so they stay out of the log.
            let count = |name: &str| progress[name].as_u64();
            info!(
                command,
                processed = count("processed"),
                failed = count("failed"),
                deleted = count("deleted"),
                remaining = count("remaining"),
                "console: finished"
            );
            console.jobs.set(&job, "progress", progress);
            console.jobs.set(&job, "state", "done".into());
        });
        Ok(self.jobs.report(id)?)
    }

    async fn replay(&self, id: &str, replay: &Replay, stop: &Notify) -> Value {
        let progress = |totals: &Totals| {
            let mut progress = json!(totals);
            progress["causes"] =
                totals.causes.values().map(|(cause, count)| json!({ "cause": cause, "count": count })).collect();
            progress["note"] = json!(match (&totals.stop_reason, &totals.waiting_on) {
                _ if totals.remaining == 0 => None,
                (Some(StopReason::Interrupted), _) => Some("Stopped. What was not sent is still in the DLQ.".into()),
                (Some(StopReason::Cancelled), _) => Some("Someone cancelled it.".into()),
                (Some(StopReason::MostAreFailing), _) => Some("Stopped, because most replays are failing.".into()),
                (Some(StopReason::Error(error)), _) => Some(format!("Stopped: {error}.")),
                (Some(StopReason::NoSidecar(scope)), _) | (_, Some((scope, None))) =>
                    Some(format!("No sidecar answers for {scope}.")),
                (_, Some((scope, Some(state)))) => Some(format!("Waiting: the app of {scope} is {}.", state.name())),
                (None, None) => None,
            });
            progress
        };
        let mut told = std::time::Instant::now();
        let totals = replay.run(stop.notified(), |totals| {
            // Every change of a slow replay is shown, and not every one of a fast one.
            if totals.done() < 1000 || told.elapsed().as_millis() >= 50 {
                told = std::time::Instant::now();
                self.jobs.set(id, "progress", progress(totals));
            }
        });
        progress(&totals.await)
    }

    async fn delete(&self, id: &str, plan: &Plan, stop: &Notify) -> Value {
        let progress = |deleted: u64, note: Option<String>| json!({ "deleted": deleted, "remaining": plan.len() - deleted, "note": note });
        let (mut deleted, mut stopped) = (0, false);
        let stop = async {
            stop.notified().await;
            stopped = true;
        };
        let removal = plan.remove(&self.dlq, stop, || {
            deleted += 1;
            self.jobs.set(id, "progress", progress(deleted, None));
        });
        match removal.await {
            Err(error) => progress(deleted, Some(format!("Stopped: {error:#}."))),
            Ok(()) if stopped => progress(deleted, Some("Stopped. The rest is still in the DLQ.".into())),
            Ok(()) => json!({ "deleted": deleted, "skipped": plan.len() - deleted, "remaining": 0 }),
        }
    }
}
