//! Isolation by key: one tenant's trouble, beside others that are well.

use std::time::Duration;

use super::world::*;
use crate::policy::{KeyRules, Outcome, Rules, State};

const RATE: f64 = 200.0;

/// One tenant in five has `trouble` from the 2nd second until the 100th.
fn tenants(sidecars: usize, rules: &Rules, trouble: (f64, Outcome)) -> World {
    let mut world = World::with_replicas(0, sidecars, rules, move |mut call| match call.messages[0] % 5 {
        0 if (2.0..100.0).contains(&call.at) => trouble,
        _ => (about(0.02, &mut call), OK),
    });
    world.server.key_of = Some(|message| message % 5);
    world.server.max_ack_pending = Some(1000);
    world
}

fn longest_wait_of_others(world: &World) -> f64 {
    let others = world.acked.iter().filter(|(message, _)| *message % 5 != 0);
    others.map(|(message, at)| at - *message as f64 / RATE).fold(0.0, f64::max)
}

fn calls_of_the_tenant(world: &World, during: std::ops::Range<f64>) -> usize {
    world.sent(during).filter(|sent| sent.messages[0] % 5 == 0).count()
}

#[test]
fn one_tenants_trouble_costs_the_others_nothing_and_it_no_attempt() {
    let throttled = Outcome::NotNow { after: Some(Duration::from_secs(20)) };
    for (trouble, batch) in [
        ((FOR_EVER, OK), 1),
        ((0.001, ERROR), 1),
        ((0.001, NOT_NOW), 1),
        ((0.001, throttled), 1),
        ((FOR_EVER, OK), 8),
        ((0.001, ERROR), 8),
    ] {
        let mut world = tenants(1, &Rules { batch, timeout: Duration::from_secs(20), ..rules() }, trouble);
        world.server.max_attempts = Some(1);
        world.publish_until(90.0, RATE);
        let (state, held) = (world.sidecars[0].dispatcher.state(), world.sidecars[0].dispatcher.held());
        world.publish_until(110.0, RATE).run_until(170.0);
        let (wait, calls) = (longest_wait_of_others(&world), calls_of_the_tenant(&world, 30.0..100.0));
        println!(
            "{trouble:?}, batch {batch}: the others waited {wait:.2} s at most; {calls} calls in 70 s; {held} held"
        );
        assert_eq!((state, world.dead(), world.acked.len()), (State::Healthy, vec![], 22_000));
        assert!(wait < 0.5 && calls < 40 && held < 600);
    }
}

#[test]
fn replays_of_a_failing_tenant_do_not_put_off_its_live_messages() {
    let mut world = World::new(
        0,
        0,
        rules(),
        failing_if(|at, message| at < 100.0 && (message >= FIRST_REPLAY || message % 5 == 0), ERROR),
    );
    world.server.key_of = Some(|message| if message >= FIRST_REPLAY { 0 } else { message % 5 });
    world.replays_fail_as_before = false;
    world.publish_until(10.0, 20.0).server.replay_queue.end += 100;
    world.publish_until(100.0, 20.0).run_until(145.0);
    assert_eq!(world.acked.range(..FIRST_REPLAY).count(), 2000);
}

#[test]
fn a_retry_after_of_zero_cuts_the_limit_as_none_does() {
    let refused = |after| {
        let mut world = World::new(0, 20_000, rules(), move |call| match call.busy {
            ..8 => (0.02, OK),
            _ => (0.001, Outcome::NotNow { after }),
        });
        world.server.key_of = Some(|message| message % 50);
        world.run_until(5.0).sent(0.0..5.0).filter(|sent| sent.outcome != OK).count()
    };
    assert_eq!(refused(Some(Duration::ZERO)), refused(None));
}

#[test]
fn sidecars_that_each_see_few_of_its_failures_share_them() {
    let mut world = tenants(20, &rules(), (0.001, ERROR));
    world.server.max_attempts = Some(1);
    world.publish_until(30.0, 20.0).run_until(200.0);
    assert_eq!((world.dead(), world.acked.len()), (vec![], 600));
}

