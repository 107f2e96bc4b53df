//! A seeded mutation fuzzer. Its targets are the `fuzz` modules beside the parsers.
//!
//! `cargo test` gives each a moment, always from the same seed. `make fuzz` sets `FUZZ_SECONDS` and `FUZZ_SEED`.

mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Inputs that were accepted are mutated further, up to this many.
const KEPT: usize = 512;

/// Feeds `check` the valid `samples`, and then mutations of them. It asserts what must hold, and tells
/// whether the parser accepted the input. `words` are the format's own tokens.
pub fn run(name: &str, samples: &[impl AsRef<[u8]>], words: &[&str], mut check: impl FnMut(&[u8]) -> bool) {
    let seed = setting("FUZZ_SEED").unwrap_or(1);
    let time = setting("FUZZ_SECONDS").map_or(Duration::from_millis(200), Duration::from_secs);
    let mut accepts = |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| check(input)))
            .unwrap_or_else(|_| panic!("{name} failed with FUZZ_SEED={seed} on b\"{}\"", input.escape_ascii()))
    };
    let mut pool: Vec<Vec<u8>> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &pool {
        assert!(accepts(sample), "{name} refuses its sample b\"{}\"", sample.escape_ascii());
    }
    let (mut random, started) = (fastrand::Rng::with_seed(seed), Instant::now());
    let (mut inputs, mut accepted) = (0u64, 0u64);
    while started.elapsed() < time {
        let among = if random.bool() { samples.len() } else { pool.len() };
        let mut input = pool[random.usize(..among)].clone();
        for _ in 0..1 << random.u8(..3) {
            let other = &pool[random.usize(..pool.len())];
            mutate::once(&mut random, &mut input, other, words);
        }
        inputs += 1;
        if accepts(&input) {
            accepted += 1;
            if pool.len() < samples.len() + KEPT {
                pool.push(input);
            } else {
                pool[samples.len() + random.usize(..KEPT)] = input;
            }
        }
    }
    println!("{name}: {inputs} inputs, {accepted} accepted, FUZZ_SEED={seed}");
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
