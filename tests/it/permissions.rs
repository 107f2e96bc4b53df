//! `redrive setup`, and each role with exactly the permissions that it prints.

use async_nats::ConnectOptions;

use crate::support::*;

const ADVISORIES: &str = "REDRIVE_ADVISORIES";
pub const SCOPED: &[&str] = &["--stream", STREAM, "--consumer", CONSUMER];
pub const SCOPES: [&[&str]; 3] = [SCOPED, &["--stream", STREAM], &[]];
const MAX_PAYLOAD: usize = 65536;

async fn printed(role: &str, args: &[&str]) -> String {
    Redrive::new(&["setup", "--print", "permissions", "--role", role]).args(args).exits(0).await.stdout()
}

/// Whose `setup --print permissions` the users have.
#[derive(Clone, Copy)]
pub enum Rights {
    Current,
    /// Of release 23b808b, for [`SCOPED`]. Servers are set up with these, so they must go on sufficing.
    Released,
}

impl Rights {
    pub async fn of(self, role: &str, args: &[&str]) -> String {
        let Self::Released = self else { return printed(role, args).await };
        let (folder, flags) = (env!("CARGO_MANIFEST_DIR"), args.strip_prefix(SCOPED).unwrap().concat());
        std::fs::read_to_string(format!("{folder}/tests/fixtures/released-permissions/{role}{flags}.conf")).unwrap()
    }

    /// Makes the streams that go with these rights. The release had no retry queue.
    pub async fn setup(self, rig: &Rig) {
        let mode = if matches!(self, Self::Released) { "off" } else { "auto" };
        rig.redrive(&["setup", "--retry-queue", mode]).exits(0).await;
    }
}

/// A server with these users and their permissions. Whoever does not log in is its administrator.
pub async fn locked(users: &[(&str, String)]) -> Rig {
    let user = |(name, permissions): &(&str, String)| format!("{{ user: {name}, password: x\n{permissions} }}\n");
    let users: String = users.iter().map(user).collect();
    let config = format!(
        "max_payload: {MAX_PAYLOAD}\nno_auth_user: admin\nauthorization {{ users: [\n{{ user: admin, password: x }}\n{users} ] }}"
    );
    Rig::empty(&config, ConnectOptions::new()).await
}

async fn setup(rig: &Rig) -> String {
    rig.redrive(&["setup"]).exits(0).await.stdout()
}

pub fn login(command: Redrive, user: &str) -> Redrive {
    command.env("NATS_USER", user).env("NATS_PASSWORD", "x")
}

#[track_caller]
pub fn expect_no_violation(rig: &Rig) {
    expect_no_violation_but(rig, None);
}

#[track_caller]
fn expect_no_violation_but(rig: &Rig, allowed: Option<&str>) {
    let log = rig.server.log();
    let is_violation = |line: &&str| line.contains("Violation") && allowed.is_none_or(|it| !line.contains(it));
    let violations: Vec<_> = log.lines().filter(is_violation).collect();
    assert!(violations.is_empty(), "{violations:#?}");
}

async fn readers(rig: &Rig, stream: &str) -> Vec<Value> {
    rig.js.api(&format!("CONSUMER.LIST.{stream}"), json!({})).await["consumers"].as_array().unwrap().clone()
}

async fn wait_until_advisories_are_read(rig: &Rig, stream: &str) {
    eventually("the stored advisories to be acknowledged", async || {
        let readers = readers(rig, stream).await;
        readers.iter().any(|reader| reader["delivered"]["consumer_seq"] != 0)
            && readers.iter().all(|reader| reader["num_pending"] == 0 && reader["num_ack_pending"] == 0)
    })
    .await;
}

#[tokio::test]
async fn setup_creates_the_streams_once_and_then_leaves_them_alone() {
    let rig = Rig::new().await;
    assert_eq!(
        setup(&rig).await,
        [DLQ, REPLAY_STREAM, ADVISORIES, RETRY].map(|name| format!("{name}: created\n")).concat()
    );
    rig.js.update_stream(DLQ, json!({"max_bytes": 1 << 20})).await;

    let again = rig.redrive(&["setup", "--json", "--dlq-max-bytes", "2MiB"]).exits(0).await.report();
    assert_eq!(
        again["streams"],
        json!([DLQ, REPLAY_STREAM, ADVISORIES, RETRY].map(|name| json!({"name": name, "created": false})))
    );
    assert_eq!(rig.js.stream(DLQ).await["config"]["max_bytes"], 1 << 20);
}

