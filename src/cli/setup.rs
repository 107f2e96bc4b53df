//! `redrive setup`: what an administrator does ahead of time.

use std::fmt::Display;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use super::connect::connect;
use super::exit::Exit;
use super::output::{self, Format, Output};
use crate::config::{Config, Invalid, RetryQueueMode, values};
use crate::setup::{self, Permissions, StreamReport, StreamState, nack};

#[derive(clap::Args)]
pub struct Args {
    /// Record operators' actions, and keep removed dead letters, for this long: 30d
    #[arg(long, value_name = "DURATION", value_parser = history_age)]
    history: Option<Duration>,
    /// Print this instead, without connecting
    #[arg(long, value_name = "WHAT")]
    print: Option<Printable>,
    /// Whose permissions to print; --stream and --consumer narrow them, and for `run` so does --consumers
    #[arg(long, requires = "print")]
    role: Option<Role>,
    /// With --print nack: give every stream a size, for an account that requires one
    #[arg(long, requires = "print", conflicts_with = "role")]
    max_bytes_required: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Printable {
    /// The least that a role needs, for a user in the server's configuration
    Permissions,
    /// The streams, as resources for the NATS Kubernetes controller
    Nack,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    /// A sidecar
    Run,
    Watch,
    /// The dlq and retry commands, inspect, reprocess, history and status
    Operator,
    Doctor,
}

impl From<Role> for setup::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Run => Self::Run,
            Role::Watch => Self::Watch,
            Role::Operator => Self::Operator,
            Role::Doctor => Self::Doctor,
        }
    }
}

fn history_age(text: &str) -> Result<Duration, String> {
    let age = values::duration(text)?;
    (age >= Duration::from_secs(1)).then_some(age).ok_or("give at least 1s, such as 30d".into())
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let keeps_order = config.served().iter().any(|one| one.sidecar.order.is_kept());
    let needs_retries = config.served().iter().any(|one| one.streams.retry_queue == RetryQueueMode::On);
    let config = &mut config.clone();
    if needs_retries {
        config.streams.retry_queue = RetryQueueMode::On;
    }
    match (args.print, args.role) {
        (None, _) => {
            let streams = setup::create_streams(
                &connect(config).await?,
                &config.streams,
                &config.scope,
                keeps_order,
                args.history,
            )
            .await?;
            let text = describe(&streams, &config.streams.namespace.advisory_stream());
            Output::report(args.format, &json!({ "streams": streams }), text)?;
            let retries = config.streams.namespace.retry_stream();
            if config.streams.retry_queue == RetryQueueMode::Auto
                && !streams.iter().any(|stream| stream.name == retries)
            {
                output::note(
                    "There is no retry queue, so messages wait in their consumers; --retry-queue on creates it.",
                );
            }
        }
        (Some(Printable::Nack), None) => print(
            &nack::Resources::new(&config.streams, keeps_order, args.history, args.max_bytes_required),
            args.format,
        )?,
        (Some(Printable::Nack), Some(_)) => Err(Invalid::one("--role goes with --print permissions; leave it out"))?,
        (Some(Printable::Permissions), Some(role)) => print(&Permissions::of(role.into(), config), args.format)?,
        (Some(Printable::Permissions), None) => {
            Err(Invalid::one("say whose permissions: --role run, watch, operator or doctor"))?
        }
    }
    Ok(Exit::Fine)
}

fn print(document: &(impl Serialize + Display), format: Format) -> anyhow::Result<()> {
    Output::report(format, document, document.to_string().trim_end().to_owned())
}

/// A line for each stream. `own` is the name of redrive's stream of advisories.
fn describe(streams: &[StreamReport], own: &str) -> String {
    let how = if streams.iter().any(|stream| stream.name == own) { "as well as" } else { "in place of" };
    let line = |StreamReport { name, state }: &StreamReport| match state {
        StreamState::Created => format!("{name}: created"),
        StreamState::Existed => format!("{name}: exists, and keeps its limits"),
        StreamState::SharedAdvisories => {
            format!("{name}: captures advisories already, so redrive will read it; grant rights on it {how} {own}")
        }
        StreamState::UnreadableAdvisories => format!(
            "{name}: captures advisories already, but redrive cannot read it, and will miss those sent while it is \
             not running; give it limits retention"
        ),
    };
    streams.iter().map(line).collect::<Vec<_>>().join("\n")
}
