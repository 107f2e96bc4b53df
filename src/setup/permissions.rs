//! The least that each role must be allowed, once `redrive setup` has made the streams.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::json;

use crate::config::Config;
use crate::store::replay_queue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A sidecar.
    Run,
    Watch,
    /// The `dlq` and `retry` commands, `inspect`, `reprocess`, `history` and `status`.
    Operator,
    Doctor,
}

/// Serialized or displayed, it is a user's `permissions` in the server's configuration.
#[derive(Serialize)]
pub struct Permissions {
    pub publish: Allowed,
    pub subscribe: Allowed,
    pub allow_responses: bool,
    /// What else the role may need.
    #[serde(skip)]
    pub note: String,
}

#[derive(Serialize)]
pub struct Allowed {
    pub allow: BTreeSet<String>,
}

/// `{API}` and the like are filled in from the settings, and `{A,B}` stands for each of the two.
struct Template {
    publish: Vec<&'static str>,
    subscribe: Vec<&'static str>,
    note: &'static str,
}

/// What capturing dead letters from advisories takes, in a sidecar or a watcher.
const CAPTURE_PUBLISH: [&str; 8] = [
    "{API}.STREAM.NAMES",
    "{API}.STREAM.INFO.{{S},{DLQ},{ADVISORIES}}",
    "{API}.STREAM.MSG.GET.{{S},{DLQ}}",
    "{API}.STREAM.MSG.DELETE.{DLQ}",
    "{API}.CONSUMER.LIST.{ADVISORIES}",
    "{API}.CONSUMER.{CREATE,MSG.NEXT}.{ADVISORIES}.*",
    "$JS.ACK.{,*.*.}{ADVISORIES}.>",
    "{NS}.{,parts.}dlq.{S}.{C}.>",
];
const ADVISORIES: &str = "$JS.EVENT.ADVISORY.CONSUMER.{MAX_DELIVERIES,MSG_TERMINATED}.{S}.{C}";

fn template(role: Role, config: &Config) -> Template {
    let only_if = |condition: bool, subject| if condition { vec![subject] } else { Vec::new() };
    match role {
        Role::Run => Template {
            publish: [
                vec![
                    "{API}.CONSUMER.{INFO,MSG.NEXT}.{S}.{C}",
                    "$JS.ACK.{,*.*.}{{S}.{C},{REPLAY}.{QUEUE}}.>",
                    "{API}.STREAM.{INFO,MSG.GET,MSG.DELETE}.{{REPLAY},{RETRY}}",
                    "{API}.CONSUMER.{INFO,CREATE,MSG.NEXT}.{REPLAY}.{QUEUE}",
                    "{NS}.{,parts.}{replay,retry}.{S}.{C}.>",
                    "{NS}.outcome.{S}.{C}",
                ],
                CAPTURE_PUBLISH.into(),
                only_if(config.sidecar.order.is_kept(), "{API}.STREAM.{INFO,MSG.GET,MSG.DELETE}.{ORDER}"),
                only_if(config.sidecar.order.is_kept(), "{NS}.order.{S}.{C}.>"),
                only_if(config.sidecar.create_consumer, "{API}.CONSUMER.CREATE.{S}.{C}"),
            ]
            .concat(),
            subscribe: vec![
                ADVISORIES,
                "$JS.EVENT.ADVISORY.CONSUMER.DELETED.{S}.{C}",
                "{NS}.{sidecar,outcome}.{S}.{C}",
                "$SRV.*{,.redrive,.redrive.*}",
            ],
            note: "If the sidecar is to create its consumer, print this with --create-consumer; if it keeps order, with --order and --key-from.\n\
                   # allow_responses slows server 2.9 down; there, allow publishing to the operators' inboxes instead.",
        },
        Role::Watch => Template {
            publish: [
                vec![
                    "{API}.CONSUMER.LIST.{S}",
                    "{API}.CONSUMER.INFO.{{S}.{C},{ADVISORIES}.*,{REPLAY}.{QUEUE}}",
                    "{API}.STREAM.INFO.{RETRY}",
                    "{NS}.outcome.{S}.{C}",
                ],
                CAPTURE_PUBLISH.into(),
                only_if(config.scope.stream.is_none(), "{API}.STREAM.LIST"),
                only_if(config.clear_source, "{API}.STREAM.MSG.DELETE.{S}"),
            ]
            .concat(),
            subscribe: vec![ADVISORIES, "$SRV.*{,.redrive-watch,.redrive-watch.*}"],
            note: "If the watcher is to clear work queues, print this with --clear-source.",
        },
        Role::Operator => Template {
            publish: vec![
                "{API}.STREAM.{INFO,MSG.GET,MSG.DELETE}.{{DLQ},{REPLAY},{RETRY},{HISTORY}}",
                "{API}.STREAM.{INFO,MSG.GET}.{S}",
                "{API}.CONSUMER.INFO.{S}.{C}",
                "{API}.CONSUMER.NAMES.{S}",
                "{NS}.history.{started,ended.*}",
                "{NS}.{,parts.}history.*.{S}.{C}.>",
                "{API}.CONSUMER.{CREATE,MSG.NEXT,DELETE}.{DLQ}.*",
                "{API}.CONSUMER.INFO.{REPLAY}.{QUEUE}",
                "{NS}.{,parts.}{dlq,replay}.{S}.{C}.>",
                "{NS}.{sidecar,outcome}.{S}.{C}",
                "$SRV.STATS.{redrive,redrive-watch}",
            ],
            subscribe: vec!["{NS}.outcome.*.*"],
            note: "--republish and --to also need their subjects, {API}.STREAM.LIST, {API}.CONSUMER.LIST.* and {API}.STREAM.MSG.GET on the target stream.",
        },
        Role::Doctor => Template {
            publish: vec![
                "{API}.STREAM.NAMES",
                "{API}.STREAM.INFO.{S}",
                "{API}.STREAM.{INFO,MSG.GET}.{RETRY}",
                "{API}.CONSUMER.{LIST,NAMES}.{S}",
                "{API}.CONSUMER.LIST.{REPLAY}",
                "$SRV.STATS.{redrive,redrive-watch}",
            ],
            subscribe: vec![
                "$JS.ACK.{,*.*.}{S}.{C}.>",
                "$JS.EVENT.{ADVISORY.CONSUMER.MAX_DELIVERIES,METRIC.CONSUMER.ACK}.{S}.{C}",
            ],
            note: "--fix also needs {API}.CONSUMER.INFO.{S}.{C} and {API}.CONSUMER.CREATE.{S}.{C};\n\
                   # to be recorded, {API}.STREAM.INFO.{HISTORY}, {NS}.history.started and {NS}.history.ended.*.",
        },
    }
}

