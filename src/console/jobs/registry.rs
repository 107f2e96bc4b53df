//! The latest jobs, by id.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::anyhow;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tracing::info;

use super::job::Job;
use crate::console::error::{ApiError, ApiResult};
use crate::util::text;

/// Beyond this many, the oldest that is not running is dropped.
const MAX_JOBS: usize = 8;

/// Its methods return a copy of the job as it then is.
#[derive(Default)]
pub struct Jobs(Mutex<VecDeque<Job>>);

impl Jobs {
    pub fn add(&self, job: Job) -> ApiResult<Job> {
        let mut jobs = self.0.lock();
        if jobs.len() >= MAX_JOBS {
            let idle = jobs.iter().position(|job| !job.is_running());
            jobs.remove(idle.ok_or_else(|| anyhow!("{MAX_JOBS} actions are running; wait for one, or stop it"))?);
        }
        jobs.push_back(job.clone());
        Ok(job)
    }

    pub fn get(&self, id: &str) -> ApiResult<Job> {
        self.with(id, |job| job.clone())
    }

    pub fn running(&self) -> Vec<Job> {
        self.0.lock().iter().filter(|job| job.is_running()).cloned().collect()
    }

    /// The work goes on if the page is closed.
    pub fn start(self: Arc<Self>, id: String) -> ApiResult<Job> {
        let (started, job) = self.with(&id, |job| (job.start(), job.clone()))?;
        let (work, stop) =
            started.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "that action has been started already"))?;
        let command = text::harmless(job.plan().command());
        info!(command, selected = job.plan().selected(), "console: started");
        tokio::spawn(async move {
            // A running job is never dropped, so it is always found.
            let report = |progress| drop(self.with(&id, |job| job.set_progress(progress)));
            let progress = work.run(&stop, report).await;
            progress.log_finished(&command);
            let _ = self.with(&id, |job| job.finish(progress));
        });
        Ok(job)
    }

    pub fn stop(&self, id: &str) -> ApiResult<Job> {
        let job = self.get(id)?;
        job.request_stop();
        info!(command = text::harmless(job.plan().command()), "console: stop");
        Ok(job)
    }

    fn with<T>(&self, id: &str, act: impl FnOnce(&mut Job) -> T) -> ApiResult<T> {
        let found = self.0.lock().iter_mut().find(|job| job.id() == id).map(act);
        found.ok_or_else(|| ApiError::not_found("that action has been forgotten; start it again"))
    }
}
