//! HTTP as real servers speak it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::support::*;

/// Serves one connection at a time. `answer` is given each request's length, once its head has been read.
fn one_at_a_time(answer: fn(&mut BufReader<UnixStream>, u64) -> bool) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.sock");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(|socket| BufReader::new(socket.unwrap())) {
            loop {
                let head: Vec<_> =
                    (&mut socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                if head.is_empty() || !answer(&mut socket, length.unwrap_or(0)) {
                    break;
                }
            }
        }
    });
    (folder, format!("unix://{}", path.display()))
}

#[tokio::test]
async fn an_answer_before_the_body_is_read_counts() {
    let rig = Rig::new().await;
    let (_folder, app) = one_at_a_time(|socket, _| {
        socket.get_mut().write_all(b"HTTP/1.1 413 X\r\nConnection: close\r\nContent-Length: 7\r\n\r\ntoo big").is_err()
    });
    let _sidecar = rig.sidecar().env("REDRIVE_APP", app).start().await;
    for _ in 0..8 {
        rig.publish(vec![b'x'; 900_000]).await;
    }
    for entry in rig.wait_for_dead_letters(8).await {
        assert_fields(&entry, json!({"reason": "rejected", "error": "too big"}));
    }
}

#[tokio::test]
async fn redrives_own_connection_does_not_fail_the_health_check() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static CHECKS: AtomicUsize = AtomicUsize::new(0);
    let rig = Rig::new().await;
    let (_folder, app) = one_at_a_time(|socket, length| {
        CHECKS.fetch_add(usize::from(length == 0), Relaxed);
        std::io::copy(&mut socket.take(length), &mut std::io::sink()).unwrap();
        socket.get_mut().write_all(b"HTTP/1.1 204 X\r\n\r\n").is_ok()
    });
    let sidecar =
        rig.sidecar().env("REDRIVE_APP", app).args(&["--concurrency", "1", "--health-path", "/up"]).start().await;
    for round in 1..=2 {
        rig.publish_many("order", 5).await;
        rig.expect_all_processed().await;
        eventually("two more checks", async || CHECKS.load(Relaxed) > 2 * round).await;
    }
    assert!(sidecar.logged("the app is").is_empty());
}

#[tokio::test]
async fn a_full_app_is_down_for_no_consumer_however_long_its_jobs_take() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("app.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let serve = |mut socket: BufReader<UnixStream>| {
        let head: Vec<_> = (&mut socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let is_job = head.first().is_some_and(|line| line.starts_with("POST"));
        let has_room =
            JOBS.fetch_update(Relaxed, Relaxed, |jobs| (jobs < 2).then_some(jobs + usize::from(is_job))).is_ok();
        if has_room && is_job {
            std::thread::sleep(std::time::Duration::from_secs(5));
            JOBS.fetch_sub(1, Relaxed);
        }
        let _ = write!(
            socket.get_mut(),
            "HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
            if has_room { 200 } else { 503 }
        );
    };
    std::thread::spawn(move || {
        for socket in listener.incoming().map(|socket| BufReader::new(socket.unwrap())) {
            std::thread::spawn(move || serve(socket));
        }
    });
    rig.js.add_consumer(STREAM, "idle", json!({"filter_subject": "orders.none"})).await;
    let (consumers, app) = (format!("{STREAM}/{CONSUMER},{STREAM}/idle"), format!("unix://{}", path.display()));
    let sidecar = rig.redrive(&["run", "--consumers", &consumers, "--app", &app, "--health-path", "/up"]).start().await;
    for _ in 0..3 {
        rig.publish("").await;
    }
    rig.expect_all_processed().await;
    assert!(sidecar.logged("the app is down").is_empty(), "{}", sidecar.stderr());
}

