//! Trouble that hits some messages costs them no attempt, and the others no time.

use std::time::Duration;

use super::world::*;
use crate::policy::{Outcome, Reason, Rules, State};

const FOR_A_MINUTE: Outcome = Outcome::NotNow { after: Some(Duration::from_secs(60)) };

fn short_backoff(rules: Rules) -> Rules {
    Rules { backoff: [100, 500, 1000, 2000].map(Duration::from_millis).into(), ..rules }
}

#[test]
fn a_tenant_that_gets_503_loses_nothing_and_delays_nobody() {
    each(|seed, rules| {
        for (share, sidecars) in [(0.01, 1), (0.1, 1), (0.5, 1), (0.1, 10), (0.5, 10)] {
            let app = failing_if(move |at, message| (2.0..42.0).contains(&at) && is_among(share, message), NOT_NOW);
            let mut world = World::with_replicas(seed, sidecars, &short_backoff(rules.clone()), app);
            world.publish_until(42.0, 100.0).run_until(60.0);
            let others = (1700..4200).filter(|message| !is_among(share, *message));
            let longest = others.map(|message| world.acked[&message] - message as f64 / 100.0).fold(0.0, f64::max);
            println!("  a share of {share}, {sidecars} sidecars: after 15 s the others waited {longest:.2}s at most");
            assert_eq!((world.dead(), world.acked.len()), (vec![], 4200), "{share} {sidecars}");
            assert!(longest < 1.0, "{share} {sidecars}");
        }
    });
}

/// A `burst` of refused messages comes at 2 s, and then `rate` a second, of which a `share` are refused.
/// Gives the longest that another message waited: of all, and of those published after 25 s more.
fn others_longest_waits(batch: usize, answer: Outcome, burst: u64, share: f64, rate: f64) -> [f64; 2] {
    let is_refused = move |message| message >= 200 && (message < 200 + burst || is_among(share, message));
    let app = failing_if(move |_, message| is_refused(message), answer);
    let mut world = World::new(0, 200, Rules { batch, ..rules() }, app);
    world.server.max_ack_pending = Some(1000);
    world.run_until(2.0).server.backlog.end += burst;
    world.publish_until(122.0, rate).run_until(150.0);
    let waits = [0, (25.0 * rate) as u64].map(|skipped| {
        let others = (200 + burst + skipped..world.server.backlog.end).filter(|message| !is_refused(*message));
        others.map(|message| world.acked[&message] - 2.0 - (message - 200 - burst) as f64 / rate).fold(0.0, f64::max)
    });
    println!("  batch {batch}, {answer:?}, a burst of {burst}, {share} of {rate} a second: waits of {waits:.1?}");
    waits
}

#[test]
fn a_refused_burst_is_crossed_once() {
    for (batch, answer) in [1, 50].into_iter().flat_map(|batch| [(batch, NOT_NOW), (batch, FOR_A_MINUTE)]) {
        for (burst, rate) in [(30, 20.0), (500, 1.0), (500, 20.0), (3000, 20.0)] {
            let [at_first, later] = others_longest_waits(batch, answer, burst, 0.0, rate);
            assert!(at_first < 25.0 && later < 0.1);
        }
    }
}

#[test]
fn a_refused_tenant_is_soon_told_from_an_overload() {
    for (batch, answer) in [1, 50].into_iter().flat_map(|batch| [(batch, NOT_NOW), (batch, FOR_A_MINUTE)]) {
        for (share, rate) in [(0.1, 100.0), (0.5, 100.0), (0.9, 20.0)] {
            let [at_first, later] = others_longest_waits(batch, answer, 0, share, rate);
            assert!(at_first < if answer == NOT_NOW { 2.0 } else { 11.0 } && later < 0.1);
        }
    }
}

#[test]
fn a_tenants_trouble_that_spreads_to_all_is_probed_gently() {
    each(|seed, rules| {
        let app = failing_if(|at, message| at > 20.0 || is_among(0.5, message), NOT_NOW);
        let mut world = World::new(seed, 0, rules, app);
        assert!(world.publish_until(60.0, 100.0).busiest_second(23.0..60.0).1 <= 11);
    });
}

