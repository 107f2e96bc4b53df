//! How closely sidecars keep one rate together, while they come and are killed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::StatusCode;
use parking_lot::Mutex;

use super::STREAM;
use super::source::{BODY, server_with};
use crate::app::App;
use crate::process::Process;
use crate::redrive;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::samples::Samples;

const SIDECARS: usize = 4;
const KILLS: u32 = 2;
const BETWEEN: Duration = Duration::from_secs(7);

pub async fn run(report: &mut Report) -> Result<()> {
    for rate in [50, 5000] {
        let times = times(rate).await?;
        let in_a_second =
            |first: usize| times[first..].partition_point(|at| *at < times[first] + Duration::from_secs(1));
        let most = (0..times.len()).map(in_a_second).max().unwrap_or(0);
        let span = times.first().zip(times.last()).map_or(0.0, |(first, last)| (*last - *first).as_secs_f64());
        let [mean, most, rate_given] = [(times.len() as f64 - 1.0) / span, most as f64, rate as f64].map(|value| {
            let mut samples = Samples::default();
            samples.push(value);
            samples
        });
        report.compare(format!("{rate}/s: the mean"), "msg/s", mean, &rate_given, AtLeast(0.9));
        report.compare(format!("{rate}/s: the busiest second"), "msg/s", most, &rate_given, AtMost(1.15));
    }
    Ok(())
}

/// When the app got each message. It is always the oldest sidecar that is killed.
async fn times(rate: u64) -> Result<Vec<Instant>> {
    let (server, times) = (server_with(30 * rate, BODY).await?, Arc::<Mutex<Vec<Instant>>>::default());
    let own = times.clone();
    let app = App::answering(move |_| {
        own.lock().push(Instant::now());
        Some(StatusCode::NO_CONTENT)
    })?;
    let (args, mut sidecars) =
        (["--stream", STREAM, "--consumer", "limited", "--total-rate", &format!("{rate}/s")], VecDeque::new());
    for _ in 0..=KILLS {
        if let Some(oldest) = sidecars.pop_front() {
            Process::kill(oldest).await?;
        }
        while sidecars.len() < SIDECARS {
            sidecars.push_back(redrive::sidecar(&server, &app, &args).await?);
        }
        tokio::time::sleep(BETWEEN).await;
    }
    let mut times = times.lock().clone();
    times.sort();
    Ok(times)
}
