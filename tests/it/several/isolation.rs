//! One consumer's trouble touches no other.

use async_nats::ConnectOptions;

use super::*;
use crate::admin::Admin;
use crate::permissions::{Rights, SCOPED, expect_no_violation, locked, login};

async fn wait_for_row(admin: &Admin, index: usize, field: &str, value: Value) {
    eventually(&format!("{field} to be {value}"), async || admin.status().await[index][field] == value).await;
}

#[tokio::test]
async fn an_outage_a_flood_and_a_deletion_leave_the_other_alone() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    add_shipping(&rig).await;
    rig.app.answer(|request| if request.path.ends_with(CONSUMER) { Reply::hang() } else { Reply::ok() });
    let mut process =
        admin.on(run(&rig, BOTH)).args(&["--memory", "400KiB", "--shutdown-grace", "100ms"]).start().await;
    for number in 0..20 {
        rig.publish(format!("{number}{}", " ".repeat(90_000))).await;
    }
    wait_for_requests(&rig, "shipping", 20).await;
    assert!(rig.deliveries().await <= 3, "more than its own quarter and the common half");

    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    admin.wait_for(503, "ORDERS/billing: the consumer").await;
    assert!(admin.status().await[1]["unready"].is_null());
    rig.publish("one more").await;
    wait_for_requests(&rig, "shipping", 21).await;
    process.stop().await;
}

#[tokio::test]
async fn one_that_cannot_start_joins_later_unless_none_can() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    assert_contains(&run(&rig, "ORDERS/a,GONE/b").exits(1).await.stderr(), &["no consumer a", "no stream GONE"]);
    let mut process = admin.on(run(&rig, "ORDERS/shipping,ORDERS/billing")).start().await;
    assert_contains(&process.wait_for_log("cannot serve").await, &[r#""consumer":"shipping""#]);
    rig.publish("an order").await;
    wait_for_requests(&rig, CONSUMER, 1).await;
    add_shipping(&rig).await;
    wait_for_requests(&rig, "shipping", 1).await;
    admin.wait_for(200, "ready").await;
}

#[tokio::test]
async fn the_printed_permissions_cover_all_and_a_missing_one_stops_only_its_consumer() {
    let all = Rights::Current.of("run", &["--consumers", BOTH]).await;
    let no_pulls = all.replace("MSG.NEXT.ORDERS.shipping", "x");
    let users = [("all", all), ("no_pulls", no_pulls), ("one", Rights::Current.of("run", SCOPED).await)];
    let rig = locked(&users).await;
    rig.create(json!({}), json!({})).await;
    add_shipping(&rig).await;
    Rights::Current.setup(&rig).await;
    for (round, (user, _)) in users.iter().enumerate() {
        let admin = Admin::new();
        let mut process = admin.on(login(run(&rig, BOTH), user)).start().await;
        if *user != "all" {
            wait_for_row(&admin, 1, "blocked", json!("denied")).await;
        }
        rig.publish("an order").await;
        wait_for_requests(&rig, CONSUMER, round + 1).await;
        wait_for_requests(&rig, "shipping", 1).await;
        assert_fields(&admin.status().await[0], json!({"blocked": null, "unready": null}));
        assert_eq!(rig.redrive(&["status", "--json"]).exits(0).await.json_lines().len(), 2);
        process.stop().await;
        if *user == "all" {
            expect_no_violation(&rig);
        }
    }
}

#[tokio::test]
async fn eight_subscriptions_are_enough_for_many() {
    let (rig, admin) = (Rig::empty("max_subscriptions: 8", ConnectOptions::new()).await, Admin::new());
    rig.create(json!({}), json!({})).await;
    rig.app.answer(|request| Reply::status(if request.nth <= 6 { 422 } else { 200 }));
    let consumers: Vec<_> = (0..6).map(|number| format!("ORDERS/c{number}")).collect();
    let _process = admin.on(run(&rig, &consumers.join(","))).args(&["--create-consumer"]).start().await;
    admin.wait_for(200, "ready").await;
    rig.publish("an order").await;
    rig.wait_for_dead_letters(6).await;
    rig.replay(&["--all"]).exits(0).await;
    rig.js.api("CONSUMER.DELETE.ORDERS.c3", Value::Null).await;
    admin.wait_for(503, "ORDERS/c3").await;
}

#[tokio::test]
async fn more_consumers_than_descriptors_are_all_served() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.publish("an order").await;
    let consumers = Vec::from_iter((0..24).map(|number| format!("ORDERS/c{number}"))).join(",");
    let run = ["run", "--consumers", &consumers, "--create-consumer", "--app", &rig.app.url()];
    let _process = admin.on(Redrive::under_ulimit("-n 32", &run)).env("NATS_URL", rig.server.url()).start().await;
    rig.app.wait_for_requests(24).await;
    admin.wait_for(200, "ready").await;
}
