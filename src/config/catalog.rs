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

/// What the catalog says about one setting.
#[derive(Debug)]
pub struct Row {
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
    pub fn key(self) -> &'static str {
        self.row().key
    }

    /// The key of its `_FILE` form, if it has one.
    pub fn file_key(self) -> Option<String> {
        matches!(self.row().kind, Kind::Secret | Kind::Url).then(|| format!("{}_file", self.key()))
    }

    /// Whether it may differ between the consumers of one process.
    pub fn is_per_consumer(self) -> bool {
        match self {
            Self::Stream | Self::Consumer | Self::RetryQueue => true,
            Self::Consumers | Self::Memory => false,
            other => other.row().section == Section::Sidecar,
        }
    }

    pub fn keys(self) -> impl Iterator<Item = String> {
        std::iter::once(self.key().to_owned()).chain(self.file_key())
    }
}

/// The key that names the TOML file. It is not a setting, since the file cannot hold it.
pub const CONFIG_KEY: &str = "config";

/// The environment variable for a key.
pub fn variable(key: &str) -> String {
    let prefix = if key.starts_with("nats_") { "" } else { "REDRIVE_" };
    format!("{prefix}{}", key.to_ascii_uppercase())
}

/// The long flag for a key, without its dashes.
pub fn flag(key: &str) -> String {
    key.replace('_', "-")
}

/// Makes the enum and the rows from one list, so that no setting can lack its row.
macro_rules! settings {
    ($($name:ident($key:literal, $section:ident, $kind:ident, $default:literal, $example:literal, $help:literal),)*) => {
        /// Code names a setting by this, never by its key, so that a misspelling does not compile.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Setting {
            $($name,)*
        }

        impl Setting {
            /// In the order of `--help` and `redrive config`.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn row(self) -> &'static Row {
                match self {
                    $(Self::$name => &Row {
                        key: $key,
                        section: Section::$section,
                        kind: Kind::$kind,
                        default: $default,
                        example: $example,
                        help: $help,
                    },)*
                }
            }
        }
    };
}

