//! One random change to an input.

use fastrand::Rng;

const LONGEST: usize = 8192;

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

pub fn once(random: &mut Rng, input: &mut Vec<u8>, other: &[u8], words: &[&str]) {
    let span = |random: &mut Rng, length: usize| {
        let (start, max) = (random.usize(..=length), 1 << random.u8(..8));
        start..length.min(start + random.usize(..=max))
    };
    let pick = |random: &mut Rng, list: &[&str]| random.choice(list).map_or(Vec::new(), |word| word.as_bytes().into());
    let here = span(random, input.len());
    let at = here.start;
    let (gone, new) = match random.u8(..12) {
        0 if at < input.len() => (at..at + 1, vec![input[at] ^ (1 << random.u8(..8))]),
        0 | 1 => (at..at, vec![random.u8(..)]),
        2 => (here, Vec::new()),
        3 => (at..input.len(), Vec::new()),
        4 => (here, other[span(random, other.len())].to_vec()),
        5 => (at..input.len(), other[random.usize(..=other.len())..].to_vec()),
        6 => (at..at, input[here].repeat(1 << random.u8(..9))),
        7 => (at..at, pick(random, TOKENS)),
        8 => (at..at, pick(random, words)),
        9 => (run_of(input, at, u8::is_ascii_alphanumeric), pick(random, words)),
        _ => (run_of(input, at, u8::is_ascii_digit), pick(random, NUMBERS)),
    };
    input.splice(gone, new);
    input.truncate(LONGEST);
}

/// The next run of such bytes.
fn run_of(input: &[u8], from: usize, such: fn(&u8) -> bool) -> std::ops::Range<usize> {
    let start = from + input[from..].iter().take_while(|byte| !such(byte)).count();
    start..start + input[start..].iter().take_while(|byte| such(byte)).count()
}
