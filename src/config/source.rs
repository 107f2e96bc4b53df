//! The places that a setting can come from.

use std::collections::BTreeMap;
use std::fmt;

use super::catalog;

/// Names and their values, as text: what one source gives, or the process's environment.
pub type Pairs = BTreeMap<String, String>;

/// Each overrides those before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    /// A context of the `nats` CLI, by its name.
    Context(String),
    /// The TOML file, by its path.
    File(String),
    Environment,
    Flag,
    /// One of the file's `[[consumers]]`, counted from 1.
    Entry {
        path: String,
        number: usize,
        line: usize,
    },
}

impl Source {
    /// A key as it is written in this source.
    pub(super) fn spelling(&self, key: &str) -> String {
        match self {
            Self::Default | Self::Environment => catalog::variable(key),
            Self::Flag => format!("--{}", catalog::flag(key)),
            Self::Context(_) | Self::File(_) | Self::Entry { .. } => format!("{key} in {self}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Context(name) => write!(f, "context {name}"),
            Self::File(path) => f.write_str(path),
            Self::Environment => f.write_str("environment"),
            Self::Flag => f.write_str("flag"),
            Self::Entry { path, number, line } => write!(f, "[[consumers]] entry {number} ({path}, line {line})"),
        }
    }
}
