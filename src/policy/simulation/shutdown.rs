//! A sidecar that stops leaves every message to the next.

use std::time::Duration;

use super::world::*;
use crate::policy::Outcome;

#[test]
fn a_wait_goes_on_at_the_server_and_the_rest_come_at_once() {
    let wait = Outcome::NotNow { after: Some(Duration::from_secs(20)) };
    let mut world =
        World::new(0, 3, rules(), move |call| if call.messages == [0] { (0.01, wait) } else { (FOR_EVER, OK) });
    world.run_until(5.0).stop_sidecar();
    world.add_sidecar(rules(), |_| (0.01, OK));
    world.run_until(30.0);
    assert_eq!(Vec::from_iter(world.acked.values().map(|at| at.round())), [20.0, 5.0, 5.0]);
}

#[test]
fn a_final_delivery_is_requeued_without_its_unfinished_attempt() {
    let mut world = World::new(0, 1, rules(), |call| if call.at < 1.0 { (0.01, ERROR) } else { (FOR_EVER, OK) });
    world.server.max_deliver = Some(2);
    world.run_until(5.0).stop_sidecar();
    assert_eq!(Vec::from_iter(world.requeued), [(0, 1)]);
}
