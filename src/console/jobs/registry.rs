//! The latest jobs, by id.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::anyhow;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tracing::info;

use super::job::Job;
use crate::console::error::{ApiError, ApiResult};
use crate::util::text;

const MAX_RUNNING: usize = 8;
/// Beyond these, the oldest of its kind is dropped.
const MAX_PLANNED: usize = 8;
const MAX_ENDED: usize = 50;

/// Its methods return a copy of the job as it then is.
#[derive(Default)]
pub struct Jobs(Mutex<VecDeque<Job>>);

impl Jobs {
    pub fn add(&self, job: Job) -> Job {
        let mut jobs = self.0.lock();
        let mut planned = jobs.iter().enumerate().filter(|(_, job)| job.started().is_none());
        if let Some((oldest, _)) = planned.next().filter(|_| planned.count() + 1 >= MAX_PLANNED) {
            jobs.remove(oldest);
        }
        let mut ends: Vec<_> = jobs.iter().filter_map(Job::ended).collect();
        ends.sort();
        let too_old = ends.into_iter().rev().nth(MAX_ENDED);
        jobs.retain(|job| job.ended().is_none() || job.ended() > too_old);
        jobs.push_back(job.clone());
        job
    }

    pub fn get(&self, id: &str) -> ApiResult<Job> {
        self.with(id, |job| job.clone())
    }

    /// The latest first.
    pub fn started(&self) -> Vec<Job> {
        let mut started: Vec<_> = self.0.lock().iter().filter(|job| job.started().is_some()).cloned().collect();
        started.sort_by_key(|job| Reverse(job.started()));
        started
    }

    /// The work goes on if the page is closed.
    pub fn start(self: Arc<Self>, id: String) -> ApiResult<Job> {
        if self.0.lock().iter().filter(|job| job.is_running()).count() >= MAX_RUNNING {
            Err(anyhow!("{MAX_RUNNING} actions are running; wait for one, or stop it"))?;
        }
        let (started, job) = self.with(&id, |job| (job.start(), job.clone()))?;
        let (work, stop) =
            started.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "that action has been started already"))?;
        let (command, selected) = (text::harmless(job.plan().command()), job.plan().selected());
        info!(command, selected, "console: started");
        tokio::spawn(async move {
            // A running job is never dropped, so it is always found.
            let report = |progress| drop(self.with(&id, |job| job.set_progress(progress)));
            let progress = work.run(selected, &stop, report).await;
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
