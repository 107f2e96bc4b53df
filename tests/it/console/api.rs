//! What the page is told, and what its calls do.

use super::{Console, import_a_failed_replay};
use crate::support::*;

#[tokio::test]
async fn pages_hold_every_entry_once_even_if_some_are_deleted_between_them() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(101).await;
    let console = Console::of(&rig, &[]).await;
    let page = async |query: &str| {
        let page = console.get(&format!("entries?{query}")).await;
        (column(page["entries"].as_array().unwrap(), "entry"), page["next"].as_u64())
    };
    assert_eq!(page("").await, ((1..=50).collect(), Some(50)));
    assert_eq!(page("after=50&consumer=billing").await, ((51..=100).collect(), Some(100)));
    assert_eq!(page("after=100").await, (vec![101], None));
    assert_eq!(page("limit=3").await, (vec![1, 2, 3], None));
    rig.redrive(&["dlq", "rm", "--yes", "50", "51"]).exits(0).await;
    assert_eq!(page("after=50").await, ((52..=101).collect(), None));
}

#[tokio::test]
async fn an_entry_has_its_first_cause_beside_its_last() {
    let rig = Rig::new().await;
    import_a_failed_replay(&rig).await;
    let console = Console::of(&rig, &[]).await;
    let first = json!({"reason": "failed", "status": 500, "error": r#"{"missing":"price"}"#});
    let entry = console.get("entries/1").await;
    assert_fields(&entry, json!({"reason": "rejected", "error_shown": "no francs", "first_cause": first}));
    assert_contains(entry["first_error_shown"].as_str().unwrap(), &[r#""missing": "price""#]);
}

#[tokio::test]
async fn a_filter_that_cannot_be_obeyed_is_refused_rather_than_ignored() {
    let rig = Rig::new().await;
    let console = Console::of(&rig, &[]).await;
    for query in ["grup=1", "since=soon", "reason=bad", "entries=x", "entries=,", "after=5", "entries=1&entries=2"] {
        let refusal = console.call(&format!("POST /api/delete?{query}")).await.json(400);
        assert_contains(refusal["error"].as_str().unwrap(), &[query.split('=').next().unwrap()]);
    }
}

#[tokio::test]
async fn actions_do_what_was_planned_once_and_are_logged_without_bodies() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(4).await;
    let console = Console::of(&rig, &[]).await;
    let (replay, delete) = (console.post("replay?limit=2").await, console.post("delete?entries=2,3").await);
    assert_eq!(rig.dead_letters().await.len(), 4, "planning changes nothing");

    let done = console.carry_out(&replay).await;
    assert_fields(&done["progress"], json!({"processed": 2, "failed": 0, "remaining": 0}));
    assert_eq!(rig.replayed(), orders(2));
    let again = console.call(&format!("POST /api/jobs/{}/start", replay["id"].as_str().unwrap())).await;
    assert_eq!(again.status, 409);
    // The replay took entry 2 meanwhile.
    assert_fields(&console.carry_out(&delete).await["progress"], json!({"deleted": 1, "skipped": 1, "remaining": 0}));
    let exported = console.call("GET /api/export?consumer=billing").await.text();
    assert_eq!(exported, rig.redrive(&["dlq", "export"]).exits(0).await.stdout());
    assert_contains(&exported, &["order 3"]);
    assert_eq!(console.call("GET /api/entries/4/body").await.text(), "order 3");

    let logs = console.process.logged("console: ");
    assert_eq!(logs.len(), 6, "{logs:#?}");
    assert_fields(&logs[0], json!({"command": "redrive dlq replay --limit=2", "selected": 2}));
    assert_fields(&logs[1], json!({"message": "console: finished", "processed": 2}));
    assert_fields(&logs[3], json!({"command": "redrive dlq rm 2 3", "deleted": 1}));
    assert_fields(&logs[4], json!({"command": "redrive dlq export --consumer=billing"}));
    assert_fields(&logs[5], json!({"command": "redrive dlq show 4 --raw"}));
    assert!(!console.process.stderr().contains("order "), "a body is logged");
}

#[tokio::test]
async fn deleting_everything_spares_what_died_after_the_plan_was_made() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let console = Console::of(&rig, &[]).await;
    let plan = console.post("delete").await;
    rig.app.answer(|_| Reply::status(422));
    let late = rig.publish("late").await;
    rig.wait_for_dead_letters(3).await;

    assert_fields(&console.carry_out(&plan).await["progress"], json!({"deleted": 2, "remaining": 0}));
    assert_eq!(rig.only_dead_letter().await["sequence"], late);
}

#[tokio::test]
async fn a_republish_names_who_else_will_see_the_message_before_it_is_sent() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    let console = Console::of(&rig, &[]).await;
    let plan = console.post("replay?entries=1&republish=true").await;
    assert_fields(&plan, json!({"command": "redrive dlq replay 1 --republish", "selected": 1}));
    assert_contains(&plan["audience"].to_string(), &["shipping"]);
    assert_eq!(rig.js.message_count(STREAM).await, 1);

    assert_fields(&console.carry_out(&plan).await["progress"], json!({"processed": 1, "remaining": 0}));
    assert_eq!(rig.js.message_count(STREAM).await, 2);
}

#[tokio::test]
async fn while_nats_is_away_it_answers_503_and_then_recovers() {
    let mut rig = Rig::new().await;
    let console = Console::of(&rig, &[]).await;
    assert_eq!(console.get("consumers").await[0]["consumer"], CONSUMER);
    rig.server.stop().await;
    eventually("a 503", async || console.call("GET /api/consumers").await.status == 503).await;
    for line in ["GET /api/entries", "GET /api/stats", "GET /api/doctor", "POST /api/replay", "POST /api/delete"] {
        assert_eq!(console.call(line).await.status, 503, "{line}");
    }
    assert_eq!(console.send("GET /", &[]).await.status, 200);
    rig.start_server().await;
    eventually("figures again", async || console.call("GET /api/consumers").await.status == 200).await;
}