#[test]
fn a_tenants_pauses_grow_as_the_backoff_does() {
    each(|seed, rules| {
        let mut world = World::new(seed, 0, rules, failing_if(|_, message| message % 10 == 0, NOT_NOW));
        let sends = world.publish_until(400.0, 20.0).sends_of(400);
        assert!(sends.len() <= 9 && sends[sends.len() - 1] - sends[sends.len() - 2] >= 120.0, "{sends:?}");
        assert_eq!(world.dead(), NOBODY);
    });
}

#[test]
fn a_tenants_retry_after_holds_only_its_own_messages() {
    each(|seed, rules| {
        for (share, first) in [(0.1, 200), (0.5, 200), (0.1, 0), (0.5, 0)] {
            let wait = Outcome::NotNow { after: Some(Duration::from_secs(60)) };
            let app = failing_if(move |at, message| at < 50.0 && message >= first && is_among(share, message), wait);
            let mut world = World::new(seed, 5000, rules.clone(), app);
            let done = world.run_until(50.0).acked.values().copied().fold(0.0, f64::max);
            println!("  a share of {share}: the others were done after {done:.1}s");
            assert_eq!(
                world.acked.len(),
                (0..5000).filter(|message| *message < first || !is_among(share, *message)).count()
            );
            assert!(done < 25.0);
            assert_eq!(world.run_until(100.0).acked.len(), 5000);
        }
    });
}

#[test]
fn messages_that_fail_with_500_die_whatever_their_share() {
    each(|seed, rules| {
        for share in [0.1, 0.5, 0.9] {
            let app = failing_if(move |_, message| is_among(share, message), ERROR);
            let mut world = World::new(seed, 0, short_backoff(rules.clone()), app);
            world.publish_until(60.0, 50.0);
            let old = Vec::from_iter((0..1500).filter(|message| is_among(share, *message)));
            assert_eq!(Vec::from_iter(world.dead.range(..1500).map(|(message, _)| *message)), old, "{share}");
        }
    });
}

#[test]
fn an_app_that_fails_every_other_second_kills_nothing() {
    each(|seed, rules| {
        for (rate, sidecars) in [(5.0, 1), (100.0, 1), (5.0, 4), (20.0, 20)] {
            let rules = Rules { backoff: vec![Duration::from_millis(1800)], ..rules.clone() };
            let app = failing_if(|at, _| at < 62.0 && at as u64 % 2 == 1, ERROR);
            let mut world = World::with_replicas(seed, sidecars, &rules, app);
            world.server.max_deliver = Some(3);
            world.publish_until(60.0, rate).run_until(90.0);
            assert_eq!((world.dead(), world.acked.len()), (vec![], 60 * rate as usize), "{rate} {sidecars}");
        }
    });
}

#[test]
fn dropped_connections_stall_nobody_and_their_messages_die() {
    each(|seed, rules| {
        let run = |answer| {
            let app = failing_if(|_, message| message >= 300 && is_among(0.05, message), answer);
            let mut world = World::new(seed, 6000, Rules { concurrency: 16, ..rules.clone() }, app);
            world.loss = Loss::Drop;
            world.run_until(400.0);
            (world.acked.values().copied().fold(0.0, f64::max), world.dead(), world.dead.pop_first().unwrap().1.1)
        };
        let (drops, errors) = (run(Outcome::Lost), run(ERROR));
        println!("  the good ones were done after {:.1}s; with 500, {:.1}s", drops.0, errors.0);
        assert!(drops.0 < 1.3 * errors.0 + 1.0);
        assert_eq!((drops.1, drops.2), (errors.1, Reason::Crashed));
    });
}

#[test]
fn the_reject_limit_makes_an_outage_of_a_bad_deploy() {
    each(|seed, rules| {
        let app = failing_if(|at, message| at < 60.0 && message >= 200, Outcome::Rejected);
        let mut world = World::new(seed, 20_000, Rules { reject_limit: 500, ..rules }, app);
        let dispatcher = &world.run_until(59.0).sidecars[0].dispatcher;
        assert_eq!((dispatcher.state(), dispatcher.rejects_everything()), (State::Failing, true));
        world.run_until(100.0);
        assert!((499..600).contains(&world.dead.len()), "{}", world.dead.len());
        assert_eq!(world.dead.len() + world.acked.len(), 20_000);
    });
}
