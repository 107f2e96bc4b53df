//! One examination: a window of samples, and then the diagnoses.

use std::time::Duration;

use url::Url;

use super::ack_listener::AckListener;
use super::consumer_samples::Load;
use super::diagnosis::Diagnosis;
use super::monitor;
use super::observer::Observer;
use super::sidecar_samples::SidecarSamples;
use crate::config::Scope;
use crate::store::RetryStream;

/// Samples after the first. Many consumers get fewer, to spare the server.
const SAMPLES: u32 = 12;
const FEW_SAMPLES: u32 = 6;
const MANY_CONSUMERS: usize = 200;
/// For as long as it is asked, an idle sidecar checks its app.
const ASK_SIDECARS_EVERY: Duration = Duration::from_secs(1);

pub struct Doctor<'a> {
    pub retries: &'a RetryStream,
    pub scope: &'a Scope,
    pub window: Duration,
    pub monitor: Option<&'a Url>,
    /// Leaves the app's errors and keys out.
    pub hides_texts: bool,
}

impl Doctor<'_> {
    /// Takes the whole window. The worst consumer comes first.
    pub async fn run(&self) -> anyhow::Result<Vec<Diagnosis>> {
        let (js, sidecars) = (&self.retries.js, SidecarSamples::new(self.hides_texts));
        let load_before = match self.monitor {
            Some(url) => Some(monitor::read(url).await?),
            None => None,
        };
        let mut observer = Observer::new(self.retries, self.scope, &sidecars, AckListener::start(js, self.scope).await);
        observer.list_streams().await?;
        let keep_asking = async {
            loop {
                tokio::join!(sidecars.ask(&js.client), tokio::time::sleep(ASK_SIDECARS_EVERY));
            }
        };
        tokio::select! {
            sampled = self.sample_window(&mut observer) => sampled?,
            never = keep_asking => never,
        }
        sidecars.ask(&js.client).await;
        observer.look_around().await;
        if let Some((url, before)) = self.monitor.zip(load_before) {
            match monitor::read(url).await {
                Ok(after) => {
                    observer.server.storage.extend(after.storage());
                    observer.server.load = Some(Load {
                        cpu: before.cpu.min(after.cpu) / 100.0 / after.cores.max(1.0),
                        memory: after.mem,
                        slow_consumers: after.slow_consumers.saturating_sub(before.slow_consumers),
                    });
                }
                Err(error) => observer.skipped.push(format!("the server's load: {error:#}")),
            }
        }
        let mut diagnoses = observer.diagnose(f64::INFINITY, |_, _| true);
        diagnoses.sort_by_key(Diagnosis::worst_first);
        Ok(diagnoses)
    }

    async fn sample_window(&self, observer: &mut Observer<'_>) -> anyhow::Result<()> {
        let (start, mut due) = (tokio::time::Instant::now(), Duration::ZERO);
        loop {
            tokio::time::sleep_until(start + due).await;
            observer.sample().await?;
            let consumers = observer.consumer_names().count();
            if due.is_zero() {
                observer.look_around().await;
                observer.check_consumer_exists()?;
            }
            if due >= self.window || consumers == 0 {
                return Ok(());
            }
            let step = self.window / if consumers > MANY_CONSUMERS { FEW_SAMPLES } else { SAMPLES };
            due = (due + step).max(start.elapsed());
            if due + step / 2 > self.window {
                due = due.max(self.window);
            }
        }
    }
}