impl Permissions {
    /// For `run`, those of all its consumers; or of the one that the scope names.
    pub fn of(role: Role, config: &Config) -> Self {
        let is_meant = |one: &&Config| config.scope.consumer.is_none() || config.scope.covers(&one.scope);
        let served = config.served().iter().filter(|_| role == Role::Run).filter(is_meant);
        let all = served.map(|one| Self::of_one(role, one)).reduce(|all, one| Self {
            publish: Allowed { allow: &all.publish.allow | &one.publish.allow },
            subscribe: Allowed { allow: &all.subscribe.allow | &one.subscribe.allow },
            ..all
        });
        let mut all = all.unwrap_or_else(|| Self::of_one(role, config));
        if role == Role::Run && config.consumers.len() > 1 {
            all.note += &format!(
                "\n# Under a max_subscriptions of less than {}, also allow subscribing with *.* in place of a stream and a consumer.",
                3 + 5 * config.consumers.len()
            );
        }
        all
    }

    fn of_one(role: Role, config: &Config) -> Self {
        let (scope, namespace) = (&config.scope, &config.streams.namespace);
        let names = [
            ("{API}", config.nats.api_prefix()),
            ("{INBOX}", config.nats.inbox_prefix.clone()),
            ("{NS}", namespace.as_str().to_owned()),
            ("{DLQ}", namespace.dlq_stream()),
            ("{REPLAY}", namespace.replay_stream()),
            ("{RETRY}", namespace.retry_stream()),
            ("{ORDER}", namespace.order_stream()),
            ("{HISTORY}", namespace.history_stream()),
            ("{ADVISORIES}", namespace.advisory_stream()),
            (
                "{QUEUE}",
                if scope.stream.is_some() && scope.consumer.is_some() {
                    replay_queue::consumer_name(scope)
                } else {
                    "*".into()
                },
            ),
            ("{S}", scope.stream.clone().unwrap_or("*".into())),
            ("{C}", scope.consumer.clone().unwrap_or("*".into())),
        ];
        let fill = |text: &str| names.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
        let subjects = |first, rest: &[&str]| {
            let all = std::iter::once(first).chain(rest.iter().copied()).flat_map(expand);
            Allowed { allow: all.map(|subject| fill(&subject)).collect() }
        };
        let template = template(role, config);
        Self {
            publish: subjects("{API}.INFO", &template.publish),
            subscribe: subjects("{INBOX}.>", &template.subscribe),
            // To answer `status`, and a replay that asks whether a sidecar is running.
            allow_responses: matches!(role, Role::Run | Role::Watch),
            note: fill(template.note),
        }
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}\npermissions: {{", self.note)?;
        for (verb, allowed) in [("publish", &self.publish), ("subscribe", &self.subscribe)] {
            writeln!(f, "  {verb}: {{\n    allow: [")?;
            allowed.allow.iter().try_for_each(|subject| writeln!(f, "      {}", json!(subject)))?;
            writeln!(f, "    ]\n  }}")?;
        }
        writeln!(f, "  allow_responses: {}\n}}", self.allow_responses)
    }
}

/// Expands the braces that hold a comma. Those inside them hold none.
fn expand(pattern: &str) -> Vec<String> {
    let (mut depth, mut start) = (0, 0);
    for (index, c) in pattern.char_indices() {
        match c {
            '{' => (depth, start) = (depth + 1, if depth == 0 { index } else { start }),
            '}' if depth == 1 && pattern[start..index].contains(',') => {
                let (before, choices, after) = (&pattern[..start], &pattern[start + 1..index], &pattern[index + 1..]);
                return choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect();
            }
            '}' => depth -= 1,
            _ => {}
        }
    }
    vec![pattern.to_owned()]
}
