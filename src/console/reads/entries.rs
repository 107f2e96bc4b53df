//! Lists, counts and shows entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::console::backend::Backend;
use crate::console::error::{ApiError, ApiResult};
use crate::console::path_id::PathId;
use crate::console::query::Query;
use crate::dlq::groups::{self, Group};
use crate::dlq::held_keys::waiting_behind;
use crate::dlq::view::{FullEntry, ListedEntry};
use crate::dlq::{Entries, Plan, Selection, is_retry_queue};
use crate::message::{Message, json};
use crate::store::Entry;

const PAGE_SIZE: u64 = 50;
const MAX_GROUPS: usize = 200;
const MAX_BUCKETS: usize = 2000;

#[derive(Serialize)]
pub struct Count {
    count: u64,
    /// So many of them are on the pages before `after`.
    before: u64,
}

#[derive(Serialize)]
pub struct Stats {
    groups: Vec<Group>,
    /// Those left out of `groups` included.
    group_count: usize,
    /// Dead letters by time: pairs of Unix seconds and a count.
    deaths: Vec<(i64, u64)>,
}

#[derive(Serialize)]
pub struct Page {
    /// Each is a [`PageEntry`], serialized as it is read so that the stored messages are not all held at once.
    entries: Vec<Box<RawValue>>,
    /// The `after` of the page that follows.
    next: Option<u64>,
}

#[derive(Serialize)]
struct PageEntry<'a> {
    #[serde(flatten)]
    listed: ListedEntry<'a>,
    label: String,
}

#[derive(Serialize)]
struct EntryDetail<'a> {
    #[serde(flatten)]
    whole: FullEntry<'a>,
    label: String,
    error_shown: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error_shown: Option<String>,
    body_shown: String,
    /// It is shown as hex.
    body_is_binary: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_behind: Option<u64>,
}

pub async fn stats(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Json<Stats>> {
    let (mut deaths, mut step) = (BTreeMap::<i64, u64>::new(), 1);
    let mut groups = groups::count(&backend.dlq, &backend.replays, &query.selection()?, |entry| {
        *deaths.entry(entry.head.record.died.nanos() / 1_000_000_000 / step * step).or_default() += 1;
        while deaths.len() > MAX_BUCKETS {
            step *= 2;
            for (time, count) in std::mem::take(&mut deaths) {
                *deaths.entry(time / step * step).or_default() += count;
            }
        }
    })
    .await?;
    let group_count = groups.len();
    groups.truncate(MAX_GROUPS);
    Ok(Json(Stats { groups, group_count, deaths: Vec::from_iter(deaths) }))
}

pub async fn count(
    State(backend): State<Arc<Backend>>,
    Extension(mut query): Extension<Query>,
) -> ApiResult<Json<Count>> {
    let (after, store) = (query.take_after()?, query.take_store(&backend)?);
    let numbers = Plan::make(store, &query.selection()?, |_| true).await?.numbers(|_| true);
    Ok(Json(Count { count: numbers.len(), before: numbers.rank(after) }))
}

pub async fn page(
    State(backend): State<Arc<Backend>>,
    Extension(mut query): Extension<Query>,
) -> ApiResult<Json<Page>> {
    let (after, store) = (query.take_after()?, query.take_store(&backend)?);
    let selection = query.selection()?;
    let limit = selection.limit.map_or(PAGE_SIZE + 1, |limit| limit.min(PAGE_SIZE + 1));
    let mut selected = Entries::open(store, &Selection { after, limit: Some(limit), ..selection }, false).await?;
    let (mut entries, mut last) = (Vec::new(), after);
    while let Some(entry) = selected.next().await? {
        if entries.len() as u64 == PAGE_SIZE {
            return Ok(Json(Page { entries, next: Some(last) }));
        }
        let listed = ListedEntry::new(&entry, is_retry_queue(store), waiting_behind(store, &entry).await);
        entries.push(to_raw_value(&PageEntry { listed, label: entry.head.record.label() })?);
        last = entry.number;
    }
    Ok(Json(Page { entries, next: None }))
}

pub async fn one(State(backend): State<Arc<Backend>>, PathId(number): PathId) -> ApiResult<Response> {
    let (entry, message) = load(&backend, &number).await?;
    let record = &entry.head.record;
    let shown = |error: &str| json::readable_lines(error.as_bytes()).join("\n");
    let detail = EntryDetail {
        whole: FullEntry::new(&entry, &message),
        label: record.label(),
        error_shown: shown(&record.error),
        first_error_shown: record.first_cause.as_ref().map(|first| shown(&first.error)),
        body_shown: json::readable_lines(&message.body).join("\n"),
        body_is_binary: json::readable(&message.body).is_none(),
        waiting_behind: waiting_behind(&backend.dlq, &entry).await,
    };
    Ok(Json(detail).into_response())
}

/// An entry outside the console's scope is not found.
pub(super) async fn load(backend: &Backend, number: &str) -> ApiResult<(Entry, Message)> {
    let loaded = match number.parse::<std::num::NonZeroU64>() {
        Ok(number) => backend.dlq.load(number.get(), None).await?,
        Err(_) => None,
    };
    loaded
        .filter(|(entry, _)| backend.scope.covers(&entry.head.record.scope()))
        .ok_or_else(|| ApiError::not_found(format!("there is no entry {number}; it may have been replayed or deleted")))
}
