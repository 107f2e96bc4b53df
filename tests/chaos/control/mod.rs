//! What a cluster loses by itself: plain clients, and no redrive anywhere, while leaders step down and servers restart.
//!
//! `SPARE` can leave out the kills (`Server(SIGKILL)`), and what [`replicas`] names.

mod consumer;
mod replicas;

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::plan::Fault;
use crate::settings::Settings;
use crate::{process, report};

/// True if every replica has all that was confirmed, and the consumer delivered all of its stream.
pub async fn run(settings: Settings) -> bool {
    let home = report::folder().join(format!("control-{}-{}", settings.seed, std::process::id()));
    std::fs::create_dir_all(&home).unwrap();
    let cluster = Cluster::start(&settings.server_binary(), &home).await;
    cluster.create_stream(replicas::config(&settings, 1)).await;
    consumer::create(&cluster, &settings).await;

    let end = Instant::now() + Duration::from_secs(settings.seconds);
    let ((), written, consumed) = tokio::join!(
        faults(&cluster, &settings, end),
        replicas::write_until(&cluster, &settings, end),
        consumer::run(&cluster, &settings, end)
    );
    let findings = [replicas::compare(&cluster, &written).await, consumed];
    process::end_all();

    let passed = findings.iter().all(Result::is_ok);
    let verdict = if passed { "ok" } else { "FAILED" };
    println!("{verdict} without redrive: seed {}, server {}", settings.seed, cluster.version);
    for Ok(finding) | Err(finding) in findings {
        println!("  {finding}");
    }
    match passed {
        true => std::fs::remove_dir_all(home).unwrap(),
        false => println!("  logs: {}", home.display()),
    }
    passed
}

async fn faults(cluster: &Cluster, settings: &Settings, end: Instant) {
    let mut rng = fastrand::Rng::with_seed(settings.seed);
    let leaders = [replicas::STEP_DOWN, consumer::STREAM_STEP_DOWN, consumer::STEP_DOWN];
    for round in (2..).take_while(|_| Instant::now() < end) {
        sleep(Duration::from_millis(rng.u64(500..1500))).await;
        let node = &cluster.nodes[rng.usize(..3)];
        let signal = rng.choice([None, None, Some(Signal::SIGKILL), Some(Signal::SIGTERM)]).flatten();
        match signal.filter(|signal| !settings.spares(&format!("{:?}", Fault::Server(*signal)))) {
            Some(signal) => drop((node.signal(signal), node.wait(Duration::from_secs(10)).await)),
            None => drop(cluster.retry(6, leaders[rng.usize(..leaders.len())], Value::Null).await),
        }
        if !settings.spares("DlqEdit") {
            cluster.retry(10, replicas::UPDATE, replicas::config(settings, round)).await;
        }
        node.start();
    }
}
