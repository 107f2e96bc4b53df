//! Who gets in, and what they may do.

use super::Console;
use crate::support::*;

const READS: [&str; 18] = [
    "consumer",
    "keys",
    "count",
    "inspect",
    "history",
    "jobs",
    "jobs/1/export",
    "info",
    "consumers",
    "doctor",
    "stats",
    "entries",
    "entries/1",
    "entries/1/body",
    "export",
    "export/plan",
    "jobs/1",
    "no/such/call",
];
const CHANGES: [&str; 10] = [
    "cancel",
    "retry-now",
    "give-up",
    "restore",
    "jobs/1/delete",
    "replay",
    "delete",
    "jobs/1/start",
    "jobs/1/stop",
    "",
];

#[tokio::test]
async fn every_call_needs_the_token_and_each_start_has_its_own() {
    let rig = Rig::new().await;
    let (console, other) = (Console::of(&rig, &[]).await, Console::of(&rig, &[]).await);
    let (right, others) = (console.bearer(), other.bearer());
    let reads = READS.map(|call| format!("GET /api/{call}"));
    for line in reads.iter().chain(&CHANGES.map(|call| format!("POST /api/{call}"))) {
        assert_eq!(console.send(line, &[]).await.status, 401, "{line}");
        for wrong in ["Bearer", &others, &right[..right.len() - 1], &right["Bearer ".len()..]] {
            assert_eq!(console.send(line, &[("authorization", wrong)]).await.status, 401, "{line} with {wrong}");
        }
    }
    assert_eq!(console.call("GET /api/no/such/call").await.status, 404);
    assert_fields(&console.get("info").await, json!({"read_only": false}));
    assert!(!console.process.stderr().contains(&right["Bearer ".len()..]), "the token is logged");
}

#[tokio::test]
async fn a_given_token_opens_it_and_is_never_printed() {
    let rig = Rig::new().await;
    let console = Console::start(rig.redrive(&["console"]).env("REDRIVE_CONSOLE_TOKEN", "open-sesame")).await;
    assert_eq!(console.send("GET /api/info", &[("authorization", "Bearer open-sesame")]).await.status, 200);
    assert_eq!(console.send("GET /api/info", &[]).await.status, 401);
    assert!(!(console.process.stdout() + &console.process.stderr()).contains("open-sesame"));
}

#[tokio::test]
async fn only_its_own_host_and_origin_or_a_named_proxy_are_answered() {
    let rig = Rig::new().await;
    let plain = Console::of(&rig, &[]).await;
    let proxied = Console::start(rig.redrive(&["console"]).env("REDRIVE_CONSOLE_HOST", "ops.example")).await;
    // Each is a Host, an Origin, and the status without and with the setting.
    let cases = [
        ("localhost:8223", None, [200, 200]),
        ("[::1]:8223", None, [200, 200]),
        ("127.0.0.1:8223", Some("http://127.0.0.1:8223"), [200, 200]),
        ("127.0.0.1:8223", Some("http://127.0.0.1:3000"), [403, 403]),
        ("127.0.0.1:8223", Some("http://other.example"), [403, 403]),
        ("127.0.0.1:8223", Some("null"), [403, 403]),
        ("other.example", Some("http://other.example"), [403, 403]),
        ("localhost.other.example", None, [403, 403]),
        ("ops.example.other.example", None, [403, 403]),
        ("OPS.example", Some("https://ops.example"), [403, 200]),
        ("127.0.0.1:8223", Some("https://ops.example"), [403, 200]),
    ];
    for (host, origin, statuses) in cases {
        for (console, status) in [&plain, &proxied].into_iter().zip(statuses) {
            let bearer = console.bearer();
            let mut headers = vec![("host", host), ("authorization", &bearer)];
            headers.extend(origin.map(|origin| ("origin", origin)));
            for line in ["GET /", "GET /api/info", "POST /api/delete"] {
                let answer = console.send(line, &headers).await;
                assert_eq!(answer.status, status, "{line} for {host} from {origin:?}");
                assert!(status == 200 || answer.text().contains("REDRIVE_CONSOLE_HOST"), "{}", answer.text());
            }
        }
    }
}

#[tokio::test]
async fn every_answer_carries_a_strict_content_security_policy() {
    let rig = Rig::new().await;
    let console = Console::of(&rig, &[]).await;
    for line in ["GET /", "GET /main.js", "GET /missing", "GET /api/info"] {
        for answer in [console.send(line, &[]).await, console.call(line).await] {
            let policy = answer.headers["content-security-policy"].to_str().unwrap();
            assert_contains(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
            assert!(!policy.contains("unsafe") && !policy.contains(['*', ':']), "{policy}");
            assert_eq!(answer.headers["x-content-type-options"], "nosniff");
            assert_eq!(answer.headers["cache-control"], "no-store");
        }
    }
}

#[tokio::test]
async fn it_warns_only_when_it_listens_beyond_loopback() {
    let rig = Rig::new().await;
    assert!(!Console::of(&rig, &[]).await.process.stderr().contains("beyond loopback"));
    let port = Port::reserve();
    let mut open = rig.redrive(&["console", "--listen", &format!("0.0.0.0:{}", port.address.port())]).spawn();
    assert_contains(&open.wait_for_log("beyond loopback").await, &["WARN", "TLS"]);
    open.stop().await;
}

#[tokio::test]
async fn read_only_refuses_every_change_and_still_exports() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let console = Console::of(&rig, &["--read-only"]).await;
    for call in CHANGES {
        assert_contains(&console.call(&format!("POST /api/{call}")).await.json(403).to_string(), &["read-only"]);
        assert_eq!(console.call(&format!("GET /api/{call}")).await.status, 404, "{call}");
    }
    assert_eq!(console.call("GET /api/export").await.text().lines().count(), 2);
    assert_eq!(rig.dead_letters().await.len(), 2);
}

#[tokio::test]
async fn a_console_for_one_stream_shows_and_changes_nothing_else() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(422));
    rig.js.add_stream("USERS", "users.>", json!({})).await;
    rig.js.add_consumer("USERS", "audit", json!({})).await;
    rig.js.publish("users.new", &[], "a user").await;
    let _audit = rig.sidecar().env("REDRIVE_STREAM", "USERS").env("REDRIVE_CONSUMER", "audit").start().await;
    rig.wait_for_dead_letters(2).await;

    let console = Console::of(&rig, &["--stream", STREAM]).await;
    eventually("the count", async || console.get("consumers").await[0]["dead_letters"] == 1).await;
    for call in ["consumers", "doctor?window=1s", "stats", "entries", "entries?entries=1,2", "export", "export/plan"] {
        let text = console.call(&format!("GET /api/{call}")).await.text();
        assert!(text.contains(CONSUMER) && !text.contains("USERS"), "{call}: {text}");
    }
    for call in ["entries/2", "entries/2/body"] {
        assert_eq!(console.call(&format!("GET /api/{call}")).await.status, 404, "{call}");
    }
    for line in ["GET /api/entries", "GET /api/doctor", "GET /api/export", "POST /api/replay", "POST /api/delete"] {
        assert_eq!(console.call(&format!("{line}?stream=USERS")).await.status, 400, "{line}");
    }
    for call in ["replay?entries=2", "delete?entries=2", "delete?consumer=audit&stream="] {
        assert_eq!(console.post(call).await["selected"], 0, "{call}");
    }
    console.carry_out(&console.post("delete").await).await;
    assert_eq!(column(&rig.dead_letters().await, "entry"), [2]);
}
