//! A publisher and a worker, on a stream that is set up like the sidecars'. Does the worker get all that was confirmed?

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use crate::cluster::Cluster;
use crate::settings::Settings;
use crate::wire::Client;
use crate::world::ACK_WAIT_MILLIS;

pub const STREAM_STEP_DOWN: &str = "STREAM.LEADER.STEPDOWN.WORK";
pub const STEP_DOWN: &str = "CONSUMER.LEADER.STEPDOWN.WORK.worker";
const NEXT: &str = "$JS.API.CONSUMER.MSG.NEXT.WORK.worker";
const PULL: &[u8] = br#"{"batch":2000,"expires":250000000}"#;
/// After the faults, a message is given up on when none has come for this long.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Default)]
struct Seen {
    delivered: HashSet<u64>,
    accepted: HashSet<u64>,
}

pub async fn create(cluster: &Cluster, settings: &Settings) {
    let stream = json!({"name": "WORK", "subjects": ["work"], "retention": settings.retention, "num_replicas": 3});
    cluster.create_stream(stream).await;
    let consumer = json!({"stream_name": "WORK", "config": {
        "durable_name": "worker", "ack_policy": "explicit", "ack_wait": ACK_WAIT_MILLIS * 1_000_000,
        "max_ack_pending": 20_000,
    }});
    cluster.retry(60, "CONSUMER.DURABLE.CREATE.WORK.worker", consumer).await.expect("a consumer");
}

pub async fn run(cluster: &Cluster, settings: &Settings, end: Instant) -> Result<String, String> {
    let seen = RefCell::new(Seen::default());
    let published = async {
        let confirmed = publish_until(cluster, settings.rate, end).await;
        let (mut moved, mut accepted) = (Instant::now(), 0);
        while moved.elapsed() < PATIENCE && !confirmed.is_subset(&seen.borrow().accepted) {
            sleep(Duration::from_millis(500)).await;
            let now = seen.borrow().accepted.len();
            if now > std::mem::replace(&mut accepted, now) {
                moved = Instant::now();
            }
        }
        confirmed
    };
    let confirmed = tokio::select! {
        confirmed = published => confirmed,
        () = work(cluster, &seen) => unreachable!(),
    };
    let Seen { delivered, accepted } = seen.take();
    let (lost, never) = (confirmed.difference(&accepted).count(), confirmed.difference(&delivered).count());
    let finding = format!(
        "a consumer, {} retention: {} confirmed; {never} never delivered, and {} never again after a nak",
        settings.retention,
        confirmed.len(),
        lost - never
    );
    if lost == 0 && !confirmed.is_empty() { Ok(finding) } else { Err(finding) }
}

/// Gives the numbers that the stream confirmed. Nothing is sent twice.
async fn publish_until(cluster: &Cluster, rate: u64, end: Instant) -> HashSet<u64> {
    let began = Instant::now();
    let publish = async |number: u64| {
        sleep_until((began + Duration::from_secs_f64(number as f64 / rate as f64)).into()).await;
        let receipt = cluster.any().request("work", number.to_string().into_bytes()).await?;
        (receipt["error"].is_null() && receipt["seq"].as_u64()? > 0).then_some(number)
    };
    let receipts = stream::iter((0..).take_while(|_| Instant::now() < end)).map(publish).buffer_unordered(500);
    receipts.filter_map(std::future::ready).collect().await
}

/// Gives one message in twenty a nak when it first comes, and acknowledges all else.
async fn work(cluster: &Cluster, seen: &RefCell<Seen>) {
    loop {
        let mut client = Client::connect(&cluster.addresses).await;
        let (mut heard, mut due) = (Instant::now(), Instant::now());
        while heard.elapsed() < Duration::from_secs(2) {
            if Instant::now() >= due {
                client.queue(NEXT, &format!("{}.pull", client.inbox), b"", PULL);
                due = Instant::now() + Duration::from_millis(250);
            }
            let Some(frames) = client.exchange(Duration::from_millis(100)).await else { break };
            for frame in frames {
                heard = Instant::now();
                let Ok(number) = String::from_utf8_lossy(&frame.body).parse::<u64>() else { continue };
                let mut seen = seen.borrow_mut();
                let fails = seen.delivered.insert(number) && number.is_multiple_of(20);
                if !fails {
                    seen.accepted.insert(number);
                }
                client.queue(&frame.reply, "", b"", if fails { b"-NAK" } else { b"+ACK" });
            }
        }
    }
}
