//! The error for input that the user must correct.

/// Everything that is wrong with the settings or the command line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Invalid(pub Vec<String>);

impl Invalid {
    pub fn one(problem: impl Into<String>) -> Self {
        Self(vec![problem.into()])
    }
}
