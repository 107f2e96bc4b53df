//! Limits on a connection: the size of a message, and the number of subscriptions.

use super::*;
use crate::admin::Admin;

#[tokio::test]
async fn an_accounts_own_max_payload_is_kept_to() {
    let config = "accounts { A { jetstream: enabled, limits: { max_payload: 65536 }, users: [{ user: a }] } }";
    let rig = rig(&format!("{config}\nno_auth_user: a"), ConnectOptions::new()).await;
    let body = "x".repeat(65_530);
    rig.app.answer(|_| Reply::status(422));
    rig.publish(body.clone()).await;
    let _sidecar = rig.sidecar().start().await;
    assert_eq!(rig.show(&rig.only_dead_letter().await).await["data"], body);
    assert_fields(&rig.replay(&["--all"]).exits(3).await.totals(), json!({"failed": 1}));

    rig.app.answer(|_| Reply::ok());
    assert_fields(&rig.replay(&["--all", "--republish"]).exits(0).await.totals(), json!({"processed": 1}));
    rig.wait_until_drained().await;
    assert_eq!(rig.app.attempts(&body).len(), 3);
    assert!(!rig.server.log().to_lowercase().contains("maximum payload"));
}

#[tokio::test]
async fn eight_subscriptions_are_enough_for_every_command() {
    let rig = rig("max_subscriptions: 8", ConnectOptions::new()).await;
    rig.publish_many("order", 500).await;
    let (mut watcher, sidecar) = (rig.watcher().start().await, rig.sidecar().start().await);
    expect_main_job(&rig, &[]).await;
    rig.app.answer(|_| Reply::ok());
    assert_fields(&rig.replay(&["--all"]).exits(0).await.totals(), json!({"processed": 1}));
    assert_eq!(rig.redrive(&["status", "--json"]).exits(0).await.json_lines().len(), 1);
    let doctor = rig.redrive(&["doctor", "--window", "1s", "--json"]).exits(0).await;
    assert_eq!(doctor.json_lines()[0]["skipped"], json!([]));
    watcher.stop().await;
    assert!(!(rig.server.log() + &sidecar.stderr()).contains("subscriptions"));
}

#[tokio::test]
async fn with_too_few_subscriptions_a_sidecar_names_the_limit_and_takes_nothing() {
    let (rig, admin) = (rig("max_subscriptions: 1", ConnectOptions::new()).await, Admin::new());
    rig.publish("an order").await;
    let mut sidecar = admin.on(rig.sidecar()).start().await;
    sidecar.wait_for_log("raise max_subscriptions").await;
    // By now the first refusal would have lapsed, had it not been tried again.
    let refused = rig.server.log().matches("maximum subscriptions").count();
    eventually("more tries", async || {
        assert_eq!(admin.get("/readyz").await.0, 503);
        rig.server.log().matches("maximum subscriptions").count() >= 5 * refused
    })
    .await;
    admin.wait_for(503, "max_subscriptions").await;
    assert_eq!(rig.deliveries().await, 0);

    rig.redrive(&["dlq", "import", "tests/fixtures/format-1.export.jsonl"]).exits(0).await;
    assert_contains(&rig.redrive(&["dlq", "ls"]).exits(1).await.stderr(), &["max_subscriptions"]);
}
