//! `redrive setup`: what an administrator does ahead of time.

mod permissions;

use std::fmt::Write;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::output::{Format, Output};
use super::{Verdict, connect};
use crate::advisories::{self, AdvisoryKind};
use crate::config::{Config, Invalid, Scope};
use crate::nats::info::Retention;
use crate::nats::{BRIEFLY, retry};
use crate::store::{Dlq, ReplayStream};

#[derive(clap::Args)]
pub struct Args {
    /// Print this instead, without connecting
    #[arg(long, value_name = "WHAT")]
    print: Option<Printable>,
    /// Whose permissions to print; --stream and --consumer narrow them
    #[arg(long, requires = "print")]
    role: Option<permissions::Role>,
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

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Verdict> {
    let (object, text) = match (args.print, args.role) {
        (None, _) => create(config).await?,
        (Some(Printable::Nack), None) => nack(config)?,
        (Some(Printable::Nack), Some(_)) => Err(Invalid::one("--role goes with --print permissions; leave it out"))?,
        (Some(Printable::Permissions), Some(role)) => permissions::print(role, config),
        (Some(Printable::Permissions), None) => {
            Err(Invalid::one("say whose permissions: --role run, watch, operator or doctor"))?
        }
    };
    Output::report(args.format, &object, text.trim_end().to_owned())?;
    Ok(Verdict::Fine)
}

async fn create(config: &Config) -> anyhow::Result<(Value, String)> {
    let (js, settings) = (connect(config).await?, &config.streams);
    let before = retry(BRIEFLY, || js.stream_names(None)).await?;
    let (dlq, replays) = (Dlq::new(&js, settings), ReplayStream::new(&js, settings));
    retry(BRIEFLY, || dlq.ensure()).await?;
    retry(BRIEFLY, || replays.ensure()).await?;
    retry(BRIEFLY, || advisories::ensure_captured(&js, settings, &config.scope)).await?;
    let mut streams: Vec<String> = vec![dlq.stream.clone(), replays.stream.clone()];
    for kind in AdvisoryKind::ALL {
        let capturing = js.stream_names(Some(&kind.subject(&config.scope))).await?;
        streams.extend(capturing.into_iter().filter(|name| !streams.contains(name)).collect::<Vec<_>>());
    }
    let own = settings.namespace.advisory_stream();
    let mut text = String::new();
    for name in &streams {
        let state = if !before.contains(name) {
            "created".into()
        } else if settings.namespace.owns(name) {
            "exists, and keeps its limits".into()
        } else if js.stream(name).await?.is_some_and(|info| info.config.retention != Retention::Limits) {
            "captures advisories already, but redrive cannot read it, and will miss those sent while it is not running; give it limits retention".into()
        } else {
            let how = if streams.contains(&own) { "as well as" } else { "in place of" };
            format!("captures advisories already, so redrive will read it; grant rights on it {how} {own}")
        };
        writeln!(text, "{name}: {state}")?;
    }
    let objects: Vec<Value> =
        streams.iter().map(|name| json!({ "name": name, "created": !before.contains(name) })).collect();
    Ok((json!({ "streams": objects }), text))
}

fn nack(config: &Config) -> anyhow::Result<(Value, String)> {
    let settings = &config.streams;
    let advisories =
        advisories::stream_config(settings, &AdvisoryKind::ALL.map(|kind| kind.subject(&Scope::default())));
    let (mut items, mut yaml) =
        (Vec::new(), "# On a single server, print this with --dlq-replicas 1.\n# Leave out the last one if another stream captures those advisories.\n".to_owned());
    for stream in [Dlq::stream_config(settings), ReplayStream::stream_config(settings), advisories] {
        let mut spec = json!({});
        for field in ["name", "description", "subjects", "storage", "retention", "discard"] {
            spec[field] = stream[field].clone();
        }
        spec["replicas"] = settings.replicas.unwrap_or(3).into();
        if let Some(bytes) = stream["max_bytes"].as_u64() {
            spec["maxBytes"] = bytes.into();
        }
        if let Some(nanos) = stream["max_age"].as_u64().filter(|nanos| *nanos > 0) {
            spec["maxAge"] = format!("{}s", nanos as f64 / 1e9).into();
        }
        // Deleting the resource must not take the dead letters with it.
        spec["preventDelete"] = true.into();
        let name = spec["name"].as_str().unwrap_or_default().to_lowercase().replace('_', "-");
        // Kubernetes wants a letter or a digit first.
        let name = name.trim_start_matches('-');
        write!(yaml, "---\napiVersion: jetstream.nats.io/v1beta2\nkind: Stream\nmetadata:\n  name: {name}\nspec:\n")?;
        spec.as_object().into_iter().flatten().try_for_each(|(field, value)| writeln!(yaml, "  {field}: {value}"))?;
        items.push(json!({ "apiVersion": "jetstream.nats.io/v1beta2", "kind": "Stream", "metadata": { "name": name }, "spec": spec }));
    }
    Ok((json!({ "apiVersion": "v1", "kind": "List", "items": items }), yaml))
}
