//! Getting in, finding things, and not losing one's place.

use super::visit;
use crate::console::Console;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn many_consumers_are_searched_and_a_refresh_keeps_the_selection_and_the_scroll() {
    const FIGURES: &str = "document.querySelector('main p').textContent";
    const PLACE: &str = "[getSelection().toString(), scrollY > 1000, document.activeElement.textContent]";
    let rig = Rig::new().await;
    for number in 100..200 {
        rig.js.add_consumer(STREAM, &format!("c{number}"), json!({"filter_subject": format!("orders.{number}")})).await;
    }
    let (_console, page) = visit(&rig, &[], "").await;
    page.sees(&["101 consumers; none needs attention"]).await;
    let link = "[...document.links].find((one) => one.textContent === 'ORDERS/c150')";
    page.eval(&format!("[{link}.focus(), getSelection().selectAllChildren({link})]")).await;
    rig.js.publish("orders.199", &[], "moves its row to the top").await;
    eventually("a refresh", async || page.eval(FIGURES).await.as_str().unwrap().contains("2 need attention")).await;
    assert_eq!(page.eval(PLACE).await, json!(["ORDERS/c150", true, "ORDERS/c150"]));

    eventually("the scroll to end", async || page.eval("history.state?.scrolled > 1000").await == true).await;
    page.click("ORDERS/c150").await;
    page.sees(&["Backlog, up to 0"]).await;
    page.back().await;
    eventually("the old place", async || page.eval("scrollY > 1000").await == true).await;

    page.fill("Search", "C15").await;
    page.sees(&["10 shown"]).await;
    page.click("ORDERS/c151").await;
    page.sees(&["Backlog, up to 0", "A second"]).await;
    page.back().await;
    page.sees(&["10 shown"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_time_or_an_error_that_is_shown_finds_its_entry() {
    let rig = Rig::new().await;
    rig.app
        .answer(|_| Reply::status(422).body(format!(r#"{{"detail": "M\u00fcller  {}"}}"#, "is unknown ".repeat(40))));
    rig.publish("an order").await;
    let _sidecar = rig.dead_letter_published().await;
    let (console, page) = visit(&rig, &[], "").await;
    page.set_time_zone("America/New_York").await;
    page.go(&console.url("entry?number=1")).await;
    let shown = page.sees(&[" UTC, after 1 attempt"]).await;
    let died = shown.split_once("Died ").unwrap().1.split_once(',').unwrap().0;
    page.click("Dead letters").await;
    page.sees(&["Entries 1 to 1"]).await;
    let error = page.eval("document.querySelector('td[data-title=Error]').innerText").await;
    for (name, text) in [("since", died), ("until", died), ("since", &died[..16]), ("error", error.as_str().unwrap())] {
        page.fill(name, text).await;
        page.click("Filter").await;
        page.sees(&["Clear filters", "Entries 1 to 1"]).await;
        page.click("Clear filters").await;
    }
    page.fill("until", &died[..16]).await;
    page.click("Filter").await;
    page.sees(&["No dead letters match"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn back_closes_a_question_and_finds_the_ticks_and_an_emptied_page_says_so() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(51).await;
    let (_console, page) = visit(&rig, &[], "entries").await;
    page.sees(&["Entries 1 to 50 of 51"]).await;
    page.click("Select entry 2").await;
    page.click("3").await;
    page.click("Delete").await;
    page.sees(&["Delete 1 dead letter?"]).await;
    page.back().await;
    page.sees(&["1 entry selected"]).await;
    assert_eq!(page.eval("document.querySelector(':checked[type]').ariaLabel").await, "Select entry 2");

    page.click("Next page").await;
    page.sees(&["Entries 51 to 51 of 51"]).await;
    rig.redrive(&["dlq", "rm", "--limit", "10", "--yes"]).exits(0).await;
    page.reload().await;
    page.sees(&["Entries 41 to 41 of 41"]).await;
    page.click("Select entry 51").await;
    page.click("Delete selected").await;
    page.click("Delete 1").await;
    page.sees(&["Nothing is left on this page"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_wrong_token_is_named_and_replaces_no_good_one() {
    let rig = Rig::new().await;
    let console = Console::of(&rig, &[]).await;
    let old_link = format!("{}#token=old", console.link.split_once('#').unwrap().0);
    let page = Browser::open(&old_link).await;
    page.sees(&["That link's token is wrong"]).await;
    for (given, answer) in [("wrong", "That token is wrong"), (&format!(" {} ", console.link), "ORDERS/billing")] {
        page.fill("Token", given).await;
        page.click("Open").await;
        page.sees(&[answer]).await;
    }
    page.go("about:blank").await;
    page.go(&old_link).await;
    page.sees(&["ORDERS/billing"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn every_view_comes_back_with_nats_and_a_stopped_console_is_not_blamed_on_it() {
    let mut rig = Rig::new().await;
    let (mut console, page) = visit(&rig, &["--hide-bodies"], "").await;
    rig.server.stop().await;
    page.sees(&["NATS is away", "bodies hidden"]).await;
    page.click("Dead letters").await;
    assert!(!page.sees(&["Filter", "NATS is away"]).await.contains("Where (jq)"));
    rig.start_server().await;
    page.sees(&["No dead letters"]).await;
    console.process.stop().await;
    page.click("Overview").await;
    assert!(!page.sees(&["The console is not answering"]).await.contains("NATS"));
    page.expect_no_errors().await;
}
