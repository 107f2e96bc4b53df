//! An outage costs nothing, and a bad message still dies.

use std::ops::Range;
use std::time::Duration;

use super::world::*;
use crate::policy::{Outcome, Reason, Rules, State};

const OUTAGE: Range<f64> = 2.0..402.0;

/// `trouble` is the app's answer during the outage; without one it is down.
fn an_outage_costs_nothing(trouble: Option<(f64, Outcome)>, has_health_check: bool) {
    each(|seed, rules| {
        for (max_deliver, concurrency) in [Some(1), Some(3), None].into_iter().flat_map(|max| [(max, 2), (max, 64)]) {
            let case = format!("max_deliver {max_deliver:?}, concurrency {concurrency}");
            let timeout = Duration::from_secs(10);
            let rules = Rules { concurrency, has_health_check, timeout, ..rules.clone() };
            let mut world = World::new(seed, u64::MAX, rules, move |mut call| match trouble {
                Some(trouble) if OUTAGE.contains(&call.at) => trouble,
                _ => (about(0.1, &mut call), OK),
            });
            world.server.max_deliver = max_deliver;
            if trouble.is_none() || has_health_check {
                world.sidecars[0].down = OUTAGE;
            }
            let hangs = trouble.is_some_and(|(took, _)| took == FOR_EVER);
            let back = OUTAGE.end + if hangs { timeout.as_secs_f64() } else { 0.0 };
            world.run_until(back + 6.0);
            assert_eq!(world.dead(), NOBODY, "{case}");
            let (_, probes) = world.busiest_second(OUTAGE.start + if hangs { 30.0 } else { 2.0 }..OUTAGE.end);
            assert!(probes <= 11, "{case}: {probes} requests in a second");
            let resumed = world.acked.values().filter(|at| **at > OUTAGE.end).fold(f64::MAX, |a, b| a.min(*b)) - back;
            assert!(resumed < 2.0, "{case}: resumed after {resumed}s");
            assert_eq!(world.sidecars[0].dispatcher.limit(), concurrency, "{case}");
            println!("  {case}: {probes} requests a second at most, resumed after {resumed:.2}s");

            world.server.backlog = 0..0;
            world.run_until(back + 800.0);
            assert_eq!(world.acked.len(), world.server.deliveries.len(), "{case}");
        }
    });
}

#[test]
fn an_app_that_is_gone_costs_nothing() {
    an_outage_costs_nothing(None, false);
}

#[test]
fn an_app_that_answers_503_costs_nothing() {
    an_outage_costs_nothing(Some((0.001, NOT_NOW)), false);
}

#[test]
fn an_app_that_answers_500_costs_nothing() {
    an_outage_costs_nothing(Some((0.001, ERROR)), false);
}

#[test]
fn an_app_that_hangs_costs_nothing() {
    an_outage_costs_nothing(Some((FOR_EVER, OK)), false);
}

#[test]
fn an_app_that_fails_its_health_check_costs_nothing() {
    an_outage_costs_nothing(Some((0.001, ERROR)), true);
}

#[test]
fn running_requests_finish_when_the_health_check_fails() {
    let mut world = World::new(0, 100, Rules { has_health_check: true, ..rules() }, |_| (3.0, OK));
    world.sidecars[0].down = 0.5..FOR_EVER;
    world.run_until(60.0);
    assert_eq!((world.sent(0.0..60.0).count(), world.acked.len()), (4, 4));
}

#[test]
fn a_run_of_bad_messages_does_not_pass_for_an_outage() {
    each(|seed, rules| {
        for max_deliver in [Some(1), Some(3), None] {
            let mut world = World::new(seed, 1200, rules.clone(), failing_if(|_, message| message < 200, ERROR));
            world.server.max_deliver = max_deliver;
            world.run_until(400.0);
            let done = world.acked.values().fold(0.0, |a: f64, b| a.max(*b));
            println!("  max_deliver {max_deliver:?}: the good ones were done after {done:.1}s");
            assert_eq!(world.acked_in(0.0..30.0), 1000);
            assert_eq!(world.dead(), Vec::from_iter(0..200));
        }
    });
}

#[test]
fn a_few_bad_messages_alone_die_after_their_attempts() {
    each(|seed, rules| {
        let mut world = World::new(seed, 3, rules, failing_if(|_, _| true, ERROR));
        world.run_until(200.0);
        assert_eq!(world.dead(), [0, 1, 2]);
        assert!(
            world
                .dead
                .values()
                .all(|(at, reason, attempts)| *at > 156.0 && (*reason, *attempts) == (Reason::Failed, 5))
        );
        assert_eq!(world.sent(0.0..200.0).filter(|sent| sent.messages.len() == 1).count(), 15);
    });
}

#[test]
fn failures_count_again_when_the_grace_is_spent() {
    each(|seed, rules| {
        let mut world = World::new(seed, 100, rules, failing_if(|_, _| true, ERROR));
        assert_eq!(world.run_until(600.0).dead(), NOBODY);
        assert_eq!(world.run_until(900.0).dead().len(), 100);
        assert!(world.sidecars[0].dispatcher.grace_is_spent());
    });
}

