//! `REDRIVE_PROTOCOL=lines`: keeps a consumer's workers running, or connected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, warn};

use super::children::Shell;
use super::link::Target;
use super::output::WorkerLog;
use super::pool::{Pool, Slot};
use super::window::Window;
use super::worker::{Common, End, Worker};
use crate::app::answer::{Done, Meanings};
use crate::app::envelope::Envelope;
use crate::config;
use crate::util::LogThrottle;

/// The pause before a restart doubles from this, for as long as workers end without an answer.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A message may be what ends them, and the others wait meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_IF_NEVER_STARTED: Duration = Duration::from_secs(4);
/// A new process must last this long to count as started; after one that failed, twice as long as that one more.
const PROBATION: Duration = Duration::from_millis(30);
const LONGEST_PROBATION: Duration = Duration::from_secs(10);
/// After their input has closed, workers have this long to exit before SIGTERM.
const TO_EXIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

pub struct Lines {
    common: Arc<Common>,
    target: Arc<Target>,
    tasks: Mutex<JoinSet<()>>,
}

impl Lines {
    pub fn new(
        settings: &config::App,
        sidecar: &config::Sidecar,
        has_room: Box<dyn Fn() + Send + Sync>,
    ) -> anyhow::Result<Self> {
        let target = Shell::of(settings).map(Target::Command).or(settings.address.clone().map(Target::Socket));
        let max_window = (sidecar.concurrency as usize).div_ceil(settings.workers);
        let slots = (0..settings.workers).map(|_| Slot::new(Window::new(max_window, settings.workers > 1)));
        let common = Common {
            pool: Mutex::new(Pool::new(slots.collect())),
            timeout: settings.timeout,
            meanings: Meanings::new(sidecar),
            log: WorkerLog::new(),
            has_room,
            strays: LogThrottle::default(),
            hints: LogThrottle::default(),
        };
        let target = Arc::new(target.context("neither REDRIVE_APP nor REDRIVE_EXEC is set")?);
        Ok(Self { common: Arc::new(common), target, tasks: Mutex::default() })
    }

    pub fn send(&self, envelope: Envelope, done: Done) {
        self.common.pool.lock().add(envelope, done);
    }

    pub fn room(&self) -> usize {
        self.common.pool.lock().room()
    }

    /// Starts the workers, the first time. Then waits until one is up, or has failed to start.
    pub async fn check(&self) -> Result<(), String> {
        if self.tasks.lock().is_empty() {
            for index in 0..self.common.pool.lock().slots.len() {
                self.tasks
                    .lock()
                    .spawn(keep_running(self.common.clone(), self.target.clone(), index).in_current_span());
            }
        }
        while self.room() == 0 {
            if let Some(cause) = self.common.pool.lock().trouble.clone() {
                return Err(cause);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Closes their input, then sends SIGTERM, and at the `deadline` kills them.
    pub async fn stop(&self, deadline: Instant) {
        let groups = || Vec::from_iter(self.common.pool.lock().slots.iter().filter_map(|slot| slot.group));
        let wait_until = async |end: Instant| {
            while !groups().is_empty() && Instant::now() < end {
                sleep(POLL).await;
            }
        };
        self.common.pool.lock().is_stopping = true;
        self.common.pool.lock().slots.iter().for_each(|slot| slot.has_lines.notify_one());
        wait_until(Instant::now() + TO_EXIT.min((deadline - Instant::now()) / 2)).await;
        groups().into_iter().for_each(|group| group.terminate());
        wait_until(deadline).await;
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
    }
}

async fn keep_running(common: Arc<Common>, target: Arc<Target>, index: usize) {
    let is_command = matches!(*target, Target::Command(_));
    let usual_probation = if is_command { PROBATION } else { Duration::ZERO };
    let (mut pause, mut probation, failures) = (Duration::ZERO, usual_probation, LogThrottle::default());
    while !common.pool.lock().is_stopping {
        let began = Instant::now();
        let end = match target.open().await {
            Ok(link) => Worker { common: &common, index }.run(link, probation).await,
            Err(cause) => End::NeverStarted(cause),
        };
        let longer = (2 * pause).max(FIRST_PAUSE);
        (pause, probation) = match &end {
            End::Ended { has_answered: true } => (Duration::ZERO, Duration::ZERO),
            End::Ended { has_answered: false } => (longer.min(LONGEST_PAUSE), usual_probation),
            End::NeverStarted(_) if is_command => (
                longer.min(LONGEST_PAUSE_IF_NEVER_STARTED),
                (10 * PROBATION + 2 * began.elapsed()).min(LONGEST_PROBATION),
            ),
            End::NeverStarted(_) => (longer.min(LONGEST_PAUSE / 4), usual_probation),
        };
        {
            let mut pool = common.pool.lock();
            if let End::NeverStarted(cause) = end {
                // With none left, the sidecar says that the app is down.
                if pool.room() > 0 && !pool.is_stopping && failures.is_due() {
                    warn!(worker = index + 1, "{cause}; it is tried again, while the others go on");
                }
                pool.trouble = Some(cause);
            }
            pool.deal();
        }
        sleep(pause).await;
    }
}
