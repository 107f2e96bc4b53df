//! A new installation has the retry queue, and an existing one turns it on.

use async_nats::ConnectOptions;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Maker {
    Setup,
    Watch,
    Import,
}

impl Maker {
    const ALL: [Self; 3] = [Self::Setup, Self::Watch, Self::Import];

    /// Runs it, and tells whether there is then a retry queue.
    async fn run(self, rig: &Rig, mode: &str) -> bool {
        let command = |args| rig.redrive(args).env("REDRIVE_RETRY_QUEUE", mode);
        match self {
            Self::Setup => drop(command(&["setup"]).exits(0).await),
            Self::Watch => command(&["watch"]).start().await.stop().await,
            Self::Import => drop(command(&["dlq", "import", "-"]).exits(0).await),
        }
        let names = rig.js.api("STREAM.NAMES", Value::Null).await["streams"].take();
        assert!(names.as_array().unwrap().contains(&json!(DLQ)));
        names.as_array().unwrap().contains(&json!(RETRY))
    }
}

#[tokio::test]
async fn whichever_command_makes_the_dlq_makes_the_retry_queue_unless_it_is_off() {
    for maker in Maker::ALL {
        for (mode, made) in [("auto", true), ("on", true), ("off", false)] {
            assert_eq!(maker.run(&Rig::new().await, mode).await, made, "{maker:?} with {mode}");
        }
    }
}

#[tokio::test]
async fn an_upgrade_makes_nothing_until_setup_is_told_to() {
    let rig = Rig::new().await;
    Maker::Setup.run(&rig, "off").await;
    for maker in Maker::ALL {
        assert!(!maker.run(&rig, "auto").await, "{maker:?}");
    }
    assert!(!Maker::Watch.run(&rig, "on").await && !Maker::Import.run(&rig, "on").await);
    assert_contains(&rig.redrive(&["setup"]).exits(0).await.stderr(), &["no retry queue", "--retry-queue on"]);

    let on = rig.redrive(&["setup", "--retry-queue", "on", "--retry-max-bytes", "4MiB"]).exits(0).await;
    assert_contains(&on.stdout(), &["REDRIVE_DLQ: exists", "REDRIVE_RETRY: created"]);
    assert_fields(&rig.js.stream(RETRY).await["config"], json!({"max_bytes": 4 << 20, "discard": "new"}));
    assert_contains(&rig.redrive(&["setup"]).exits(0).await.stdout(), &["REDRIVE_RETRY: exists"]);
}

#[tokio::test]
async fn an_account_with_no_room_for_it_does_without_unless_it_is_on() {
    let account = "accounts { A { jetstream { max_streams: 4 }, users: [{user: a, password: a}] } }\nno_auth_user: a";
    let rig = Rig::empty(account, ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    let setup = rig.redrive(&["setup"]).exits(0).await;
    assert_contains(&setup.stdout(), &["REDRIVE_REPLAY: created", "REDRIVE_ADVISORIES: created"]);
    assert_contains(&setup.stderr(), &["no retry queue", "max_streams of 4"]);
    let on = rig.redrive(&["setup", "--retry-queue", "on"]).exits(1).await;
    assert_contains(&on.stderr(), &[RETRY, "max_streams of 4"]);
}

#[tokio::test]
async fn the_nack_resources_leave_it_out_when_it_is_off() {
    let nack = Redrive::new(&["setup", "--print", "nack", "--retry-queue", "off"]).exits(0).await;
    assert!(!nack.stdout().contains(RETRY));
}
