//! The HTTP request that the app gets.

use crate::support::*;

#[tokio::test]
async fn it_carries_the_message_and_where_it_came_from() {
    let rig = Rig::new().await;
    let body: Vec<u8> = (0..=255).collect();
    let headers = [("Trace", "abc"), ("Tag", "one"), ("Tag", "two")];
    rig.js.publish("orders.eu.paid", &headers, body.clone()).await;
    let _sidecar = rig.sidecar().env("REDRIVE_APP_TOKEN", "sesame").start().await;

    let request = rig.app.wait_for_requests(1).await.remove(0);
    assert_eq!((request.method.as_str(), request.path.as_str()), ("POST", "/"));
    assert_eq!(request.body, body);
    for (name, value) in [
        ("redrive-subject", "orders.eu.paid"),
        ("redrive-stream", STREAM),
        ("redrive-consumer", CONSUMER),
        ("redrive-sequence", "1"),
        ("redrive-attempt", "1"),
        ("redrive-max-attempts", "5"),
        ("redrive-replays", "0"),
        ("authorization", "Bearer sesame"),
        ("trace", "abc"),
    ] {
        assert_eq!(request.header(name), value, "{name}");
    }
    assert_eq!(Vec::from_iter(request.headers.get_all("tag")), ["one", "two"]);

    let stored = rig.js.api(&format!("STREAM.MSG.GET.{STREAM}"), json!({"seq": 1})).await;
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    assert_eq!(time(request.header("redrive-published")), time(stored["message"]["time"].as_str().unwrap()));
}

#[tokio::test]
async fn a_publisher_can_neither_frame_it_nor_pose_as_redrive() {
    let rig = Rig::new().await;
    let forged = [
        ("Content-Length", "2"),
        ("Transfer-Encoding", "chunked"),
        ("Host", "forged"),
        ("Connection", "upgrade"),
        ("Expect", "100-continue"),
        ("Redrive-Id", "forged"),
        ("redrive-attempt", "99"),
        ("Authorization", "Bearer forged"),
    ];
    rig.js.publish(SUBJECT, &forged, "the whole body").await;
    let _sidecar = rig.sidecar().env("REDRIVE_APP_TOKEN", "sesame").start().await;

    let request = rig.app.wait_for_requests(1).await.remove(0);
    assert_eq!(request.text(), "the whole body");
    for (name, value) in forged {
        assert!(request.headers.get_all(name).iter().all(|sent| sent != value), "{name}");
    }
}

#[tokio::test]
async fn the_content_type_is_the_publishers_or_else_guessed() {
    let rig = Rig::new().await;
    rig.publish(r#"{"id": 1}"#).await;
    rig.publish("plain").await;
    rig.js.publish(SUBJECT, &[("Content-Type", "text/csv")], "[a],b").await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;

    let requests = rig.app.wait_for_requests(3).await;
    let types = Vec::from_iter(requests.iter().map(|request| request.header("content-type")));
    assert_eq!(types, ["application/json", "application/octet-stream", "text/csv"]);
}

#[tokio::test]
async fn the_default_content_type_can_be_set() {
    let rig = Rig::new().await;
    rig.publish("{}").await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONTENT_TYPE", "text/plain").start().await;
    assert_eq!(rig.app.wait_for_requests(1).await[0].header("content-type"), "text/plain");
}

#[tokio::test]
async fn over_tcp_it_goes_to_the_urls_path_on_one_kept_connection() {
    let mut rig = Rig::new().await;
    rig.app = App::tcp().await;
    rig.app.answer(|_| Reply::ok().body("thanks"));
    let sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1");
    let url = format!("{}/events?from=nats", rig.app.url());
    let _sidecar = sidecar.env("REDRIVE_APP", url).start().await;
    rig.publish("first").await;
    rig.wait_until_drained().await;
    let connections = rig.app.counts().connections;
    for _ in 0..10 {
        rig.publish("more").await;
    }

    for request in rig.app.wait_for_requests(11).await {
        assert_eq!(request.path, "/events?from=nats");
        assert_eq!(format!("http://{}", request.header("host")), rig.app.url());
    }
    assert_eq!(rig.app.counts().connections, connections);
}

#[tokio::test]
async fn the_path_may_hold_the_subject_which_cannot_leave_its_segment() {
    let rig = Rig::new().await;
    rig.publish("plain").await;
    rig.js.publish("orders.a/b?c#d", &[], "odd").await;
    let sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1");
    let _sidecar = sidecar.env("REDRIVE_APP_PATH", "/on/{subject}").start().await;

    let requests = rig.app.wait_for_requests(2).await;
    assert_eq!(requests[0].path, "/on/orders.new");
    assert_eq!(requests[1].path, "/on/orders.a%2Fb%3Fc%23d");
}
