//! Workers that read and write lines.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

#[tokio::test]
async fn statuses_mean_what_they_mean_in_http_whatever_else_is_printed() {
    let shop = Shop::new().await;
    let script = r#"echo "$line"; echo '{"id":"nobody","status":200}'; echo '{"broken'; case $data in
        bad) say 422 ',"error":"no such order"'; say 200 ;;
        busy) if [ -e $DIR/seen ]; then say 200; else touch $DIR/seen; say 429 ',"retry_after":0.2'; fi ;;
        endless) head -c 50000000 /dev/zero; echo; yes flood | head -n 2000000 >&2; say 200 ;;
        *) say 200 ;;
    esac"#;
    let sidecar = shop.lines(script).args(&["--max-attempts", "1"]).start().await;
    shop.publish(&["good", "bad", "busy", "endless", "good"]).await;
    assert_fields(&shop.dead(1).await[0], json!({"sequence": 2, "status": 422, "error": "no such order"}));
    assert_contains(&sidecar.stderr(), &["answer is ignored", "broken", "lines a second"]);
    assert!(sidecar.stderr().len() < 4 << 20);
}

#[tokio::test]
async fn only_the_message_that_hangs_or_kills_its_worker_is_charged() {
    let cases = [("sleep 600", "timeout", "1"), ("exit 9", "crashed", "1"), ("exit 9", "crashed", "3")];
    let cases = cases.map(async |(trouble, reason, workers)| {
        let shop = Shop::new().await;
        shop.rig.publish_many("before", 100).await;
        shop.publish(&["poison"]).await;
        shop.rig.publish_many("after", 100).await;
        // `cat` reads ahead, as a language's buffers do.
        let script =
            format!("exec 3<&0; cat <&3 | {{ {EACH_LINE} [ \"$data\" = poison ] && {trouble}; say 200; done; }}");
        let script = script.replace("exit 9", "kill -s KILL 0");
        let args = ["--protocol", "lines", "--workers", workers, "--max-attempts", "1", "--timeout", "2s"];
        let _sidecar = shop.once(&script).args(&args).start().await;
        assert_fields(&shop.dead(1).await[0], json!({"sequence": 101, "reason": reason}));
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_message_that_stops_a_worker_is_not_taken_for_the_older_ones_in_its_hands() {
    let shop = Shop::new().await;
    shop.publish(&["waits", "poison", "waits"]).await;
    let script = r#"[ "$data" = poison ] && { kill $!; sleep 600; }; { sleep 0.5; say 200; } & :"#;
    let _sidecar = shop.lines(script).args(&["--max-attempts", "1", "--timeout", "2s"]).start().await;
    assert_fields(&shop.dead(1).await[0], json!({"sequence": 2, "reason": "timeout", "error": "no answer in 2s"}));
}

#[tokio::test]
async fn an_answer_that_is_nearly_right_is_read_or_explained() {
    let shop = Shop::new().await;
    let script = r#"say 200 ',"level":"info"'; case $data in
        latin) say 422 "$(printf ',"error":"caf\351"')" ;;
        quoted) say '"200"' ;;
    esac"#;
    let args = ["--max-attempts", "1", "--timeout", "1s", "--outage-grace", "0s"];
    let _sidecar = shop.lines(script).args(&args).start().await;
    shop.publish(&["latin", "quoted"]).await;
    let dead = shop.dead(2).await;
    assert_fields(&dead[0], json!({"status": 422, "error": "caf\u{fffd}"}));
    assert_contains(dead[1]["error"].as_str().unwrap(), &["its status a number"]);
}

#[tokio::test]
async fn a_worker_behind_a_shell_can_finish_what_it_does_on_sigterm() {
    let shop = Shop::new().await;
    let worker = "trap 'sleep 0.3; echo >$DIR/cleaned; exit' TERM; echo >$DIR/up; while :; do sleep 0.1; done";
    std::fs::write(shop.folder.path().join("worker.sh"), worker).unwrap();
    let args = ["--protocol", "lines", "--shutdown-grace", "6s"];
    let mut sidecar = shop.once("cd $DIR && sh worker.sh; :").args(&args).start().await;
    shop.wait_for_written("up", 1).await;
    sidecar.stop().await;
    assert_eq!(shop.written("cleaned").len(), 1);
}

#[tokio::test]
async fn a_slow_worker_keeps_nothing_from_a_quick_one() {
    let shop = Shop::new().await;
    let script = r#"[ "$data" = slow ] && until [ -e $DIR/go ]; do sleep 0.1; done; echo >>$DIR/done; say 200"#;
    shop.publish(&["slow"]).await;
    shop.rig.publish_many("quick", 50).await;
    let _sidecar = shop.lines(script).args(&["--workers", "2"]).start().await;
    shop.wait_for_written("done", 50).await;
    std::fs::write(shop.folder.path().join("go"), "").unwrap();
    shop.rig.expect_all_processed().await;
}

#[tokio::test]
async fn a_worker_that_exits_after_each_message_or_never_flushes_costs_nothing() {
    let shop = Shop::new().await;
    shop.rig.publish_many("order", 20).await;
    let mut silent = shop.lines(":").args(&["--timeout", "300ms", "--shutdown-grace", "100ms"]).start().await;
    silent.wait_for_log("flush").await;
    silent.stop().await;
    let _sidecar = shop.lines("say 200; exit").start().await;
    shop.rig.expect_all_processed().await;
}

#[tokio::test]
async fn a_server_may_answer_several_in_any_order_and_go_away() {
    let (rig, port) = (Rig::new().await, Port::reserve());
    rig.publish_many("order", 16).await;
    let run = rig.sidecar().env("REDRIVE_APP", format!("tcp://{}", port.address)).env("REDRIVE_PROTOCOL", "lines");
    let mut sidecar = run.env("REDRIVE_MAX_ATTEMPTS", "1").start().await;
    assert_contains(&sidecar.wait_for_log("the app is down").await, &["cannot connect to tcp://"]);
    let listener = tokio::net::TcpListener::bind(port.address).await.unwrap();
    let (lines, mut answers) = within("a connection", listener.accept()).await.unwrap().0.into_split();
    let mut lines = BufReader::new(lines).lines();
    for _ in 0..2 {
        let mut ids = Vec::new();
        while ids.len() < 8 {
            let line = within("a line", lines.next_line()).await.unwrap().unwrap();
            ids.push(serde_json::from_str::<Value>(&line).unwrap()["id"].take());
        }
        for id in ids.iter().rev() {
            answers.write_all(format!("{}\r\n", json!({"id": id, "status": 204})).as_bytes()).await.unwrap();
        }
    }
    rig.expect_all_processed().await;
}
