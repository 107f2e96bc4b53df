//! `--id`, `--sequence`, `--contains`, `--where` and `--error`.

use async_nats::ConnectOptions;

use super::{dead, found, rm};
use crate::console::Console;
use crate::support::*;

const BODIES: [&str; 5] = [
    r#"{"order":4710}"#,
    r#"{"order":4711,"name":"M\u00fcller"}"#,
    "order 4711 for Müller",
    "\u{feff}{\"order\": 4711}\r\n",
    "[4711]",
];

#[tokio::test]
async fn each_condition_finds_its_entries_in_every_command() {
    let rig = Rig::new().await;
    let _sidecar = dead(&rig, &BODIES).await;
    let id = rig.app.requests()[2].header("redrive-id").to_owned();
    let console = Console::start(rig.redrive(&["console"])).await;
    let conditions: [(_, &str, &[u64]); 4] = [
        ("id", &id, &[3]),
        ("sequence", "2", &[2]),
        ("contains", "Müller", &[2, 3]),
        ("where", ".order == 4711", &[2, 4]),
    ];
    for (name, value, expected) in conditions {
        let flag = format!("--{name}={value}");
        for command in [&["ls"][..], &["export"], &["rm", "--dry-run"], &["replay", "--dry-run"]] {
            let listed = rig.redrive(&["dlq"]).args(command).args(&["--json", &flag]).exits(0).await;
            assert_eq!(column(&listed.json_lines(), "sequence"), expected, "{command:?} {flag}");
        }
        assert_eq!(rig.redrive(&["dlq", "stats", "--json", &flag]).exits(0).await.report()["count"], expected.len());
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
        let page = console.get(&format!("entries?{query}")).await;
        assert_eq!(column(page["entries"].as_array().unwrap(), "sequence"), expected);
    }
    assert_eq!(found(&rig, &["--where", ".order == 4711", "--limit", "1"]).await, [2]);
    assert_eq!(found(&rig, &["--id", &format!("{id}1")[..id.len() - 1]]).await, [0; 0]);
    let listed = rig.redrive(&["dlq", "ls", "--where", ".order == 4711"]).exits(0).await;
    assert_contains(&listed.stderr(), &["1 body that is not JSON", "1 body on which it fails", "entry 5"]);
    assert_contains(&rig.redrive(&["dlq", "ls", "--id", "4711"]).exits(2).await.stderr(), &["--contains"]);
}

#[tokio::test]
async fn bodies_are_searched_in_parts_in_the_replay_queue_and_as_they_come() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    let large = json!({"padding": "x".repeat(65_000), "order": 1}).to_string();
    dead(&rig, &[&large, r#"{"order":2}"#]).await.stop().await;
    assert_eq!(found(&rig, &["--contains", r#""order":1"#]).await, [1]);
    let follower = rig.redrive(&["dlq", "ls", "--json", "--follow", "--where", ".order == 1"]).spawn();
    eventually("the entry", async || follower.stdout().ends_with('\n')).await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    assert_eq!(rig.replay(&["--cancel", "--where", ".order == 1"]).exits(0).await.report()["returned"], 1);
    eventually("its return", async || follower.stdout().matches('\n').count() == 2).await;
    assert_eq!(column(&follower.json_lines(), "sequence"), [1, 1]);
}

#[tokio::test]
async fn an_expression_reads_nothing_but_the_body() {
    let rig = Rig::new().await;
    for (expression, why) in [
        ("env.NATS_URL", "environment"),
        ("$ENV.NATS_URL", "environment"),
        (r#"include "secrets"; ."#, "files"),
        (".order ==", "expected"),
        (".order = 4711", "compare with =="),
        (".name == alice", "double quotes"),
    ] {
        assert_contains(&rm(&rig, &["--where", expression]).exits(2).await.stderr(), &["--where", why]);
    }
}

#[tokio::test]
async fn an_expression_that_never_ends_is_stopped_and_nothing_changes() {
    let rig = Rig::new().await;
    let _sidecar = dead(&rig, &["1"]).await;
    for endless in ["last(repeat(1))", "def f: 1 + f; f", r#""x" * 99999999999"#] {
        assert_contains(&rm(&rig, &["--where", endless]).exits(1).await.stderr(), &["--where was stopped"]);
    }
    rig.only_dead_letter().await;
}

#[tokio::test]
async fn an_error_is_matched_and_grouped_as_it_is_shown() {
    let rig = Rig::new().await;
    let errors = [
        r#"{"detail":"no M\u00fcller"}"#,
        "no Mu\u{308}ller",
        r#"{"detail":"no Mu\u0308ller"}"#,
        "<p>no\n   Müller</p>",
    ];
    rig.app.answer(move |request| Reply::status(422).body(errors[request.text().parse::<usize>().unwrap()]));
    for number in 0..errors.len() {
        rig.publish(number.to_string()).await;
    }
    let _sidecar = rig.dead_letter_published().await;
    assert_eq!(found(&rig, &["--error", "no müller"]).await, [1, 2, 3, 4]);
    assert_eq!(found(&rig, &["--error", "422"]).await, [0; 0]);
    // As the first release stored it, in a group of its own.
    let stored = [("Redrive-Reason", "rejected"), ("Redrive-Status", "422"), ("Redrive-Error", "no Mu%CC%88ller")];
    crate::bad_input::forge(&rig, "redrive.dlq.ORDERS.billing.9.0", "9", &stored).await;
    assert_eq!(column(&rig.stats().await, "count"), [5]);
}
