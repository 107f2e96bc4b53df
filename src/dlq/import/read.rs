//! From the bytes of an export to batches that can be written at once.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

use anyhow::Context;

use super::parse::parse;
use super::split::Splitter;
use crate::message::Message;
use crate::store::Record;
use crate::util::text;

/// A batch ends with the entry that reaches either bound.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

pub struct Item {
    pub line: u64,
    pub record: Record,
    pub message: Message,
}

/// Hands over batches, in none of which two entries share a subject, until `take` returns false.
/// All that comes before an error is handed over first.
pub fn batches(input: impl Read, mut take: impl FnMut(Vec<Item>) -> bool) -> anyhow::Result<()> {
    let mut splitter = Splitter::new(BufReader::with_capacity(64 << 10, text::decode(input)));
    let (mut batch, mut subjects, mut bytes) = (Vec::new(), HashSet::new(), 0);
    loop {
        let item = match next(&mut splitter).with_context(|| format!("line {}", splitter.start())) {
            Ok(Some(item)) => item,
            end => {
                take(batch);
                return end.map(drop);
            }
        };
        let subject = item.record.subject_end();
        if batch.len() >= BATCH || bytes >= BATCH_BYTES || subjects.contains(&subject) {
            if !take(std::mem::take(&mut batch)) {
                return Ok(());
            }
            subjects.clear();
            bytes = 0;
        }
        subjects.insert(subject);
        bytes += item.message.size() + item.record.error.len();
        batch.push(item);
    }
}

fn next(splitter: &mut Splitter<impl BufRead>) -> anyhow::Result<Option<Item>> {
    let Some(object) = splitter.next()? else { return Ok(None) };
    let (record, message) = parse(&object)?;
    Ok(Some(Item { line: splitter.start(), record, message }))
}
