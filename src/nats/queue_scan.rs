//! Reads a work queue in order, by asking for messages. It allows no second consumer, so a `Scan` cannot.

use std::collections::VecDeque;

use futures_util::future::try_join_all;

use super::{BRIEFLY, Error, JetStream, Lookup, Stored, retry};

const WIDEST: usize = 128;
const MEMORY: usize = 4 << 20;

pub struct QueueScan {
    js: JetStream,
    stream: String,
    filter: String,
    next: u64,
    last: u64,
    /// How many sequences are asked for at once. It grows while they lie close together.
    width: usize,
    found: VecDeque<Stored>,
    are_small: bool,
}

impl QueueScan {
    pub fn new(js: &JetStream, stream: &str, filter: String, last: u64) -> Self {
        Self {
            js: js.clone(),
            stream: stream.to_owned(),
            filter,
            next: 1,
            last,
            width: 1,
            found: VecDeque::new(),
            are_small: true,
        }
    }

    pub fn starting_at(self, next: u64) -> Self {
        Self { next, ..self }
    }

    /// For a user's stream, whose messages may be too large to be read the quick way across a leaf node.
    pub fn of_any_size(self) -> Self {
        Self { are_small: false, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Stored>, Error> {
        if self.found.is_empty() && self.next <= self.last {
            let (js, stream, filter) = (&self.js, &self.stream, &self.filter);
            let are_small = self.are_small;
            let get = move |lookup| async move {
                if are_small { js.get_small(stream, lookup).await } else { js.get(stream, lookup).await }
            };
            let ask = |from| retry(BRIEFLY, move || get(Lookup::Next(filter, from)));
            let mut found: Vec<_> =
                try_join_all((self.next..=self.last).take(self.width).map(ask)).await?.into_iter().flatten().collect();
            found.sort_by_key(|stored| stored.sequence);
            found.dedup_by_key(|stored| stored.sequence);
            self.next = found.last().map_or(u64::MAX, |stored| stored.sequence + 1);
            let largest = found.iter().map(|stored| stored.message.size()).max().unwrap_or(0);
            self.width = (2 * found.len()).min(MEMORY / largest.max(1)).clamp(1, WIDEST);
            self.found.extend(found.into_iter().filter(|stored| stored.sequence <= self.last));
        }
        Ok(self.found.pop_front())
    }
}