#[tokio::test]
async fn beside_a_foreign_advisory_stream_the_same_rights_on_that_one_are_enough() {
    let rig = locked(&[("watch", printed("watch", SCOPED).await.replace(ADVISORIES, "AUDIT"))]).await;
    rig.create(json!({}), json!({})).await;
    rig.js.add_stream("AUDIT", "$JS.EVENT.ADVISORY.>", json!({})).await;
    let before = rig.js.stream("AUDIT").await["config"].take();
    assert_contains(&setup(&rig).await, &["AUDIT: captures", "in place of REDRIVE_ADVISORIES"]);
    assert_eq!(rig.js.stream("AUDIT").await["config"], before);
    assert_eq!(rig.js.try_api(&format!("STREAM.INFO.{ADVISORIES}"), Value::Null).await, None);

    rig.publish("given up").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    let mut watcher = login(rig.watcher().args(SCOPED), "watch").start().await;
    rig.wait_for_dead_letters(1).await;
    wait_until_advisories_are_read(&rig, "AUDIT").await;
    watcher.stop().await;
    expect_no_violation(&rig);
}

#[tokio::test]
async fn setup_says_when_rights_are_needed_on_two_advisory_streams() {
    let rig = Rig::new().await;
    rig.js.add_stream("AUDIT", "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>", json!({})).await;
    assert_contains(&setup(&rig).await, &["REDRIVE_ADVISORIES: created", "as well as REDRIVE_ADVISORIES"]);
}

#[tokio::test]
async fn setup_does_not_promise_to_read_a_foreign_work_queue() {
    let rig = Rig::new().await;
    rig.js.add_stream("AUDIT", "$JS.EVENT.ADVISORY.>", json!({"retention": "workqueue"})).await;
    assert_contains(&setup(&rig).await, &["AUDIT: captures", "cannot read it"]);
}

#[tokio::test]
async fn the_nack_resources_describe_the_streams_that_setup_creates() {
    let rig = Rig::new().await;
    let settings = ["--namespace", "_my_dlq", "--dlq-replicas", "1", "--dlq-max-bytes", "1MiB", "--dlq-max-age", "30d"];
    let created = rig.redrive(&["setup", "--json"]).args(&settings).exits(0).await.report();
    let nack = || Redrive::new(&["setup", "--print", "nack"]).args(&settings);
    let (list, yaml) = (nack().args(&["--json"]).exits(0).await.report(), nack().exits(0).await.stdout());
    let items = list["items"].as_array().unwrap();
    assert_eq!(items.len(), created["streams"].as_array().unwrap().len());
    assert_eq!(items[0]["metadata"]["name"], "my-dlq-dlq");
    assert_fields(&items[2]["spec"], json!({"name": "_MY_DLQ_RETRY", "duplicateWindow": "600s"}));
    assert_eq!(rig.js.stream("_MY_DLQ_RETRY").await["config"]["duplicate_window"], json!(nanos(600_000)));
    assert_eq!(yaml.matches("---\n").count(), items.len(), "{yaml}");

    for (item, document) in items.iter().zip(yaml.split("---\n").skip(1)) {
        let spec = &item["spec"];
        let seconds = spec["maxAge"].as_str().map_or(0, |age| age.strip_suffix('s').unwrap().parse().unwrap());
        assert_fields(
            &rig.js.stream(spec["name"].as_str().unwrap()).await["config"],
            json!({
                "description": spec["description"], "subjects": spec["subjects"], "storage": spec["storage"],
                "retention": spec["retention"], "discard": spec["discard"], "num_replicas": spec["replicas"],
                "max_bytes": spec["maxBytes"].as_i64().unwrap_or(-1), "max_age": nanos(seconds * 1000),
            }),
        );
        for (field, value) in spec.as_object().unwrap() {
            assert_contains(document, &[&format!("\n  {field}: {value}\n")]);
        }
    }
}

#[tokio::test]
async fn a_role_goes_with_permissions_and_with_nothing_else() {
    for args in [&["--print", "permissions"][..], &["--print", "nack", "--role", "run"]] {
        assert_contains(&Redrive::new(&["setup"]).args(args).exits(2).await.stderr(), &["--role"]);
    }
}

