//! What a command and its jq process say to each other.
//!
//! The command writes the expression, and then bodies, each after its length in 8 bytes. Each is answered with a tag,
//! a length in 4 bytes, and that many bytes.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Where,
    Transform,
}

impl Mode {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Where => "--where",
            Self::Transform => "--transform",
        }
    }
}

/// What an expression made of one body.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// The new body; for a condition that is true, an empty one.
    Value(Vec<u8>),
    /// No value, or `null`; for a condition, none that is true.
    Nothing,
    NotJson,
    Failed(String),
}

impl Output {
    pub(super) fn encode(&self) -> (u8, &[u8]) {
        match self {
            Self::Value(bytes) => (0, bytes),
            Self::Nothing => (1, &[]),
            Self::NotJson => (2, &[]),
            Self::Failed(why) => (3, why.as_bytes()),
        }
    }

    pub(super) fn decode(tag: u8, bytes: Vec<u8>) -> Self {
        match tag {
            0 => Self::Value(bytes),
            1 => Self::Nothing,
            2 => Self::NotJson,
            _ => Self::Failed(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }
}
