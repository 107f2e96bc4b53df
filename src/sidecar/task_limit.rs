//! Bounds the tasks of one kind that run at once.
//!
//! When the server is slow, every held message may need a task, and a running one takes several KiB, which
//! `REDRIVE_MEMORY` does not count. One that waits for its turn takes only what its closure holds.

use std::sync::Arc;

use tokio::sync::Semaphore;

const MAX_AT_ONCE: usize = 128;

pub struct TaskLimit(Arc<Semaphore>);

impl TaskLimit {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_AT_ONCE)))
    }

    pub fn run<F: Future, T: FnOnce() -> F>(&self, task: T) -> impl Future<Output = F::Output> + use<F, T> {
        let permits = self.0.clone();
        async move {
            let _permit = permits.acquire().await;
            Box::pin(task()).await
        }
    }
}