async fn sidecar_and_operator(rights: Rights, scope: &[&str]) {
    let creating = [scope, &["--create-consumer"]].concat();
    let rig = locked(&[
        ("creator", rights.of("run", &creating).await),
        ("run", rights.of("run", scope).await),
        ("operator", rights.of("operator", scope).await),
    ])
    .await;
    rights.setup(&rig).await;
    rig.js.add_stream(STREAM, "orders.>", json!({})).await;
    let sidecar = |user| login(rig.sidecar(), user).args(&["--max-attempts", "2", "--outage-grace", "0s"]);
    let operator = async |args: &[&str], code| login(rig.redrive(args).args(scope), "operator").exits(code).await;
    let replay = async |args: &[&str], code| {
        operator(&[&["dlq", "replay", "--all", "--yes", "--json"], args].concat(), code).await.report()
    };

    rig.app.answer(|request| match &request.body[..] {
        b"fine" => Reply::ok(),
        b"failing" => Reply::status(500),
        _ => Reply::status(422),
    });
    for body in ["fine".into(), "failing".into(), "x".repeat(MAX_PAYLOAD)] {
        rig.publish(body).await;
    }
    let mut first = sidecar("creator").args(&["--create-consumer"]).start().await;
    rig.wait_until_drained().await;
    first.stop().await;
    rig.publish("given up").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    assert_eq!(replay(&["--no-wait"], 0).await["queued"], 2);
    assert_eq!(replay(&["--cancel"], 0).await["returned"], 2);

    let mut second = sidecar("run").start().await;
    rig.wait_for_dead_letters(3).await;
    wait_until_advisories_are_read(&rig, ADVISORIES).await;
    assert_eq!(operator(&["status", "--json"], 0).await.json_lines().len(), 1);
    assert_eq!(replay(&[], 3).await["failed"], 3);
    rig.wait_for_empty_replay_queues().await;
    let dead = operator(&["dlq", "ls", "--json"], 0).await.json_lines();
    assert_contains(&operator(&["dlq", "show", &dead[0]["entry"].to_string()], 0).await.stdout(), &[CONSUMER]);
    assert_contains(&operator(&["dlq", "stats"], 0).await.stdout(), &[CONSUMER]);

    let export = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&export, operator(&["dlq", "export"], 0).await.stdout()).unwrap();
    operator(&["dlq", "rm", "--all", "--yes"], 0).await;
    rig.expect_nothing_stored().await;
    operator(&["dlq", "import", export.path().to_str().unwrap()], 0).await;
    rig.app.answer(|_| Reply::ok());
    assert_eq!(replay(&[], 0).await["processed"], 3);
    rig.expect_nothing_stored().await;
    second.stop().await;
    // A command can learn only by asking that it may not see the history.
    expect_no_violation_but(&rig, matches!(rights, Rights::Released).then_some("STREAM.INFO.REDRIVE_HISTORY"));
}

#[tokio::test]
async fn a_sidecar_and_an_operator_work_with_the_rights_for_one_consumer() {
    sidecar_and_operator(Rights::Current, SCOPED).await;
}

#[tokio::test]
async fn a_sidecar_and_an_operator_work_with_the_rights_for_all_consumers() {
    sidecar_and_operator(Rights::Current, &[]).await;
}

async fn watcher(rights: Rights, scope: &[&str], clears: bool) {
    let args = [scope, if clears { &["--clear-source"] } else { &[] }].concat();
    let rig = locked(&[("watch", rights.of("watch", &args).await)]).await;
    rig.create(json!({"retention": "workqueue"}), json!({"max_deliver": 1})).await;
    rig.publish("stranded").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    rights.setup(&rig).await;

    let mut watcher = login(rig.watcher().args(&args), "watch").start().await;
    watcher.wait_for_log("stranded in the work queue").await;
    rig.publish("x".repeat(MAX_PAYLOAD)).await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    assert!(rig.wait_for_dead_letters(2).await.iter().all(|entry| entry["payload_missing"] == false));
    wait_until_advisories_are_read(&rig, ADVISORIES).await;
    eventually("the search to be noted", async || {
        json!(readers(&rig, ADVISORIES).await).to_string().contains("copied")
    })
    .await;
    let left = if clears { 0 } else { 2 };
    eventually("the work queue to settle", async || rig.js.message_count(STREAM).await == left).await;
    assert_contains(&rig.redrive(&["status"]).exits(0).await.stderr(), &["A watcher on"]);
    watcher.stop().await;
    expect_no_violation(&rig);
}