#[test]
fn a_backlog_of_a_hanging_tenant_does_not_keep_the_others_out() {
    let mut world = tenants(1, &rules(), (FOR_EVER, OK));
    world.publish_until(3.0, RATE).server.backlog.end += 20_000;
    world.run_until(20.0);
    assert_eq!(world.acked.keys().filter(|message| *message % 5 != 0).count(), 20_600 / 5 * 4);
}

#[test]
fn tenants_that_hang_from_the_start_do_not_keep_the_others_out() {
    let rules = Rules { timeout: Duration::from_secs(8), ..rules() };
    let mut world = World::new(0, 100, rules, |call| (if call.messages[0] % 100 < 20 { FOR_EVER } else { 0.02 }, OK));
    world.server.key_of = Some(|message| message % 100);
    assert_eq!(world.run_until(1.0).acked.len(), 80);
}

#[test]
fn a_tenant_that_is_alone_at_first_leaves_room_for_the_others() {
    let throttled = Outcome::NotNow { after: Some(Duration::from_secs(30)) };
    for (trouble, burst) in
        [((FOR_EVER, OK), 200), ((0.001, throttled), 200), ((2.0, OK), 3000), ((0.001, ERROR), 3000)]
    {
        let mut world = World::new(0, 1000, rules(), move |call| match call.messages[0] {
            1000..4000 => trouble,
            _ => (0.02, OK),
        });
        world.server.key_of = Some(|message| if (1000..4000).contains(&message) { 9 } else { message % 4 });
        world.server.max_ack_pending = Some(1000);
        world.run_until(30.0).server.backlog = 4000 - burst..4000;
        world.run_until(35.0).server.backlog.end += 8;
        let done = world.run_until(37.1).acked.range(4000..).count();
        assert_eq!((done, world.dead()), (8, vec![]), "{trouble:?}");
    }
}

#[test]
fn a_refused_backlog_at_the_start_is_soon_passed() {
    let mut world = World::new(0, 5001, rules(), failing_if(|_, message| message < 5000, NOT_NOW));
    world.server.key_of = Some(|message| message / 5000);
    world.server.max_ack_pending = Some(1000);
    assert!(world.run_until(2.0).acked.contains_key(&5000));
}

#[test]
fn an_old_bad_message_does_not_use_up_its_keys_grace() {
    let is_bad = |at, message| message == 0 || (message % 2 == 0 && at < 65.0);
    let mut world =
        World::new(0, 2, Rules { outage_grace: Duration::from_secs(15), ..rules() }, failing_if(is_bad, ERROR));
    world.server.key_of = Some(|message| message % 2);
    world.server.max_attempts = Some(1);
    world.run_until(60.0).publish_until(65.0, 20.0).run_until(120.0);
    assert_eq!((world.dead(), world.acked.len()), (vec![0], 101));
}

#[test]
fn hanging_tenants_leave_a_probe_for_one_that_has_recovered() {
    let mut world =
        World::new(0, 0, Rules { timeout: Duration::from_secs(20), ..rules() }, |call| match call.messages[0] % 50 {
            0..20 => (FOR_EVER, OK),
            20 if (45.0..47.0).contains(&call.at) => (0.01, ERROR),
            _ => (0.01, OK),
        });
    world.server.key_of = Some(|message| message % 50);
    world.publish_until(50.0, 200.0);
    assert!(world.acked.contains_key(&9820));
}

#[test]
fn a_bad_message_dies_as_usual_in_a_healthy_key_and_in_its_own() {
    for key_of in [|message| message % 5, |message| message] as [fn(u64) -> u64; 2] {
        each(|seed, rules| {
            let mut world = World::new(seed, 0, rules, failing_if(|_, message| message % 101 == 7, ERROR));
            world.server.key_of = Some(key_of);
            world.publish_until(5.0, RATE).run_until(200.0);
            assert_eq!(world.dead(), Vec::from_iter((7..1000).step_by(101)));
            assert!(world.dead.values().all(|(_, _, attempts)| *attempts == 5) && world.acked.len() == 990);
        });
    }
}

