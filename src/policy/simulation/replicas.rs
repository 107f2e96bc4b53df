//! Many sidecars judge as one would.

use std::time::Duration;

use super::world::*;
use crate::policy::Rules;

#[test]
fn an_outage_that_no_sidecar_sees_much_of_costs_nothing() {
    each(|seed, rules| {
        for (sidecars, answer) in [(20, ERROR), (50, ERROR), (20, NOT_NOW)] {
            let rules = Rules { backoff: [100, 500, 1000, 2000].map(Duration::from_millis).into(), ..rules.clone() };
            let app = failing_if(|at, _| (5.0..65.0).contains(&at), answer);
            let mut world = World::with_replicas(seed, sidecars, &rules, app);
            world.publish_until(65.0, 10.0).run_until(80.0);
            let rate = world.requests_in(25.0..65.0) as f64 / 40.0;
            println!("  {sidecars} sidecars, {answer:?}: {rate:.1} requests a second");
            assert_eq!((world.dead(), world.acked.len()), (vec![], 650));
            assert!(rate < 12.0);
        }
    });
}

#[test]
fn a_bad_message_dies_among_many_sidecars() {
    each(|seed, rules| {
        for (answer, rate) in [(ERROR, 0.01), (ERROR, 10.0), (NOT_NOW, 10.0)] {
            let mut world = World::with_replicas(seed, 20, &rules, failing_if(|_, message| message == 0, answer));
            assert_eq!(world.publish_until(300.0, rate).dead(), [0], "{answer:?} {rate}");
        }
    });
}

#[test]
fn handing_over_spends_no_attempt() {
    for answer in [ERROR, NOT_NOW] {
        let mut world = World::new(0, 2000, rules(), failing_if(|_, _| true, answer));
        let mut failed = std::collections::BTreeSet::new();
        world.run_until(2.0).add_sidecar(rules(), move |call| {
            (0.01, if call.messages[0] % 2 == 0 && failed.insert(call.messages[0]) { ERROR } else { OK })
        });
        world.server.max_deliver = Some(2);
        world.run_until(60.0);
        assert!(world.dead.is_empty() && world.acked.len() >= 1999, "{answer:?}: {}", world.acked.len());
    }
}

#[test]
fn a_short_outage_that_meets_only_redeliveries_kills_nothing() {
    each(|seed, rules| {
        let rules = Rules { backoff: vec![Duration::from_millis(30)], ..rules };
        let mut world = World::new(seed, 1, rules, failing_if(|at, _| (1.0..1.8).contains(&at), ERROR));
        world.run_until(1.0).server.deliveries.extend((1..=8).map(|message| (message, 1)));
        world.server.backlog.end += 8;
        world.run_until(1.8).server.backlog.end += 1;
        assert_eq!((world.run_until(5.0).dead(), world.acked.len()), (vec![], 10));
    });
}
