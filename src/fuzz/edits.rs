//! The strategy: a valid sample with a few edits. Random bytes would not get past a parser's first check.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, Select, select};

const MAX_INPUT_BYTES: usize = 8192;

#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "1", "-1", "-0", "+1", "007", "255", "256", "9999", "65535", "65536", "2147483648", "4294967295",
    "4294967296", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "18446744073709551615",
    "18446744073709551616", "340282366920938463463374607431768211456", "0.5", "1e308", "1e-320", "1e999", "NaN", "inf",
];
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\r\n", "\n", "\r", "\t", " ", "\0", "\x1b", ".", "*", ">", ":", ",", "\"", "'", "\\", "{", "}", "[", "]", "%", "%0A",
    "%FF", "/", "@", "=", "null", "true", "\\u0000", "\\ud800", "\\n", "é", "İ", "💥", "\u{a0}", "\u{2028}", "\u{feff}",
];

#[derive(Clone, Debug)]
enum Edit {
    FlipBit(u8),
    /// Replaces so many bytes.
    Replace(usize, Vec<u8>),
    /// Replaces the next run of such bytes.
    ReplaceRun(fn(&u8) -> bool, Vec<u8>),
    /// So many bytes, so many times.
    Repeat(usize, usize),
}

pub fn edited(samples: &[impl AsRef<[u8]>], words: &[&str]) -> impl Strategy<Value = Vec<u8>> {
    let position = || any::<Index>().no_shrink();
    let length = || prop_oneof![1..4usize, 4..16usize, 16..128usize];
    let piece = (one_of(samples), position(), length())
        .prop_map(|(sample, at, length)| sample[span(&sample, at.index(sample.len() + 1), length)].to_vec());
    let edit = prop_oneof![
        1 => (0..8u8).prop_map(Edit::FlipBit),
        3 => prop_oneof![vec(any::<u8>(), 1), one_of(TOKENS), one_of(words)].prop_map(|new| Edit::Replace(0, new)),
        2 => prop_oneof![length(), Just(MAX_INPUT_BYTES)].prop_map(|length| Edit::Replace(length, Vec::new())),
        2 => (prop_oneof![Just(0), length()], piece).prop_map(|(length, new)| Edit::Replace(length, new)),
        1 => one_of(words).prop_map(|word| Edit::ReplaceRun(u8::is_ascii_alphanumeric, word)),
        2 => one_of(NUMBERS).prop_map(|number| Edit::ReplaceRun(u8::is_ascii_digit, number)),
        1 => (length(), 0..10u8).prop_map(|(length, power)| Edit::Repeat(length, 1 << power)),
    ];
    // Few edits leave more inputs valid, and most assertions are about those.
    let edit = (position(), edit).boxed();
    let edits = prop_oneof![2 => vec(edit.clone(), 1..=2), 1 => vec(edit, 1..=6)];
    (one_of(samples), edits).prop_map(|(sample, edits)| edits.into_iter().fold(sample, apply))
}

fn one_of(choices: &[impl AsRef<[u8]>]) -> Select<Vec<u8>> {
    select(choices.iter().map(|choice| choice.as_ref().to_vec()).collect::<Vec<_>>())
}

fn span(input: &[u8], at: usize, length: usize) -> Range<usize> {
    at..input.len().min(at + length)
}

fn apply(mut input: Vec<u8>, (at, edit): (Index, Edit)) -> Vec<u8> {
    let at = at.index(input.len() + 1);
    let (old, new) = match edit {
        Edit::FlipBit(bit) => (span(&input, at, 1), vec![input.get(at).unwrap_or(&0) ^ (1 << bit)]),
        Edit::Replace(length, new) => (span(&input, at, length), new),
        Edit::ReplaceRun(such, new) => {
            let start = at + input[at..].iter().take_while(|byte| !such(byte)).count();
            (span(&input, start, input[start..].iter().take_while(|byte| such(byte)).count()), new)
        }
        Edit::Repeat(length, times) => (at..at, input[span(&input, at, length)].repeat(times)),
    };
    input.splice(old, new);
    input.truncate(MAX_INPUT_BYTES);
    input
}
