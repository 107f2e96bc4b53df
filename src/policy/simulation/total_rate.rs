//! One rate for all sidecars, as they come and go.

use std::ops::Range;
use std::time::Duration;

use super::world::*;
use crate::policy::Rules;

fn at_rate(rate: f64) -> Rules {
    Rules { total_rate: Some(Duration::from_secs_f64(1.0 / rate)), ..rules() }
}

fn quick(mut call: Call<'_>) -> (f64, crate::policy::Outcome) {
    (about(0.002, &mut call), OK)
}

fn replicas(seed: u64, sidecars: usize, rules: &Rules) -> World {
    let mut world = World::with_replicas(seed, sidecars, rules, quick);
    world.server.backlog.end = 1_000_000;
    world
}

#[track_caller]
fn expect_rate(world: &World, rate: f64, during: Range<f64>) {
    let mut times: Vec<f64> = world.acked.values().copied().collect();
    times.sort_by(f64::total_cmp);
    let most = (0..times.len()).map(|first| times[first..].partition_point(|at| *at < times[first] + 0.999)).max();
    let mean = world.acked_in(during.clone()) as f64 / (during.end - during.start);
    assert!(
        mean >= 0.9 * rate && most <= Some((1.15 * rate) as usize),
        "{rate}: {mean} a second, and {most:?} at most"
    );
}

#[test]
fn the_rate_holds_for_any_number_of_sidecars() {
    for (rate, sidecars, batch, latency) in
        [(3.0, 5, 1, 1), (10.0, 1, 1, 1), (50.0, 20, 1, 5), (50.0, 2, 1, 20), (2000.0, 3, 8, 2)]
    {
        let mut world = replicas(0, sidecars, &Rules { batch, ..at_rate(rate) });
        world.latency = Duration::from_millis(latency);
        expect_rate(world.run_until(8.0), rate, 1.0..8.0);
    }
}

#[test]
fn the_rate_holds_while_sidecars_come_and_are_killed() {
    for seed in 0..4 {
        let mut world = replicas(seed, 3, &at_rate(50.0));
        for round in 1..6 {
            world.run_until(8.0 * f64::from(round)).sidecars.remove(0);
            world.add_sidecar(at_rate(50.0), quick);
        }
        expect_rate(world.run_until(48.0), 50.0, 1.0..48.0);
    }
}

#[test]
fn what_a_slow_sidecar_cannot_use_goes_to_the_others() {
    let mut world = replicas(0, 1, &at_rate(100.0));
    world.add_sidecar(Rules { concurrency: 1, ..at_rate(100.0) }, |_| (3.0, OK));
    world.add_sidecar(Rules { rate: Some(Duration::from_millis(200)), ..at_rate(100.0) }, quick);
    expect_rate(world.run_until(10.0), 100.0, 1.0..10.0);
}

#[test]
fn a_sidecar_that_is_cut_off_sends_nothing_and_the_others_go_on() {
    for cut_off in 0..2 {
        let mut world = replicas(0, 2, &at_rate(50.0));
        world.sidecars[cut_off].alone = 2.0..12.0;
        world.sidecars.swap(0, cut_off);
        expect_rate(world.run_until(16.0), 50.0, 3.0..16.0);
        assert!(world.sent(2.7..12.0).count() == 0 && world.sent(13.0..16.0).count() > 50);
    }
}

#[test]
fn permits_that_were_held_up_are_not_spent() {
    let mut world = replicas(0, 1, &at_rate(20.0));
    world.run_until(1.0);
    for _ in 0..8 {
        world.add_sidecar(at_rate(20.0), quick);
    }
    world.sidecars[1..].iter_mut().for_each(|sidecar| sidecar.stalled = 4.0..4.6);
    expect_rate(world.run_until(12.0), 20.0, 1.0..12.0);
}

#[test]
fn the_lowest_rate_counts_although_its_sidecar_seldom_asks() {
    let mut world = replicas(0, 1, &at_rate(50.0));
    world.run_until(1.0).add_sidecar(Rules { concurrency: 1, ..at_rate(10.0) }, |_| (4.0, OK));
    assert!((90..=101).contains(&world.run_until(12.0).acked_in(2.0..12.0)));
}

#[test]
fn retries_and_replays_count() {
    let mut world = World::with_replicas(0, 3, &at_rate(50.0), failing_if(|_, message| message % 3 == 0, ERROR));
    world.server.backlog.end = 10_000;
    world.server.replay_queue.end += 100;
    world.run_until(20.0);
    assert!((1..19).all(|at| (45..=57).contains(&world.requests_in(f64::from(at)..f64::from(at + 1)))));
}

#[test]
fn a_slow_rate_outlasts_its_leader_and_a_quiet_spell_costs_little() {
    let mut world = replicas(0, 2, &at_rate(0.1));
    world.run_until(3.0).sidecars.remove(0);
    assert_eq!(world.run_until(19.0).acked.len(), 2);

    let mut world = World::with_replicas(0, 2, &at_rate(50.0), quick);
    world.publish_until(30.0, 0.2);
    assert!(
        world.acked.len() == 6 && world.acked.iter().skip(1).all(|(message, at)| at - 5.0 * (*message as f64) < 0.1)
    );
}
