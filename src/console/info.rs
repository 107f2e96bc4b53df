//! What the page asks first.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use super::backend::Backend;
use super::guard::Guard;
use super::jobs::{Job, Jobs};

#[derive(Serialize)]
pub struct Info {
    version: &'static str,
    read_only: bool,
    hides_bodies: bool,
    running: Vec<Job>,
}

pub async fn get(guard: State<Arc<Guard>>, backend: State<Arc<Backend>>, jobs: State<Arc<Jobs>>) -> Json<Info> {
    Json(Info {
        version: env!("CARGO_PKG_VERSION"),
        read_only: guard.is_read_only(),
        hides_bodies: backend.hides_bodies,
        running: jobs.started().into_iter().rev().filter(Job::is_running).collect(),
    })
}
