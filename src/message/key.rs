//! The key by which messages are isolated and ordered, and where in a message it is found.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Message, json};
use crate::util::text;

/// A longer key is replaced by its start, a `~` and a digest of all of it.
const MAX_KEY: usize = 256;
const KINDS: &str = "give subject, subject:NUMBERS, header:NAME or json:/POINTER";

/// Any bytes, but at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<[u8]>);

/// Stands for a key in tables and in subjects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyId(pub u64);

impl Key {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        if bytes.len() <= MAX_KEY {
            return (!bytes.is_empty()).then(|| Self(bytes.into()));
        }
        let suffix = format!("~{:016x}", digest(bytes));
        let room = MAX_KEY - suffix.len();
        let start = std::str::from_utf8(bytes).map_or(&bytes[..room], |key| text::clip(key, room).as_bytes());
        Some(Self([start, suffix.as_bytes()].concat().into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn id(&self) -> KeyId {
        KeyId(digest(&self.0))
    }

    /// Whether somebody who types `text` means this key: as it was published, or as it is shown.
    pub fn is_named(&self, text: &str) -> bool {
        Self::new(text.as_bytes()).as_ref() == Some(self) || self.to_string() == text
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&json::text(&self.0))
    }
}

fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// `REDRIVE_KEY_FROM`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyFrom {
    Subject,
    /// Counted from 1.
    Tokens(Vec<usize>),
    Header(String),
    /// A JSON pointer.
    Json(String),
}

impl KeyFrom {
    pub fn key_of(&self, message: &Message) -> Option<Key> {
        match self {
            Self::Subject => Key::new(&message.subject),
            Self::Tokens(numbers) => {
                let token = |number: &usize| message.subject.split(|byte| *byte == b'.').nth(number - 1);
                Key::new(&numbers.iter().map(token).collect::<Option<Vec<_>>>()?.join(&b'.'))
            }
            Self::Header(name) => Key::new(message.headers.get(name)?),
            Self::Json(pointer) => {
                let value = pointer.split('/').skip(1).try_fold(serde_json::from_slice(&message.body).ok()?, child)?;
                match value.get().as_bytes() {
                    [b'"', ..] => Key::new(serde_json::from_str::<String>(value.get()).ok()?.as_bytes()),
                    [b'{' | b'[' | b'n', ..] => None,
                    // As written, so that a long number is not rounded into another's key.
                    number_or_boolean => Key::new(number_or_boolean),
                }
            }
        }
    }
}

fn child<'a>(parent: &'a RawValue, step: &str) -> Option<&'a RawValue> {
    if parent.get().starts_with('[') {
        return serde_json::from_str::<Vec<&RawValue>>(parent.get()).ok()?.get(step.parse::<usize>().ok()?).copied();
    }
    let name = step.replace("~1", "/").replace("~0", "~");
    serde_json::from_str::<HashMap<String, &RawValue>>(parent.get()).ok()?.remove(&name)
}

impl FromStr for KeyFrom {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once(':').map_or((text, None), |(kind, rest)| (kind, Some(rest.trim())));
        match (kind.trim().to_ascii_lowercase().as_str(), rest) {
            ("subject", None) => Ok(Self::Subject),
            ("subject", Some(list)) => {
                let numbers = list.split(',').map(|number| number.trim().parse().ok().filter(|number| *number > 0));
                let why = "give the numbers of the subject's tokens, from 1, as in subject:2,3";
                numbers.collect::<Option<_>>().map(Self::Tokens).ok_or(why.into())
            }
            ("header", Some(name)) if !name.is_empty() && !name.contains([':', ' ']) => Ok(Self::Header(name.into())),
            ("json", Some(pointer)) if pointer.starts_with('/') => Ok(Self::Json(pointer.into())),
            ("json", _) => Err("a JSON pointer has a / before each name, as in json:/order/id".into()),
            _ => Err(KINDS.into()),
        }
    }
}

/// Two settings that give the same keys read the same.
impl fmt::Display for KeyFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subject => f.write_str("subject"),
            Self::Tokens(numbers) => {
                write!(f, "subject:{}", numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Header(name) => write!(f, "header:{}", name.to_ascii_lowercase()),
            Self::Json(pointer) => write!(f, "json:{pointer}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Headers;

    #[test]
    fn a_key_is_found_or_missing() {
        let message = Message {
            subject: "orders.acme.7".into(),
            headers: Headers::from_fields([("Tenant", "acme"), ("Empty", "")]),
            body: r#" {"order": {"id": 12345678901234567890123, "a/b": "M\u00fcller", "no": null}, "all": [true]}"#
                .into(),
        };
        let key = |from: &str| from.parse::<KeyFrom>().unwrap().key_of(&message).map(|key| key.to_string());
        for (from, expected) in [
            ("subject", "orders.acme.7"),
            ("subject:3, 2", "7.acme"),
            ("header:tenant", "acme"),
            ("json:/order/id", "12345678901234567890123"),
            ("json:/order/a~1b", "Müller"),
            ("json:/all/0", "true"),
        ] {
            assert_eq!(key(from).as_deref(), Some(expected));
        }
        for from in ["subject:2,4", "header:Empty", "header:None", "json:/order", "json:/order/no", "json:/all/1"] {
            assert_eq!(key(from), None, "{from}");
        }
        for wrong in ["", "subject:", "subject:0", "header", "header:", "header:a b", "json:order.id", "body"] {
            assert!(wrong.parse::<KeyFrom>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn long_keys_stay_apart_within_the_limit() {
        let [one, other] = ["a", "b"].map(|end| "x".repeat(1000) + end);
        let key = Key::new(one.as_bytes()).unwrap();
        assert_eq!((key.as_bytes().len(), Key::new(key.as_bytes()).as_ref()), (MAX_KEY, Some(&key)));
        assert!(key.is_named(&one) && key.is_named(&key.to_string()) && !key.is_named(&other));
        assert!(std::str::from_utf8(Key::new("é".repeat(200).as_bytes()).unwrap().as_bytes()).is_ok());
    }
}
