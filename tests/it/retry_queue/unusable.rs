//! Where the stream is missing, full or denied, messages wait in the consumer, and one log line says what to do.

use super::*;
use crate::permissions::{Rights, SCOPED, locked, login};

const COMPLAINT: &str = "messages wait in the consumer";

async fn does_without(rig: &Rig, sidecar: Redrive, remedy: &[&str]) {
    fail_the_bad(rig);
    let mut sidecar = sidecar.start().await;
    rig.publish_many("good", 5).await;
    rig.wait_until_drained().await;
    assert!(sidecar.logged(COMPLAINT).is_empty(), "it would not have helped yet");

    rig.publish_many(&format!("bad{}", " ".repeat(4000)), 2).await;
    for entry in rig.wait_for_dead_letters(2).await {
        assert_fields(&entry, json!({"attempts": 5}));
    }
    assert_eq!(rig.deliveries().await, 15);
    assert_contains(&sidecar.wait_for_log(COMPLAINT).await, remedy);
    assert_eq!(sidecar.logged(COMPLAINT).len(), 1);
}

#[tokio::test]
async fn an_upgrade_alone_moves_nothing() {
    let rig = Rig::with(with_limits(), json!({})).await;
    Rights::Released.setup(&rig).await;
    does_without(&rig, rig.sidecar(), &["no retry queue", "REDRIVE_RETRY_QUEUE=on"]).await;
    assert_eq!(rig.js.try_api(&format!("STREAM.INFO.{RETRY}"), Value::Null).await, None);
}

#[tokio::test]
async fn a_full_one_is_named_with_its_remedy() {
    let rig = Rig::with(with_limits(), json!({})).await;
    does_without(&rig, rig.sidecar().env("REDRIVE_RETRY_MAX_BYTES", "2KiB"), &["is full", "--max-bytes"]).await;
}

#[tokio::test]
async fn the_released_permissions_move_nothing() {
    let rig = locked(&[("run", Rights::Released.of("run", SCOPED).await)]).await;
    rig.create(with_limits(), json!({})).await;
    Rights::Current.setup(&rig).await;
    does_without(&rig, login(rig.sidecar(), "run"), &["may not publish", "setup --print permissions"]).await;
    assert_eq!(moves(&rig).await, 0);
}

#[tokio::test]
async fn while_it_does_not_answer_a_body_is_not_left_to_the_limits() {
    let rig = Rig::with(with_limits(), json!({})).await;
    fail_the_bad(&rig);
    let _sidecar = rig.sidecar().start().await;
    rig.js.update_stream(RETRY, json!({"subjects": ["redrive.retry.OTHER.>"]})).await;
    rig.publish("bad").await;
    assert_fields(&rig.only_dead_letter().await, json!({"attempts": 5}));
    assert_eq!((rig.app.attempts("bad"), rig.deliveries().await), (vec![1, 2, 3, 4, 5], 1));
}

#[tokio::test]
async fn off_moves_nothing_more_and_still_sends_what_waits() {
    let rig = Rig::with(with_limits(), json!({})).await;
    fail_the_bad(&rig);
    rig.publish("bad").await;
    let mut first = rig.sidecar().env("REDRIVE_BACKOFF", "5s").start().await;
    wait_for_retries(&rig, 1).await;
    first.stop().await;
    let off = rig.sidecar().env("REDRIVE_RETRY_QUEUE", "off").start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"attempts": 5}));
    assert_eq!((rig.app.attempts("bad"), moves(&rig).await), (vec![1, 2, 3, 4, 5], 1));
    assert!(off.logged(COMPLAINT).is_empty());
}

#[tokio::test]
async fn a_running_sidecar_finds_one_that_is_created_later() {
    let rig = Rig::with(with_limits(), json!({})).await;
    Rights::Released.setup(&rig).await;
    let sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "1h").start().await;
    rig.redrive(&["setup", "--retry-queue", "on"]).exits(0).await;
    wait_for_status_to_count(&rig, 0).await;
    fail_the_bad(&rig);
    rig.publish("bad").await;
    wait_for_retries(&rig, 1).await;
    assert!(sidecar.logged(COMPLAINT).is_empty());
}

#[tokio::test]
async fn on_makes_a_denied_one_an_error_at_the_start() {
    let rig = locked(&[("run", Rights::Released.of("run", SCOPED).await)]).await;
    rig.create(json!({}), json!({})).await;
    Rights::Current.setup(&rig).await;
    let refused = login(rig.sidecar(), "run").env("REDRIVE_RETRY_QUEUE", "on").exits(1).await;
    assert_contains(&refused.stderr(), &["REDRIVE_RETRY_QUEUE is on", "may not publish", RETRY]);
}

#[tokio::test]
async fn one_that_is_created_anew_is_read_from_its_start() {
    let rig = Rig::with(with_limits(), json!({})).await;
    fail_the_bad(&rig);
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "800ms").start().await;
    rig.publish("bad 1").await;
    rig.wait_for_dead_letters(1).await;
    let config = rig.js.stream(RETRY).await["config"].take();
    rig.js.api(&format!("STREAM.DELETE.{RETRY}"), Value::Null).await;
    rig.js.api(&format!("STREAM.CREATE.{RETRY}"), config).await;
    rig.publish("bad 2").await;
    rig.wait_for_dead_letters(2).await;
    assert_eq!(rig.app.attempts("bad 2"), [1, 2, 3, 4, 5]);
}
