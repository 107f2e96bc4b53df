//! The page's files, which are built into the binary.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::response::IntoResponse;

use super::error::{ApiError, ApiResult};

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/body.js", SCRIPT, include_str!("assets/body.js")),
    ("/charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("/consumer.js", SCRIPT, include_str!("assets/consumer.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/drafts.js", SCRIPT, include_str!("assets/drafts.js")),
    ("/entries.js", SCRIPT, include_str!("assets/entries.js")),
    ("/entry.js", SCRIPT, include_str!("assets/entry.js")),
    ("/filters.js", SCRIPT, include_str!("assets/filters.js")),
    ("/history.js", SCRIPT, include_str!("assets/history.js")),
    ("/inspect.js", SCRIPT, include_str!("assets/inspect.js")),
    ("/jobs.js", SCRIPT, include_str!("assets/jobs.js")),
    ("/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/token.js", SCRIPT, include_str!("assets/token.js")),
    ("/update.js", SCRIPT, include_str!("assets/update.js")),
    ("/overview.js", SCRIPT, include_str!("assets/overview.js")),
];

pub async fn serve(method: Method, uri: Uri) -> ApiResult<impl IntoResponse> {
    let asset = ASSETS.iter().find(|(path, ..)| *path == uri.path() && method == Method::GET);
    let &(_, content_type, body) = asset.ok_or_else(|| ApiError::not_found("there is no such page"))?;
    Ok(([(CONTENT_TYPE, content_type)], body))
}
