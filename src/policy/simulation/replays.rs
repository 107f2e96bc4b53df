//! A replay gets one attempt, says nothing of the app, and can be taken back.

use std::time::Duration;

use super::world::*;
use crate::policy::{Outcome, Reason, Rules, State};

#[test]
fn replays_that_fail_again_die_at_once_and_are_no_outage() {
    each(|seed, rules| {
        let mut world = World::new(seed, 0, rules, |_| (0.01, ERROR));
        world.server.replay_queue.end += 100;
        world.run_until(0.9);
        assert_eq!((world.dead.len(), world.sidecars[0].dispatcher.state()), (100, State::Healthy));
        assert!(world.dead.values().all(|(_, reason, attempts)| (*reason, *attempts) == (Reason::Failed, 1)));
    });
}

#[test]
fn a_replay_waits_out_an_outage() {
    each(|seed, rules| {
        for trouble in [Outcome::Unreachable, NOT_NOW, ERROR] {
            let handler = move |call: Call<'_>| (0.01, if call.at < 60.0 { trouble } else { OK });
            let mut world = World::new(seed, 1000, rules.clone(), handler);
            world.run_until(5.0).server.replay_queue.end += 50;
            world.run_until(70.0);
            assert_eq!((world.dead(), world.acked.range(FIRST_REPLAY..).count()), (vec![], 50), "{trouble:?}");
        }
    });
}

#[test]
fn a_replay_amid_traffic_outlasts_an_outage_that_looks_like_its_death() {
    each(|seed, rules| {
        let mut world = World::new(seed, 100_000, rules, failing_if(|at, _| (2.0..4.0).contains(&at), ERROR));
        world.run_until(1.95).server.replay_queue.end += 2000;
        world.run_until(8.0);
        assert_eq!((world.dead(), world.acked.range(FIRST_REPLAY..).count()), (vec![], 2000));
    });
}

#[test]
fn a_replay_that_a_new_sidecar_sends_first_outlasts_such_an_outage_too() {
    each(|seed, rules| {
        let handler = |call: Call<'_>| match call.at < 5.0 {
            true => (if call.messages[0] >= FIRST_REPLAY { 0.001 } else { 0.02 }, ERROR),
            false => (0.01, OK),
        };
        let mut world = World::new(seed, 1000, rules, handler);
        world.server.replay_queue.end += 1;
        world.run_until(20.0);
        assert_eq!((world.dead(), world.acked.len()), (vec![], 1001));
    });
}

#[test]
fn replays_outlast_an_outage_whose_other_messages_could_not_be_pulled() {
    for backlog in [0, 100_000] {
        let mut world = World::new(0, backlog, rules(), |call| match call.messages {
            [first] if *first >= FIRST_REPLAY && call.at < 3.0 => (0.5, ERROR),
            _ => (0.01, OK),
        });
        world.run_until(1.0).server.replay_queue.end += 4;
        (world.cut_off, world.replays_fail_as_before) = (1.1..8.0, false);
        world.run_until(10.0);
        assert_eq!((world.dead(), world.acked.range(FIRST_REPLAY..).count()), (vec![], 4));
    }
}

#[test]
fn a_cancelled_replay_is_never_sent_but_one_in_flight_finishes() {
    // The first is told to wait, the second is in flight, and the rate holds the third back.
    let rules = Rules { rate: Some(Duration::from_secs(1)), ..rules() };
    let mut world = World::new(0, 0, rules, |call| match call.messages {
        [FIRST_REPLAY] => (0.01, Outcome::NotNow { after: Some(Duration::from_secs(5)) }),
        _ => (3.0, OK),
    });
    world.server.replay_queue.end += 3;
    assert_eq!(world.run_until(1.5).sidecars[0].dispatcher.held(), 3);
    world.cancel_replays();
    // Live messages must not be stuck behind what was cancelled.
    world.server.backlog.end = 2;
    world.run_until(30.0);
    let sent: Vec<u64> = world.sent(0.0..30.0).flat_map(|sent| sent.messages.clone()).collect();
    assert_eq!(sent, [FIRST_REPLAY, FIRST_REPLAY + 1, 0, 1]);
    assert_eq!(Vec::from_iter(world.acked.keys().copied()), [0, 1, FIRST_REPLAY + 1]);
    let dispatcher = &world.sidecars[0].dispatcher;
    assert_eq!((dispatcher.held(), dispatcher.bytes(), world.dead()), (0, 0, vec![]));
}

#[test]
fn replays_that_all_fail_for_a_new_cause_are_an_outage() {
    each(|seed, rules| {
        let mut world = World::new(seed, 0, rules, failing_if(|at, _| at < 60.0, ERROR));
        world.replays_fail_as_before = false;
        world.server.replay_queue.end += 300;
        world.run_until(70.0);
        assert_eq!((world.dead(), world.acked.len()), (vec![], 300));
    });
}