#[tokio::test]
async fn a_watcher_works_with_its_rights_in_every_scope() {
    futures_util::future::join_all(SCOPES.map(|scope| watcher(Rights::Current, scope, false))).await;
}

#[tokio::test]
async fn a_watcher_clears_a_work_queue_with_its_rights_in_every_scope() {
    futures_util::future::join_all(SCOPES.map(|scope| watcher(Rights::Current, scope, true))).await;
}

async fn doctor(rights: Rights, scope: &[&str]) {
    let rig = locked(&[("doctor", rights.of("doctor", scope).await)]).await;
    rig.create(json!({}), json!({"max_deliver": 3})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    rights.setup(&rig).await;
    rig.publish("nobody pulls this").await;
    let doctor = async |user| {
        let command = login(rig.redrive(&["doctor", "--window", "1s", "--json"]).args(scope), user);
        let brief = |line: &Value| {
            let findings = line["findings"].as_array().unwrap().iter().map(|finding| finding["id"].clone());
            json!([line["consumer"], line["skipped"], findings.collect::<Vec<_>>()])
        };
        command.exits(3).await.json_lines().iter().map(brief).collect::<Vec<_>>()
    };
    let (limited, free) = tokio::join!(doctor("doctor"), doctor("admin"));
    expect_no_violation(&rig);
    assert_eq!(limited, free);
    assert!(limited[0][2][0].is_string(), "{limited:?}");
}

#[tokio::test]
async fn doctor_finds_with_its_rights_what_an_administrator_would_in_every_scope() {
    futures_util::future::join_all(SCOPES.map(|scope| doctor(Rights::Current, scope))).await;
}

#[tokio::test]
async fn the_rights_that_the_last_release_printed_suffice() {
    let rights = Rights::Released;
    tokio::join!(sidecar_and_operator(rights, SCOPED), doctor(rights, SCOPED));
    tokio::join!(watcher(rights, SCOPED, false), watcher(rights, SCOPED, true));
}

#[tokio::test]
async fn the_rights_for_one_consumer_do_not_serve_another() {
    let rig = locked(&[("run", printed("run", SCOPED).await)]).await;
    rig.create(json!({}), json!({})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    setup(&rig).await;
    let refused = login(rig.sidecar(), "run").args(&["--consumer", "shipping"]).exits(1).await;
    assert_contains(&refused.stderr(), &["may not publish to $JS.API.CONSUMER.INFO.ORDERS.shipping"]);
    assert_contains(&rig.server.log(), &["Violation"]);
}

/// The timeout is far beyond the harness's timeout, so it cannot be what ends the wait.
#[tokio::test]
async fn a_denied_subject_is_named_without_waiting_for_a_timeout() {
    let rights = printed("run", SCOPED).await;
    for subject in [
        "$JS.API.STREAM.INFO.ORDERS",
        "$JS.API.CONSUMER.MSG.NEXT.ORDERS.billing",
        "$JS.API.CONSUMER.LIST.REDRIVE_ADVISORIES",
        "redrive.dlq.ORDERS.billing.>",
        "redrive.sidecar.ORDERS.billing",
        "_INBOX.>",
    ] {
        let rig = locked(&[("run", rights.replace(&format!("\"{subject}\""), ""))]).await;
        rig.create(json!({}), json!({})).await;
        setup(&rig).await;
        rig.app.answer(|_| Reply::status(422));
        rig.publish("an order").await;
        let mut sidecar = login(rig.sidecar(), "run").env("NATS_TIMEOUT", "10m").spawn();
        assert_contains(&sidecar.wait_for_log("this NATS user may not").await, &[subject.trim_end_matches('>')]);
    }
}

#[tokio::test]
async fn a_sidecar_that_may_not_create_the_streams_points_to_setup() {
    let rig = locked(&[("run", printed("run", SCOPED).await)]).await;
    rig.create(json!({}), json!({})).await;
    let mut sidecar = login(rig.sidecar(), "run").spawn();
    assert_contains(
        &sidecar.wait_for_log("may not").await,
        &["$JS.API.STREAM.CREATE.REDRIVE_", "with `redrive setup`"],
    );
}
