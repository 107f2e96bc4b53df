//! The calls that change nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use serde_json::json;
use tracing::info;

use super::{Console, Query, Refusal, ok};
use crate::config::values;
use crate::dlq::view::{Listed, Whole};
use crate::dlq::{Entries, Export, Plan, Selection, groups};
use crate::doctor::Doctor;
use crate::message::json;
use crate::util::http::{self, Response};
use crate::util::text;

const PAGE: u64 = 50;
const MAX_GROUPS: usize = 200;
const MAX_STEPS: usize = 2000;
const LONGEST_WINDOW: Duration = Duration::from_secs(60);

impl Console {
    pub(super) async fn doctor(&self, query: &Query) -> anyhow::Result<Response> {
        let window = query.get("window", values::positive_duration)?.unwrap_or(LONGEST_WINDOW).min(LONGEST_WINDOW);
        let (scope, namespace) = (&query.selection()?.scope, &self.config.streams.namespace);
        ok(&Doctor { js: &self.js, namespace, scope, window, monitor: None }.run().await?)
    }

    /// The groups, and deaths by time: pairs of Unix seconds and a count.
    pub(super) async fn stats(&self, query: &Query) -> anyhow::Result<Response> {
        let (mut deaths, mut step) = (BTreeMap::<i64, u64>::new(), 1);
        let mut groups = groups::count(&self.dlq, &self.replays, &query.selection()?, |entry| {
            *deaths.entry(entry.head.record.died.nanos() / 1_000_000_000 / step * step).or_default() += 1;
            while deaths.len() > MAX_STEPS {
                step *= 2;
                for (time, count) in std::mem::take(&mut deaths) {
                    *deaths.entry(time / step * step).or_default() += count;
                }
            }
        })
        .await?;
        let all = groups.len();
        groups.truncate(MAX_GROUPS);
        ok(&json!({ "groups": groups, "group_count": all, "deaths": Vec::from_iter(deaths) }))
    }

    /// One page. `next` is the `after` of the page that follows.
    pub(super) async fn entries(&self, mut query: Query) -> anyhow::Result<Response> {
        let after = query.take_after()?;
        let selection = query.selection()?;
        let limit = selection.limit.map_or(PAGE + 1, |limit| limit.min(PAGE + 1));
        let mut entries =
            Entries::open(&self.dlq, &Selection { after, limit: Some(limit), ..selection }, false).await?;
        let (mut page, mut last) = (Vec::new(), after);
        while let Some(entry) = entries.next().await? {
            if page.len() as u64 == PAGE {
                return ok(&json!({ "entries": page, "next": last }));
            }
            let mut listed = json!(Listed::from(&entry));
            listed["label"] = entry.head.record.label().into();
            page.push(listed);
            last = entry.number;
        }
        ok(&json!({ "entries": page, "next": null }))
    }

    pub(super) async fn entry(&self, number: &str, body_alone: bool) -> anyhow::Result<Response> {
        let loaded = match number.parse::<std::num::NonZeroU64>() {
            Ok(number) => self.dlq.load(number.get()).await?,
            Err(_) => None,
        };
        let in_scope = loaded.filter(|(entry, _)| {
            self.config.scope.includes(&entry.head.record.origin.stream, &entry.head.record.origin.consumer)
        });
        let gone = || {
            Refusal(StatusCode::NOT_FOUND, format!("there is no entry {number}; it may have been replayed or deleted"))
        };
        let (entry, message) = in_scope.ok_or_else(gone)?;
        let record = &entry.head.record;
        if body_alone {
            anyhow::ensure!(record.missing.is_none(), "entry {number} has no body");
            info!(command = format!("redrive dlq show {} --raw", entry.number), "console: download");
            return Ok(http::response(StatusCode::OK, "application/octet-stream", message.body));
        }
        let mut whole = json!(Whole::new(&entry, &message));
        whole["label"] = record.label().into();
        whole["error_shown"] = json::readable_lines(record.error.as_bytes()).join("\n").into();
        whole["body_shown"] = json::readable_lines(&message.body).join("\n").into();
        ok(&whole)
    }

    pub(super) async fn plan_export(&self, query: &Query) -> anyhow::Result<Response> {
        let selection = query.selection()?;
        let plan = Plan::make(&self.dlq, &selection, |_| true).await?;
        ok(&super::actions::describe(
            &plan,
            &selection,
            format!("redrive dlq export{} > dead-letters.jsonl", query.arguments()),
        ))
    }

    pub(super) async fn export(&self, query: &Query) -> anyhow::Result<Response> {
        let export = Export::open(&self.dlq, &query.selection()?).await?;
        info!(command = text::harmless(&format!("redrive dlq export{}", query.arguments())), "console: export");
        let lines = futures_util::stream::try_unfold(export, |mut export| async {
            let Some((entry, message)) = export.next().await? else { return Ok(None) };
            let line = text::harmless_json(serde_json::to_string(&Whole::new(&entry, &message))?) + "\n";
            anyhow::Ok(Some((Frame::data(Bytes::from(line)), export)))
        });
        Ok(http::response(StatusCode::OK, "application/x-ndjson", "").map(|_| StreamBody::new(lines).boxed_unsync()))
    }
}
