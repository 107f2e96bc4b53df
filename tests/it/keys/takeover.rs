//! One sidecar is active, and another takes over.

use nix::sys::signal::Signal;

use super::*;

/// Both are running, and the first has the lease.
async fn pair(rig: &Rig) -> [Process; 2] {
    let run = || ordered(rig, "key").env("REDRIVE_SHUTDOWN_GRACE", "200ms");
    let mut active = run().start().await;
    active.wait_for_log("has the lease").await;
    let mut standby = run().start().await;
    standby.wait_for_log("standing by").await;
    [active, standby]
}

#[tokio::test]
async fn the_standby_goes_on_in_order_after_a_stop_a_kill_or_a_freeze() {
    let ends = [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP].map(async |signal| {
        // After a stop, nothing may depend on `ack_wait`. After a kill it outlasts the lease, so new messages come first.
        let ack_wait = if signal == Signal::SIGTERM { 3_600_000 } else { 11_000 };
        let rig = Rig::with_consumer(json!({"ack_wait": nanos(ack_wait)})).await;
        let ledger = Ledger::serve(&rig.app, |body| (body == "a 1").then(Reply::hang));
        let [mut active, _standby] = pair(&rig).await;
        let blocked: Vec<_> = statuses(&rig).await.iter().map(|status| status["blocked"].clone()).collect();
        assert_eq!(blocked, [Value::Null, json!("standby")]);
        publish(&rig, "a", 0..5).await;
        eventually("all to be pulled", async || rig.deliveries().await == 5 && rig.app.requests().len() == 2).await;
        active.signal(signal);
        ledger.mend();
        publish(&rig, "a", 5..10).await;
        ledger.expect_in_order("a", 10).await;
        assert_eq!(rig.app.attempts("a 1"), [1, 1]);
        if signal == Signal::SIGSTOP {
            active.signal(Signal::SIGCONT);
            active.wait_for_log("standing by").await;
        }
        rig.expect_all_processed().await;
        assert_eq!(rig.app.requests().len(), 11);
    });
    futures_util::future::join_all(ends).await;
}

/// Each key has one message with this `padding`, and gets another after the kill. The apps of the `others` always hang.
async fn all_that_was_held_fits_again(keys: u64, padding: &str, others: usize, flags: &[&str]) -> u64 {
    let (rig, ledger) = (Rig::with_consumer(json!({"ack_wait": nanos(11_000)})).await, Ledger::default());
    let mut consumers = format!("{STREAM}/{CONSUMER}");
    rig.js.api("STREAM.CREATE.OTHER", json!({"name": "OTHER", "subjects": ["other.>"]})).await;
    for number in 0..others {
        rig.js.add_consumer("OTHER", &format!("c{number}"), json!({})).await;
        consumers += &format!(",OTHER/c{number}");
    }
    let run = || {
        let run = rig.redrive(&["run", "--consumers", &consumers, "--app", &rig.app.url(), "--app-path", "/{stream}"]);
        run.args(&["--key-from", "subject:2", "--order", "key"]).args(flags)
    };
    rig.app.answer(|_| Reply::hang());
    for key in 0..keys {
        rig.js.publish(&format!("orders.k{key}"), &[], format!("k{key} 0,{padding}")).await;
    }
    let mut killed = run().start().await;
    eventually("a request", async || !rig.app.requests().is_empty()).await;
    rig.js.wait_for_progress_acks(1).await;
    killed.kill().await;
    let held = rig.deliveries().await;

    let own = ledger.clone();
    let accept = move |body: &str| own.accept(body.split(',').next().unwrap());
    rig.app.answer(move |request| {
        match request.headers.contains_key("redrive-id") {
            _ if request.path == "/OTHER" => return Reply::hang(),
            true => accept(request.text()),
            false => request.items().iter().for_each(|item| accept(item["data"].as_str().unwrap())),
        }
        Reply::ok()
    });
    for key in (0..keys).rev() {
        publish(&rig, &format!("k{key}"), [1]).await;
        rig.js.publish(&format!("other.k{key}"), &[], padding.to_owned()).await;
    }
    let successor = run().start().await;
    for key in 0..keys {
        ledger.expect_in_order(&format!("k{key}"), 2).await;
    }
    assert!(successor.logged("did not come within ack_wait").is_empty());
    held
}

