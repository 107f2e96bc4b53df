//! Runs proptest on edits of valid input. Its targets are the `fuzz` modules beside the parsers.
//!
//! `cargo test` gives each one round, always from the same seed. `make fuzz` sets `FUZZ_SECONDS` and `FUZZ_SEED`.

mod edits;

use std::cell::Cell;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestError, TestRunner};

const CASES_PER_ROUND: u32 = 1000;

/// The same cases at every run, and no file of failures in the source tree.
pub fn seeded(seed: u64, cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        // The default one is slower than most of the parsers, in a debug build.
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Feeds `check` the valid `samples`, and then edits of them. It asserts what must hold, and tells
/// whether the parser accepted the input. `words` are the format's own tokens.
pub fn run(name: &str, samples: &[impl AsRef<[u8]>], words: &[&str], check: impl Fn(&[u8]) -> bool) {
    for sample in samples.iter().map(AsRef::as_ref) {
        assert!(check(sample), "{name} refuses its sample b\"{}\"", sample.escape_ascii());
    }
    let (inputs, accepted) = (edits::edited(samples, words), Cell::new(0u64));
    let first_seed = variable("FUZZ_SEED").unwrap_or(1);
    let deadline = Instant::now() + Duration::from_secs(variable("FUZZ_SECONDS").unwrap_or(0));
    let (mut seed, mut cases) = (first_seed, 0);
    while cases == 0 || Instant::now() < deadline {
        let mut runner = TestRunner::new(seeded(seed, CASES_PER_ROUND));
        let outcome = runner.run(&inputs, |input| {
            accepted.set(accepted.get() + u64::from(check(&input)));
            Ok(())
        });
        // Each round has its own seed, so a late failure is repeated without the rounds before it.
        if let Err(TestError::Fail(why, input)) = outcome {
            panic!("{name} failed with FUZZ_SEED={seed} on b\"{}\": {why}", input.escape_ascii());
        }
        outcome.unwrap();
        (seed, cases) = (runner.rng().next_u64(), cases + u64::from(CASES_PER_ROUND));
    }
    println!("{name}: {cases} inputs, {} accepted, FUZZ_SEED={first_seed}", accepted.get());
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
