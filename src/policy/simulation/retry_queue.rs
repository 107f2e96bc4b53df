//! A message moves when waiting in the consumer would cost something, and only then.

use std::time::Duration;

use super::world::*;
use crate::policy::{Reason, Rules};

#[test]
fn a_short_wait_with_room_to_spare_moves_nothing() {
    let mut world = World::new(0, 5000, rules(), failing_if(|at, message| at < 20.0 && message % 100 == 50, ERROR));
    world.server.max_ack_pending = Some(1000);
    world.run_until(60.0);
    assert_eq!((world.acked.len(), world.server.moved.len()), (5000, 0));
}

#[test]
fn long_waits_do_not_fill_max_ack_pending() {
    for (sidecars, batch) in [(1, 1), (1, 8), (10, 1)] {
        let rules = Rules { backoff: vec![Duration::from_secs(50)], batch, ..rules() };
        let mut world = World::with_replicas(0, sidecars, &rules, failing_if(|_, message| message % 5 == 0, ERROR));
        (world.server.max_ack_pending, world.server.backlog.end) = (Some(100), 5000);
        assert_eq!(world.run_until(20.0).acked.len(), 4000, "{sidecars} {batch}");
        assert_eq!(world.run_until(300.0).dead.len(), 1000);
        assert!(world.dead.values().all(|(at, _, attempts)| *at > 200.0 && *attempts == 5));
    }
}

#[test]
fn a_backoff_of_days_keeps_its_steps_and_its_count() {
    let steps = [3600, 86_400, 3 * 86_400, 60].map(Duration::from_secs);
    let mut world = World::new(0, 1, Rules { backoff: steps.into(), ..rules() }, failing_if(|_, _| true, ERROR));
    let sends = world.run_until(6.0 * 86_400.0).sends_of(0);
    assert_eq!((sends.len(), world.dead[&0].2, world.server.deliveries[&0]), (5, 5, 1));
    for (pair, step) in sends.windows(2).zip(steps) {
        assert!((1.0..1.2).contains(&((pair[1] - pair[0]) / step.as_secs_f64())), "{sends:?}");
    }
}

#[test]
fn max_ack_pending_1_keeps_the_order() {
    let rules = Rules { backoff: vec![Duration::from_secs(100)], ..rules() };
    let mut world = World::new(0, 5, rules, failing_if(|at, message| at < 50.0 && message == 1, ERROR));
    world.server.max_ack_pending = Some(1);
    world.run_until(200.0);
    assert!(world.acked.len() == 5 && world.acked.values().is_sorted() && world.server.moved.is_empty());
}

#[test]
fn a_long_run_of_bad_messages_is_soon_crossed() {
    for (length, batch) in [(500, 1), (5000, 1), (5000, 8)] {
        let app = failing_if(move |_, message| message < length, ERROR);
        let mut world = World::new(0, length + 1000, Rules { batch, ..rules() }, app);
        world.server.max_ack_pending = Some(1000);
        let done = world.run_until(400.0).acked.values().copied().fold(0.0, f64::max);
        println!("  {length} bad ones, batch {batch}: the good ones were done after {done:.1}s");
        assert!(done < 30.0);
        assert_eq!((world.acked.len(), world.dead()), (1000, Vec::from_iter(0..length)));
    }
}

#[test]
fn an_outage_does_not_move_the_whole_backlog() {
    let mut world = World::new(0, 1_000_000, rules(), failing_if(|_, _| true, ERROR));
    let moved = world.run_until(300.0).server.moved.len();
    println!("  {moved} moved in 300 s");
    assert!(moved < 15_000);
}

#[test]
fn a_removed_message_may_finish_but_is_not_sent_again() {
    let mut world = World::new(1, 3, rules(), |call| match call.messages {
        [0] => (1.0, OK),
        [1] => (1.0, ERROR),
        _ => (0.01, NOT_NOW),
    });
    world.run_until(0.05);
    (0..3).for_each(|message| world.remove(message));
    world.run_until(60.0);
    let deaths = Vec::from_iter(world.dead.values().map(|(_, reason, attempts)| (*reason, *attempts)));
    assert_eq!((world.requests_in(0.0..60.0), world.acked.len()), (3, 1));
    assert_eq!(deaths, [(Reason::Terminated, 1), (Reason::Terminated, 0)]);
}

#[test]
fn an_outage_stops_pulling_ahead_once_the_stream_removes_messages() {
    let mut world = World::new(0, 100_000, rules(), failing_if(|_, _| true, NOT_NOW));
    let pulled = world.run_until(3.0).server.backlog.start;
    world.remove(pulled - 1);
    assert!(world.run_until(63.0).server.backlog.start <= pulled + 60);
}

#[test]
fn a_restart_does_not_multiply_the_calls() {
    for (seed, wait) in [(0, 70), (0, 4), (1, 4)] {
        let rules = Rules { backoff: vec![Duration::from_secs(wait)], ..rules() };
        let app = failing_if(|_, message| message % 2 == 1, ERROR);
        let mut world = World::new(seed, 0, rules.clone(), app.clone());
        world.publish_until(2.4, 10.0).run_until(3.5).stop_sidecar();
        world.add_sidecar(rules, app);
        let sends = world.run_until(900.0).sends_of(1);
        assert!(sends.windows(2).all(|pair| pair[1] - pair[0] >= wait as f64), "{sends:?}");
        assert_eq!(world.dead.len(), 12);
        assert!(wait < 70 || sends.len() == 4, "{sends:?}");
    }
}
