//! Where settings come from, how bad ones are refused, and that secrets stay secret.

use tempfile::NamedTempFile;

use crate::support::*;

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let rig = Rig::new().await;
    let toml = file("max_attempts = 7\n");
    let with_file = || rig.sidecar().env("REDRIVE_CONFIG", toml.path());
    let with_variable = || with_file().env("REDRIVE_MAX_ATTEMPTS", "8");
    for (sidecar, expected) in [
        (rig.sidecar(), "5"),
        (with_file(), "7"),
        (with_file().env("REDRIVE_MAX_ATTEMPTS", ""), "7"),
        (with_variable(), "8"),
        (with_variable().args(&["--max-attempts", "9"]), "9"),
    ] {
        rig.publish("order").await;
        let mut sidecar = sidecar.start().await;
        rig.wait_until_drained().await;
        sidecar.stop().await;
        let request = rig.app.requests().pop().unwrap();
        assert_eq!(request.header("redrive-max-attempts"), expected);
    }
}

#[tokio::test]
async fn config_says_where_each_value_came_from() {
    let toml = file("stream = \"FROM_TOML\"\n");
    let config = Redrive::new(&["config", "--config", toml.path().to_str().unwrap()])
        .args(&["--timeout", "17s"])
        .env("REDRIVE_CONSUMER", "from-variable")
        .exits(0)
        .await;
    let output = config.stdout();
    for (value, source) in
        [("FROM_TOML", toml.path().to_str().unwrap()), ("from-variable", "env"), ("17s", "flag"), ("64MiB", "default")]
    {
        let line = output.lines().find(|line| line.contains(value)).expect(value);
        assert_contains(line, &[source]);
    }
}

#[tokio::test]
async fn the_example_file_is_accepted_without_a_warning() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/redrive.example.toml");
    let config = Redrive::new(&["config", "--config", example]).exits(0).await;
    assert_eq!(config.stderr(), "");
}

#[tokio::test]
async fn values_that_look_like_numbers_are_taken_as_typed() {
    let rig = Rig::with_password("007700").await;
    rig.js.add_consumer(STREAM, "2031", json!({})).await;
    let secret = file("007700\n");
    let toml = file("consumer = 2031\nnats_password = \"007700\"\n");
    let base = || rig.sidecar().env("NATS_USER", "worker").env("REDRIVE_CONSUMER", "2031");
    let url = rig.server.url().replace("//", "//worker:007700@");
    let ways = [
        base().env("NATS_PASSWORD", "007700"),
        base().env("NATS_PASSWORD_FILE", secret.path()),
        base().env("NATS_USER", "").env("NATS_URL", url),
        base().env("REDRIVE_CONSUMER", "").env("REDRIVE_CONFIG", toml.path()),
    ];
    for (done, sidecar) in ways.into_iter().enumerate() {
        rig.publish("order").await;
        let mut sidecar = sidecar.start().await;
        let requests = rig.app.wait_for_requests(done + 1).await;
        assert_eq!(requests[done].header("redrive-consumer"), "2031");
        sidecar.stop().await;
    }
}

#[tokio::test]
async fn a_duration_without_a_unit_is_refused_with_an_example() {
    let failed = Redrive::new(&["config"]).env("REDRIVE_TIMEOUT", "30").exits(2).await;
    assert_contains(&failed.stderr(), &["REDRIVE_TIMEOUT", "unit", "0s"]);
}

#[tokio::test]
async fn every_bad_setting_is_reported_at_once() {
    let rig = Rig::new().await;
    let bad = [
        ("REDRIVE_STREAM", ""),
        ("REDRIVE_CONSUMER", "has.dots"),
        ("REDRIVE_APP", "ftp://app"),
        ("REDRIVE_CONCURRENCY", "0"),
        ("REDRIVE_RATE", "fast"),
        ("REDRIVE_MEMORY", "plenty"),
        ("REDRIVE_MAX_ATTEMPTS", "many"),
        ("REDRIVE_BACKOFF", "1s,5"),
        ("REDRIVE_REJECT_STATUS", "4000"),
    ];
    let sidecar = bad.iter().fold(rig.sidecar(), |sidecar, (name, value)| sidecar.env(name, value));
    assert_contains(&sidecar.exits(2).await.stderr(), &bad.map(|(name, _)| name));
}

