//! How much to run, and in which order.

use std::num::NonZeroU64;

use anyhow::{Context, Result};

pub struct Plan {
    pub rounds: u64,
    sizes: Vec<u64>,
}

impl Plan {
    pub fn from_env() -> Result<Self> {
        let mut sizes = numbers("SIZES")?;
        sizes.sort_unstable();
        sizes.dedup();
        Ok(Self { rounds: numbers("ROUNDS")?.first().copied().unwrap_or(5), sizes })
    }

    /// Smallest first.
    pub fn sizes_or(&self, default: &[u64]) -> Vec<u64> {
        if self.sizes.is_empty() { default.to_vec() } else { self.sizes.clone() }
    }

    /// For a part that has one size: the largest.
    pub fn size_or(&self, default: u64) -> u64 {
        self.sizes.last().copied().unwrap_or(default)
    }

    /// Each contender once a round, with another going first each time, so that drift favours none.
    pub fn turns<T: Copy>(&self, contenders: &[T]) -> Vec<T> {
        let round = |round| contenders.iter().copied().cycle().skip(round).take(contenders.len());
        (0..self.rounds as usize).flat_map(round).collect()
    }
}

fn numbers(name: &str) -> Result<Vec<u64>> {
    let text = std::env::var(name).unwrap_or_default();
    let numbers = text.split_terminator(',').map(|number| number.trim().parse().map(NonZeroU64::get));
    numbers.collect::<Result<_, _>>().with_context(|| format!("{name} takes whole numbers above 0, not {text}"))
}
