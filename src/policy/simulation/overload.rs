//! The app gets as much as it can take, and little more.

use std::time::Duration;

use super::world::*;
use crate::policy::{Outcome, Rules};

/// Of the requests in the first minute: how many were accepted, and the share that was refused.
fn accepted_and_refused(world: &mut World) -> (f64, f64) {
    world.run_until(60.0);
    let count = |outcome| world.sent(0.0..60.0).filter(|sent| sent.outcome == outcome).count() as f64;
    assert_eq!(world.dead(), NOBODY);
    (count(OK), count(NOT_NOW) / (count(OK) + count(NOT_NOW)))
}

fn expect_capacity(used: f64, refused: f64) {
    println!("  {:.1}% of capacity, {:.1}% refused", 100.0 * used, 100.0 * refused);
    assert!(used >= 0.9 && refused < 0.05);
}

#[test]
fn an_app_with_eight_workers_is_kept_full() {
    each(|seed, rules| {
        for time in [0.02, 0.2] {
            let mut world = World::new(seed, u64::MAX, rules.clone(), move |mut call| match call.busy {
                0..8 => (about(time, &mut call), OK),
                _ => (0.0005, NOT_NOW),
            });
            let (accepted, refused) = accepted_and_refused(&mut world);
            expect_capacity(accepted / (60.0 * 8.0 / time), refused);
        }
    });
}

#[test]
fn an_app_that_takes_fifty_a_second_gets_them() {
    each(|seed, rules| {
        for (burst, time) in [(1.0, 0.002), (5.0, 0.002), (50.0, 0.002), (10.0, 0.1)] {
            let (mut tokens, mut last): (f64, f64) = (burst, 0.0);
            let mut world = World::new(seed, u64::MAX, rules.clone(), move |mut call| {
                tokens = (tokens + 50.0 * (call.at - std::mem::replace(&mut last, call.at))).min(burst);
                if tokens < 1.0 {
                    return (0.0005, NOT_NOW);
                }
                tokens -= 1.0;
                (about(time, &mut call), OK)
            });
            let (accepted, refused) = accepted_and_refused(&mut world);
            print!("  a bucket of {burst}:");
            expect_capacity(accepted / 3000.0, refused);
        }
    });
}

#[test]
fn an_app_that_takes_only_a_few_a_second_is_not_flooded() {
    for (rate, after) in [2.0, 5.0, 50.0].into_iter().flat_map(|rate| [(rate, None), (rate, Some(1))]) {
        let (mut tokens, mut last): (f64, f64) = (rate, 0.0);
        let mut world = World::new(0, u64::MAX, rules(), move |mut call| {
            tokens = (tokens + rate * (call.at - std::mem::replace(&mut last, call.at))).min(rate);
            if tokens < 1.0 {
                return (0.0005, Outcome::NotNow { after: after.map(Duration::from_secs) });
            }
            tokens -= 1.0;
            (about(0.002, &mut call), OK)
        });
        let (accepted, requests) = (world.run_until(120.0).acked.len(), world.requests_in(0.0..120.0));
        println!("  {rate} a second, Retry-After {after:?}: {accepted} of {requests} requests accepted");
        assert!(world.dead().is_empty() && accepted as f64 >= 120.0 * rate && requests < 2 * accepted);
    }
}

#[test]
fn an_app_that_counts_fifty_in_each_second_gets_them() {
    each(|seed, rules| {
        let mut taken = [0; 61];
        let mut world = World::new(seed, u64::MAX, rules, move |mut call| {
            taken[call.at as usize] += 1;
            if taken[call.at as usize] > 50 { (0.0005, NOT_NOW) } else { (about(0.002, &mut call), OK) }
        });
        let (accepted, refused) = accepted_and_refused(&mut world);
        expect_capacity(accepted / 3000.0, refused);
    });
}

/// These apps have no limit of their own, so the best fixed limit keeps all 64 slots in use.
fn expect_slots_in_use(world: &mut World) {
    let used =
        world.run_until(60.0).sent(0.0..60.0).map(|sent| sent.took.min(60.0 - sent.at)).sum::<f64>() / (64.0 * 60.0);
    println!("  {:.1}% of the best fixed limit", 100.0 * used);
    assert!(used >= 0.9);
}

#[test]
fn some_failing_messages_leave_the_limit_alone() {
    each(|seed, rules| {
        expect_slots_in_use(&mut World::new(seed, u64::MAX, rules, move |mut call| {
            let bad = call.messages.iter().any(|message| fastrand::Rng::with_seed(seed ^ message).u8(..20) == 0);
            (about(0.1, &mut call), if bad { ERROR } else { OK })
        }));
    });
}

#[test]
fn mixed_handler_times_leave_the_limit_alone() {
    each(|seed, rules| {
        for slow in [0.1, 0.5] {
            let handler = move |call: Call<'_>| (if call.random.f64() < slow { 2.0 } else { 0.005 }, OK);
            expect_slots_in_use(&mut World::new(seed, u64::MAX, rules.clone(), handler));
        }
    });
}

