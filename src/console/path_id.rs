//! The `{id}` of `/api/jobs/{id}` and `/api/entries/{id}`.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

/// As it was sent. axum's `Path` would decode it, and answer one that is not UTF-8 with a 400 in plain text.
pub struct PathId(pub String);

impl<S: Sync> FromRequestParts<S> for PathId {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.uri.path().split('/').nth(3).unwrap_or_default().to_owned()))
    }
}
