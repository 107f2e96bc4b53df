//! What the process itself may run short of: a reader for its log, and file descriptors.

use std::io::BufRead;
use std::time::Duration;

use crate::admin::Admin;
use crate::monitoring::scrape;
use crate::support::*;

#[tokio::test]
async fn a_log_that_nobody_reads_stops_nothing_and_its_loss_is_counted() {
    let cases = [true, false].map(async |reads_at_last| {
        let (rig, admin) = (Rig::new().await, Admin::new());
        // Each is a log line of about 2 KiB, as escaped.
        let subject = format!("orders.{}", "\u{1}".repeat(250));
        rig.app.answer(|_| Reply::status(422));
        let (mut sidecar, log) = admin.on(rig.sidecar()).spawn_with_log_pipe();
        for number in 0..3000 {
            rig.js.publish(&subject, &[], number.to_string()).await;
        }
        rig.wait_until_drained().await;
        assert!(scrape(&admin).await["redrive_log_lines_dropped_total"] > 0.0);
        admin.wait_for(200, "ready").await;
        if reads_at_last {
            let mut lines = std::io::BufReader::new(log.try_clone().unwrap()).lines();
            let read = tokio::task::spawn_blocking(move || lines.any(|line| line.unwrap().contains("were dropped")));
            assert!(within("the count of dropped lines", read).await.unwrap());
        }
        sidecar.stop().await;
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_shortage_of_descriptors_is_named_lowers_the_limit_and_passes() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.app.answer(|_| Reply::ok().after(Duration::from_millis(100)));
    rig.publish_many("order", 600).await;
    let run = ["run", "--stream", STREAM, "--consumer", CONSUMER, "--app", &rig.app.url(), "--max-attempts", "1"];
    let mut sidecar = admin.on(Redrive::under_ulimit("-n 48", &run)).env("NATS_URL", rig.server.url()).start().await;
    assert_contains(&sidecar.wait_for_log("run out of file descriptors").await, &["ulimit -n"]);
    let status = admin.status().await;
    assert_fields(&status, json!({"state": "healthy", "short_of_descriptors": true}));
    assert!(status["limit"].as_u64() < Some(40));
    rig.expect_all_processed().await;
    assert!(rig.app.requests().len() == 600 && sidecar.logged("the app is").is_empty());
    eventually("the shortage to pass", async || admin.status().await["short_of_descriptors"] == false).await;
}
