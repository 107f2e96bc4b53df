//! What holds for the processes of both protocols.

use nix::unistd::Pid;

use super::*;

fn run(shop: &Shop, protocol: &str, script: &str) -> Redrive {
    if protocol == "once" { shop.once(script) } else { shop.lines(&format!("{script}; say 200")) }
}

async fn for_both(test: impl AsyncFn(Shop, &str)) {
    tokio::join!(test(Shop::new().await, "once"), test(Shop::new().await, "lines"));
}

/// An orphan may stay a zombie, where the tests' PID 1 reaps none.
async fn wait_until_gone(pid: &str) {
    let is_zombie = || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    let is_gone = async || nix::sys::signal::kill(Pid::from_raw(pid.parse().unwrap()), None).is_err() || is_zombie();
    eventually("a child to end", is_gone).await;
}

#[tokio::test]
async fn a_command_that_cannot_start_is_the_app_being_down() {
    for_both(async |shop, protocol| {
        let script = shop.folder.path().join("handle");
        shop.publish(&["an order"]).await;
        let run = shop.once(script.to_str().unwrap()).args(&["--protocol", protocol, "--max-attempts", "1"]);
        let mut sidecar = run.start().await;
        assert_contains(&sidecar.wait_for_log("the app is down").await, &["cannot start", "handle"]);
        let ready = shop.folder.path().join("ready");
        std::fs::write(&ready, format!("#!/bin/sh\n{EACH_LINE} say 200; done")).unwrap();
        std::fs::set_permissions(&ready, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        std::fs::rename(ready, script).unwrap();
        shop.rig.expect_all_processed().await;
    })
    .await;
}

#[tokio::test]
async fn no_grandchild_outlives_a_timeout_the_grace_or_a_kill() {
    for_both(async |shop, protocol| {
        let script = "trap '' TERM; sleep 600 & echo $! >>$DIR/pids; wait";
        shop.publish(&["an order"]).await;
        let mut sidecar = run(&shop, protocol, script)
            .args(&["--timeout", "300ms", "--max-attempts", "0", "--shutdown-grace", "0s"])
            .start()
            .await;
        wait_until_gone(&shop.wait_for_written("pids", 1).await[0]).await;
        sidecar.stop().await;
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let before = shop.written("pids").len();
            shop.publish(&["another"]).await;
            let mut sidecar = run(&shop, protocol, script).args(&["--shutdown-grace", "200ms"]).start().await;
            shop.wait_for_written("pids", before + 1).await;
            sidecar.signal(signal);
            sidecar.wait().await;
        }
        for pid in shop.written("pids") {
            wait_until_gone(&pid).await;
        }
    })
    .await;
}

#[tokio::test]
async fn on_sigterm_the_work_in_hand_is_finished() {
    for_both(async |shop, protocol| {
        let script = "echo >>$DIR/began; until [ -e $DIR/go ]; do sleep 0.05; done";
        let mut sidecar = run(&shop, protocol, script).args(&["--shutdown-grace", "1h"]).start().await;
        shop.publish(&["an order"]).await;
        shop.wait_for_written("began", 1).await;
        sidecar.signal(Signal::SIGTERM);
        sidecar.wait_for_log("stopping").await;
        std::fs::write(shop.folder.path().join("go"), "").unwrap();
        sidecar.expect_exit(0).await;
        assert_eq!(shop.rig.consumer().await["ack_floor"]["stream_seq"], 1);
    })
    .await;
}

#[tokio::test]
async fn no_secret_of_redrives_is_in_a_childs_environment() {
    for_both(async |shop, protocol| {
        let shop = Shop { rig: Rig::with_password("hunter2").await, ..shop };
        let sidecar =
            run(&shop, protocol, "env >$DIR/env").env("NATS_USER", "worker").env("NATS_PASSWORD", "env://OURS");
        let sidecar =
            sidecar.env("OURS", "hunter2").env("REDRIVE_APP_TOKEN", "hunter3").env("REDRIVE_CONSOLE_TOKEN", "hunter4");
        let _sidecar = sidecar.env("THEIRS", "kept").start().await;
        shop.publish(&["an order"]).await;
        shop.rig.wait_until_drained().await;
        let environment = shop.written("env").join("\n");
        assert!(
            environment.contains("THEIRS=kept")
                && !environment.contains("hunter")
                && !environment.contains("NATS_USER")
        );
    })
    .await;
}
