//! `REDRIVE_CONSUMERS` and `[[consumers]]`.

use super::*;

#[tokio::test]
async fn an_entry_wins_over_a_flag_and_the_rest_comes_from_the_top() {
    let (rig, other) = (Rig::new().await, App::tcp().await);
    rig.js.add_consumer(STREAM, "é#", json!({})).await;
    let settings = file(&format!(
        "\u{feff}stream = 'ORDERS'\r\nrate = '1/h'\r\n[[consumers]]\r\nconsumer = 'billing'\r\nrate = ''\r\n\
         [[consumers]]\r\nconsumer = 'é#'\r\napp = '{}/in/{{consumer}}'\r\nmax_attempts = 2\r\n",
        other.url()
    ));
    let run = ["run", "--config", path(&settings), "--app", &rig.app.url(), "--max-attempts", "7"];
    let mut process = rig.redrive(&run).start().await;
    rig.publish_many("order", 3).await;
    assert_eq!(rig.app.wait_for_requests(3).await[0].header("redrive-max-attempts"), "7");
    let first = &other.wait_for_requests(1).await[0];
    assert_eq!((&*first.path, first.header("redrive-max-attempts")), ("/in/%C3%A9%23", "2"));
    process.stop().await;
}

#[tokio::test]
async fn a_bad_entry_is_reported_with_its_place() {
    let good = "app = 'unix:///a'\n[[consumers]]\nstream = 'A'\nconsumer = 'a'\n[[consumers]]\nstream = 'A'\n";
    for (rest, line, told) in [
        ("consumer = 'b'\nbatch = 0", 8, "whole number"),
        ("", 5, "has no consumer"),
        ("consumer = 'a'", 7, "a second time"),
        ("consumer = 'b'\nnats_url = 'nats://x'", 8, "for the whole process"),
        ("consumer = 'b'\nmemory = '1MiB'", 8, "for the whole process"),
        ("consumer = 'b'\norder = 'key'", 5, "REDRIVE_KEY_FROM"),
        ("consumr = 'b'", 7, "did you mean consumer?"),
    ] {
        let settings = file(&format!("{good}{rest}"));
        let refused = Redrive::new(&["run", "--config", path(&settings)]).exits(2).await.stderr();
        assert_contains(&refused, &[&format!("[[consumers]] entry 2 ({}, line {line})", path(&settings)), told]);
    }
}

#[tokio::test]
async fn a_table_of_another_name_is_pointed_to_the_right_one() {
    for heading in ["[consumers]", "[consumers.billing]", "[[consumer]]"] {
        let settings = file(&format!("app = 'unix:///a'\n{heading}\nstream = 'A'\nconsumer = 'a'"));
        let refused = Redrive::new(&["run", "--config", path(&settings)]).exits(2).await.stderr();
        assert_contains(&refused, &["line 2: begin each consumer with [[consumers]]"]);
    }
}

#[tokio::test]
async fn an_entry_without_the_retry_queue_does_not_keep_it_from_the_others() {
    let rig = Rig::new().await;
    add_shipping(&rig).await;
    let settings = file("consumers = [{ consumer = 'billing', retry_queue = 'off' }, { consumer = 'shipping' }]");
    let mut process =
        rig.redrive(&["run", "--config", path(&settings), "--stream", STREAM, "--app", &rig.app.url()]).spawn();
    process.wait_for_log("created the retry queue").await;
}

#[tokio::test]
async fn a_bad_list_is_refused_once() {
    let many: Vec<_> = (0..257).map(|number| format!("A/c{number}")).collect();
    for (args, told) in [
        (&["--consumers", "billing"][..], "a slash"),
        (&["--consumers", "A/a B/b"], "commas"),
        (&["--consumers", "A/a,REDRIVE_DLQ/a"], "own streams"),
        (&["--consumers", "A/a,A/a"], "a second time"),
        (&["--consumers", &many.join(",")], "at most 256"),
        (&["--consumers", "A/a,B/b", "--consumer", "c"], "keep one"),
        (&["--consumers", "A/a,B/b", "--batch", "0"], "whole number"),
    ] {
        let refused = Redrive::new(&["run", "--app", "unix:///a"]).args(args).exits(2).await.stderr();
        assert!(refused.contains(told) && refused.lines().count() == 1, "{refused}");
    }
}

#[tokio::test]
async fn config_shows_each_consumer_and_no_secret() {
    let one = "[[consumers]]\nstream = 'A'\nconsumer = 'a'\napp_token = 'hunter2'\nbatch = 9\n";
    let (settings, both) = (file(one), ["--consumers", "B/b"]);
    let show = async |args: &[&str]| Redrive::new(&["config", "--config", path(&settings)]).args(args).exits(0).await;
    let alone = &show(&["--json"]).await.json_lines()[0];
    assert_eq!((&alone["batch"]["value"], alone.get("served")), (&json!("9"), None));
    let served = &show(&[&both[..], &["--json"]].concat()).await.json_lines()[0]["served"];
    assert_eq!(
        [&served[0]["consumer"]["value"], &served[0]["batch"]["value"], &served[1]["batch"]["value"]],
        ["b", "1", "9"]
    );
    let table = show(&both).await.stdout();
    assert!(table.contains("line 5") && !table.contains("hunter2"), "{table}");
}
