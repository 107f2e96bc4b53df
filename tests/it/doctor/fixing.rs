//! `--fix`, `--save` and `--verify`.

use super::*;

async fn configs(rig: &Rig) -> [Value; 3] {
    let (bystander, stream) = (rig.js.consumer(STREAM, "bystander").await, rig.js.stream(STREAM).await);
    [rig.consumer().await, bystander, stream].map(|mut info| info["config"].take())
}

#[tokio::test]
async fn fix_changes_only_the_named_field_and_prints_an_undo_that_works() {
    // Server 2.9 fills in a missing `name` at the first edit.
    let rig = Rig::with_consumer(json!({
        "name": CONSUMER,
        "max_ack_pending": 3, "ack_wait": nanos(600_000), "description": "kept", "filter_subject": SUBJECT,
        "max_waiting": 77, "max_batch": 50, "sample_freq": "30%", "max_deliver": 9, "metadata": {"team": "pay"},
    }))
    .await;
    rig.js.add_consumer(STREAM, "bystander", json!({"filter_subject": "orders.none", "max_ack_pending": 3})).await;
    let _workers = fill_max_ack_pending(&rig).await;
    let before = configs(&rig).await;
    let stderr = doctor(&rig).args(&["--fix", "--yes"]).exits(3).await.stderr();
    let mut after = configs(&rig).await;
    let cap = std::mem::replace(&mut after[0]["max_ack_pending"], json!(3));
    assert!(cap.as_i64() > Some(3), "{stderr}");
    assert_eq!(after, before);
    assert_contains(&stderr, &[&format!("max_ack_pending: 3 -> {cap}")]);

    let undo = stderr.lines().find_map(|line| line.split_once("undo: ")).expect(&stderr).1;
    run_printed(&rig, undo).await;
    assert_fields(&rig.consumer().await["config"], json!({"max_ack_pending": 3, "ack_wait": nanos(600_000)}));
}

#[tokio::test]
async fn fix_without_a_terminal_needs_yes() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 3})).await;
    let _workers = fill_max_ack_pending(&rig).await;
    assert_contains(&doctor(&rig).args(&["--fix"]).exits(2).await.stderr(), &["--yes"]);
    assert_eq!(rig.consumer().await["config"]["max_ack_pending"], 3);
}

/// Saves the diagnosis of an overload, lets `change` act on its traffic, and returns the verdict on that.
async fn verdict_after<T>(change: impl AsyncFnOnce(&Rig, (Traffic, Traffic)) -> T) -> Value {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("before.json");
    let file = file.to_str().unwrap();
    let traffic = overload(&rig).await;
    Diagnosis::from(doctor(&rig).args(&["--save", file])).await.expect("too-slow", "warning");
    let _traffic = change(&rig, traffic).await;
    let mut after = Diagnosis::from(doctor(&rig).args(&["--verify", file])).await;
    assert!(!after.0["verify"]["checks"].as_array().unwrap().is_empty());
    after.0["verify"]["verdict"].take()
}

#[tokio::test]
async fn more_workers_under_the_same_load_are_proven() {
    assert_eq!(verdict_after(async |rig, traffic| (traffic, rig.workers().taking(50).start(60))).await, "proven");
}

#[tokio::test]
async fn a_backlog_that_drains_because_traffic_dipped_is_not_proven() {
    let dip = async |rig: &Rig, (publisher, worker): (Traffic, Traffic)| {
        publisher.stop().await;
        (rig.publisher(SUBJECT, 2), worker)
    };
    assert_eq!(verdict_after(dip).await, "not proven");
}

#[tokio::test]
async fn the_same_overload_is_not_fixed() {
    assert_eq!(verdict_after(async |_, traffic| traffic).await, "not fixed");
}
