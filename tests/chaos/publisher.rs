//! Publishes at a steady pace, and records what the stream confirmed. Nothing is sent twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::message;
use crate::process::lock;
use crate::wire::Client;
use crate::world::World;

const TICK: Duration = Duration::from_millis(20);
const ACK_TIMEOUT: Duration = Duration::from_millis(1000);
const WINDOW: usize = 500;

#[derive(Deserialize)]
struct Receipt {
    seq: u64,
    error: Option<serde_json::Value>,
}

pub async fn publish(world: Arc<World>) {
    let (began, rate, mut number) = (Instant::now(), world.settings.rate as f64, 0);
    while world.publishing.load(Relaxed) {
        let mut client = Client::connect(&world.cluster.addresses).await;
        let (mut open, mut heard, mut last) = (HashMap::new(), Instant::now(), Instant::now());
        while world.publishing.load(Relaxed) && heard.elapsed() < 2 * ACK_TIMEOUT {
            open.retain(|_, sent: &mut Instant| sent.elapsed() < ACK_TIMEOUT);
            // After an outage it catches up, at three times the rate at most.
            let behind = began.elapsed().as_secs_f64() * rate - (lock(&world.confirmed).len() + open.len()) as f64;
            let allowed = (std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64() * rate * 3.0).ceil();
            for _ in 0..(behind.min(allowed) as usize).min(WINDOW - open.len()) {
                number += 1;
                lock(&world.sent).push(jiff::Timestamp::now());
                let message = message::make(world.settings.seed, number);
                client.queue(&message.subject, &format!("{}.{number}", client.inbox), &message.headers, &message.body);
                open.insert(number, last);
            }
            let Some(frames) = client.exchange(TICK).await else { break };
            for frame in frames {
                let number: u64 = frame.subject.rsplit('.').next().unwrap().parse().unwrap();
                open.remove(&number);
                if let Ok(Receipt { seq: seq @ 1.., error: None }) = serde_json::from_slice(&frame.body) {
                    heard = Instant::now();
                    lock(&world.confirmed).push((number, seq));
                    world.orders_confirmed.fetch_add((!message::is_native(number)).into(), Relaxed);
                }
            }
            tokio::time::sleep_until((last + TICK).into()).await;
        }
    }
}
