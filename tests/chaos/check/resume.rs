//! Check 4: each sidecar is back at work within 5 s of that being possible, or 15 s of its link going silent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::probe;
use crate::process::lock;
use crate::tap::Traffic;
use crate::world::{SIDECARS, World, now};

const TICK: Duration = Duration::from_millis(250);
const RESUME: Duration = Duration::from_secs(5);
const AFTER_SILENCE: Duration = Duration::from_secs(15);

/// A time in which a sidecar could have worked, and did not.
struct Stall {
    length: Duration,
    traffic: [Traffic; SIDECARS],
    judged: bool,
}

pub async fn observe(world: Arc<World>) {
    let (mut stalls, mut work) = ([const { None::<Stall> }; SIDECARS], [0; SIDECARS]);
    while world.publishing.load(Relaxed) {
        let (began, confirmed) = (Instant::now(), world.orders_confirmed.load(Relaxed));
        tokio::time::sleep(TICK).await;
        let cluster = probe::cluster_can_serve(&world, confirmed).await;
        world.count(if cluster { "serving_ms" } else { "not_serving_ms" }, began.elapsed().as_millis() as u64);
        let traffic = std::array::from_fn(|index| {
            lock(&world.tap).traffic.get(&world.links[index].name).copied().unwrap_or_default()
        });
        for (index, stall) in stalls.iter_mut().enumerate() {
            let could = cluster
                && world.sidecars[index].is_up()
                && world.links[index].is_passable()
                && probe::app_can_serve(&world, index).await;
            let done = world.work_done_by(index);
            if std::mem::replace(&mut work[index], done) != done || !could {
                *stall = None;
            } else if let Some(stall) = stall {
                // A machine too busy to run the probe is too busy to run the sidecar.
                stall.length += began.elapsed().min(2 * TICK);
                judge(&world, index, stall, &traffic);
            } else {
                *stall = Some(Stall { length: Duration::ZERO, traffic, judged: false });
            }
        }
    }
}

fn judge(world: &World, index: usize, stall: &mut Stall, traffic: &[Traffic; SIDECARS]) {
    let (before, after) = (stall.traffic[index], traffic[index]);
    let got_none = |index: usize| traffic[index].deliveries == stall.traffic[index].deliveries;
    let kept_asking = after.pulls - before.pulls >= (stall.length.as_secs() / 2).max(1);
    // It asks and gets nothing, and not for lack of listening: it hears the pulls end, or nobody gets anything.
    let starved = kept_asking && got_none(index) && (after.statuses > before.statuses || (0..SIDECARS).all(got_none));
    let silence = lock(&world.silenced)[index].map(|at| at.elapsed()).filter(|ago| *ago < stall.length + AFTER_SILENCE);
    let (figure, waited) = match silence {
        _ if starved => ("server_stall_ms", stall.length),
        Some(_) => ("resume_after_silence_ms", stall.length),
        None => ("resume_ms", stall.length),
    };
    world.peak(figure, waited.as_millis() as u64);
    let allowed = if starved { AFTER_SILENCE } else { RESUME };
    if waited > allowed && silence.is_none_or(|ago| ago > AFTER_SILENCE) && !stall.judged {
        stall.judged = true;
        let (pulls, deliveries) = (after.pulls - before.pulls, after.deliveries - before.deliveries);
        let text = format!("sidecar{index} idle for {waited:.1?} at {}: {pulls} pulls, {deliveries} deliveries", now());
        world.fail("4 resume", text);
    }
}
