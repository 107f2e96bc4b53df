//! Every setting, once. Flags, variables, file keys, `--help` and error hints all come from here.

/// Which commands offer a setting as a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// Every command.
    General,
    /// Commands that create redrive's streams.
    Streams,
    /// `run`.
    Sidecar,
    /// `watch`.
    Watch,
    /// `run`, `watch` and `probe`.
    Admin,
    Console,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// True when given as a bare flag.
    Switch,
    /// Never shown, and also read from the file named by its `_FILE` form.
    Secret,
    /// Like a secret, but shown with only its credentials hidden.
    Url,
}

#[derive(Debug)]
pub struct Setting {
    /// The key in the TOML file.
    pub key: &'static str,
    pub section: Section,
    pub kind: Kind,
    /// Empty when there is none.
    pub default: &'static str,
    pub example: &'static str,
    pub help: &'static str,
}

impl Setting {
    pub fn has_file_form(&self) -> bool {
        matches!(self.kind, Kind::Secret | Kind::Url)
    }

    /// Its key, and that of its `_FILE` form if it has one.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        std::iter::once(self.key.to_owned()).chain(self.has_file_form().then(|| format!("{}_file", self.key)))
    }
}

/// The environment variable for a key.
pub fn variable(key: &str) -> String {
    let prefix = if key.starts_with("nats_") { "" } else { "REDRIVE_" };
    format!("{prefix}{}", key.to_ascii_uppercase())
}

/// The long flag for a key, without its dashes.
pub fn flag(key: &str) -> String {
    key.replace('_', "-")
}

const fn setting(
    section: Section,
    kind: Kind,
    key: &'static str,
    default: &'static str,
    example: &'static str,
    help: &'static str,
) -> Setting {
    Setting { key, section, kind, default, example, help }
}

use Kind::{Secret, Switch, Text, Url};
use Section::{Admin, Console, General, Sidecar, Streams, Watch};

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    setting(General, Text, "stream", "", "ORDERS", "The stream; required by `run`, elsewhere it narrows the scope"),
    setting(General, Text, "consumer", "", "billing", "The consumer; required by `run`, elsewhere it narrows the scope"),
    setting(General, Url, "nats_url", "nats://127.0.0.1:4222", "nats://nats-1:4222,nats://nats-2:4222", "One server URL or a comma list"),
    setting(General, Text, "nats_user", "", "billing", "User name"),
    setting(General, Secret, "nats_password", "", "s3cret", "Password"),
    setting(General, Secret, "nats_token", "", "s3cret", "Authentication token"),
    setting(General, Text, "nats_creds", "", "/etc/nats/billing.creds", "JWT credentials file, read again at every reconnect"),
    setting(General, Text, "nats_nkey", "", "/etc/nats/billing.nk", "File with an nkey's seed"),
    setting(General, Text, "nats_ca", "", "/etc/nats/ca.pem", "CA of the server's certificate; by default the system's"),
    setting(General, Text, "nats_cert", "", "/etc/nats/client.pem", "Client certificate"),
    setting(General, Text, "nats_key", "", "/etc/nats/client-key.pem", "Client certificate's key"),
    setting(General, Switch, "tls_first", "false", "true", "Start TLS before the server's greeting"),
    setting(General, Text, "nats_context", "", "production", "A context of the `nats` CLI; by default the selected one, if no URL is set"),
    setting(General, Text, "js_domain", "", "hub", "JetStream domain, across a leaf node"),
    setting(General, Text, "js_api_prefix", "", "JS.shop.API", "Where another account's JetStream API is imported"),
    setting(General, Text, "inbox_prefix", "_INBOX", "_INBOX_billing", "Start of the subjects on which answers come"),
    setting(General, Text, "nats_timeout", "5s", "5s", "How long to wait for the server's answer"),
    setting(General, Text, "namespace", "redrive", "redrive", "Names redrive's own streams and subjects"),
    setting(General, Text, "log", "info", "debug", "Log level: off, error, warn, info, debug or trace"),
    setting(General, Text, "log_format", "", "json", "text or json; by default text on a terminal, else json"),

    setting(Streams, Text, "dlq_replicas", "", "3", "Replicas of redrive's streams when they are created; by default 3 on a cluster, else 1"),
    setting(Streams, Text, "dlq_max_bytes", "", "10GiB", "Size at which a new DLQ refuses entries"),
    setting(Streams, Text, "dlq_max_age", "", "30d", "Age at which a new DLQ drops an entry"),

    setting(Sidecar, Text, "app", "", "unix:///run/app.sock or http://127.0.0.1:8080/events", "Where the app listens"),
    setting(Sidecar, Text, "app_path", "", "/events/{subject}", "Path to post to, which may hold {subject}; by default the URL's, or /"),
    setting(Sidecar, Secret, "app_token", "", "s3cret", "Sent to the app as `Authorization: Bearer`"),
    setting(Sidecar, Text, "health_path", "", "/healthz", "Polled with GET; while it fails, nothing is pulled"),
    setting(Sidecar, Switch, "create_consumer", "false", "true", "Create the consumer at start if it is missing"),
    setting(Sidecar, Text, "filter", "", "orders.created,orders.paid.>", "Subjects of a consumer that redrive creates"),
    setting(Sidecar, Text, "deliver", "all", "new", "Where a consumer that redrive creates starts: all or new"),
    setting(Sidecar, Text, "timeout", "60s", "30s", "How long one request may take"),
    setting(Sidecar, Text, "content_type", "auto", "application/json", "Content type of messages that have none"),
    setting(Sidecar, Text, "format", "raw", "cloudevents", "raw, or cloudevents for their HTTP binary mode"),
    setting(Sidecar, Text, "batch", "1", "256", "Most messages in one request; above 1 the body is a JSON array"),
    setting(Sidecar, Text, "concurrency", "64", "64", "Most requests in flight"),
    setting(Sidecar, Text, "rate", "", "100/s or 600/m", "Most messages per time for this sidecar"),
    setting(Sidecar, Text, "memory", "64MiB", "64MiB", "Most message bytes held at once"),
    setting(Sidecar, Text, "max_attempts", "5", "5", "Attempts before a dead letter; 0 is unlimited"),
    setting(Sidecar, Text, "backoff", "1s,5s,30s,2m", "1s,5s,30s,2m", "Waits between attempts, the last repeating"),
    setting(Sidecar, Text, "reject_status", "400,413,422", "400,413,422", "Answers that dead-letter at once, or `none`"),
    setting(Sidecar, Text, "outage_grace", "10m", "10m", "How long \"everything fails\" is taken for an outage; 0s turns that off"),
    setting(Sidecar, Text, "shutdown_grace", "25s", "25s", "How long running requests may finish after SIGTERM"),

    setting(Admin, Text, "admin_addr", "", "127.0.0.1:9464", "Serves /healthz, /readyz, /metrics and /status"),

    setting(Console, Secret, "console_token", "", "a long random text", "Opens the console; by default a new one is printed at each start"),
    setting(Console, Text, "console_host", "", "redrive.example.com", "Names under which a reverse proxy serves the console"),

    setting(Watch, Switch, "clear_source", "false", "true", "Delete each exhausted message from its work queue once the DLQ has it"),
];
