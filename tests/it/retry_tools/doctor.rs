//! What the doctor and `status` say of waiting retries.

use futures_util::StreamExt;

use super::*;

fn doctor(rig: &Rig) -> Redrive {
    rig.redrive(&["doctor", "--window", "300ms"])
}

#[tokio::test]
async fn a_consumer_with_waiting_retries_is_not_idle() {
    let rig = with_retry_queue().await;
    assert_contains(&doctor(&rig).exits(0).await.stdout(), &["is idle, with nothing to do"]);
    add_retries(&rig, 3, Due::Later).await;
    let said = doctor(&rig).exits(0).await.stdout();
    assert_contains(&said, &["has nothing pending, but 3 messages in the retry queue", ", 3 in the retry queue;"]);
    assert_eq!(doctor(&rig).args(&["--json"]).exits(0).await.report()["backlog"]["retries_waiting"], 3);
}

#[tokio::test]
async fn nor_is_one_whose_retries_are_queued_for_a_sidecar() {
    let rig = with_retry_queue().await;
    rig.sidecar().start().await.stop().await;
    add_retries(&rig, 3, Due::Later).await;
    take(&rig, &["now", "--limit", "2"]).exits(0).await;
    let said = doctor(&rig).exits(0).await.stdout();
    assert_contains(&said, &["but 1 message in the retry queue and 2 messages in its replay queue"]);
}

#[tokio::test]
async fn overdue_retries_with_no_sidecar_are_critical() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 3, Due::LongAgo).await;
    let found = doctor(&rig).args(&["--json"]).exits(3).await.report();
    assert_contains(found["verdict"].as_str().unwrap(), &["overdue retries"]);
    assert_fields(&found["findings"][0], json!({"id": "no-workers", "severity": "critical"}));
    assert_contains(&found["findings"][0].to_string(), &["3 messages wait", "due 34m", "no sidecar is running"]);
}

/// Answers `status` and the doctor as a sidecar with this status would.
async fn answer_as_sidecar(rig: &Rig, status: Value) {
    let client = rig.js.client.clone();
    let mut requests = client.subscribe("$SRV.STATS.redrive").await.unwrap();
    rig.js.api("INFO", Value::Null).await;
    let answer = json!({"endpoints": [{"data": status}]}).to_string();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            client.publish(request.reply.unwrap(), answer.clone().into()).await.unwrap();
        }
    });
}

#[tokio::test]
async fn a_sidecar_of_an_older_version_does_not_take_overdue_retries() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 1, Due::LongAgo).await;
    answer_as_sidecar(&rig, json!({"stream": STREAM, "consumer": CONSUMER, "state": "healthy"})).await;
    assert_contains(&doctor(&rig).exits(3).await.stdout(), &["its sidecars do not read that queue", "Upgrade them"]);
    assert!(!rig.redrive(&["status"]).exits(0).await.stdout().contains("RETRIES"));
}

#[tokio::test]
async fn status_shows_the_count_and_the_cause_of_a_healthy_app() {
    let rig = Rig::new().await;
    let status = json!({"consumer": CONSUMER, "state": "healthy", "retries_waiting": 1200, "cause": "it rejects all"});
    answer_as_sidecar(&rig, status).await;
    let shown = rig.redrive(&["status"]).exits(0).await;
    assert_contains(&shown.stdout(), &["STATE    RETRIES\n", "healthy    1,200\n"]);
    assert_contains(&shown.stderr(), &["is up, but needs attention: it rejects all"]);
}