#[test]
fn a_message_that_crashes_the_app_dies_alone() {
    each(|seed, rules| {
        // A supervisor that keeps the socket open hides the restart.
        for (max_deliver, restart) in [(Some(1), 1.0), (None, 1.0), (Some(1), 0.0), (None, 0.0)] {
            let rules = Rules { concurrency: 16, ..rules.clone() };
            let mut world = World::new(seed, 1000, rules, failing_if(|_, message| message == 500, Outcome::Lost));
            (world.server.max_deliver, world.loss) = (max_deliver, Loss::Crash(restart));
            world.run_until(400.0);
            assert_eq!((world.dead(), world.acked.len()), (vec![500], 999));
            assert_eq!(world.dead[&500].1, Reason::Crashed);
        }
    });
}

#[test]
fn messages_that_a_crash_keeps_in_step_do_not_die_together() {
    each(|seed, rules| {
        // The first crash leaves one request unharmed, so it passes for three connections that broke alone.
        let mut world = World::new(seed, 4, Rules { batch: 1, ..rules }, |call| match call.messages[0] {
            0 => (0.1, OK),
            message if message == 3 || call.at < 0.2 => (0.05, Outcome::Lost),
            _ => (0.1, OK),
        });
        (world.server.max_deliver, world.loss) = (Some(1), Loss::Drop);
        world.run_until(0.2);
        world.loss = Loss::Crash(0.0);
        world.run_until(400.0);
        assert_eq!((world.dead(), world.acked.len()), (vec![3], 3));
    });
}

#[test]
fn a_message_that_alone_gets_503_slows_nobody_and_dies() {
    each(|seed, rules| {
        let pace = |bad| {
            let rules = Rules { concurrency: 16, backoff: vec![Duration::from_secs(1)], ..rules.clone() };
            let mut world = World::new(seed, u64::MAX, rules, move |mut call| {
                (about(0.1, &mut call), if call.messages.contains(&bad) { NOT_NOW } else { OK })
            });
            world.run_until(30.0);
            (world.acked.len() as f64, world.dead())
        };
        let ((with, dead), (without, _)) = (pace(300), pace(u64::MAX));
        println!("  the others kept {:.1}% of their pace", 100.0 * with / without);
        assert!(with >= 0.95 * without);
        assert_eq!(dead, [300]);
    });
}

#[test]
fn a_healthy_sidecar_takes_over_from_one_whose_app_is_down() {
    each(|seed, rules| {
        for trouble in [None, Some(ERROR), Some(NOT_NOW)] {
            let mut world = World::new(seed, u64::MAX, rules.clone(), move |mut call| {
                (about(0.2, &mut call), trouble.filter(|_| call.at > 2.0).unwrap_or(OK))
            });
            world.sidecars[0].down = if trouble.is_none() { 2.0..FOR_EVER } else { 0.0..0.0 };
            world.add_sidecar(Rules { concurrency: 8, ..rules.clone() }, |mut call| (about(0.2, &mut call), OK));
            let pulled = world.run_until(3.0).server.backlog.start;
            world.run_until(32.0);
            assert_eq!((world.acked.range(..pulled).count() as u64, world.dead()), (pulled, vec![]), "{trouble:?}");
            assert_eq!(world.run_until(300.0).dead(), NOBODY, "{trouble:?}");
        }
    });
}

#[test]
fn a_consumer_that_keeps_up_loses_nothing_to_an_outage() {
    each(|seed, rules| {
        let mut world = World::new(seed, 0, rules, |call| (0.001, if call.at < 20.0 { ERROR } else { OK }));
        world.server.max_deliver = Some(1);
        for message in 1..=60 {
            world.server.backlog.end = message;
            world.run_until(0.5 * message as f64);
        }
        assert_eq!((world.dead(), world.acked.len()), (vec![], 60));
    });
}

#[test]
fn an_app_that_hangs_from_the_start_is_soon_seen_to_fail() {
    let mut world = World::new(0, 200, rules(), |_| (FOR_EVER, OK));
    assert_eq!(world.run_until(70.0).sidecars[0].dispatcher.state(), State::Failing);
}

#[test]
fn a_pause_that_the_app_asks_for_is_a_state() {
    let mut world = World::new(0, 200, rules(), |_| (0.001, Outcome::NotNow { after: Some(Duration::from_secs(300)) }));
    assert_eq!(world.run_until(1.0).sidecars[0].dispatcher.state(), State::Busy);
}

#[test]
fn a_retry_after_of_zero_does_not_hurry_the_attempts() {
    let mut world = World::new(0, 3, rules(), |call| {
        (0.001, if call.at < 4.0 { Outcome::Failed { after: Some(Duration::ZERO) } } else { OK })
    });
    assert_eq!(world.run_until(10.0).acked.len(), 3);
}
