//! What decides the exit code, short of an error.

/// How a command that did its job ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Fine,
    ProblemFound,
}
