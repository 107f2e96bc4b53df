//! The history, `dlq restore` and `dlq rm --forever`.

use async_nats::ConnectOptions;

use super::{actions, dead, for_billing, found, keep_history, rm};
use crate::console::Console;
use crate::permissions::{Rights, SCOPED, expect_no_violation, locked, login};
use crate::support::*;

const HISTORY: &str = "REDRIVE_HISTORY";

fn restore(rig: &Rig, number: &Value) -> Redrive {
    rig.redrive(&["dlq", "restore", "--json", &number.to_string()])
}

async fn export(rig: &Rig) -> Vec<Value> {
    let mut entries = rig.redrive(&["dlq", "export"]).exits(0).await.json_lines();
    entries.iter_mut().for_each(|entry| drop(entry["entry"].take()));
    entries.sort_by_key(|entry| entry["sequence"].as_u64());
    entries
}

#[tokio::test]
async fn restore_brings_back_whole_what_that_rm_removed_and_only_once() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    let _sidecar = dead(&rig, &["a", &"a".repeat(65_536), "b"]).await;
    keep_history(&rig).await;
    let before = export(&rig).await;
    let removal = rm(&rig, &["--contains", "a"]).exits(0).await;
    assert_contains(&removal.stderr(), &["30d", "redrive dlq restore 1"]);
    rm(&rig, &["--all"]).exits(0).await;

    let [first, second] = &actions(&rig).await[..] else { panic!() };
    assert_fields(first, json!({"number": 1, "action": "rm", "count": 2}));
    assert_contains(first["selection"].as_str().unwrap(), &["body containing \"a\""]);
    assert_contains(first["who"].as_str().unwrap(), &["@"]);
    assert_eq!(restore(&rig, &first["number"]).exits(0).await.report()["restored"], 2);
    assert_eq!(export(&rig).await, before[..2]);

    rig.replay(&["--all"]).exits(0).await;
    assert_eq!(restore(&rig, &first["number"]).exits(0).await.report()["restored"], 0);
    restore(&rig, &second["number"]).exits(0).await;
    assert_eq!(export(&rig).await, before[2..]);
    let replay = actions(&rig).await.into_iter().find(|action| action["action"] == "replay").unwrap();
    assert_contains(&restore(&rig, &replay["number"]).exits(1).await.stderr(), &["only `rm`"]);
    assert_contains(&restore(&rig, &json!(2)).exits(1).await.stderr(), &["no action 2"]);
}

#[tokio::test]
async fn every_change_is_recorded_before_it_starts_and_with_its_result() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(3).await;
    keep_history(&rig).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rig.redrive(&["dlq", "export"]).exits(0).await.stdout()).unwrap();
    rm(&rig, &["--all", "--dry-run"]).exits(0).await;
    rm(&rig, &["--error", "another bug"]).exits(0).await;
    rig.app.answer(|_| Reply::status(503).header("retry-after", "600"));
    let mut killed = rig.replay(&["1"]).spawn();
    rig.wait_for_replays(1).await;
    killed.kill().await;
    eventually("the cancel", async || rig.replay(&["--cancel"]).exits(0).await.report()["returned"] == 1).await;
    let console = Console::start(rig.redrive(&["console"])).await;
    let plan = console.post("delete?entries=2,3").await;
    assert_eq!(plan["kept_for"], "30d");
    console.carry_out(&plan).await;
    rig.redrive(&["dlq", "import", file.path().to_str().unwrap()]).exits(0).await;
    for_billing(&rig, &["reprocess", "--since", "1h", "--yes", "--no-wait"]).exits(0).await;

    let mut recorded = actions(&rig).await;
    recorded.retain(|action| action["count"] != 0);
    let brief = |action: &Value| json!([action["action"], action["count"], action["ended"].is_string()]);
    assert_eq!(
        Value::from_iter(recorded.iter().map(brief)),
        json!([
            ["replay", 1, false],
            ["cancel", 1, true],
            ["rm", 2, true],
            ["import", 2, true],
            ["reprocess", 3, true]
        ])
    );
    assert_contains(&rig.redrive(&["history"]).exits(0).await.stdout(), &["running, or killed", "2 deleted"]);
    let of_another = rig.redrive(&["history", "--json", "--consumer", "shipping"]).exits(0).await;
    assert!(!of_another.stdout().contains("reprocess"));
}

