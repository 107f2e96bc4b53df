//! `--hide-bodies`. A text leaves the server only in a field that is known to hold none of a message's or an app's.

use std::sync::Arc;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use crate::config::HIDDEN;

const NAMES: &[&str] = &[
    "stream",
    "consumer",
    "subject",
    "id",
    "group",
    "host",
    "namespace",
    "version",
    "who",
    "unserved",
    "audience",
    "buckets",
];
const TIMES: &[&str] = &[
    "time",
    "died",
    "published",
    "due",
    "since",
    "first_seen",
    "last_seen",
    "sampled",
    "started",
    "ended",
    "kept_for",
];
const KINDS: &[&str] = &["action", "state", "role", "reason", "blocked", "parked", "health", "severity", "source"];
/// The doctor's sentences quote no app, since it is given none of their texts.
const SENTENCES: &[&str] = &[
    "verdict",
    "evidence",
    "fix",
    "command",
    "skipped",
    "scope",
    "note",
    "detail",
    "explanation",
    "outcome",
    "unready",
    "blocked_cause",
    "order_warning",
    "payload_missing_reason",
];

impl Backend {
    /// For whatever would give out a body, a header or an error, or tell what is in one.
    pub fn check_shows_bodies(&self, what: &str) -> ApiResult<()> {
        if self.hides_bodies { Err(refusal(what)) } else { Ok(()) }
    }
}

fn refusal(what: &str) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        format!("this console hides bodies, so it refuses {what}; use the `redrive` commands"),
    )
}

/// A failure is told in the console's own words, and passes.
pub async fn hide_texts(State(backend): State<Arc<Backend>>, response: Response) -> ApiResult<Response> {
    if !backend.hides_bodies || !response.status().is_success() {
        return Ok(response);
    }
    let mut answer = serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await?)?;
    hide(&mut answer, "");
    Ok(Json(answer).into_response())
}

fn hide(value: &mut Value, field: &str) {
    match value {
        Value::Object(fields) if field == "headers" => fields.values_mut().for_each(|values| hide(values, "")),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| hide(value, name)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, field)),
        Value::String(text) if ![NAMES, TIMES, KINDS, SENTENCES].iter().any(|shown| shown.contains(&field)) => {
            *text = HIDDEN.into();
        }
        _ => {}
    }
}
