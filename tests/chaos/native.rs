//! A worker with no redrive between it and its stream, which the watchers stand beside.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::message::{self, Kind};
use crate::process::lock;
use crate::wire::Client;
use crate::world::{NATIVE, WORKER, World};

pub const MAX_DELIVER: u64 = 3;
const PULL: &[u8] = br#"{"batch":500,"expires":250000000}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Accepted,
    Failed,
    Terminated,
}

pub async fn work(world: Arc<World>) {
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.{NATIVE}.{WORKER}");
    loop {
        let mut client = Client::connect(&world.cluster.addresses).await;
        let (mut heard, mut due) = (Instant::now(), Instant::now());
        while heard.elapsed() < Duration::from_secs(2) {
            if Instant::now() >= due {
                client.queue(&next, &format!("{}.pull", client.inbox), b"", PULL);
                due = Instant::now() + Duration::from_millis(250);
            }
            let Some(frames) = client.exchange(Duration::from_millis(100)).await else { break };
            for frame in frames {
                heard = Instant::now();
                let Some(number) = message::number_of(&frame.body) else { continue };
                let (verdict, answer) = match message::kind(world.settings.seed, number) {
                    Kind::Good | Kind::Flaky => (Verdict::Accepted, "+ACK"),
                    Kind::Fixable | Kind::Broken => (Verdict::Failed, "-NAK"),
                    Kind::Rejected => (Verdict::Terminated, "+TERM"),
                };
                lock(&world.verdicts).insert(number, verdict);
                client.queue(&frame.reply, "", b"", answer.as_bytes());
            }
        }
    }
}