#[tokio::test]
async fn a_request_that_waits_in_the_apps_queue_is_not_given_up() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let rig = Rig::new().await;
    let (_folder, app) = one_at_a_time(|socket, _| {
        JOBS.fetch_add(1, Relaxed);
        std::thread::sleep(std::time::Duration::from_millis(1200));
        socket.get_mut().write_all(b"HTTP/1.1 204 X\r\nConnection: close\r\n\r\n").is_err()
    });
    for _ in 0..5 {
        rig.publish("").await;
    }
    let sidecar = rig.sidecar().env("REDRIVE_APP", app).args(&["--timeout", "3s", "--max-attempts", "1"]).start().await;
    rig.expect_all_processed().await;
    assert_eq!(JOBS.load(Relaxed), 5);
    assert_contains(&sidecar.stderr(), &["set REDRIVE_CONCURRENCY to its number of workers"]);
}

#[tokio::test]
async fn an_exact_copy_does_not_make_headers_too_large() {
    let rig = Rig::new().await;
    rig.js.publish(SUBJECT, &[("Long", &format!("5% {}", "é".repeat(1000)))], "").await;
    let _sidecar = rig.sidecar().start().await;
    let request = &rig.app.wait_for_requests(1).await[0];
    assert_eq!(request.header("redrive-inexact"), "long");
    assert!(!request.headers.contains_key("redrive-exact-long"));
}

#[tokio::test]
async fn an_error_names_a_redirect_and_is_decoded() {
    let rig = Rig::new().await;
    rig.app.answer(|request| match request.text() {
        "moved" => Reply::status(307).header("location", "/events/?token=secret"),
        "latin" => Reply::status(422).header("content-type", "text/plain; charset=ISO-8859-1").body(&b"M\xfcller"[..]),
        _ => Reply::status(422).header("content-encoding", "gzip").body(&b"\x1f\x8b\x08"[..]),
    });
    let _sidecar = rig.sidecar().args(&["--max-attempts", "1"]).start().await;
    for (count, (body, error)) in
        (1..).zip([("moved", "a redirect to /events/,"), ("latin", "Müller"), ("zip", "compressed with gzip")])
    {
        rig.publish(body).await;
        assert_contains(rig.wait_for_dead_letters(count).await[count - 1]["error"].as_str().unwrap(), &[error]);
    }
}

#[tokio::test]
async fn a_publishers_headers_steer_nothing_and_their_encoding_can_be_undone() {
    let rig = Rig::new().await;
    let headers = [("Accept-Encoding", "gzip"), ("Plain", "%C3%A9"), ("Encoded", "é"), ("Both", "é %41")];
    rig.js.publish(SUBJECT, &headers, "\u{feff}{}").await;
    let _sidecar = rig.sidecar().env("REDRIVE_APP_HOST", "shop.example").start().await;
    let request = &rig.app.wait_for_requests(1).await[0];
    for (name, value) in [
        ("host", "shop.example"),
        ("content-type", "application/json"),
        ("redrive-original-accept-encoding", "gzip"),
        ("plain", "%C3%A9"),
        ("encoded", "%C3%A9"),
        ("both", "%C3%A9 %41"),
        ("redrive-encoded", "both, encoded"),
        ("redrive-exact-both", "%C3%A9 %2541"),
    ] {
        assert_eq!(request.header(name), value);
    }
    assert!(!request.headers.contains_key("accept-encoding") && !request.headers.contains_key("redrive-exact-encoded"));
}

#[tokio::test]
async fn an_event_has_one_content_type() {
    let rig = Rig::new().await;
    rig.js.publish(SUBJECT, &[("ce-datacontenttype", "application/xml")], "binary").await;
    rig.js.publish(SUBJECT, &[("Content-Type", "Application/CloudEvents+json")], "structured").await;
    let _sidecar = rig.sidecar().args(&["--format", "cloudevents", "--concurrency", "1"]).start().await;
    let requests = rig.app.wait_for_requests(2).await;
    assert_eq!(requests[0].header("content-type"), "application/xml");
    assert!(!requests[0].headers.contains_key("ce-datacontenttype") && !requests[1].headers.contains_key("ce-id"));
}
