//! Answers and deliveries that are not what was asked for.

use std::time::Duration;

use async_nats::RequestErrorKind::NoResponders;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::select_all;

use super::*;

/// Answers everything on `subjects` with `answer`, until the result is dropped.
async fn respond(rig: &Rig, subjects: &[&'static str], answer: &'static str) -> tokio::task::JoinSet<()> {
    let js = JetStream::connect(&rig.server.url(), ConnectOptions::new()).await;
    let subscribers = try_join_all(subjects.iter().map(|subject| js.client.subscribe(*subject))).await.unwrap();
    let (mut requests, mut task) = (select_all(subscribers), tokio::task::JoinSet::new());
    let _ = js.client.request("nobody", "".into()).await;
    task.spawn(async move {
        while let Some(request) = requests.next().await {
            if let Some(reply) = request.reply {
                js.client.publish(reply, answer.into()).await.unwrap();
            }
        }
    });
    task
}

#[tokio::test]
async fn a_sidecar_works_beside_a_stray_responder_and_names_it() {
    for answer in ["+ACK", "{}", ""] {
        let rig = Rig::new().await;
        rig.app.answer(|request| Reply::status(if request.body == "bad" { 422 } else { 200 }));
        rig.publish_many("good", 5).await;
        rig.publish("bad").await;
        let stray = respond(&rig, &["$JS.API.>", "redrive.>"], answer).await;
        let mut sidecar = rig.sidecar().start().await;
        sidecar.wait_for_log("dead letter").await;
        sidecar.wait_for_log("another subscriber").await;
        assert_eq!(rig.dead_letters().await.len(), 1);
        drop(stray);
        // It would answer the test's own calls, too.
        let nobody_answers = async |subject| {
            let request = async_nats::Request::new().timeout(Some(Duration::from_millis(100)));
            rig.js.client.send_request(subject, request).await.is_err_and(|error| error.kind() == NoResponders)
        };
        eventually("the stray to leave", async || nobody_answers("redrive.x").await).await;
        rig.wait_until_drained().await;
        assert_eq!(rig.app.requests().len(), 6);
    }
}

#[tokio::test]
async fn an_answer_that_only_a_stray_gives_is_shown() {
    let rig = Rig::new().await;
    let _stray = respond(&rig, &["elsewhere.>"], "+ACK").await;
    let settings = [("REDRIVE_JS_API_PREFIX", "elsewhere")];
    waits(&rig, &settings, &["another subscriber answers on elsewhere.INFO", "+ACK"]).await;
}

#[tokio::test]
async fn a_delivery_whose_ack_subject_makes_no_sense_is_reported() {
    let rig = Rig::new().await;
    let mut pulls = rig.js.tap("$JS.API.CONSUMER.MSG.NEXT.ORDERS.billing").await;
    let mut sidecar = rig.sidecar().start().await;
    let inbox = pulls.next().await.reply.unwrap();
    rig.js.client.publish_with_reply(inbox, "garbled.ORDERS.billing.1", "an order".into()).await.unwrap();
    assert_contains(&sidecar.wait_for_log("makes no sense").await, &["WARN", "garbled.ORDERS.billing.1"]);
    assert!(rig.app.requests().is_empty());
}

/// 2.10 garbles these on their way from the consumer's leader to another server.
#[tokio::test]
async fn a_subject_with_at_signs_arrives_whole_through_any_server_of_a_cluster() {
    let (cluster, app) = (Cluster::new().await, App::unix().await);
    let js = cluster.connect(0).await;
    js.add_stream(STREAM, "orders.>", json!({})).await;
    js.add_consumer(STREAM, CONSUMER, json!({})).await;
    let other = &cluster.nodes[(cluster.leader(STREAM, Some(CONSUMER)).await + 1) % 3];
    let subjects = ["orders.ann@example.test", "orders.a@b@c", "orders.plain"];
    for subject in subjects {
        js.publish(subject, &[], subject).await;
    }
    let sidecar = Redrive::new(&["run", "--stream", STREAM, "--consumer", CONSUMER, "--app", &app.url()]);
    let _sidecar = sidecar.env("NATS_URL", other.url()).start().await;
    js.wait_until_drained(STREAM, CONSUMER).await;
    assert_eq!(app.requests().len(), subjects.len());
    for request in app.requests() {
        assert_eq!(request.header("redrive-subject"), request.text());
    }
}
