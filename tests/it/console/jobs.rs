//! The jobs beyond a plain replay and delete, and what they act on.

use super::{Console, hold_a_key};
use crate::support::*;

#[tokio::test]
async fn an_export_holds_what_was_counted_and_exactly_that_can_be_deleted() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(3).await;
    let console = Console::of(&rig, &[]).await;
    let job = format!("jobs/{}", console.get("export/plan").await["id"].as_str().unwrap());
    assert_eq!(console.call(&format!("POST /api/{job}/delete")).await.status, 422, "nothing is exported yet");
    rig.app.answer(|_| Reply::status(422));
    rig.publish("late").await;
    rig.wait_for_dead_letters(4).await;
    rig.redrive(&["dlq", "rm", "2", "--yes"]).exits(0).await;

    let file = console.call(&format!("GET /api/{job}/export")).await.text();
    assert_eq!(file, rig.redrive(&["dlq", "export", "1", "3"]).exits(0).await.stdout());
    assert_fields(&console.get(&job).await["progress"], json!({"done": 2, "skipped": 1, "remaining": 0}));
    console.carry_out(&console.post(&format!("{job}/delete")).await).await;
    assert_eq!(column(&rig.dead_letters().await, "entry"), [4]);
}

#[tokio::test]
async fn results_outlast_any_number_of_questions_that_were_not_confirmed() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let console = Console::of(&rig, &[]).await;
    console.carry_out(&console.post("delete?entries=1").await).await;
    console.carry_out(&console.post("replay?entries=2").await).await;
    for _ in 0..20 {
        console.post("delete").await;
    }
    let jobs = console.get("jobs").await;
    assert_eq!(Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| &job["action"])), ["replay", "delete"]);
}

#[tokio::test]
async fn queued_replays_are_listed_and_taken_back() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(3).await.stop().await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let console = Console::of(&rig, &[]).await;
    assert_eq!(console.get("count?in=queued").await["count"], 3);
    let first = console.get("entries?in=queued").await["entries"][0]["entry"].clone();
    assert_eq!(console.call("POST /api/delete?in=queued").await.status, 400, "a delete is of the DLQ alone");
    let done = console.carry_out(&console.post(&format!("cancel?entries={first}")).await).await;
    assert_fields(&done["progress"], json!({"done": 1, "remaining": 0}));
    assert_eq!((rig.dead_letters().await.len(), console.get("count?in=queued").await["count"].as_u64()), (1, Some(2)));
}

#[tokio::test]
async fn a_held_key_shows_what_waits_behind_it_and_that_can_be_given_up() {
    let rig = Rig::new().await;
    let (_sidecar, console) = (hold_a_key(&rig, "x").await, Console::of(&rig, &[]).await);
    assert_fields(&console.get("entries/1").await, json!({"key": "x-acme", "holds_key": true, "waiting_behind": 2}));
    let stuck = async || console.get("keys?stream=ORDERS&consumer=billing").await["keys"][0].clone();
    eventually("the key to be reported", async || stuck().await["reason"] == "held").await;
    assert_fields(&stuck().await, json!({"key": "x-acme", "waiting": 2}));
    assert_eq!(console.get("inspect?stream=ORDERS&sequence=3").await[0]["state"], "waiting");

    let done = console.carry_out(&console.post("retry-now?key=x-acme").await).await;
    assert_fields(&done["progress"], json!({"done": 0, "left_in_order": 2, "remaining": 2}));
    let plan = console.post("give-up?sequence=3").await;
    assert_fields(&plan, json!({"command": "redrive retry give-up --sequence=3", "parked": 1}));
    assert_fields(&console.carry_out(&plan).await["progress"], json!({"done": 1, "remaining": 0}));
    assert_eq!(console.get("inspect?stream=ORDERS&sequence=3").await[0]["state"], "dead");
}

#[tokio::test]
async fn a_console_for_one_consumer_neither_shows_nor_undoes_what_is_anothers() {
    let rig = Rig::new().await;
    rig.redrive(&["setup", "--history", "1d"]).exits(0).await;
    let _sidecar = rig.dead_letter_orders(1).await;
    let id = rig.only_dead_letter().await["id"].as_str().unwrap().to_owned();
    let (all, other) = (Console::of(&rig, &[]).await, Console::of(&rig, &["--consumer", "shipping"]).await);
    let action = all.carry_out(&all.post("delete").await).await["progress"]["restore"].clone();
    assert_fields(&all.get("history").await[0], json!({"number": action, "action": "rm", "outcome": "1 deleted"}));
    assert_eq!(other.get("history").await, json!([]));
    assert_eq!(other.call(&format!("GET /api/inspect?id={id}")).await.status, 400);
    assert_eq!(other.call(&format!("POST /api/restore?action={action}")).await.status, 422);
    all.carry_out(&all.post(&format!("restore?action={action}")).await).await;
    assert_eq!(rig.only_dead_letter().await["id"], id);
}
