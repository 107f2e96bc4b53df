//! `dlq replay --transform`.

use super::{dead, found};
use crate::support::*;

const FIX: [&str; 3] = ["--all", "--transform", r#"select(.currency) | .currency |= ascii_upcase | del(.old)"#];

#[tokio::test]
async fn it_shows_sends_what_it_rewrites_and_counts_the_rest() {
    let rig = Rig::new().await;
    let body = r#"{"old":1,"id":12345678901234567890123,"price":1.10,"currency":"chf"}"#;
    let fixed = r#"{"id":12345678901234567890123,"price":1.10,"currency":"CHF"}"#;
    let _sidecar = dead(&rig, &["text", body, "{}", r#"{"currency":5}"#]).await;

    let dry = rig.replay(&FIX).args(&["--dry-run"]).exits(0).await;
    assert_contains(&dry.stderr(), &["before", r#""chf""#, "after", r#""CHF""#, "Entry 1 stays"]);
    assert_eq!(rig.replayed(), [""; 0]);

    let replay = rig.replay(&FIX).exits(3).await;
    assert_fields(&replay.totals(), json!({"selected": 4, "processed": 1, "remaining": 3, "not_transformed": 3}));
    assert_contains(&replay.stderr(), &["not JSON", "gives nothing", "the expression fails"]);
    assert_eq!(rig.replayed(), [fixed]);
    assert_eq!(column(&rig.dead_letters().await, "entry"), [1, 3, 4]);
}

#[tokio::test]
async fn an_original_stays_until_its_correction_is_accepted() {
    let rig = Rig::new().await;
    let body = r#"{"currency":"chf"}"#;
    dead(&rig, &[body]).await.stop().await;
    let queue = async || rig.replay(&FIX).args(&["--no-wait"]).exits(0).await.totals();
    assert_fields(&queue().await, json!({"queued": 1}));
    assert_fields(&queue().await, json!({"queued": 0, "skipped": 1}));
    rig.app.answer(|_| Reply::status(422));
    let _sidecar = rig.sidecar().start().await;
    rig.wait_for_empty_replay_queues().await;
    assert_fields(&rig.show(&rig.only_dead_letter().await).await, json!({"entry": 1, "data": body}));

    let republished = rig.replay(&FIX).args(&["--to", "orders.fixed"]).exits(0).await;
    assert_fields(&republished.totals(), json!({"processed": 1, "originals_kept": 1}));
    rig.wait_for_dead_letters(2).await;
    rig.app.answer(|_| Reply::ok());
    rig.replay(&FIX).args(&["1"]).exits(0).await;
    assert_eq!(found(&rig, &[]).await, [2]);
}

#[tokio::test]
async fn a_transform_that_never_ends_on_a_later_body_loses_nothing() {
    let rig = Rig::new().await;
    let _sidecar = dead(&rig, &["1", "2", "3", "4", "5"]).await;
    let replay = rig.replay(&["--all", "--transform", "def f: 1 + f; if . == 4 then f else -. end"]).exits(1).await;
    assert_contains(&replay.stderr(), &["--transform was stopped"]);
    assert_fields(&replay.totals(), json!({"processed": 3, "remaining": 2}));
    assert_eq!(found(&rig, &[]).await, [4, 5]);
}