#[tokio::test]
async fn a_successor_has_room_for_all_the_small_messages_that_were_held() {
    let held = all_that_was_held_fits_again(800, "", 0, &["--batch", "256", "--memory", "256KiB"]).await;
    assert!(held <= 256, "{held} messages of over 1 KiB were held");
}

#[tokio::test]
async fn a_successor_has_room_for_messages_that_grow_sixfold_as_json() {
    all_that_was_held_fits_again(36, &"\0".repeat(3072), 0, &["--batch", "256", "--memory", "256KiB"]).await;
}

#[tokio::test]
async fn a_successor_has_room_though_its_other_consumers_have_borrowed_all() {
    all_that_was_held_fits_again(11, &"x".repeat(50 << 10), 7, &["--memory", "1MiB"]).await;
}

#[tokio::test]
async fn a_sidecar_whose_app_is_down_leaves_the_work_to_a_standby() {
    let mut rig = Rig::new().await;
    let mut active = ordered(&rig, "key").start().await;
    active.wait_for_log("has the lease").await;
    let app = App::unix().await;
    let ledger = Ledger::serve(&app, |_| None);
    let _standby = ordered(&rig, "key").env("REDRIVE_APP", app.url()).start().await;
    rig.app.stop().await;
    publish(&rig, "a", 0..5).await;
    ledger.expect_in_order("a", 5).await;
    active.wait_for_log("standing by").await;
}

#[tokio::test]
async fn a_full_dlq_names_its_key_and_does_not_delay_the_takeover() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(3_600_000)})).await;
    let ledger = Ledger::serve(&rig.app, |body| body.starts_with("a 0").then(|| Reply::status(422)));
    let run = || ordered(&rig, "key").env("REDRIVE_DLQ_MAX_BYTES", "4KiB").env("REDRIVE_SHUTDOWN_GRACE", "1h");
    let mut active = run().start().await;
    rig.js.publish("orders.a", &[], format!("a 0{}", " ".repeat(10_000))).await;
    publish(&rig, "a", [1]).await;
    wait_for_stuck_key(&rig, "a", "dead-lettering").await;
    let _standby = run().start().await;
    active.stop().await;
    publish(&rig, "b", [0]).await;
    ledger.expect_in_order("b", 1).await;
    assert!(ledger.of("a").is_empty());
}

#[tokio::test]
async fn the_order_outlasts_a_restart_of_the_server() {
    let mut rig = Rig::with_consumer(json!({"ack_wait": nanos(2000)})).await;
    let ledger = Ledger::serve(&rig.app, |body| (body == "a 1").then(|| Reply::status(503)));
    let mut sidecar = ordered(&rig, "key").start().await;
    publish(&rig, "a", 0..5).await;
    rig.app.wait_for_requests(2).await;
    rig.server.stop().await;
    sidecar.wait_for_log("nothing is sent until it is").await;
    ledger.mend();
    rig.start_server().await;
    publish(&rig, "a", 5..10).await;
    ledger.expect_in_order("a", 10).await;
}

#[tokio::test]
async fn other_settings_and_other_workers_are_named() {
    let rig = Rig::new().await;
    let mut active = ordered(&rig, "key").start().await;
    active.wait_for_log("has the lease").await;
    let mut standby = ordered(&rig, "key").env("REDRIVE_KEY_FROM", "subject").start().await;
    assert_contains(&standby.wait_for_log("ERROR").await, &["REDRIVE_KEY_FROM=subject:2", "would break the order"]);
    let _unordered = rig.sidecar().start().await;
    active.wait_for_log("another worker takes messages").await;
    let mut doctor = rig.redrive(&["doctor", "--window", "1s", "--json"]).spawn();
    doctor.wait().await;
    assert_contains(&doctor.stdout(), &["order-not-kept"]);
}
