//! A 207 answers each message of a batch by itself.

use std::time::Duration;

use super::world::*;
use crate::policy::{Outcome, Reason, Rules, State};

/// An app that gets batches of 32, and answers each message, given the time and its number.
fn world(messages: u64, answer: impl Fn(f64, u64) -> Outcome + 'static) -> World {
    World::new(0, messages, Rules { batch: 32, ..rules() }, move |mut call| {
        call.each.extend(call.messages.iter().map(|message| answer(call.at, *message)));
        (about(0.01, &mut call), OK)
    })
}

#[test]
fn each_message_gets_its_own_fate_and_no_other_is_sent_twice() {
    let mut world = world(1000, |_, message| match message % 50 {
        7 => Outcome::Rejected,
        9 => ERROR,
        _ => OK,
    });
    world.run_until(300.0);
    for message in 0..1000 {
        let death = world.dead.get(&message).map(|(_, reason, attempts)| (*reason, *attempts));
        let expected = match message % 50 {
            7 => (1, false, Some((Reason::Rejected, 1))),
            9 => (5, false, Some((Reason::Failed, 5))),
            _ => (1, true, None),
        };
        assert_eq!((world.sends_of(message).len(), world.acked.contains_key(&message), death), expected, "{message}");
    }
}

#[test]
fn failures_beside_a_success_are_no_outage() {
    let mut world = world(3200, |_, message| if message % 32 == 0 { OK } else { ERROR });
    assert_eq!(world.run_until(0.5).acked.len(), 100);
    assert_eq!(world.sidecars[0].dispatcher.state(), State::Healthy);
}

#[test]
fn failing_every_message_by_name_is_an_outage() {
    let mut world = world(1000, |at, _| if at < 300.0 { ERROR } else { OK });
    assert_eq!(world.run_until(5.0).sidecars[0].dispatcher.state(), State::Failing);
    world.run_until(310.0);
    assert_eq!((world.dead(), world.acked.len()), (vec![], 1000));
}

#[test]
fn a_message_that_is_told_to_wait_does_so_alone_and_at_no_cost() {
    let wait = Outcome::NotNow { after: Some(Duration::from_secs(7)) };
    let mut world = world(100, move |at, message| if message == 40 && at < 1.0 { wait } else { OK });
    assert_eq!(world.run_until(1.0).acked.len(), 99);
    let sends = world.run_until(10.0).sends_of(40);
    assert!(sends.len() == 2 && sends[1] - sends[0] >= 7.0, "{sends:?}");
    assert_eq!((world.acked.len(), world.server.deliveries[&40]), (100, 1));
}
