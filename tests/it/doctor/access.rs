//! What doctor asks of the server, and what it does when refused.

use std::collections::BTreeSet;

use async_nats::ConnectOptions;

use super::*;

#[tokio::test]
async fn doctor_pulls_nothing_and_changes_nothing() {
    let rig = Rig::new().await;
    rig.publish_many("order", 10).await;
    let mut calls = rig.js.tap("$JS.API.>").await;
    diagnose(&rig).await;
    rig.js.client.publish("$JS.API.END", "".into()).await.unwrap();
    loop {
        let subject = calls.next().await.subject;
        if subject.as_str() == "$JS.API.END" {
            break;
        }
        assert!(subject.split('.').any(|verb| ["INFO", "LIST", "NAMES"].contains(&verb)), "{subject}");
    }
    assert_eq!(rig.deliveries().await, 0);
}

/// A window for each would run far past the harness's timeout.
#[tokio::test]
async fn a_thousand_consumers_share_one_window() {
    let rig = Rig::with(json!({"storage": "memory", "max_consumers": 2000}), json!({})).await;
    for number in 1..1000 {
        rig.js.add_consumer(STREAM, &format!("c{number}"), json!({"filter_subject": format!("orders.{number}")})).await;
    }
    rig.publish("for billing alone").await;
    let lines = doctor(&rig).exits(3).await.json_lines();
    assert_eq!(lines.len(), 1000);
    assert_eq!(lines.iter().map(|line| text(line, "consumer")).collect::<BTreeSet<_>>().len(), 1000);
    let found: Vec<_> = lines.into_iter().map(Diagnosis).filter(|one| !one.alarms().is_empty()).collect();
    assert_eq!(found.len(), 1, "{}", found[found.len() - 1].0);
    assert_eq!(found[0].0["consumer"], CONSUMER);
}

/// An overload is still found by a user with these permissions, and the skipped checks name `denied`.
async fn skips(permissions: &str, denied: &str) {
    let users = format!(
        "authorization {{ users: [
            {{ user: anyone, password: x }}
            {{ user: limited, password: x, permissions: {{ {permissions} }} }}
        ] }}
        no_auth_user: anyone"
    );
    let rig = Rig::empty(&users, ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    let _traffic = overload(&rig).await;
    let command = doctor(&rig).args(&["--stream", STREAM, "--consumer", CONSUMER]);
    let found = Diagnosis::from(command.env("NATS_USER", "limited").env("NATS_PASSWORD", "x")).await;
    assert_eq!(found.alarms(), ["too-slow"]);
    assert_contains(&found.0["skipped"].to_string(), &[denied]);
}

#[tokio::test]
async fn denied_stream_info_skips_that_check_and_says_so() {
    skips(r#"publish: { deny: "$JS.API.STREAM.INFO.>" }"#, "$JS.API.STREAM.INFO").await;
}

#[tokio::test]
async fn denied_account_info_skips_that_check_and_says_so() {
    skips(r#"publish: { deny: "$JS.API.INFO" }"#, "$JS.API.INFO").await;
}

#[tokio::test]
async fn denied_listening_skips_that_check_and_says_so() {
    skips(r#"subscribe: { allow: "_INBOX.>" }"#, "$JS.ACK").await;
}

#[tokio::test]
async fn denied_service_discovery_skips_that_check_and_says_so() {
    skips(r#"publish: { allow: "$JS.API.>" }"#, "sidecars").await;
}