#[test]
fn a_tenfold_slowdown_brings_the_limit_down() {
    each(|seed, rules| {
        for max_deliver in [Some(1), Some(3), None] {
            // Four workers and a queue. They also finish requests that the sidecar has given up on.
            let mut free_at = [0.0f64; 4];
            let rules = Rules { timeout: Duration::from_secs(5), ..rules.clone() };
            let mut world = World::new(seed, u64::MAX, rules, move |mut call| {
                free_at.sort_by(f64::total_cmp);
                free_at[0] = free_at[0].max(call.at) + about(if call.at < 10.0 { 0.1 } else { 1.0 }, &mut call);
                (free_at[0] - call.at, OK)
            });
            world.server.max_deliver = max_deliver;
            assert_eq!(world.run_until(10.0).sidecars[0].dispatcher.limit(), 64);
            let limit = world.run_until(300.0).sidecars[0].dispatcher.limit();
            let used = world.sent(100.0..290.0).filter(|sent| sent.outcome == OK).count() as f64 / (190.0 * 4.0);
            println!("  max_deliver {max_deliver:?}: limit {limit}, {:.1}% of capacity", 100.0 * used);
            assert_eq!(world.dead(), NOBODY);
            assert!(limit < 20 && used > 0.9);
        }
    });
}

#[test]
fn retry_after_is_obeyed() {
    each(|seed, rules| {
        let after = Some(Duration::from_secs(7));
        for (answer, messages) in
            [(Outcome::NotNow { after }, 1), (Outcome::Failed { after }, 1), (Outcome::NotNow { after }, 500)]
        {
            let mut world =
                World::new(seed, messages, rules.clone(), move |call| (0.001, if call.at < 1.0 { answer } else { OK }));
            world.run_until(10.0);
            assert_eq!((world.sent(1.0..7.0).count(), world.acked.len() as u64), (0, messages));
        }
    });
}

#[test]
fn a_fixed_rate_is_kept_from_the_first_second() {
    each(|seed, rules| {
        let rules = Rules { rate: Some(Duration::from_millis(10)), ..rules };
        let mut world = World::new(seed, u64::MAX, rules, |mut call| (about(0.05, &mut call), OK));
        let (max, _) = world.run_until(30.0).busiest_second(0.0..30.0);
        println!("  {max} in a second at most, {:.1} on average", world.acked.len() as f64 / 30.0);
        assert!(max <= 110 && world.acked.len() >= 95 * 30);
    });
}

#[test]
fn a_rare_503_leaves_the_limit_alone() {
    each(|seed, rules| {
        let handler =
            |mut call: Call<'_>| (about(0.1, &mut call), if call.random.u8(..200) == 0 { NOT_NOW } else { OK });
        expect_slots_in_use(&mut World::new(seed, u64::MAX, rules, handler));
    });
}

#[test]
fn a_share_of_messages_that_always_get_503_does_not_slow_the_rest() {
    for every in [4, 10, 20] {
        let mut world = World::new(0, u64::MAX, Rules { concurrency: 16, ..rules() }, move |mut call| {
            if call.messages[0] % every == 0 { (0.001, NOT_NOW) } else { (about(0.05, &mut call), OK) }
        });
        let used = world.run_until(40.0).acked_in(20.0..40.0) as f64 / (20.0 * 16.0 / 0.05);
        println!("  one in {every}: {:.1}% of capacity", 100.0 * used);
        assert!(used > 0.8);
    }
}

#[test]
fn an_app_with_one_worker_gets_a_limit_that_it_can_meet() {
    for (time, timeout) in [(0.45, 1), (0.3, 1), (3.0, 10), (20.0, 60)] {
        // It also finishes requests that the sidecar has given up on.
        let mut free_at = 0.0f64;
        let rules = Rules { timeout: Duration::from_secs(timeout), ..rules() };
        let mut world = World::new(0, u64::MAX, rules, move |call| {
            free_at = free_at.max(call.at) + time;
            (free_at - call.at, OK)
        });
        let used = world.run_until(1000.0 * time).acked.len() as f64 / 1000.0;
        println!("  {time}s a message, a timeout of {timeout}s: {:.1}% of capacity", 100.0 * used);
        assert_eq!(world.dead(), NOBODY);
        assert!(used > 0.8);
    }
}

#[test]
fn jobs_of_minutes_soon_fill_every_slot() {
    for timeout in [200, 600] {
        let rules = Rules { timeout: Duration::from_secs(timeout), ..rules() };
        let mut world = World::new(0, u64::MAX, rules, |mut call| (about(120.0, &mut call), OK));
        assert_eq!(world.run_until(10.0).sidecars[0].dispatcher.in_flight(), 64);
        assert_eq!(world.run_until(1000.0).sidecars[0].dispatcher.in_flight(), 64);
    }
}
