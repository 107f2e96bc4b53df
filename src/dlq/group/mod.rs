//! Failure groups: errors that differ only in ids, numbers, addresses and times are one.

mod telling;

use sha2::{Digest, Sha256};

use crate::policy::Reason;
pub use telling::telling_part;

const CALENDAR: &[&str] = &[
    "Mon",
    "Tue",
    "Wed",
    "Thu",
    "Fri",
    "Sat",
    "Sun",
    "Jan",
    "Feb",
    "Mar",
    "Apr",
    "May",
    "Jun",
    "Jul",
    "Aug",
    "Sep",
    "Oct",
    "Nov",
    "Dec",
    "AM",
    "PM",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
    "January",
    "February",
    "March",
    "April",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// A short name that is the same for all failures of one cause.
pub fn name(reason: Reason, status: Option<u16>, error: &str) -> String {
    let shape = format!("{} {} {}", reason.name(), status.unwrap_or(0), mask(&telling_part(error)));
    Sha256::digest(shape).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

/// The words that stay the same from one occurrence to the next.
fn mask(text: &str) -> String {
    let words =
        text.split(|c: char| !(c.is_alphanumeric() && c.is_ascii() || "_-.@+%".contains(c) || c.is_alphabetic()));
    let mut kept = String::new();
    for word in words.map(|word| word.trim_matches(['.', '-'])) {
        if !word.is_ascii() && !word.contains('@') {
            // Scripts without spaces run words and numbers together.
            kept.extend(word.chars().filter(|c| !c.is_ascii()));
        } else if !word.is_empty() && !varies(word) {
            kept.push_str(word);
            kept.push(' ');
        }
    }
    kept
}

fn varies(word: &str) -> bool {
    if word.ends_with("Error") || word.ends_with("Exception") {
        return false;
    }
    word.contains(|c: char| c.is_ascii_digit() || c == '@') || CALENDAR.contains(&word) || is_random(word)
}

/// An id that happens to have no digit: hexadecimal, or letters whose case changes as no name's does.
fn is_random(word: &str) -> bool {
    let last = word.rsplit(['_', '-', '.']).next().unwrap_or(word).as_bytes();
    let capitals = last.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let changes = last.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count();
    let prefixed = word.len() > last.len() && word.as_bytes()[word.len() - last.len() - 1] == b'_';
    (last.len() >= 4 && last.iter().all(u8::is_ascii_hexdigit) && !["dead", "face", "feed", "added"].contains(&word))
        || (last.len() >= 8 && changes >= 1 && (capitals * 3 >= last.len() || (prefixed && capitals >= 2)))
}
