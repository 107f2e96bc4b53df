//! What has happened: to one message, and by whose hand.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::config::Invalid;
use crate::console::backend::Backend;
use crate::console::error::ApiResult;
use crate::console::query::Query;
use crate::dlq::action_view::ActionSummary;
use crate::dlq::history::History;
use crate::inspect::Story;
use crate::store::history_stream::HistoryStream;

const MAX_ACTIONS: usize = 200;

#[derive(Serialize)]
struct ActionRow<'a> {
    #[serde(flatten)]
    summary: ActionSummary<'a>,
    outcome: String,
}

pub async fn inspect(
    State(backend): State<Arc<Backend>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Vec<Story>>> {
    let selection = query.selection()?;
    let origins = match (selection.id, selection.sequence) {
        (Some(id), _) if selection.scope.includes(&id.stream, &id.consumer) => vec![id],
        (Some(_), _) => Err(Invalid::one(format!("that id is not of {}", selection.scope)))?,
        (None, Some(sequence @ 1..)) if selection.scope.stream.is_some() => {
            backend.inspector.of_each_consumer(&selection.scope, sequence).await?
        }
        (None, _) => Err(Invalid::one("give a message's Redrive-Id, or its stream and its sequence, from 1"))?,
    };
    Ok(Json(try_join_all(origins.iter().map(|origin| backend.inspector.inspect(origin))).await?))
}

/// The latest actions, newest first. One that reached beyond the console's scope is left out.
pub async fn history(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Response> {
    let History { stream, .. } = History::require(HistoryStream::beside(&backend.dlq)).await?;
    let (scope, mut scan, mut latest) = (query.selection()?.scope, stream.scan(), VecDeque::new());
    while let Some(stored) = scan.next().await? {
        if let Some(action) = stream.read(&stored).await?.filter(|action| scope.covers(&action.started.scope())) {
            latest.push_front(action);
            latest.truncate(MAX_ACTIONS);
        }
    }
    let row = |summary| ActionRow { outcome: ActionSummary::counts(&summary).join(", "), summary };
    Ok(Json(latest.iter().map(ActionSummary::from).map(row).collect::<Vec<_>>()).into_response())
}
