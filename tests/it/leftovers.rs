//! Values as env files, templates and shells deliver them.

use crate::support::*;

/// What can become of `clean`, and a word of the cause that the message must give.
fn damaged(clean: &str) -> Vec<(String, &'static str)> {
    let (start, end) = clean.split_at(1);
    vec![
        (format!("\"{clean}\""), "quotes"),
        (format!("'{clean}'"), "quotes"),
        (format!("“{clean}”"), "quotes"),
        (format!("{clean} # as agreed"), "comment"),
        (format!("{start}\u{200b}{end}"), "invisible"),
        (format!("{start}\u{a0}{end}"), "invisible"),
        (format!("{clean}-${{SUFFIX}}"), "placeholder"),
        (format!("{clean}-$(POD_NAME)"), "placeholder"),
        (format!("{clean}-$SUFFIX"), "placeholder"),
        (format!("{clean}-%i"), "placeholder"),
        ("$value".into(), "placeholder"),
        ("{{ value }}".into(), "placeholder"),
        ("<no value>".into(), "template"),
        ("null".into(), "template"),
    ]
}

const SETTINGS: [(&str, &str); 14] = [
    ("NATS_URL", "nats://127.0.0.1:4222"),
    ("REDRIVE_JS_DOMAIN", "hub"),
    ("REDRIVE_INBOX_PREFIX", "_INBOX_billing"),
    ("REDRIVE_NAMESPACE", "shop"),
    ("REDRIVE_APP", "unix:///run/app.sock"),
    ("REDRIVE_APP_PATH", "/events"),
    ("REDRIVE_HEALTH_PATH", "/up"),
    ("REDRIVE_CONTENT_TYPE", "application/json"),
    ("REDRIVE_CREATE_CONSUMER", "true"),
    ("REDRIVE_TIMEOUT", "30s"),
    ("REDRIVE_BACKOFF", "10s,50s"),
    ("REDRIVE_MEMORY", "64MiB"),
    ("REDRIVE_ADMIN_ADDR", "127.0.0.1:9464"),
    ("REDRIVE_CONSOLE_HOST", "redrive.example.com"),
];

#[tokio::test]
async fn a_leftover_is_refused_with_its_cause_in_every_kind_of_setting() {
    for (index, (_, cause)) in damaged("any").iter().enumerate() {
        let set = |config: Redrive, (name, clean): &(&str, &str)| config.env(name, &damaged(clean)[index].0);
        let errors = SETTINGS.iter().fold(Redrive::new(&["config"]), set).exits(2).await.stderr();
        for (name, _) in SETTINGS {
            let line = errors.lines().find(|line| line.contains(&format!("{name} is")));
            assert_contains(line.unwrap_or_else(|| panic!("{name} passed: {errors}")), &[cause]);
        }
    }
}

#[tokio::test]
async fn blanks_at_the_ends_and_a_byte_order_mark_change_nothing() {
    let show = async |mark: &str, before: &str, after: &str| {
        let set = |config: Redrive, (name, clean): &(&str, &str)| {
            config.env(&format!("{mark}{name}"), format!("{before}{clean}{after}"))
        };
        let config = SETTINGS.iter().chain([&("REDRIVE_RATE", "")]).fold(Redrive::new(&["config", "--json"]), set);
        let config = config.exits(0).await;
        assert_eq!(config.stderr(), "");
        config.stdout()
    };
    let clean = show("", "", "").await;
    for (mark, before, after) in [("", "", "\r"), ("", " ", " \t\n"), ("\u{feff}", "", ""), ("", "\u{feff}", "\u{a0}")]
    {
        assert_eq!(show(mark, before, after).await, clean);
    }
}

