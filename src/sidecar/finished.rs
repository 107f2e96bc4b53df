//! The sequences that the sidecar has acknowledged lately.
//!
//! If the stream's limits removed one of them just before, the server reports it as terminated, and it is not.

use rustc_hash::FxHashMap;

/// Each word stands for 64 sequences, so two generations hold from 14,000 to 1,800,000 messages.
const WORDS: usize = 14_000;

#[derive(Default)]
pub struct Finished([FxHashMap<u64, u64>; 2]);

impl Finished {
    pub fn insert(&mut self, sequence: u64) {
        if self.0[0].len() >= WORDS {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        *self.0[0].entry(sequence / 64).or_default() |= 1 << (sequence % 64);
    }

    pub fn contains(&self, sequence: u64) -> bool {
        self.0.iter().filter_map(|words| words.get(&(sequence / 64))).any(|word| word >> (sequence % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_the_newest() {
        let (mut finished, last) = (Finished::default(), 100 * 3 * WORDS as u64);
        (0..=last).step_by(100).for_each(|sequence| finished.insert(sequence));
        assert!(finished.0.iter().all(|words| words.len() <= WORDS));
        assert_eq!(
            [0, last - 100 * WORDS as u64, last - 1, last].map(|one| finished.contains(one)),
            [false, true, false, true]
        );
    }
}
