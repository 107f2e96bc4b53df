//! Parses settings one at a time, and collects what is wrong with them.

use super::catalog::{self, Setting};
use super::invalid::Invalid;
use super::leftovers;
use super::redact::refused;
use super::source::Pairs;
use super::sources::{Found, Sources};
use super::values::Parsed;

pub struct Reader<'a> {
    sources: &'a Sources,
    required: &'a [Setting],
    problems: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(sources: &'a Sources, required: &'a [Setting]) -> Self {
        Self { sources, required, problems: sources.problems.clone() }
    }

    /// A setting before it is parsed.
    pub fn found(&self, setting: Setting) -> Option<&'a Found> {
        self.sources.get(setting)
    }

    pub fn environment(&self) -> &'a Pairs {
        &self.sources.environment
    }

    pub fn optional<T>(&mut self, setting: Setting, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let problem = match self.found(setting).map(|found| (found, checked(setting, &found.text, &parse))) {
            Some((_, Ok(value))) => return Some(value),
            Some((found, Err(why))) => format!("{} is {:?}: {why}", found.spelling, refused(setting, &found.text)),
            None if self.required.contains(&setting) => match &self.sources.place {
                Some(place) => format!("{place} has no {}", setting.key()),
                None => {
                    format!("{} (or --{}) is not set", catalog::variable(setting.key()), catalog::flag(setting.key()))
                }
            },
            None => return None,
        };
        let or_command = if setting == Setting::App && self.found(setting).is_none() {
            ", or name a command in REDRIVE_EXEC"
        } else {
            ""
        };
        self.report(format!("{problem}; for example {}{or_command}", setting.row().example));
        None
    }

    /// Gives the type's default for a setting that is unset or has a problem.
    pub fn value<T: Default>(&mut self, setting: Setting, parse: impl Fn(&str) -> Parsed<T>) -> T {
        self.optional(setting, parse).unwrap_or_default()
    }

    pub fn report(&mut self, problem: impl Into<String>) {
        self.problems.push(problem.into());
    }

    /// For a problem between settings, none of which is alone to blame.
    pub fn report_conflict(&mut self, problem: &str) {
        self.report(self.sources.place.as_ref().map_or(problem.into(), |place| format!("{place}: {problem}")));
    }

    pub fn finish(self) -> Result<(), Invalid> {
        if self.problems.is_empty() { Ok(()) } else { Err(Invalid(self.problems)) }
    }
}

/// A leftover is the cause, where the parser would name only its effect.
fn checked<T>(setting: Setting, text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<T> {
    match leftovers::refusal(setting, text) {
        Some(why) => Err(why.into()),
        None => parse(text).map_err(|why| leftovers::leftover(setting, text).map_or(why, str::to_owned)),
    }
}
