//! Headers for async-nats, with those that steer the server first.
//!
//! An entry starts with its `Nats-*` headers: servers before 2.11 take the first match of a name anywhere
//! in the block, and readers look there to see what the write expected. But async-nats sends headers in
//! the order of a randomly seeded hash map. So seeds are tried until one gives that order, and it is kept.

use std::cell::RefCell;

use async_nats::{HeaderMap, HeaderName, HeaderValue};

use crate::message::Headers;

/// With two such headers among twenty, one seed in 380 is right.
const MAX_SEEDS: usize = 100_000;

thread_local! {
    /// Its clones have its seed.
    static EMPTY: RefCell<HeaderMap> = RefCell::default();
}

/// `None` if a header is not one that async-nats sends.
pub(super) fn header_map(headers: &Headers) -> Option<HeaderMap> {
    let parse =
        |(name, value)| Some((str::from_utf8(name).ok()?.parse().ok()?, str::from_utf8(value).ok()?.parse().ok()?));
    let first = || headers.fields().map(|(name, _)| name).take_while(|name| name.starts_with(b"Nats-"));
    EMPTY.with_borrow_mut(|empty| {
        for _ in 0..MAX_SEEDS {
            let mut map = empty.clone();
            for field in headers.fields() {
                let (name, value): (HeaderName, HeaderValue) = parse(field)?;
                map.append(name, value);
            }
            if first().zip(map.iter()).all(|(wanted, (name, _))| wanted == AsRef::<[u8]>::as_ref(name)) {
                return Some(map);
            }
            *empty = HeaderMap::new();
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_headers_come_first_and_none_is_lost() {
        let control = ["Nats-Expected-Last-Subject-Sequence", "Nats-Msg-Id"].map(str::to_owned);
        for (controls, others) in (0..=2).flat_map(|controls| (0..20).map(move |others| (controls, others))) {
            let names = control[..controls].iter().cloned().chain((0..others).map(|n| format!("Redrive-{n}")));
            let map = header_map(&Headers::from_fields(names.map(|name| (name, "1")))).unwrap();
            let sent: Vec<String> = map.iter().map(|(name, _)| name.to_string()).collect();
            assert_eq!((&sent[..controls], sent.len()), (&control[..controls], controls + others));
        }
        assert!(header_map(&Headers::from_fields([("odd name", "1")])).is_none());
    }
}