#[tokio::test]
async fn without_room_for_the_copy_only_forever_deletes_and_it_keeps_nothing() {
    let rig = Rig::new().await;
    let _sidecar = dead(&rig, &[&format!("alice {}", "x".repeat(20_000))]).await;
    keep_history(&rig).await;
    rig.js.update_stream(HISTORY, json!({"max_bytes": 10_000})).await;
    assert_contains(&rm(&rig, &["--all"]).exits(1).await.stderr(), &[HISTORY, "--forever"]);
    rig.only_dead_letter().await;

    assert_eq!(rm(&rig, &["--forever", "--contains", "alice"]).exits(0).await.report()["deleted"], 1);
    let erasure = actions(&rig).await.remove(1);
    assert_fields(&erasure, json!({"action": "rm", "forever": true, "count": 1}));
    assert!(!erasure.to_string().contains("alice"), "{erasure}");
    assert_eq!(rig.js.message_count(HISTORY).await, 4);
    assert_contains(&restore(&rig, &erasure["number"]).exits(1).await.stderr(), &["--forever"]);
}

#[tokio::test]
async fn an_rm_that_is_killed_has_a_copy_of_all_that_it_removed() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(600).await;
    keep_history(&rig).await;
    let mut deletions = rig.js.tap("$JS.API.STREAM.MSG.DELETE.REDRIVE_DLQ").await;
    let mut removal = rm(&rig, &["--all"]).spawn();
    deletions.next().await;
    removal.kill().await;
    restore(&rig, &json!(1)).exits(0).await;
    rig.wait_for_dead_letters(600).await;
}

#[tokio::test]
async fn without_a_history_rm_is_final_and_the_commands_say_how_to_start_one() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    assert_eq!(rm(&rig, &["--all"]).exits(0).await.report(), json!({"selected": 1, "deleted": 1}));
    for command in [rig.redrive(&["history"]), restore(&rig, &json!(1))] {
        assert_contains(&command.exits(1).await.stderr(), &["setup --history"]);
    }
    let printed = rig.redrive(&["setup", "--print", "nack", "--history", "1h"]).exits(0).await.stdout();
    assert_contains(&printed, &[HISTORY, r#"maxAge: "3600s""#]);
}

#[tokio::test]
async fn the_printed_rights_suffice_and_the_released_ones_get_a_warning() {
    let rig = locked(&[
        ("new", Rights::Current.of("operator", SCOPED).await),
        ("old", Rights::Released.of("operator", SCOPED).await),
    ])
    .await;
    rig.create(json!({}), json!({})).await;
    let _sidecar = dead(&rig, &["1", &"2".repeat(65_000)]).await;
    keep_history(&rig).await;
    let commands: [&[&str]; 5] = [
        &["dlq", "rm", "--yes", "--all"],
        &["inspect", "1"],
        &["dlq", "restore", "1"],
        &["history"],
        &["reprocess", "--since", "1h", "--limit", "1", "--yes"],
    ];
    for command in commands {
        login(for_billing(&rig, command), "new").exits(0).await;
    }
    expect_no_violation(&rig);
    let recorded = actions(&rig).await;
    assert_contains(recorded[0]["who"].as_str().unwrap(), &["NATS user new"]);

    let removal = login(for_billing(&rig, &["dlq", "rm", "--yes", "--all"]), "old").exits(0).await;
    assert_contains(&removal.stderr(), &["not recorded", HISTORY]);
    assert_eq!((found(&rig, &[]).await, actions(&rig).await), (vec![], recorded));
}
