//! The latest of a consumer's sequences that something happened to, in bounded memory.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::message::Time;

/// Each word stands for 64 sequences, so two generations hold from 14,000 to 1,800,000 messages.
const WORDS: usize = 14_000;
/// After a restart, each server of a cluster gives the time at which it created its own replica of the consumer.
pub const AMONG_REPLICAS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SequenceSet {
    generations: [FxHashMap<u64, u64>; 2],
    /// When the consumer was created whose sequences these are.
    created: Time,
}

impl SequenceSet {
    pub fn insert(&mut self, sequence: u64, created: Time) {
        if !self.is_of(created) {
            *self = Self { created, ..Self::default() };
        }
        if self.generations[0].len() >= WORDS {
            self.generations.swap(0, 1);
            self.generations[0].clear();
        }
        *self.generations[0].entry(sequence / 64).or_default() |= 1 << (sequence % 64);
    }

    pub fn contains(&self, sequence: u64, created: Time) -> bool {
        let mut words = self.generations.iter().filter_map(|words| words.get(&(sequence / 64)));
        self.is_of(created) && words.any(|word| word >> (sequence % 64) & 1 == 1)
    }

    fn is_of(&self, created: Time) -> bool {
        created <= self.created + AMONG_REPLICAS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_the_newest() {
        let (mut set, last, created) = (SequenceSet::default(), 100 * 3 * WORDS as u64, Time::now());
        (0..=last).step_by(100).for_each(|sequence| set.insert(sequence, created));
        assert!(set.generations.iter().all(|words| words.len() <= WORDS));
        assert_eq!(
            [0, last - 100 * WORDS as u64, last - 1, last].map(|one| set.contains(one, created)),
            [false, true, false, true]
        );
    }

    #[test]
    fn it_outlasts_a_change_of_leader_but_not_of_consumer() {
        let (mut set, created) = (SequenceSet::default(), Time::now());
        let (of_a_replica, anew) = (created + Duration::from_millis(3), created + Duration::from_secs(60));
        set.insert(1, created);
        set.insert(2, of_a_replica);
        assert!(set.contains(1, of_a_replica) && set.contains(2, created) && !set.contains(1, anew));
        set.insert(3, anew);
        assert!(!set.contains(1, anew) && set.contains(3, anew));
    }
}
