//! What the server denies on a connection that it keeps is told, and is tried again.

use nkeys::KeyPair;

use super::keys::Operator;
use super::*;
use crate::admin::Admin;

const WORKER: [(&str, &str); 2] = [("NATS_USER", "worker"), ("NATS_PASSWORD", SECRET)];

/// The worker may do all but this. Whoever does not log in is the administrator.
fn denying(verb: &str, subject: &str) -> String {
    let rights = format!("permissions: {{ {verb}: {{ deny: [{subject:?}] }} }}");
    let users = format!("{{ user: admin, password: x }}, {{ user: worker, password: {SECRET}, {rights} }}");
    format!("no_auth_user: admin\nauthorization {{ users: [{users}] }}")
}

fn all_allowed() -> String {
    denying("publish", "nothing")
}

async fn is_not_ready_until_mended(verb: &str, subject: &str, named: &str) {
    let (mut rig, admin) = (Rig::empty(&all_allowed(), ConnectOptions::new()).await, Admin::new());
    rig.create(json!({}), json!({"ack_wait": nanos(1000), "max_deliver": 5})).await;
    let mut sidecar = with(admin.on(rig.sidecar()), &WORKER).start().await;
    admin.wait_for(200, "ready").await;
    rig.server.reload(&denying(verb, subject));
    eventually("the reload", async || rig.server.log().contains("Reloaded server configuration")).await;
    rig.publish("an order").await;
    admin.wait_for(503, named).await;
    assert_contains(&sidecar.wait_for_log("this NATS user may not").await, &[named]);

    rig.server.reload(&all_allowed());
    admin.wait_for(200, "ready").await;
    rig.expect_all_processed().await;
    assert!(!sidecar.stderr().contains("lost the connection"));
}

#[tokio::test]
async fn denied_pulls_make_a_sidecar_unready_until_they_are_allowed() {
    let pulls = "$JS.API.CONSUMER.MSG.NEXT.ORDERS.billing";
    is_not_ready_until_mended("publish", pulls, pulls).await;
}

#[tokio::test]
async fn denied_acks_make_a_sidecar_unready_until_they_are_allowed() {
    is_not_ready_until_mended("publish", "$JS.ACK.>", "$JS.ACK.ORDERS.billing.>").await;
}

#[tokio::test]
async fn a_denied_inbox_makes_a_sidecar_unready_until_it_is_allowed() {
    is_not_ready_until_mended("subscribe", "_INBOX.>", "_INBOX.>").await;
}

#[tokio::test]
async fn a_listing_whose_pulls_are_denied_ends_and_says_so() {
    let rig = rig(&denying("publish", "$JS.API.CONSUMER.MSG.NEXT.>"), ConnectOptions::new()).await;
    rig.redrive(&["dlq", "import", "tests/fixtures/format-1.export.jsonl"]).exits(0).await;
    for args in [&["dlq", "ls"][..], &["dlq", "ls", "--follow"], &["dlq", "stats"]] {
        let list = with(rig.redrive(args), &WORKER).exits(1).await;
        assert_contains(&list.stderr(), &["error: ", "may not publish to $JS.API.CONSUMER.MSG.NEXT.REDRIVE_DLQ"]);
    }
}

#[tokio::test]
async fn a_subscription_that_work_can_do_without_is_told_once_and_made_when_it_is_allowed() {
    for (subject, logged) in [("$SRV.>", 3), ("redrive.sidecar.>", 1)] {
        let (mut rig, admin) = (rig(&denying("subscribe", subject), ConnectOptions::new()).await, Admin::new());
        let sidecar = with(admin.on(rig.sidecar()), &WORKER).start().await;
        eventually("a second try", async || rig.server.log().matches("Violation").count() >= 2 * logged).await;
        admin.wait_for(200, "ready").await;
        rig.server.reload(&all_allowed());
        let answers = async |subject| rig.js.client.request(subject, "".into()).await.is_ok();
        eventually("answers", async || answers("$SRV.PING").await && answers("redrive.sidecar.ORDERS.billing").await)
            .await;
        assert_eq!(sidecar.logged("this NATS user may not subscribe").len(), logged);
    }
}

#[tokio::test]
async fn a_jwt_with_mended_permissions_is_taken_up_without_a_restart() {
    let (operator, folder, admin) = (Operator::new(), tempfile::tempdir().unwrap(), Admin::new());
    let login = ConnectOptions::with_credentials(&operator.creds(&KeyPair::new_user())).unwrap();
    let rig = rig(&operator.config(&[]), login).await;
    let file = write(&folder, "user.jwt", &operator.bearer_without("$JS.API.CONSUMER.MSG.NEXT.>"));
    rig.publish("an order").await;
    let _sidecar = admin.on(rig.sidecar()).env("NATS_JWT", format!("file://{file}")).start().await;
    admin.wait_for(503, "may not publish to $JS.API.CONSUMER.MSG.NEXT.").await;

    write(&folder, "user.jwt", &operator.bearer_without("nothing"));
    rig.wait_until_drained().await;
    admin.wait_for(200, "ready").await;
}