#[tokio::test]
async fn a_damaged_name_or_filter_creates_nothing() {
    let rig = Rig::new().await;
    rig.publish("order").await;
    for (name, clean) in [("REDRIVE_CONSUMER", "fresh"), ("REDRIVE_STREAM", STREAM), ("REDRIVE_FILTER", SUBJECT)] {
        for (value, cause) in damaged(clean).into_iter().chain([(format!("\u{feff}{clean}"), "invisible")]) {
            let sidecar = rig.sidecar().env("REDRIVE_CREATE_CONSUMER", "true").env("REDRIVE_CONSUMER", "fresh");
            let errors = sidecar.env(name, value).exits(2).await.stderr();
            assert_contains(errors.lines().last().unwrap(), &[name, cause]);
        }
    }
    assert_eq!(rig.js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));
    assert_eq!(rig.js.stream(STREAM).await["state"]["consumer_count"], 1);
}

#[tokio::test]
async fn an_odd_name_that_exists_is_served_with_a_warning() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "'billing'", json!({})).await;
    rig.publish("order").await;
    let sidecar = rig.sidecar().env("REDRIVE_CONSUMER", "'billing'").args(&["--create-consumer"]).start().await;
    assert_eq!(rig.app.wait_for_requests(1).await[0].header("redrive-consumer"), "'billing'");
    assert_contains(&sidecar.stderr(), &["WARN", "REDRIVE_CONSUMER", "quotes"]);
}

#[tokio::test]
async fn a_secret_loses_only_its_line_ending() {
    let rig = Rig::with_password(" 'hush${x}' # ").await;
    rig.publish("order").await;
    let sidecar = rig.sidecar().env("NATS_USER", "worker\r").env("NATS_PASSWORD", " 'hush${x}' # \r");
    let sidecar = sidecar.env("REDRIVE_APP_TOKEN", "\"hush\"\n").env("REDRIVE_CONSUMER", "billing\r").start().await;
    assert_eq!(rig.app.wait_for_requests(1).await[0].header("authorization"), "Bearer \"hush\"");
    assert_contains(&sidecar.stderr(), &["NATS_PASSWORD is used as it is", "REDRIVE_APP_TOKEN is used as it is"]);
    assert!(!sidecar.stderr().contains("hush"));
}

#[tokio::test]
async fn a_path_with_a_leftover_names_it_and_no_secret() {
    for name in ["REDRIVE_CONFIG", "NATS_PASSWORD_FILE", "NATS_CA"] {
        let failed = Redrive::new(&["config"]).env(name, "$SECRETS/file").exits(2).await;
        assert_contains(&failed.stderr(), &["placeholder"]);
    }
    for (name, value) in [("NATS_PASSWORD_FILE", "hush"), ("NATS_URL", "\"nats://worker:hush@one:4222\"")] {
        let errors = Redrive::new(&["config"]).env(name, value).exits(2).await.stderr();
        assert!(errors.contains(name) && !errors.contains("hush"), "{errors}");
    }
}

#[tokio::test]
async fn a_list_split_by_spaces_asks_for_commas() {
    for (name, value) in [
        ("NATS_URL", "one:4222 two:4222"),
        ("REDRIVE_FILTER", "orders.new orders.paid"),
        ("REDRIVE_REJECT_STATUS", "400 422"),
        ("REDRIVE_BACKOFF", "1s;5s"),
        ("REDRIVE_CONSOLE_HOST", "a.example.com b.example.com"),
    ] {
        assert_contains(&Redrive::new(&["config"]).env(name, value).exits(2).await.stderr(), &[name, "commas"]);
    }
}

#[tokio::test]
async fn watch_creates_nothing_for_a_name_with_quotes() {
    let rig = Rig::new().await;
    for (stream, consumer, variable) in
        [("'ORDERS'", CONSUMER, "REDRIVE_STREAM"), (STREAM, "'billing'", "REDRIVE_CONSUMER")]
    {
        let watcher = rig.watcher().env("REDRIVE_STREAM", stream).env("REDRIVE_CONSUMER", consumer).exits(2).await;
        assert_contains(&watcher.stderr(), &["there is no such", variable, "quotes"]);
    }
    assert_eq!(rig.js.api("STREAM.NAMES", json!({})).await["streams"], json!([STREAM]));
}
