//! What runs around the handlers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::response::Response;

use super::backend::Backend;
use super::error::ApiResult;
use super::guard::Guard;
use super::query::Query;

/// With trusted types required and none allowed, no script can turn a message's text into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn check_site(State(guard): State<Arc<Guard>>, request: Request) -> ApiResult<Request> {
    guard.check_site(request.headers())?;
    Ok(request)
}

pub async fn authorize(State(guard): State<Arc<Guard>>, request: Request) -> ApiResult<Request> {
    guard.check_token(request.headers())?;
    guard.check_method(request.method())?;
    Ok(request)
}

/// Handlers take it as an `Extension`. A malformed query is refused also where none is read.
pub async fn parse_query(State(backend): State<Arc<Backend>>, mut request: Request) -> ApiResult<Request> {
    let query = Query::parse(request.uri().query().unwrap_or_default(), &backend.scope)?;
    if let Some(name) = query.search_in_texts() {
        backend.check_shows_bodies(&format!("the filter {name}"))?;
    }
    request.extensions_mut().insert(query);
    Ok(request)
}

pub async fn check_connected(State(backend): State<Arc<Backend>>, request: Request) -> ApiResult<Request> {
    backend.check_connected()?;
    Ok(request)
}