settings! {
    Stream("stream", General, Text, "", "ORDERS", "The stream; required by `run`, elsewhere it narrows the scope"),
    Consumer("consumer", General, Text, "", "billing", "The consumer; required by `run`, elsewhere it narrows the scope"),
    NatsUrl("nats_url", General, Url, "nats://127.0.0.1:4222", "nats://nats-1:4222,nats://nats-2:4222", "One server URL or a comma list"),
    NatsUser("nats_user", General, Text, "", "billing", "User name"),
    NatsPassword("nats_password", General, Secret, "", "file:///etc/nats/password", "Password"),
    NatsToken("nats_token", General, Secret, "", "file:///etc/nats/token", "Authentication token"),
    NatsCreds("nats_creds", General, Text, "", "/etc/nats/billing.creds", "JWT credentials file, read again at every reconnect"),
    NatsNkey("nats_nkey", General, Text, "", "/etc/nats/billing.nk", "File with an nkey's seed"),
    NatsJwt("nats_jwt", General, Secret, "", "file:///etc/nats/billing.jwt", "A user's JWT; without a seed, a bearer token"),
    NatsSeed("nats_seed", General, Secret, "", "file:///etc/nats/billing.nk", "The seed of that JWT's user"),
    NatsCa("nats_ca", General, Text, "", "/etc/nats/ca.pem", "CA of the server's certificate; by default the system's"),
    NatsCert("nats_cert", General, Text, "", "/etc/nats/client.pem", "Client certificate"),
    NatsKey("nats_key", General, Text, "", "/etc/nats/client-key.pem", "Client certificate's key"),
    TlsFirst("tls_first", General, Switch, "false", "true", "Start TLS before the server's greeting"),
    NatsContext("nats_context", General, Text, "", "production", "A context of the `nats` CLI; by default the selected one, if no URL is set"),
    JsDomain("js_domain", General, Text, "", "hub", "JetStream domain, across a leaf node"),
    JsApiPrefix("js_api_prefix", General, Text, "", "JS.shop.API", "Where another account's JetStream API is imported"),
    InboxPrefix("inbox_prefix", General, Text, "_INBOX", "_INBOX_billing", "Start of the subjects on which answers come"),
    NatsTimeout("nats_timeout", General, Text, "5s", "5s", "How long to wait for the server's answer"),
    Namespace("namespace", General, Text, "redrive", "redrive", "Names redrive's own streams and subjects"),
    Log("log", General, Text, "info", "debug", "Log level: off, error, warn, info, debug or trace"),
    LogFormat("log_format", General, Text, "", "json", "text or json; by default text on a terminal, else json"),

    DlqReplicas("dlq_replicas", Streams, Text, "", "3", "Replicas of redrive's streams when they are created; by default 3 on a cluster, else 1"),
    DlqStorage("dlq_storage", Streams, Text, "file", "memory", "Storage of redrive's streams when they are created: file, or memory, which a server's restart loses"),
    DlqMaxBytes("dlq_max_bytes", Streams, Text, "", "10GiB", "Size at which a new DLQ refuses entries"),
    DlqMaxAge("dlq_max_age", Streams, Text, "", "30d", "Age at which a new DLQ drops an entry"),
    RetryQueue("retry_queue", Streams, Text, "auto", "on", "Whether waiting messages may move to the retry queue: auto (where its stream exists), on (create it) or off"),
    RetryMaxBytes("retry_max_bytes", Streams, Text, "", "10GiB", "Size at which a new retry queue is full; by default that of the DLQ"),

    Consumers("consumers", Sidecar, Text, "", "ORDERS/billing,PAY/refunds", "Several consumers to serve, in place of --stream and --consumer"),
    App("app", Sidecar, Text, "", "unix:///run/app.sock or http://127.0.0.1:8080/events", "Where the app listens; --exec names a command instead"),
    Exec("exec", Sidecar, Text, "", "./handle.sh", "A shell command that redrive starts, in place of an app"),
    Protocol("protocol", Sidecar, Text, "", "lines", "http, lines (a JSON object a line) or once (a process a message); by default http for an app, once for a command"),
    Workers("workers", Sidecar, Text, "1", "4", "With lines: how many processes, or connections"),
    AppHost("app_host", Sidecar, Text, "", "shop.example.com", "The Host header; by default the app's address"),
    AppPath("app_path", Sidecar, Text, "", "/events/{subject}", "Path to post to, which may hold {subject}, {stream} and {consumer}; by default the URL's, or /"),
    AppToken("app_token", Sidecar, Secret, "", "s3cret", "Sent to the app as `Authorization: Bearer`"),
    HealthPath("health_path", Sidecar, Text, "", "/healthz", "Polled with GET; while it fails, nothing is pulled"),
    CreateConsumer("create_consumer", Sidecar, Switch, "false", "true", "Create the consumer at start if it is missing"),
    Filter("filter", Sidecar, Text, "", "orders.created,orders.paid.>", "Subjects of a consumer that redrive creates"),
    Deliver("deliver", Sidecar, Text, "all", "new", "Where a consumer that redrive creates starts: all or new"),
    Timeout("timeout", Sidecar, Text, "60s", "30s", "How long one request may take"),
    ContentType("content_type", Sidecar, Text, "auto", "application/json", "Content type of messages that have none"),
    Format("format", Sidecar, Text, "raw", "cloudevents", "raw, or cloudevents for their HTTP binary mode"),
    Batch("batch", Sidecar, Text, "1", "256", "Most messages in one request; above 1 the body is a JSON array"),
    Concurrency("concurrency", Sidecar, Text, "64", "64", "Most requests in flight; with lines the default is 1024"),
    Rate("rate", Sidecar, Text, "", "100/s or 600/m", "Most messages per time for this sidecar"),
    TotalRate("total_rate", Sidecar, Text, "", "50/s", "Most messages per time for all sidecars of the consumer together"),
    Memory("memory", Sidecar, Text, "64MiB", "64MiB", "Most bytes held at once, for all consumers together; a message counts 1 KiB more than its size"),
    MaxAttempts("max_attempts", Sidecar, Text, "5", "5", "Attempts before a dead letter; 0 is unlimited"),
    Backoff("backoff", Sidecar, Text, "1s,5s,30s,2m", "1s,5s,30s,2m", "Waits between attempts, the last repeating"),
    RejectStatus("reject_status", Sidecar, Text, "400,413,422", "400,413,422", "Answers that dead-letter at once, or `none`"),
    RejectLimit("reject_limit", Sidecar, Text, "0", "500", "Rejections in a row that are taken for an outage; 0 turns that off"),
    BusyStatus("busy_status", Sidecar, Text, "429,503", "429,502,503,504", "Answers that mean \"not now\", or `none`"),
    OutageGrace("outage_grace", Sidecar, Text, "10m", "10m", "How long \"everything fails\" is taken for an outage; 0s turns that off"),
    ShutdownGrace("shutdown_grace", Sidecar, Text, "25s", "25s", "How long running requests may finish after SIGTERM"),
    KeyFrom("key_from", Sidecar, Text, "", "subject:2, header:Tenant or json:/order/id", "Where a message's key is; keys take turns, and fail by themselves"),
    Order("order", Sidecar, Text, "none", "key", "none; key, for order within each key; or strict, where a dead letter also holds its key"),
    KeyConcurrency("key_concurrency", Sidecar, Text, "", "4", "Most requests in flight for one key; by default a fair share"),
    KeyRate("key_rate", Sidecar, Text, "", "10/s", "Most messages per time for one key, at this sidecar"),

    AdminAddr("admin_addr", Admin, Text, "", "127.0.0.1:9464", "Serves /healthz, /readyz, /metrics and /status"),

    ConsoleToken("console_token", Console, Secret, "", "a long random text", "Opens the console; by default a new one is printed at each start"),
    ConsoleHost("console_host", Console, Text, "", "redrive.example.com", "Names under which a reverse proxy serves the console"),

    ClearSource("clear_source", Watch, Switch, "false", "true", "Delete each exhausted message from its work queue once the DLQ has it"),
}
