//! Plain writers, on a stream that is set up and used like the DLQ. Does every replica have all that was confirmed?
//!
//! Its limit is reached and then raised, never lowered. `SPARE` can leave out the limit (`DlqFull`), the edits
//! (`DlqEdit`), the writes that are refused as repeats (`Repeat`) and the deletions (`Delete`).

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::{HeaderMap, Request};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Cluster, within};
use crate::format;
use crate::process::lock;
use crate::settings::Settings;

const STREAM: &str = "KEPT";
pub const STEP_DOWN: &str = "STREAM.LEADER.STEPDOWN.KEPT";
pub const UPDATE: &str = "STREAM.UPDATE.KEPT";
const WRITERS: usize = 4;
/// Filled in about half a second.
const STEP: u64 = 32 * 1024;

pub fn config(settings: &Settings, round: u64) -> Value {
    let limit = if settings.spares("DlqFull") { json!(-1) } else { json!(round * STEP) };
    json!({"name": STREAM, "subjects": ["kept.>"], "discard": "new", "num_replicas": 3, "max_bytes": limit})
}

/// Gives the subjects that were confirmed and not deleted, each with its sequence.
pub async fn write_until(cluster: &Cluster, settings: &Settings, end: Instant) -> HashMap<String, u64> {
    let (next, confirmed) = (0.into(), Mutex::default());
    join_all([(); WRITERS].map(|()| write(cluster, settings, end, &next, &confirmed))).await;
    confirmed.into_inner().unwrap()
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

/// Has each replica lead in turn, and tells the most that one lacks, and has under another number.
pub async fn compare(cluster: &Cluster, confirmed: &HashMap<String, u64>) -> Result<String, String> {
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
        cluster.retry(6, STEP_DOWN, Value::Null).await;
    }
    let found = match read.len() {
        0 => "it has no leader any more".into(),
        replicas => format!("the worst of {replicas} replicas lacks {lost}, and has {renumbered} under another number"),
    };
    let finding = format!("a stream like the DLQ: {} confirmed; {found}", confirmed.len());
    if !read.is_empty() && lost + renumbered == 0 { Ok(finding) } else { Err(finding) }
}
