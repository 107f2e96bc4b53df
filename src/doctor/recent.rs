//! An examination that goes on, for the console: the same samples and rules, and a window that suits each consumer.

use std::collections::HashMap;
use std::time::Duration;

use super::ack_listener::AckListener;
use super::diagnosis::{Diagnosis, Health};
use super::finding::FindingId;
use super::observer::Observer;
use super::sidecar_samples::SidecarSamples;
use crate::config::Scope;
use crate::store::RetryStream;

pub const LOOKS_BACK: Duration = Duration::from_secs(600);
/// In seconds. The shortest follows a change soonest; slow workers need the others.
const WINDOWS: [f64; 4] = [20.0, 80.0, 240.0, LOOKS_BACK.as_secs_f64()];
/// Beyond the second window, one sample is kept for each such period.
const OLD_SAMPLE_EVERY: f64 = 15.0;

pub struct Recent<'a>(Observer<'a>);

impl<'a> Recent<'a> {
    pub async fn start(retries: &'a RetryStream, scope: &'a Scope, sidecars: &'a SidecarSamples) -> Self {
        Self(Observer::new(retries, scope, sidecars, AckListener::start(&retries.js, scope).await.forgetting()))
    }

    pub async fn sample(&mut self) -> anyhow::Result<()> {
        let Self(observer) = self;
        observer.list_streams().await?;
        observer.sample().await?;
        observer.look_around().await;
        let (now, period) = (observer.elapsed().as_secs_f64(), |at: f64| (at / OLD_SAMPLE_EVERY) as u64);
        observer.times.retain(|at| now - at < LOOKS_BACK.as_secs_f64());
        observer.times.dedup_by(|later, earlier| now - *later > WINDOWS[1] && period(*later) == period(*earlier));
        let (streams, times) = (&mut observer.streams, &observer.times);
        streams.values_mut().for_each(|stream| stream.retain(|at| times.contains(&at)));
        observer.listener.retain(|stream, name| streams.get(stream).is_some_and(|it| it.consumers.contains_key(name)));
        observer.check_consumer_exists()
    }

    /// The worst consumer comes first.
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        let name = |diagnosis: &Diagnosis| Scope::one(&diagnosis.stream, &diagnosis.consumer);
        let mut diagnoses = self.0.diagnose(WINDOWS[0], |_, _| true);
        let mut unsure: HashMap<Scope, &mut Diagnosis> =
            diagnoses.iter_mut().filter(|it| it.needs_longer_window).map(|it| (name(it), it)).collect();
        let (mut longest, sampled_for) = (Vec::new(), self.0.elapsed().as_secs_f64());
        for windows in WINDOWS.windows(2).filter(|windows| windows[0] < sampled_for) {
            let longer = self.0.diagnose(windows[1], |stream, name| unsure.contains_key(&Scope::one(stream, name)));
            let enough: Vec<_>;
            (longest, enough) = longer.into_iter().partition(|longer| longer.needs_longer_window);
            enough.into_iter().for_each(|longer| prefer(unsure.remove(&name(&longer)), longer));
        }
        longest.into_iter().for_each(|longer| prefer(unsure.remove(&name(&longer)), longer));
        diagnoses.sort_by_key(Diagnosis::worst_first);
        diagnoses
    }
}

/// A longer window may reach back to before the trouble. So it can find a cause, or its cause, but it cannot clear a
/// consumer that has finished nothing lately.
fn prefer(short: Option<&mut Diagnosis>, long: Diagnosis) {
    let Some(short) = short else { return };
    let finds_late_acks =
        long.findings.iter().any(|it| matches!(it.id, FindingId::AckWaitTooShort | FindingId::OverFetching));
    let is_better = match short.health {
        Health::Critical | Health::Warning => finds_late_acks && !short.has_sidecar,
        _ if finds_late_acks => true,
        // It is idle now, and all that came before has failed or was lost.
        Health::Ok | Health::Inactive if short.finished_none => {
            let lasts = |id| matches!(id, FindingId::Exhausting | FindingId::Failing | FindingId::Unread);
            long.health > Health::Measuring
                && long.finished_none
                && long.findings.first().is_some_and(|worst| lasts(worst.id))
        }
        _ => long.health > Health::Measuring || short.rates.acks > 0.0,
    };
    if is_better {
        *short = long;
    }
}
