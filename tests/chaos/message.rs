//! Every message follows from the seed and its number, so anyone can tell what it should be.

pub const MAX_PAYLOAD: usize = 64 * 1024;
const DIGITS: usize = 10;
/// One message in eight has the same subject as the one this many numbers later. Any other has its own.
pub const SUBJECT_CYCLE: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Good,
    /// Fails its first attempt or two.
    Flaky,
    /// Rejected until it is replayed.
    Fixable,
    Rejected,
    /// Always 500, for its whole batch too.
    Broken,
}

pub struct Message {
    pub subject: String,
    pub headers: Vec<u8>,
    pub body: Vec<u8>,
}

fn rng(seed: u64, number: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// One in sixteen goes to the native worker's stream.
pub fn is_native(number: u64) -> bool {
    number.is_multiple_of(16)
}

pub fn shares_subject(number: u64) -> bool {
    number % 8 == 3
}

fn subject_key(number: u64) -> u64 {
    if shares_subject(number) { number % SUBJECT_CYCLE } else { number }
}

pub fn tenant(seed: u64, number: u64) -> u8 {
    rng(seed.rotate_left(32), subject_key(number)).u8(..8)
}

/// The second and the fourth token of its subject.
pub fn key(seed: u64, number: u64) -> (u8, u64) {
    (tenant(seed, number), subject_key(number) % 64)
}

pub fn kind(seed: u64, number: u64) -> Kind {
    match rng(seed, number).u32(..if is_native(number) { 200 } else { 1000 }) {
        0 => Kind::Broken,
        1..=4 => Kind::Rejected,
        5..=10 => Kind::Fixable,
        11..=25 => Kind::Flaky,
        _ => Kind::Good,
    }
}

pub fn number_of(body: &[u8]) -> Option<u64> {
    std::str::from_utf8(body.get(..DIGITS)?).ok()?.parse().ok()
}

pub fn make(seed: u64, number: u64) -> Message {
    let mut rng = rng(!seed, number);
    // Mostly those that die are odd, since it is their copies that must be exact.
    let odd = kind(seed, number) != Kind::Good || rng.u8(..) == 0;
    let shape = if odd { rng.u8(..40) } else { u8::MAX };
    let lines = match shape {
        0 => format!("Long: {}\r\n", "%é".repeat(4000)).into_bytes(),
        1..=6 => b"Tag: one\r\ntag:two\r\nTag:  three \r\nEmpty:\r\n".to_vec(),
        7..=12 => b"Latin: caf\xe9 100%\r\nOdd name\xff: x\r\n".to_vec(),
        13..=18 => format!("Nats-Msg-Id: {number}\r\nContent-Length: 1\r\nRedrive-Replays: 9\r\n").into_bytes(),
        _ => Vec::new(),
    };
    let headers = if lines.is_empty() { lines } else { [b"NATS/1.0\r\n", &lines[..], b"\r\n"].concat() };
    let mut body = format!("{number:0DIGITS$} order {:x}", rng.u64(..)).into_bytes();
    if odd && rng.bool() {
        body.extend(b"\0\xff\r\n");
    }
    if shape == 18 || shape == 19 {
        // So near the limit that its entry needs parts.
        let mut pattern = [0; 251];
        rng.fill(&mut pattern);
        body.extend_from_slice(&pattern.repeat(MAX_PAYLOAD / pattern.len() + 1));
        body.truncate(MAX_PAYLOAD - headers.len() - 200);
    }
    let subject = match tenant(seed, number) {
        tenant if is_native(number) => format!("native.{tenant}"),
        tenant => format!("orders.{tenant}.{}.{}", subject_key(number), key(seed, number).1),
    };
    Message { subject, headers, body }
}
