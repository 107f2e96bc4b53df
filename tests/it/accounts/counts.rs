//! Limits on the number of streams, consumers and buffered writes.

use super::*;

#[tokio::test]
async fn the_limit_on_streams_is_named() {
    let rig = rig(&account("max_streams: 2"), json!({})).await;
    assert_contains(&rig.sidecar().exits(1).await.stderr(), &[REPLAY_STREAM, "max_streams of 2"]);
}

#[tokio::test]
async fn a_replay_stream_that_takes_no_more_consumers_is_named_with_the_accounts_limit() {
    let rig = rig(&account("max_consumers: 2"), json!({})).await;
    rig.redrive(&["setup"]).exits(0).await;
    for name in ["a", "b"] {
        rig.js.add_consumer(REPLAY_STREAM, name, json!({"filter_subject": format!("redrive.replay.{name}")})).await;
    }
    let refused = rig.sidecar().exits(1).await;
    assert_contains(&refused.stderr(), &["REDRIVE_REPLAY takes no more", "the account has a max_consumers of 2"]);
}

#[tokio::test]
async fn the_users_stream_is_named_with_its_own_limit() {
    let rig = rig("", json!({"max_consumers": 1})).await;
    let sidecar = rig.sidecar().env("REDRIVE_CONSUMER", "second").env("REDRIVE_CREATE_CONSUMER", "true");
    assert_contains(&sidecar.exits(1).await.stderr(), &["ORDERS takes no more", "its max_consumers is 1"]);
}

#[tokio::test]
async fn with_room_for_one_advisory_consumer_that_one_is_read_and_the_other_named() {
    let rig = Rig::empty(&account("max_consumers: 1"), ConnectOptions::new()).await;
    rig.create(json!({}), json!({"max_deliver": 1})).await;
    rig.redrive(&["setup"]).exits(0).await;
    rig.publish("exhausted").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    let mut watcher = rig.watcher().start().await;
    let warning = watcher.wait_for_log("REDRIVE_ADVISORIES takes no more").await;
    assert_contains(&warning, &["MSG_TERMINATED", "max_consumers of 1"]);
    rig.wait_for_dead_letters(1).await;
}

#[tokio::test]
async fn a_dlq_that_takes_no_more_consumers_is_still_listed() {
    let rig = rig(&account("max_consumers: 2"), json!({})).await;
    let _sidecar = rig.dead_letter_orders(5).await;
    for name in ["a", "b"] {
        rig.js.add_consumer(DLQ, name, json!({})).await;
    }
    assert_eq!(column(&rig.dead_letters().await, "sequence"), [1, 2, 3, 4, 5]);
    let follow = rig.redrive(&["dlq", "ls", "--follow"]).exits(1).await;
    assert_contains(&follow.stderr(), &["REDRIVE_DLQ takes no more", "max_consumers of 2"]);
}

#[tokio::test]
async fn writes_that_the_server_has_no_buffer_for_are_tried_again() {
    let mut rig = Rig::new().await;
    rig.dead_letter_orders(200).await.stop().await;
    // Older servers have no such limit.
    if !["2.9.", "2.10."].iter().any(|old| rig.js.client.server_info().version.starts_with(old)) {
        rig.server.stop().await;
        rig.server.configure("jetstream { store_dir: store, max_buffered_msgs: 4 }");
        rig.start_server().await;
    }
    let _sidecar = rig.sidecar().start().await;
    assert_fields(&rig.replay(&["--all"]).exits(0).await.totals(), json!({"processed": 200}));
    assert_eq!(rig.replayed(), orders(200));
}
