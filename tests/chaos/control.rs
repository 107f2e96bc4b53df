//! What a cluster loses by itself: one stream and plain writers, with no redrive anywhere.
//!
//! The stream is set up and used like the DLQ, while leaders step down and servers restart. Its limit is reached and
//! then raised, never lowered. `SPARE` can leave out the limit (`DlqFull`), the edits (`DlqEdit`), the writes that are
//! refused as repeats (`Repeat`), the deletions (`Delete`) and the kills (`Server(SIGKILL)`).

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::{HeaderMap, Request};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Cluster, within};
use crate::plan::Fault;
use crate::process::{self, lock};
use crate::settings::Settings;
use crate::{format, report};

const STREAM: &str = "KEPT";
const WRITERS: usize = 4;
/// Filled in about half a second.
const STEP: u64 = 32 * 1024;

/// True if every replica has all that was confirmed.
pub async fn run(settings: Settings) -> bool {
    let home = report::folder().join(format!("control-{}-{}", settings.seed, std::process::id()));
    std::fs::create_dir_all(&home).unwrap();
    let cluster = Cluster::start(&settings.server_binary(), &home).await;
    let config = |round: u64| {
        let limit = if settings.spares("DlqFull") { json!(-1) } else { json!(round * STEP) };
        json!({"name": STREAM, "subjects": ["kept.>"], "discard": "new", "num_replicas": 3, "max_bytes": limit})
    };
    cluster.create_stream(config(1)).await;

    let (end, next, confirmed) = (Instant::now() + Duration::from_secs(settings.seconds), 0.into(), Mutex::default());
    let faults = async {
        let mut rng = fastrand::Rng::with_seed(settings.seed);
        for round in (2..).take_while(|_| Instant::now() < end) {
            sleep(Duration::from_millis(rng.u64(500..1500))).await;
            let node = &cluster.nodes[rng.usize(..3)];
            let signal = rng.choice([None, Some(Signal::SIGKILL), Some(Signal::SIGTERM)]).flatten();
            match signal.filter(|signal| !settings.spares(&format!("{:?}", Fault::Server(*signal)))) {
                Some(signal) => drop((node.signal(signal), node.wait(Duration::from_secs(10)).await)),
                None => drop(step_down(&cluster).await),
            }
            if !settings.spares("DlqEdit") {
                cluster.retry(10, &format!("STREAM.UPDATE.{STREAM}"), config(round)).await;
            }
            node.start();
        }
    };
    tokio::join!(faults, join_all([(); WRITERS].map(|()| write(&cluster, &settings, end, &next, &confirmed))));

    let confirmed = std::mem::take(&mut *lock(&confirmed));
    let (replicas, lost, renumbered) = compare(&cluster, &confirmed).await;
    process::end_all();
    let passed = replicas > 0 && lost + renumbered == 0;
    let found = match replicas {
        0 => "the stream has no leader any more".into(),
        _ => format!("the worst of {replicas} replicas lacks {lost}, and has {renumbered} under another number"),
    };
    let (verdict, count) = (if passed { "ok" } else { "FAILED" }, confirmed.len());
    println!(
        "{verdict} without redrive: seed {}, server {}, {count} confirmed; {found}",
        settings.seed, cluster.version
    );
    match passed {
        true => std::fs::remove_dir_all(home).unwrap(),
        false => println!("  logs: {}", home.display()),
    }
    passed
}

async fn step_down(cluster: &Cluster) -> Option<Value> {
    cluster.retry(6, &format!("STREAM.LEADER.STEPDOWN.{STREAM}"), Value::Null).await
}

/// Each message has a subject of its own, which must be empty. One in ten is sent again, to be refused, and of the
/// others one in three is deleted by the number that it was given.
async fn write(
    cluster: &Cluster,
    settings: &Settings,
    end: Instant,
    next: &AtomicU64,
    confirmed: &Mutex<HashMap<String, u64>>,
) {
    while Instant::now() < end {
        let number = next.fetch_add(1, Relaxed);
        let subject = format!("kept.{number}");
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Last-Subject-Sequence", "0");
        let request = || Request::new().headers(headers.clone()).payload(vec![0; (number * 37 % 400) as usize].into());
        let receipt = cluster.any().send(&subject, request()).await.unwrap_or_default();
        match receipt["seq"].as_u64().filter(|_| receipt["error"].is_null()) {
            None | Some(0) => {}
            Some(sequence) if number % 10 % 3 == 1 && !settings.spares("Delete") => {
                cluster
                    .any()
                    .ask(&format!("STREAM.MSG.DELETE.{STREAM}"), &json!({"seq": sequence, "no_erase": true}))
                    .await;
            }
            Some(sequence) => {
                if number.is_multiple_of(10) && !settings.spares("Repeat") {
                    cluster.any().send(&subject, request()).await;
                }
                lock(confirmed).insert(subject, sequence);
            }
        }
        sleep(Duration::from_millis(10)).await;
    }
}

/// Has each replica lead in turn. Gives how many did, and the most that one lacks, and has under another number.
async fn compare(cluster: &Cluster, confirmed: &HashMap<String, u64>) -> (usize, usize, usize) {
    let (endpoint, mut read) = (format!("STREAM.INFO.{STREAM}"), HashSet::new());
    let (mut lost, mut renumbered) = (0, 0);
    for _ in 0..12 {
        sleep(Duration::from_secs(1)).await;
        let Some((leader, _)) = within(30, || cluster.any().leader_info(&endpoint)).await else { break };
        if !read.contains(&leader) {
            let Some(stored) = format::stored(cluster, STREAM, 30).await else { break };
            let stored: HashMap<_, _> =
                stored.iter().filter_map(|it| it["subject"].as_str().zip(it["seq"].as_u64())).collect();
            let found: Vec<_> =
                confirmed.iter().filter_map(|(subject, told)| Some(stored.get(&**subject)? == told)).collect();
            lost = lost.max(confirmed.len() - found.len());
            renumbered = renumbered.max(found.iter().filter(|same| !**same).count());
            read.insert(leader);
        }
        if read.len() == cluster.nodes.len() {
            break;
        }
        step_down(cluster).await;
    }
    (read.len(), lost, renumbered)
}
