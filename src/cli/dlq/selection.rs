//! The arguments that select entries.

use clap::builder::NonEmptyStringValueParser;

use crate::cli::output;
use crate::config::{Scope, values};
use crate::dlq::Selection;
use crate::message::{Origin, Time};
use crate::policy::Reason;

#[derive(Clone, clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Selection")]
pub struct Args {
    /// Entry numbers, as `ls` shows them
    #[arg(value_name = "ENTRY", value_parser = positive_number)]
    entries: Vec<u64>,
    /// The message's Redrive-Id
    #[arg(long, value_parser = Origin::parse_id)]
    id: Option<Origin>,
    /// The message's sequence in its own stream
    #[arg(long, value_name = "NUMBER", value_parser = positive_number)]
    sequence: Option<u64>,
    /// The original subject, with NATS wildcards
    #[arg(long, value_parser = values::pattern)]
    subject: Option<String>,
    /// The message's key, as REDRIVE_KEY_FROM found it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// rejected, failed, timeout, crashed, max-deliveries, terminated or undeliverable
    #[arg(long)]
    reason: Option<Reason>,
    /// A failure group, as `dlq stats` shows it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Text that the error holds, in any case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Text that the body holds, in this case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    contains: Option<String>,
    /// A jq expression that is true of the JSON body: '.order == 4711'
    #[arg(long = "where", value_name = "JQ", value_parser = NonEmptyStringValueParser::new())]
    condition: Option<String>,
    /// Died, or began to wait, at or after this: 2h (ago), 2026-03-01 (UTC) or 2026-03-01T09:30:00+01:00
    #[arg(long, value_name = "TIME", value_parser = Time::parse_loosely, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Died, or began to wait, before this
    #[arg(long, value_name = "TIME", value_parser = Time::parse_loosely, allow_hyphen_values = true)]
    until: Option<Time>,
    /// At most this many, the oldest
    #[arg(long, value_parser = positive_number)]
    limit: Option<u64>,
}

pub fn positive_number(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|number| *number > 0).ok_or("give a whole number, from 1")
}

impl Args {
    pub fn within(self, scope: &Scope) -> Selection {
        let Self {
            entries,
            id,
            sequence,
            subject,
            key,
            reason,
            group,
            error,
            contains,
            condition,
            since,
            until,
            limit,
        } = self;
        if let Some(why) = Time::pointless_bounds(since, until) {
            output::note(format!("warning: {why}"));
        }
        let selection = Selection {
            entries: entries.into_iter().collect(),
            scope: scope.clone(),
            id,
            sequence,
            subject,
            key,
            reason,
            group,
            error,
            contains,
            condition,
            since,
            limit,
            ..Selection::default()
        };
        // Alone, a time in the future selects everything, for which `rm` and `replay` want `--all`.
        Selection { until: until.filter(|until| selection.is_narrowed() || !until.is_clearly_future()), ..selection }
    }
}
