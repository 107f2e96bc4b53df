//! A wait that takes as long as it says. tokio's sleep rounds up to the next millisecond.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

pub struct Delay {
    wanted: f64,
    alarms: mpsc::Sender<(Instant, oneshot::Sender<()>)>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    /// How early an alarm is set, because waking takes time too.
    lead: f64,
    total: f64,
    waits: f64,
}

impl Delay {
    pub fn new(wanted: Duration) -> Self {
        let (alarms, queue) = mpsc::channel::<(Instant, oneshot::Sender<()>)>();
        // The waits are all of one length, so they end in the order that they began.
        std::thread::spawn(move || {
            for (due, waiter) in queue {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                waiter.send(()).ok();
            }
        });
        Self { wanted: wanted.as_secs_f64(), alarms, record: Mutex::default() }
    }

    /// Returns the mean of all waits so far, in milliseconds.
    pub async fn wait(&self) -> f64 {
        let (start, (waiter, rung)) = (Instant::now(), oneshot::channel());
        let lead = self.record.lock().unwrap().lead;
        self.alarms.send((start + Duration::from_secs_f64(self.wanted - lead), waiter)).ok();
        rung.await.ok();
        let took = start.elapsed().as_secs_f64();
        let mut record = self.record.lock().unwrap();
        record.lead = (record.lead + (took - self.wanted) / 256.0).clamp(0.0, self.wanted / 10.0);
        record.total += took;
        record.waits += 1.0;
        record.total / record.waits * 1e3
    }
}
