//! The admin port of `run` and `watch`, and `redrive probe`.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub struct Admin(Port);

impl Admin {
    pub fn new() -> Self {
        Self(Port::reserve())
    }

    pub fn on(&self, command: Redrive) -> Redrive {
        command.env("REDRIVE_ADMIN_ADDR", self.0.address.to_string())
    }

    /// All that comes back, until the connection ends.
    async fn send(&self, request: &[u8]) -> String {
        let (mut socket, mut answer) = (TcpStream::connect(self.0.address).await.unwrap(), Vec::new());
        let _ = socket.write_all(request).await;
        let _ = socket.read_to_end(&mut answer).await;
        String::from_utf8(answer).unwrap()
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let answer = self.send(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await;
        let (head, body) = answer.split_once("\r\n\r\n").expect("an HTTP answer");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    pub async fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").await.1).unwrap()
    }

    /// Waits for this answer of `/readyz`. The process is alive all along.
    pub async fn wait_for(&self, status: u16, reason: &str) {
        eventually(&format!("/readyz to say {status} {reason}"), async || {
            assert_eq!(self.get("/healthz").await.0, 200);
            let (actual, body) = self.get("/readyz").await;
            actual == status && body.contains(reason)
        })
        .await;
    }
}

#[tokio::test]
async fn without_nats_a_process_is_alive_but_not_ready() {
    for command in [Rig::sidecar, Rig::watcher] {
        let (mut rig, admin) = (Rig::new().await, Admin::new());
        rig.server.stop().await;
        let mut process = admin.on(command(&rig)).spawn();
        process.wait_for_log("the admin port is open").await;
        admin.wait_for(503, "not connected to NATS").await;
        rig.start_server().await;
        admin.wait_for(200, "ready").await;

        rig.server.stop().await;
        admin.wait_for(503, "not connected to NATS").await;
        let metrics = admin.get("/metrics").await.1;
        assert_contains(&metrics, &["\nredrive_ready 0\n"]);
        assert!(!metrics.contains("redrive_dlq_messages") && !metrics.contains("redrive_consumer_"), "{metrics}");
        rig.start_server().await;
        admin.wait_for(200, "ready").await;
    }
}

#[tokio::test]
async fn an_outage_of_the_app_shows_in_the_status_and_fails_no_check() {
    let (mut rig, admin) = (Rig::new().await, Admin::new());
    let _sidecar = admin.on(rig.sidecar()).start().await;
    rig.app.stop().await;
    rig.publish("an order").await;
    eventually("the app to be down", async || admin.status().await["state"] == "down").await;
    assert_contains(admin.status().await["cause"].as_str().expect("a cause"), &["cannot connect", "app.sock"]);
    assert_eq!((admin.get("/healthz").await.0, admin.get("/readyz").await.0), (200, 200));
    assert_contains(&admin.get("/metrics").await.1, &["redrive_app_state{state=\"down\"} 1"]);

    rig.app.start().await;
    eventually("the order to be processed", async || admin.status().await["processed"] == 1).await;
    assert_fields(
        &admin.status().await,
        json!({"role": "run", "stream": STREAM, "consumer": CONSUMER, "unready": null, "dead_letters": 0}),
    );
}

#[tokio::test]
async fn a_deleted_consumer_makes_the_sidecar_unready_and_is_not_re_created() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _sidecar = admin.on(rig.sidecar()).args(&["--create-consumer"]).start().await;
    admin.wait_for(200, "ready").await;
    admin.on(Redrive::new(&["probe", "--ready"])).exits(0).await;
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    admin.wait_for(503, "the consumer billing of stream ORDERS no longer exists").await;

    let mut looks = rig.js.tap(&format!("$JS.API.CONSUMER.INFO.{STREAM}.{CONSUMER}")).await;
    looks.next().await;
    looks.next().await;
    assert_eq!(rig.js.stream(STREAM).await["state"]["consumer_count"], 0);
    admin.on(Redrive::new(&["probe"])).exits(0).await;
    assert_contains(&admin.on(Redrive::new(&["probe", "--ready"])).exits(1).await.stderr(), &["no longer exists"]);

    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
    admin.wait_for(200, "ready").await;
}

#[tokio::test]
async fn probe_fails_when_there_is_nothing_to_ask() {
    assert_contains(&Admin::new().on(Redrive::new(&["probe"])).exits(1).await.stderr(), &["nothing answers on"]);
    assert_contains(&Redrive::new(&["probe"]).exits(2).await.stderr(), &["REDRIVE_ADMIN_ADDR"]);
}

#[tokio::test]
async fn probe_asks_loopback_for_a_port_that_is_open_to_all() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let mut watcher = admin.on(rig.watcher()).start().await;
    let everywhere = format!("0.0.0.0:{}", admin.0.address.port());
    Redrive::new(&["probe", "--ready", "--admin-addr", &everywhere]).exits(0).await;

    // Linux takes 0.0.0.0 for loopback by itself, so only a failure shows which address was asked.
    watcher.stop().await;
    let failed = Redrive::new(&["probe", "--admin-addr", &everywhere]).exits(1).await;
    assert_contains(&failed.stderr(), &[&format!("nothing answers on {}", admin.0.address)]);
}

#[tokio::test]
async fn an_admin_port_that_is_taken_ends_the_start() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _exporter = tokio::net::TcpListener::bind(admin.0.address).await.unwrap();
    for command in [Rig::sidecar, Rig::watcher] {
        let error = admin.on(command(&rig)).exits(1).await.stderr();
        assert_contains(&error, &[&admin.0.address.to_string(), "OpenTelemetry", "REDRIVE_ADMIN_ADDR to a free port"]);
    }
    assert_eq!(rig.js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));
}

#[tokio::test]
async fn slow_oversized_and_wrong_requests_stop_neither_the_port_nor_the_work() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _sidecar = admin.on(rig.sidecar()).start().await;
    let mut slow = Vec::new();
    for _ in 0..150 {
        let mut socket = TcpStream::connect(admin.0.address).await.unwrap();
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHo").await.unwrap();
        slow.push(socket);
    }
    assert_eq!(admin.get("/healthz").await.0, 200);
    assert_eq!(slow[0].read(&mut [0]).await.unwrap_or(0), 0, "the oldest is closed");

    let oversized = format!("GET /healthz HTTP/1.0\r\nLong: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(!admin.send(oversized.as_bytes()).await.contains("200 OK"));
    assert_contains(&admin.send(b"\0\xff nonsense\r\n\r\n").await, &["400"]);
    let post = b"POST /status HTTP/1.0\r\nContent-Length: 9999999999\r\n\r\n";
    assert_contains(&admin.send(post).await, &["405", "allow: GET, HEAD"]);
    assert_eq!(admin.get("/other").await.0, 404);

    rig.publish("an order").await;
    rig.expect_all_processed().await;
    admin.wait_for(200, "ready").await;
}
