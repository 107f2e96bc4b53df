//! Somebody else's stream takes redrive's subjects. Each test follows the advice that it gets.

use crate::doctor::run_printed;
use crate::support::*;

/// The first `nats` command in a message, without the shell's quotes.
fn advice(message: &str) -> String {
    message.split('`').find(|part| part.starts_with("nats ")).expect(message).replace('\'', "")
}

async fn beside(subjects: &[&str]) -> Rig {
    let rig = Rig::new().await;
    rig.js.add_stream("THEIRS", "", json!({"subjects": subjects})).await;
    rig
}

#[tokio::test]
async fn a_stream_on_the_subjects_of_entries_is_named_with_a_command_that_frees_them() {
    for subject in ["redrive.>", "redrive.replay.A.>", "redrive.parts.dlq.x"] {
        let rig = beside(&["audit.>", subject]).await;
        let refused = rig.sidecar().exits(1).await.stderr();
        assert_contains(&refused, &[&format!("the stream THEIRS takes {subject}")]);
        run_printed(&rig, &advice(&refused)).await;
        rig.redrive(&["setup"]).exits(0).await;
        assert_eq!(rig.js.stream("THEIRS").await["config"]["subjects"], json!(["audit.>"]));
    }
}

#[tokio::test]
async fn the_namespace_that_is_advised_is_free() {
    let rig = beside(&["redrive.>", "redrive2.>"]).await;
    assert_contains(&rig.redrive(&["setup"]).exits(1).await.stderr(), &["THEIRS", "REDRIVE_NAMESPACE=redrive3"]);
    rig.redrive(&["setup"]).env("REDRIVE_NAMESPACE", "redrive3").exits(0).await;
}

#[tokio::test]
async fn no_namespace_is_advised_beside_a_subject_that_begins_with_a_wildcard() {
    let rig = Rig::empty("", async_nats::ConnectOptions::new()).await;
    rig.js.add_stream("THEIRS", "*.dlq.>", json!({"no_ack": true})).await;
    let refused = rig.redrive(&["setup"]).exits(1).await.stderr();
    assert!(refused.contains("THEIRS takes *.dlq.>") && !refused.contains("REDRIVE_NAMESPACE"), "{refused}");
}

#[tokio::test]
async fn a_stream_on_the_sidecars_subjects_is_named_and_replays_still_work() {
    let rig = beside(&["redrive.sidecar.>", "redrive.outcome.>"]).await;
    let mut sidecar = rig.dead_letter_orders(1).await;
    sidecar.wait_for_log("THEIRS takes redrive.sidecar.ORDERS.billing").await;
    sidecar.wait_for_log("THEIRS takes redrive.outcome.ORDERS.billing").await;
    assert_fields(&rig.replay(&["--all"]).exits(0).await.totals(), json!({"processed": 1}));
}

#[tokio::test]
async fn a_stream_that_keeps_advisories_from_redrive_is_named_with_a_command_that_helps() {
    let part = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.OTHER";
    let cases =
        [(format!("{part}.*"), "limits"), (format!("{part}.>"), "limits"), ("$JS.EVENT.ADVISORY.>".into(), "interest")];
    for (subject, retention) in cases {
        let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
        rig.js.add_stream("THEIRS", "", json!({"subjects": ["audit.>", subject], "retention": retention})).await;
        let mut watcher = rig.watcher().start().await;
        let warning = watcher.wait_for_log("the stream THEIRS captures").await;
        watcher.stop().await;
        run_printed(&rig, &advice(&warning)).await;
        rig.redrive(&["setup"]).exits(0).await;

        rig.publish("exhausted while nothing watches").await;
        rig.js.exhaust(STREAM, CONSUMER).await;
        let _watcher = rig.watcher().start().await;
        rig.wait_for_dead_letters(1).await;
    }
}
