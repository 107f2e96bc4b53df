//! A process for each message.

use super::*;

#[tokio::test]
async fn the_exit_code_decides_and_the_end_of_standard_error_is_the_error() {
    let shop = Shop::new().await;
    let script = r#"read -r body; echo "$body $MESSAGE_ATTEMPT" >>$DIR/calls; case $body in
        bad) seq 2000 >&2; echo 'no such order' >&2; exit 65 ;;
        broken) exit 3 ;;
        killed) kill -s KILL $$ ;;
        slow) sleep 600 ;;
        busy) [ -e $DIR/seen ] || { touch $DIR/seen; exit 75; } ;;
    esac"#;
    let _sidecar =
        shop.once(script).args(&["--max-attempts", "2", "--timeout", "1s", "--outage-grace", "0s"]).start().await;
    shop.publish(&["bad", "broken", "killed", "slow", "busy", "good"]).await;
    let dead = shop.dead(4).await;
    assert_fields(&dead[0], json!({"reason": "rejected", "attempts": 1}));
    assert!(dead[0]["error"].as_str().unwrap().ends_with("2000\nno such order"));
    assert_fields(&dead[1], json!({"reason": "failed", "attempts": 2, "error": "exit code 3"}));
    assert_fields(&dead[2], json!({"reason": "crashed", "error": "signal 9"}));
    assert_fields(&dead[3], json!({"reason": "timeout"}));
    assert_eq!(shop.written("calls").iter().filter(|call| *call == "busy 1").count(), 2);
}

#[tokio::test]
async fn a_script_that_its_interpreter_cannot_find_is_an_outage_and_a_signal_to_it_is_a_crash() {
    let shop = Shop::new().await;
    let file = shop.folder.path().join("handle.sh");
    let mut sidecar = shop.once(&format!("sh {}", file.display())).args(&["--max-attempts", "1"]).start().await;
    shop.publish(&["good", "killed"]).await;
    assert_contains(&sidecar.wait_for_log("the app is down").await, &["cannot start", "handle.sh"]);
    std::fs::write(file, r#"[ "$(cat)" = good ] || kill -s KILL $$"#).unwrap();
    assert_fields(&shop.dead(1).await[0], json!({"sequence": 2, "reason": "crashed"}));
}

#[tokio::test]
async fn a_failure_that_names_the_script_is_no_outage() {
    let shop = Shop::new().await;
    let _sidecar =
        shop.once("true handle.py ; echo 'handle.py: line 3' >&2; exit 1").args(&["--max-attempts", "1"]).start().await;
    shop.publish(&["bad"]).await;
    assert_fields(&shop.dead(1).await[0], json!({"reason": "failed"}));
}

#[tokio::test]
async fn any_message_reaches_it_as_data() {
    let shop = Shop::new().await;
    let script = r#"printf '%s\n' "$(wc -c)" "$MESSAGE_SUBJECT" "$MESSAGE_KEY" "$MESSAGE_HEADERS_LEFT_OUT" "$MESSAGE_HEADERS" >$DIR/seen"#;
    let _sidecar = shop.once(script).args(&["--key-from", "header:Key"]).start().await;
    let (subject, huge) = ("orders.$(touch${IFS}$DIR/run);`id`", "\u{1}".repeat(60_000));
    shop.rig.js.publish(subject, &[("Key", "a\0b"), ("Huge", &huge)], vec![0; 900_000]).await;
    shop.rig.expect_all_processed().await;
    let seen = shop.written("seen");
    assert_eq!(
        Vec::from_iter(seen.iter().map(|line| line.trim())),
        ["900000", subject, "a%00b", "1", r#"{"Key":["a\u0000b"]}"#]
    );
    assert!(!shop.folder.path().join("run").exists());
}

#[tokio::test]
async fn settings_that_do_not_go_together_are_refused() {
    for (args, told) in [
        (&[][..], "REDRIVE_EXEC"),
        (&["--exec", "a", "--app", "unix:///a"], "keep one"),
        (&["--exec", "a", "--protocol", "http"], "once or lines"),
        (&["--exec", "a", "--workers", "2"], "REDRIVE_CONCURRENCY"),
        (&["--exec", "a", "--batch", "2"], "for HTTP"),
        (&["--app", "unix:///a", "--protocol", "once"], "REDRIVE_EXEC"),
        (&["--app", "http://a", "--protocol", "lines"], "tcp://"),
        (&["--app", "tcp://a:1"], "lines"),
        (&["--app", "tcp://a", "--protocol", "lines"], "a host and a port"),
    ] {
        let refused = Redrive::new(&["run", "--stream", "A", "--consumer", "a"]).args(args).exits(2).await.stderr();
        assert_contains(&refused, &[told]);
    }
}
