//! Edits, exports and jobs, when something gets in their way.

use super::visit;
use crate::console::hold_a_key;
use crate::support::*;

const EDITOR: &str = "document.querySelector('textarea')?.value";

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn an_edit_is_kept_until_it_is_accepted_or_discarded() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let (console, page) = visit(&rig, &[], "entry?number=1").await;
    page.click("Edit").await;
    page.fill("Corrected body", "mended").await;
    page.block(&["*/start"]).await;
    page.click("Replay with this body").await;
    page.click("Replay 1").await;
    page.sees(&["The console is not answering"]).await;
    page.block(&[]).await;
    page.reload().await;
    eventually("the edit", async || page.eval(EDITOR).await == "mended").await;
    page.click("Replay with this body").await;
    page.click("Replay 1").await;
    page.sees(&["1 processed", "Entries 1 to 1"]).await;

    page.go(&console.url("entry?number=2")).await;
    page.click("Edit").await;
    page.fill("Corrected body", "no good").await;
    page.click("Discard").await;
    assert_eq!(page.eval("Object.values(localStorage).filter((kept) => /mended|no good/.test(kept))").await, json!([]));
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn the_line_ends_that_an_edit_does_not_touch_stay() {
    const BODY: &str = "00000000  a\rb\r\nc\nd\re\r\n";
    let edits = [
        ("00000000  a\nb\nc\nd\ne\n", BODY),
        ("A\nb\nc\nD\ne\n", "A\rb\r\nc\nD\re\r\n"),
        ("new\n00000000  a\nb\nd\ne\n", "new\r00000000  a\rb\r\nd\re\r\n"),
        ("b\nc\nd\nE\n", "b\r\nc\nd\rE\r\n"),
        ("new\n00000000  a\nb\nc\nd\ne\nend", "new\r00000000  a\rb\r\nc\nd\re\r\nend"),
    ];
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish(BODY).await;
    let _sidecar = rig.dead_letter_published().await;
    rig.app.answer(|_| Reply::status(422));
    let (_console, page) = visit(&rig, &[], "entry?number=1").await;
    page.click("Edit").await;
    for (typed, sent) in edits {
        page.fill("Corrected body", typed).await;
        page.click("Replay with this body").await;
        page.click("Replay 1").await;
        page.sees(&["1 failed", "Close"]).await;
        page.click("Close").await;
        assert_eq!(rig.app.requests().last().unwrap().text(), sent);
    }
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn jobs_outlast_a_failed_poll_each_other_and_a_closed_page() {
    const STOPS: &str = "[...document.querySelectorAll('button')].filter((one) => one.textContent === 'Stop').length";
    let (rig, gate) = (Rig::new().await, Gate::default());
    let _sidecar = rig.dead_letter_orders(2).await;
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |_| held.clone());
    let (console, page) = visit(&rig, &[], "").await;
    for entry in [1, 2] {
        let plan = console.post(&format!("replay?entries={entry}")).await;
        console.post(&format!("jobs/{}/start", plan["id"].as_str().unwrap())).await;
    }
    page.sees(&["redrive dlq replay 1", "redrive dlq replay 2"]).await;
    page.block(&["*/api/jobs"]).await;
    page.sees(&["this may be out of date"]).await;
    assert_eq!(page.eval(STOPS).await, 2);
    page.go("about:blank").await;
    page.block(&[]).await;
    gate.open();
    eventually("both to end", async || console.get("info").await["running"] == json!([])).await;
    page.go(&console.url("")).await;
    assert_eq!(page.sees(&["Done"]).await.matches("1 processed").count(), 2);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn what_was_exported_is_deleted_and_restored_from_the_history() {
    let rig = Rig::new().await;
    rig.redrive(&["setup", "--history", "1d"]).exits(0).await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let (_console, page) = visit(&rig, &[], "entries").await;
    page.click("Export all").await;
    page.sees(&["Export 2 dead letters?"]).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("late").await;
    rig.wait_for_dead_letters(3).await;
    page.click("Export 2").await;
    page.sees(&["Exported 2 dead letters"]).await;
    assert_eq!(String::from_utf8(page.downloaded("dead-letters.jsonl").await).unwrap().lines().count(), 2);
    page.click("Delete what I exported").await;
    page.click("Cancel").await;
    page.click("Jobs").await;
    page.click("Delete what I exported").await;
    page.click("Delete 2").await;
    page.sees(&["2 deleted"]).await;
    assert_eq!(column(&rig.dead_letters().await, "entry"), [3]);
    page.click("Undo it under History").await;
    page.click("Restore").await;
    page.click("Restore 2").await;
    page.sees(&["2 restored 0 remaining"]).await;
    assert_eq!(rig.dead_letters().await.len(), 3);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_stuck_key_leads_to_what_waits_and_a_transform_frees_it() {
    let rig = Rig::new().await;
    let _sidecar = hold_a_key(&rig, "old").await;
    let (console, page) = visit(&rig, &[], "consumer?stream=ORDERS&consumer=billing").await;
    page.sees(&["1 stuck key", "old-acme", "a dead letter holds it"]).await;
    page.click("2").await;
    page.sees(&["Waiting retries", "Entries 1 to 2 of 2", "in turn"]).await;
    page.click("1").await;
    page.sees(&["Message 2 of ORDERS/billing", "behind earlier messages of its key"]).await;

    rig.app.answer(|_| Reply::ok());
    page.go(&console.url("entries")).await;
    page.fill("where", ".order == 1").await;
    page.click("Filter").await;
    page.click("Transform all matching").await;
    page.fill("jq expression", ".name = ").await;
    page.click("Preview").await;
    page.click("Change the expression").await;
    page.fill("jq expression", r#".name = "new""#).await;
    page.click("Preview").await;
    page.sees(&[r#"before {"order":1,"name":"old"}"#, r#"after {"order":1,"name":"new"}"#, "--transform="]).await;
    page.click("Replay 1").await;
    page.sees(&["1 processed", "No dead letters match"]).await;
    assert_eq!(rig.replayed(), [r#"{"order":1,"name":"new"}"#]);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn an_entry_that_fails_again_is_followed_and_one_without_a_payload_offers_no_replay() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(422).body("still"));
    let (console, page) = visit(&rig, &[], "entry?number=1").await;
    page.click("Replay").await;
    page.click("Replay 1").await;
    page.sees(&["Entry 2", "This was entry 1"]).await;
    page.click("See them in the DLQ").await;
    page.sees(&["Entries 1 to 1 of 1"]).await;

    rig.publish("long ".repeat(50_000)).await;
    rig.wait_for_dead_letters(2).await;
    page.go(&console.url("entry?number=3")).await;
    page.sees(&["Only the first 200,000 characters", "cannot be edited here, since it is over 200,000 bytes"]).await;

    let mut missing = rig.dead_letters().await.remove(0);
    (missing["sequence"], missing["payload_missing"]) = (json!(9), json!(true));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, missing.to_string()).unwrap();
    rig.redrive(&["dlq", "import", file.path().to_str().unwrap()]).exits(0).await;
    page.go(&console.url("entry?number=4")).await;
    page.sees(&["Payload missing"]).await;
    assert_eq!(
        page.eval("[...document.querySelectorAll('main button')].map((one) => one.textContent)").await,
        json!(["Export", "Delete"])
    );
    page.expect_no_errors().await;
}
