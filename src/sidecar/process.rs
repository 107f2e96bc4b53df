//! Runs a sidecar for each consumer that a process serves.
//!
//! One that cannot start is tried again while the others work. The process gives up only if none has started.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::{Instrument, Span, error, error_span};

use super::shared::Shared;
use super::{Ending, Sidecar};
use crate::config::Config;
use crate::nats::{Error, JetStream};
use crate::store::replay_queue;
use crate::telemetry::{Blocked, ProcessTelemetry, Telemetry, Traces, service};
use crate::util::LogThrottle;

/// The first starts alone, since it creates redrive's streams.
const STARTS_AT_ONCE: usize = 4;
/// A start that takes longer than this no longer keeps another waiting.
const SLOW_START: Duration = Duration::from_secs(1);
const START_AGAIN_AFTER: Duration = Duration::from_secs(2);

struct Process {
    shared: Shared,
    starts: Semaphore,
    /// The consumers whose first start has not failed.
    hopeful: AtomicUsize,
}

/// Works until `stop` completes, and then shuts every sidecar down.
pub async fn serve(
    js: &JetStream,
    config: &Config,
    telemetry: &ProcessTelemetry,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (served, namespace, stop) = (config.served(), &config.streams.namespace, stop.shared());
    let traces = Traces::start();
    let process = Process {
        shared: Shared::new(js, config, traces.as_ref().map(Traces::tracer)),
        starts: Semaphore::new(1),
        hopeful: served.len().into(),
    };
    let endpoints = served.iter().map(|one| replay_queue::sidecar_subject(namespace, &one.scope)).collect();
    let mut service = JoinSet::new();
    service.spawn(service::serve(js.client.clone(), telemetry.clone(), endpoints));
    let sidecars = FuturesUnordered::new();
    for (index, (config, telemetry)) in served.iter().zip(telemetry.parts.iter()).enumerate() {
        let ([stream, consumer], mut span) = (config.scope.names(), Span::none());
        if served.len() > 1 {
            let queue = format!("{}.{}", namespace.replay_stream(), replay_queue::consumer_name(&config.scope));
            telemetry.lock().pulls_from = Some([config.scope.tokens(), queue]);
            span = error_span!("sidecar", stream, consumer);
        }
        sidecars.push(process.keep_running(config, telemetry, index == 0, stop.clone()).instrument(span));
    }
    sidecars.try_collect().await
}

impl Process {
    async fn keep_running(
        &self,
        config: &Config,
        telemetry: &Telemetry,
        mut is_first: bool,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (mut stop, mut stepped_down, mut has_tried, log) = (pin!(stop), None, false, LogThrottle::default());
        loop {
            let started = tokio::select! {
                started = Box::pin(self.start(config, telemetry, stepped_down, std::mem::take(&mut is_first))) => started,
                () = &mut stop => return Ok(()),
            };
            let is_first_try = !std::mem::replace(&mut has_tried, true);
            match started {
                Ok(sidecar) => match Box::pin(sidecar.run(&mut stop)).await {
                    Ending::Stopped => return Ok(()),
                    Ending::LostLease => {}
                    Ending::SteppedDown => stepped_down = Some(Instant::now()),
                },
                Err(error) if self.shared.consumers == 1 => return Err(error),
                Err(error) if is_first_try && self.hopeful.fetch_sub(1, Relaxed) == 1 => {
                    return Err(error.context("none of the consumers can be served"));
                }
                Err(error) => {
                    report_failed_start(&error, telemetry, &log);
                    if tokio::time::timeout(START_AGAIN_AFTER, &mut stop).await.is_ok() {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn start(
        &self,
        config: &Config,
        telemetry: &Telemetry,
        stepped_down: Option<Instant>,
        is_first: bool,
    ) -> anyhow::Result<Sidecar> {
        let turn = self.starts.acquire().await;
        let mut start = Box::pin(Sidecar::start(&self.shared, config, telemetry, stepped_down));
        let quick = tokio::time::timeout(SLOW_START, &mut start).await;
        drop(turn);
        self.starts.add_permits(if is_first { STARTS_AT_ONCE - 1 } else { 0 });
        match quick {
            Ok(started) => started,
            Err(_) => start.await,
        }
    }
}

fn report_failed_start(error: &anyhow::Error, telemetry: &Telemetry, log: &LogThrottle) {
    let (why, is_denied) = (format!("{error:#}"), matches!(error.downcast_ref(), Some(Error::Denied { .. })));
    if log.is_due() {
        error!("cannot serve this consumer: {why}. It is tried again, while the others go on");
    }
    let status = &mut telemetry.lock().status;
    (status.blocked, status.blocked_cause) = is_denied.then(|| (Blocked::Denied, why.clone())).unzip();
    status.unready = Some(why);
}
