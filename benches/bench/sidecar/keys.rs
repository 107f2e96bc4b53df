//! What order by key costs, and the memory that very many keys take.

use std::time::Instant;

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use hyper::StatusCode;

use super::Language::Rust;
use super::STREAM;
use super::source::{BODY, SUBJECT, body, server_with};
use super::trial::Trial;
use crate::app::App;
use crate::plan::Plan;
use crate::redrive;
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::samples::Samples;
use crate::server::{Server, TIMEOUT};

const ORDERED: &[&str] = &["--key-from", "header:Key", "--order", "key"];
const ISOLATED: &[&str] = &["--key-from", "header:Key"];

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let many = plan.size_or(1_000_000);
    throughput(25_600.min(many), plan, report).await?;
    distinct(many, report).await?;
    stuck(many / 10, report).await
}

async fn server_with_keys(messages: u64, key_of: impl Fn(u64) -> u64) -> Result<Server> {
    let server = server_with(0, BODY).await?;
    let message = |sequence| {
        let mut headers = HeaderMap::new();
        headers.insert("Key", format!("order-{}", key_of(sequence)));
        (SUBJECT.into(), headers, body(sequence, BODY))
    };
    server.publish_all((1..=messages).map(message)).await?;
    Ok(server)
}

async fn throughput(messages: u64, plan: &Plan, report: &mut Report) -> Result<()> {
    let server = server_with_keys(messages, |sequence| fastrand::Rng::with_seed(sequence).u64(..1000)).await?;
    let mut rates = [(); 3].map(|()| Samples::default());
    for mode in plan.turns(&[0, 1, 2]) {
        let trial = Trial::new(&server, 1..=messages).await?.app(Rust, &["204", "10"]).await?;
        rates[mode].push(trial.sidecar([&[], ORDERED, ISOLATED][mode]).await?.finish().await?.rate);
    }
    let [unordered, ordered, isolated] = rates;
    let work = "1,000 keys, a 10 ms handler, 64 in flight";
    report.compare(format!("{work}: in order, against no key"), "msg/s", ordered, &unordered, AtLeast(0.9));
    report.compare(format!("{work}: isolated, against no key"), "msg/s", isolated, &unordered, AtLeast(0.9));
    Ok(())
}

async fn distinct(keys: u64, report: &mut Report) -> Result<()> {
    let server = server_with_keys(keys, |sequence| sequence).await?;
    for (mode, args) in [("in order", ORDERED), ("isolated", ISOLATED)] {
        for first in [keys - keys / 10 + 1, 1] {
            let figures =
                Trial::new(&server, first..=keys).await?.app(Rust, &[]).await?.sidecar(args).await?.finish().await?;
            let work = format!("Peak memory over {} distinct keys, {mode}", keys + 1 - first);
            report.limit(work, "MiB", one(figures.peak_mib), 30.0);
        }
    }
    Ok(())
}

/// Each key has a dead letter that holds it, and a message parked behind that.
async fn stuck(keys: u64, report: &mut Report) -> Result<()> {
    let (server, app) =
        (server_with_keys(2 * keys, |sequence| sequence % keys).await?, App::start(StatusCode::UNPROCESSABLE_ENTITY)?);
    let args = ["--stream", STREAM, "--consumer", "stuck", "--key-from", "header:Key", "--order", "strict"];
    for (work, is_first) in [("as they get stuck", true), ("after a takeover", false)] {
        let sidecar = redrive::sidecar(&server, &app, &args).await?;
        if is_first {
            server.wait_until_it_holds("REDRIVE_RETRY", keys).await?;
        }
        let began = Instant::now();
        while redrive::command(&server, &["status", "--json"]).await?.sum("stuck_key_count")? < keys {
            ensure!(began.elapsed() < TIMEOUT, "the sidecar does not count {keys} stuck keys");
        }
        // It then reads what each has parked.
        while sidecar.percent_of_a_core(std::time::Duration::from_secs(1)).await? > 10.0 {
            ensure!(began.elapsed() < TIMEOUT, "the sidecar does not come to rest");
        }
        report.limit(format!("Peak memory with {keys} stuck keys, {work}"), "MiB", one(sidecar.peak_mib()?), 50.0);
        sidecar.kill().await?;
    }
    ensure!(app.messages() == keys, "the app got {} messages, not one for each key", app.messages());
    Ok(())
}

fn one(value: f64) -> Samples {
    let mut samples = Samples::default();
    samples.push(value);
    samples
}
