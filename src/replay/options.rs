//! How an operator wants entries replayed.

use std::time::Duration;

use super::correction::Correction;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Destination {
    #[default]
    ReplayQueue,
    OriginalSubject,
    Subject(String),
}

#[derive(Default)]
pub struct Options {
    pub destination: Destination,
    pub correction: Option<Correction>,
    /// The time between two messages.
    pub rate: Option<Duration>,
    pub no_wait: bool,
    pub keep_going: bool,
}

impl Options {
    /// What the history adds to the selection.
    pub(super) fn describe(&self) -> String {
        let correction = match &self.correction {
            None => String::new(),
            Some(Correction::Body(_)) => "; with a corrected body".into(),
            Some(Correction::Transform(transform)) => format!("; transformed by {}", transform.expression),
        };
        match &self.destination {
            Destination::ReplayQueue => correction,
            Destination::OriginalSubject => correction + "; republished",
            Destination::Subject(subject) => format!("{correction}; published on {subject}"),
        }
    }
}