#[test]
fn a_tenant_that_fails_for_good_dies_after_the_grace() {
    let mut world = World::new(
        0,
        0,
        Rules { outage_grace: Duration::from_secs(20), ..rules() },
        failing_if(|_, message| message % 5 == 0, ERROR),
    );
    world.server.key_of = Some(|message| message % 5);
    world.publish_until(10.0, 20.0).run_until(400.0);
    assert_eq!((world.dead.len(), world.acked.len()), (40, 160));
}

#[test]
fn a_total_outage_is_still_the_apps() {
    for key_of in [|_| 0, |message| message % 5, |message| message] as [fn(u64) -> u64; 3] {
        for trouble in [ERROR, NOT_NOW, Outcome::NotNow { after: Some(Duration::from_secs(5)) }] {
            let mut world = World::new(0, 0, rules(), failing_if(|at, _| (2.0..60.0).contains(&at), trouble));
            world.server.key_of = Some(key_of);
            let state = world.publish_until(50.0, 50.0).sidecars[0].dispatcher.state();
            world.publish_until(70.0, 50.0).run_until(200.0);
            println!("{trouble:?}: {state:?}, {} requests", world.requests_in(5.0..60.0));
            assert_eq!((world.dead(), world.acked.len()), (vec![], 3500));
            assert!(state != State::Healthy && world.requests_in(5.0..60.0) < 600);
        }
    }
}

#[test]
fn keys_take_turns_and_one_alone_has_every_slot() {
    let mut world = World::new(0, 3000, rules(), |_| (0.1, OK));
    world.server.key_of = Some(|message| u64::from((2000..2010).contains(&message)));
    world.server.max_ack_pending = Some(20_000);
    world.run_until(10.0);
    assert!(world.acked[&2009] < 1.0, "{}", world.acked[&2009]);

    let mut world = World::new(0, 10_000, rules(), |_| (0.1, OK));
    world.server.key_of = Some(|_| 0);
    world.server.max_ack_pending = Some(1000);
    world.run_until(10.0);
    assert!(world.acked_in(2.0..10.0) >= 8 * 630 && world.server.moved.is_empty(), "{}", world.acked_in(2.0..10.0));
}

#[test]
fn a_keys_limits_hold_it_and_no_other() {
    let by_rate = KeyRules { rate: Some(Duration::from_millis(50)), ..KeyRules::default() };
    for keys in [by_rate, KeyRules { concurrency: Some(2), ..KeyRules::default() }] {
        let mut world = World::new(0, 2100, Rules { keys, ..rules() }, |_| (0.1, OK));
        world.server.key_of = Some(|message| if message < 2000 { 0 } else { message });
        world.server.max_ack_pending = Some(1000);
        world.run_until(110.0);
        let each_second =
            (0..110).map(|at| world.acked.range(..2000).filter(|(_, acked)| **acked as u32 == at).count());
        assert!(each_second.max() <= Some(21) && world.acked.len() == 2100, "{keys:?}: {}", world.acked.len());
        assert!(world.acked[&2099] < 2.0, "{keys:?}: {}", world.acked[&2099]);
    }
}

#[test]
fn an_app_with_few_workers_is_kept_busy_whatever_the_keys() {
    for key_of in [|_| 0, |message| message % 20] as [fn(u64) -> u64; 2] {
        let mut world = World::new(0, 100_000, rules(), |mut call| match call.busy {
            8.. => (0.001, NOT_NOW),
            _ => (about(0.05, &mut call), OK),
        });
        world.server.key_of = Some(key_of);
        world.server.max_ack_pending = Some(1000);
        let done = world.run_until(40.0).acked_in(10.0..40.0);
        assert!(done > 30 * 150 && world.dead.is_empty(), "{done}");
    }
}