#[tokio::test]
async fn a_file_that_is_missing_or_malformed_is_named() {
    let broken = file("nats_password = \"hunter2\n");
    let missing = broken.path().with_extension("missing");
    for path in [broken.path(), &missing] {
        let failed = Redrive::new(&["config"]).env("REDRIVE_CONFIG", path).exits(2).await;
        assert_contains(&failed.stderr(), &[path.to_str().unwrap()]);
        assert!(!failed.stderr().contains("hunter2"));
    }
}

#[tokio::test]
async fn an_unknown_name_gets_the_nearest_one_unless_kubernetes_set_it() {
    let toml = file("concurency = 3\n");
    let config = Redrive::new(&["config"])
        .env("REDRIVE_CONFIG", toml.path())
        .env("REDRIVE_MAX_ATEMPTS", "3")
        .env("REDRIVE_PORT_80_TCP_PROTO", "tcp")
        .env("REDRIVE_SERVICE_PORT", "80")
        .exits(0)
        .await;
    let warnings = config.stderr();
    assert_contains(&warnings, &["REDRIVE_MAX_ATEMPTS", "REDRIVE_MAX_ATTEMPTS", "concurency", "concurrency"]);
    assert!(!warnings.contains("_PORT"), "{warnings}");
}

#[tokio::test]
async fn no_secret_and_no_body_is_logged_at_any_level() {
    let mut rig = Rig::with_password("hush-password").await;
    rig.app.answer(|request| Reply::status(if request.nth == 1 { 500 } else { 422 }));
    let url = rig.server.url().replace("//", "//worker:hush-password@");
    let verbose = |command: Redrive| command.env("REDRIVE_LOG", "trace").env("REDRIVE_APP_TOKEN", "hush-token");
    let by_name = verbose(rig.sidecar()).env("NATS_USER", "worker").env("NATS_PASSWORD", "hush-password");
    let by_url = verbose(rig.sidecar()).env("NATS_URL", &url);
    let mut processes = vec![by_name.start().await, by_url.start().await];
    rig.publish("hush-body").await;
    rig.wait_until_drained().await;
    rig.server.stop().await;
    processes.push(verbose(rig.sidecar()).env("NATS_URL", &url).spawn());
    for sidecar in &mut processes {
        sidecar.wait_for_log("WARN").await;
        sidecar.stop().await;
    }
    for (args, url, code) in [
        (&["config"][..], url.clone(), 0),
        (&["config", "--json"], url.clone(), 0),
        (&["config"], format!("{url}:not-a-port"), 2),
        (&["dlq", "ls"], url, 1),
    ] {
        processes.push(verbose(Redrive::new(args)).env("NATS_URL", url).exits(code).await);
    }

    for process in processes {
        let output = process.stdout() + &process.stderr();
        assert!(!output.is_empty() && !output.contains("hush"), "{output}");
    }
}

#[tokio::test]
async fn waits_without_commas_are_not_added_up() {
    let config = Redrive::new(&["config", "--backoff", "1s 5s 30s"]).exits(2).await;
    assert_contains(&config.stderr(), &["commas", "1s,5s,30s,2m"]);
}

#[tokio::test]
async fn a_query_in_the_apps_url_is_hidden() {
    let config = Redrive::new(&["config", "--app", "http://127.0.0.1:1/in?token=hunter2"]).exits(0).await;
    assert!(config.stdout().contains("/in?***") && !config.stdout().contains("hunter2"));
}

#[tokio::test]
async fn settings_that_contradict_each_other_are_refused() {
    let config = |app: &str, admin: &str| Redrive::new(&["config", "--app", app, "--admin-addr", admin]);
    for (app, admin) in [("http://localhost:8080", "127.0.0.1:8080"), ("http://127.0.0.1:8080/in", ":8080")] {
        assert_contains(&config(app, admin).exits(2).await.stderr(), &["to itself", "REDRIVE_ADMIN_ADDR"]);
    }
    config("http://app:8080", ":8080").exits(0).await;
    config("http://127.0.0.1:8080", "127.0.0.2:8080").exits(0).await;
    let failed = Redrive::new(&["config", "--health-path", "/up/{subject}"]).exits(2).await;
    assert_contains(&failed.stderr(), &["REDRIVE_HEALTH_PATH"]);
}
