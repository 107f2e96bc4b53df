//! The page, as an operator uses it.

mod actions;
mod navigation;

use async_nats::ConnectOptions;

use super::{Console, import_a_failed_replay};
use crate::support::*;

async fn visit(rig: &Rig, args: &[&str], view: &str) -> (Console, Browser) {
    let console = Console::of(rig, args).await;
    let page = Browser::open(&console.link).await;
    page.sees(&["Consumers"]).await;
    page.go(&console.url(view)).await;
    (console, page)
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn triage_leads_from_the_overview_to_an_entry_and_a_group_is_replayed() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(422).body(if request.body.is_ascii() { "no francs" } else { "odd" }));
    rig.js.publish("orders.eu", &[("Trace", "t-17")], r#"{"in":"CHF"}"#).await;
    rig.js.publish("orders.us", &[], "CHF again").await;
    rig.js.publish("orders.us", &[], &b"\x00\xffbinary"[..]).await;
    let _sidecar = rig.dead_letter_published().await;
    let (console, page) = visit(&rig, &[], "").await;
    page.sees(&["ORDERS/billing", "1 healthy 3"]).await;
    assert_eq!(page.eval("location.hash").await, "#/", "the token stays in the address");

    page.click("ORDERS/billing").await;
    page.sees(&["3 dead letters in 2 groups", "Deaths over time", "redeliveries/s"]).await;
    page.click("no francs").await;
    page.sees(&["Entries 1 to 2"]).await;
    page.fill("subject", "orders.eu").await;
    page.click("Filter").await;
    page.sees(&["Entries 1 to 1"]).await;
    assert_contains(page.eval("location.hash").await.as_str().unwrap(), &["group=", "subject=orders.eu"]);
    page.reload().await;
    page.sees(&["Entries 1 to 1"]).await;
    page.click("1").await;
    page.sees(&["Entry 1", "rejected 422 no francs", "Trace t-17", r#"{ "in": "CHF" }"#]).await;

    page.go(&console.url("entry?number=3")).await;
    page.sees(&["00 ff 62"]).await;
    page.click("Download").await;
    assert_eq!(page.downloaded("entry-3.bin").await, b"\x00\xffbinary");

    rig.app
        .answer(|request| if request.text() == "CHF again" { Reply::status(422).body("still") } else { Reply::ok() });
    page.click("ORDERS/billing").await;
    page.sees(&["3 dead letters in 2 groups"]).await;
    page.click("Replay").await;
    page.sees(&["Replay 2 dead letters?", "2 of ORDERS/billing", "redrive dlq replay", "--group="]).await;
    assert!(rig.replayed().is_empty());
    page.click("Replay 2").await;
    page.sees(&["1 processed 1 failed 0 remaining", "still", "Close"]).await;
    page.click("Close").await;
    page.sees(&["2 dead letters in 2 groups"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn an_entry_shows_its_first_cause_below_its_last() {
    let rig = Rig::new().await;
    import_a_failed_replay(&rig).await;
    let (_console, page) = visit(&rig, &[], "entry?number=1").await;
    page.sees(&[r#"rejected 422 no francs First cause failed 500 { "missing": "price" }"#]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_running_replay_outlives_a_reload_and_stop_ends_it_with_nothing_lost() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(60).await;
    let gate = Gate::default();
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |request| if request.text() == "order 0" { Reply::ok() } else { held.clone() });
    let (console, page) = visit(&rig, &[], "entries").await;
    page.click("Next page").await;
    page.sees(&["Entries 51 to 60"]).await;
    page.click("Replay all").await;
    page.click("Replay 60").await;
    page.sees(&["Replaying…", "1 processed 0 failed 59 remaining"]).await;
    for _ in 0..3 {
        page.press(Browser::ESCAPE).await;
    }
    assert_contains(&page.text().await, &["Replaying…", "Stop"]);
    page.reload().await;
    page.click("Stop").await;
    page.sees(&["Stopped.", "will still be delivered", "Close"]).await;
    gate.open();
    rig.wait_for_empty_replay_queues().await;
    let left = rig.dead_letters().await.len();
    assert!(left > 0 && left + rig.replayed().len() == 60, "{left} are left after {:?}", rig.replayed());
    assert_eq!(console.process.logged("console: stop").len(), 1);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_body_is_edited_and_replayed_and_a_selection_is_exported_and_deleted() {
    const BODY: &str = r#"{"id":12345678901234567890,  "in":"CHF"}"#;
    let rig = Rig::new().await;
    rig.publish(BODY).await;
    rig.publish("one\r\ntwo").await;
    let _sidecar = rig.dead_letter_orders(3).await;
    let (console, page) = visit(&rig, &[], "").await;
    for (number, before, after) in [(1, BODY, r#"{"in":"€"}"#), (2, "one\ntwo", "one\nthree")] {
        page.go(&console.url(&format!("entry?number={number}"))).await;
        page.click("Edit").await;
        assert_eq!(page.eval("document.querySelector('textarea').value").await, before);
        page.fill("Corrected body", after).await;
        page.click("Replay with this body").await;
        page.sees(&["the corrected body", &format!("redrive dlq replay {number} --data FILE")]).await;
        page.click("Replay 1").await;
        page.sees(&["Done", "1 processed"]).await;
        page.click("Close").await;
        page.sees(&["Entries 1 to"]).await;
    }
    assert_eq!(rig.replayed(), ["one\r\nthree", r#"{"in":"€"}"#]);

    page.click("Select entry 3").await;
    page.click("Select entry 5").await;
    page.click("Export selected").await;
    page.click("Export 2").await;
    let expected = rig.redrive(&["dlq", "export", "3", "5"]).exits(0).await.stdout_bytes();
    assert_eq!(page.downloaded("dead-letters.jsonl").await, expected);
    page.click("Close").await;
    page.click("Delete selected").await;
    page.sees(&["Delete 2 dead letters?", "redrive dlq rm 3 5"]).await;
    page.click("Delete 2").await;
    page.sees(&["Done", "2 deleted"]).await;
    assert_eq!(column(&rig.dead_letters().await, "entry"), [4]);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn the_keyboard_alone_reaches_an_entry_backs_out_and_deletes_it() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    let (_console, page) = visit(&rig, &[], "").await;
    let choose = async |name: &str| {
        page.tab_to(name).await;
        page.press(Browser::ENTER).await;
    };
    for name in ["ORDERS/billing", "old bug", "1", "Edit", "Discard"] {
        choose(name).await;
    }
    assert_eq!(page.focused().await, "Edit");
    choose("Delete").await;
    page.sees(&["Delete 1 dead letter?"]).await;
    assert_eq!(page.focused().await, "Cancel");
    page.press(Browser::ESCAPE).await;
    page.sees(&["Entry 1"]).await;
    assert_eq!(page.focused().await, "Delete");
    assert_eq!(rig.dead_letters().await.len(), 1);
    page.press(Browser::ENTER).await;
    choose("Delete 1").await;
    page.sees(&["Done", "1 deleted"]).await;
    page.sees(&["No dead letters"]).await;
    assert_eq!(page.focused().await, "Close");
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_read_only_console_asks_for_its_token_offers_no_change_and_says_when_nats_is_away() {
    let mut rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    let command = rig.redrive(&["console", "--read-only"]).env("REDRIVE_CONSOLE_TOKEN", "open-sesame");
    let console = Console::start(command).await;
    let page = Browser::open(&console.url("entry?number=1")).await;
    // The first cannot be sent in a header.
    for token in ["wrong…", "open-sesame"] {
        page.fill("Token", token).await;
        page.click("Open").await;
        eventually("an answer", async || page.eval("!document.querySelector('input')?.value").await == true).await;
    }
    page.sees(&["read-only", "order 0"]).await;
    let buttons = "[...document.querySelectorAll('button')].map((one) => one.textContent)";
    assert_eq!(page.eval(buttons).await, json!(["Export", "Download"]));

    page.click("Overview").await;
    page.sees(&["ORDERS/billing"]).await;
    rig.server.stop().await;
    assert!(!page.sees(&["NATS is away"]).await.contains("billing"), "stale figures are shown");
    rig.start_server().await;
    page.sees(&["ORDERS/billing"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn markup_in_any_field_is_shown_as_text() {
    // A name can hold no `>`, dot, slash or space.
    let (stream, consumer) = ("<marquee&lt;\"S", "<marquee'&c=#?");
    let markup = |field: &str| format!("<marquee><img/src=x/onerror=alert('{field}')></marquee>");
    let [subject, header, body, error] = ["subject", "header", "body", "error"].map(markup);
    let rig = Rig::empty("", ConnectOptions::new()).await;
    rig.js.add_stream(stream, "orders.>", json!({})).await;
    rig.js.add_consumer(stream, consumer, json!({})).await;
    let rejection = Reply::status(422).body(error.clone());
    rig.app.answer(move |_| rejection.clone());
    rig.js.publish(&format!("orders.{subject}"), &[("<marquee>", &header)], body.clone()).await;
    let _sidecar = rig.sidecar().env("REDRIVE_STREAM", stream).env("REDRIVE_CONSUMER", consumer).start().await;
    rig.wait_for_dead_letters(1).await;

    let (_console, page) = visit(&rig, &[], "").await;
    let name = format!("{stream}/{consumer}");
    let steps: [(&str, &[&str]); 7] = [
        ("Overview", &[&name]),
        (&name, &[&name, "<marquee><img", "redeliveries/s"]),
        ("1 dead letter in 1 group", &[&name, &subject, "Entries 1 to 1 of 1"]),
        ("1", &[&name, &subject, &format!("<marquee> {header}"), &body, &error]),
        ("Edit", &["Replay with this body"]),
        ("Replay with this body", &[&format!("1 of {name}")]),
        ("Replay 1", &["1 failed", "<marquee><img"]),
    ];
    for (control, shown) in steps {
        page.click(control).await;
        page.sees(shown).await;
        assert_eq!(page.eval("document.querySelectorAll('marquee, [onerror]').length").await, 0, "after {control}");
    }
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_correction_that_fails_stays_in_the_editor() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|request| if request.text() == "second try" { Reply::ok() } else { Reply::status(422).body("no") });
    let (_console, page) = visit(&rig, &[], "entry?number=1").await;
    page.click("Edit").await;
    for (body, outcome) in [("first try", "0 processed 1 failed"), ("second try", "1 processed 0 failed")] {
        page.fill("Corrected body", body).await;
        page.click("Replay with this body").await;
        page.click("Replay 1").await;
        page.sees(&[outcome, "Close"]).await;
        page.click("Close").await;
    }
    page.sees(&["No dead letters"]).await;
    assert_eq!(rig.replayed(), ["first try", "second try"]);
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn advice_shows_commands_as_code_and_a_message_keeps_its_backticks() {
    const CODE: &str = "[...document.querySelectorAll('p code')].map((one) => one.textContent)";
    let rig = Rig::new().await;
    let (console, page) = visit(&rig, &[], "entries").await;
    assert!(!page.sees(&["Nothing has died"]).await.contains('`'));
    assert_eq!(page.eval(CODE).await, json!(["redrive run", "redrive watch"]));

    page.go(&console.url("entries?since=`<marquee>`")).await;
    page.sees(&["That did not work"]).await;
    assert_eq!(page.eval(CODE).await, json!(["<marquee>"]));

    rig.app.answer(|_| Reply::status(422).body("missing field `id`"));
    rig.publish("a `body`").await;
    let _sidecar = rig.dead_letter_published().await;
    page.go(&console.url("entry?number=1")).await;
    page.sees(&["missing field `id`", "a `body`"]).await;
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn a_link_that_leads_nowhere_offers_a_way_on_and_no_action() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    let (console, page) = visit(&rig, &[], "consumer?stream=ORDERS").await;
    page.sees(&["The link names no consumer"]).await;
    assert_eq!(page.eval("document.querySelectorAll('button').length").await, 0);
    page.go(&console.url("entry?number=9")).await;
    page.sees(&["There is no entry 9"]).await;
    page.click("See the dead letters").await;
    page.sees(&["Entries 1 to 1"]).await;
    page.expect_no_errors().await;
}

/// Each control to click, and what then shows that the view is complete.
const TOUR: [(&str, &[&str]); 11] = [
    ("Retries", &["No waiting retries"]),
    ("Queued", &["No queued replays"]),
    ("Inspect", &["Which message?"]),
    ("History", &["There is no history"]),
    ("Jobs", &["No jobs yet"]),
    ("Overview", &["1 healthy"]),
    ("ORDERS/billing", &["Deaths over time", "redeliveries/s"]),
    ("1 dead letter in 1 group", &["Entries 1 to 1"]),
    ("1", &["Headers"]),
    ("Edit", &["Replay with this body"]),
    ("Delete", &["Delete 1 dead letter?"]),
];

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn every_view_fits_a_narrow_window() {
    const MISFITS: &str = "[...document.querySelectorAll('body *')].filter((one) => {
        const text = document.createRange();
        text.selectNodeContents(one);
        const isBroken = one.matches('button, .badge') && text.getClientRects().length > 1;
        return isBroken || one.getBoundingClientRect().right > document.documentElement.clientWidth;
    }).map((one) => one.outerHTML.slice(0, 80))";
    let rig = Rig::new().await;
    let long = "w".repeat(200);
    let rejection = Reply::status(422).body(long.clone());
    rig.app.answer(move |_| rejection.clone());
    rig.js.publish(&format!("orders.{long}"), &[(&long, &long)], long.clone()).await;
    let _sidecar = rig.dead_letter_published().await;
    let (_console, page) = visit(&rig, &[], "").await;
    page.emulate(360, "light").await;
    assert_eq!(page.eval("innerWidth").await, 360);
    for (control, shown) in TOUR {
        page.click(control).await;
        page.sees(shown).await;
        assert_eq!(page.eval(MISFITS).await, json!([]), "after {control}");
    }
    page.expect_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium; make test-browser"]
async fn every_view_follows_the_system_into_light_and_dark_and_stays_legible() {
    // Whether the page is dark, and each text with less than WCAG's contrast of 4.5 to what is behind it.
    const COLOURS: &str = r"(() => {
        const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        const light = (rgb) => [0.2126, 0.7152, 0.0722]
            .reduce((sum, weight, index) => sum + weight * linear(rgb.match(/[\d.]+/g)[index] / 255), 0.05);
        const behind = (one) => {
            const colour = getComputedStyle(one).backgroundColor;
            return colour.startsWith('rgb(') ? light(colour) : behind(one.parentElement);
        };
        const faint = [...document.querySelectorAll('body *')].filter((one) => {
            const ratio = light(getComputedStyle(one).color) / behind(one);
            return [...one.childNodes].some((child) => child instanceof Text) && Math.max(ratio, 1 / ratio) < 4.5;
        });
        return [behind(document.body) < 0.5, faint.map((one) => one.textContent)];
    })()";
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    let (_console, page) = visit(&rig, &[], "").await;
    for (control, shown) in TOUR {
        page.click(control).await;
        page.sees(shown).await;
        for scheme in ["dark", "light"] {
            page.emulate(1280, scheme).await;
            assert_eq!(page.eval(COLOURS).await, json!([scheme == "dark", []]), "in {scheme}, after {control}");
        }
    }
    page.expect_no_errors().await;
}
