//! Ends the process when any task panics.
//!
//! tokio catches a task's panic and carries on, so a sidecar would look healthy without, say, its
//! connection. A panic hook sees every task and thread, also those that a library starts.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::PanicHookInfo;
use std::sync::Arc;

use tokio::sync::Notify;
use tracing::{Level, error};

use super::text;

/// It has been logged already.
#[derive(Debug, thiserror::Error)]
#[error("a task panicked")]
pub struct Panicked;

impl Panicked {
    /// What Rust gives for a panic in `main`.
    pub const EXIT_CODE: u8 = 101;
}

/// Runs `work`, unless something panics first. Then `work` is dropped, and so cleans up after itself.
pub async fn supervise<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    let panicked = Arc::new(Notify::new());
    let (notify, print) = (panicked.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        if tracing::enabled!(Level::ERROR) {
            log(panic)
        } else {
            print(panic)
        }
        notify.notify_one();
    }));
    tokio::select! {
        biased;
        () = panicked.notified() => Err(Panicked),
        done = work => Ok(done),
    }
}

fn log(panic: &PanicHookInfo<'_>) {
    let (payload, backtrace) = (panic.payload(), Backtrace::capture());
    let cause = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    error!(
        cause = cause.map(text::harmless),
        location = panic.location().map(ToString::to_string),
        backtrace = (backtrace.status() == BacktraceStatus::Captured).then(|| backtrace.to_string()),
        "redrive panicked, and is exiting; what it has not acknowledged will be delivered again. This is a bug: please report it, with this line"
    );
}
