//! Several servers, leaf nodes and imports.

use super::*;

/// A server that is joined to the leaf node port of another.
async fn leaf_of(port: &Port, jetstream: &str) -> Server {
    let remotes = format!(r#"leafnodes {{ remotes: [{{ url: "nats://{}" }}] }}"#, port.address);
    Server::with_config(&format!("jetstream: {jetstream}\n{remotes}")).await
}

async fn hub(port: &Port) -> Rig {
    let config = format!("jetstream {{ store_dir: store, domain: hub }}\nleafnodes {{ listen: \"{}\" }}", port.address);
    rig(&config, ConnectOptions::new()).await
}

#[tokio::test]
async fn a_list_of_servers_skips_one_that_is_down_and_fails_over() {
    // Both lead to one JetStream, so no election is waited for, and which one is in use is known.
    let port = Port::reserve();
    let rig = hub(&port).await;
    let (mut first, mut second) = (leaf_of(&port, "disabled").await, leaf_of(&port, "disabled").await);
    second.stop().await;
    let list = format!("{}, {}", second.url(), first.url());
    let settings = [("NATS_URL", &*list), ("REDRIVE_JS_DOMAIN", "hub")];
    let mut sidecar = with(rig.sidecar(), &settings).start().await;
    expect_main_job(&rig, &settings).await;

    second.start().await;
    first.stop().await;
    assert_contains(&sidecar.wait_for_log("reconnected to NATS").await, &[&second.url()]);
    expect_main_job(&rig, &settings).await;

    second.stop().await;
    let list = with(rig.redrive(&["dlq", "ls"]), &settings).exits(1).await;
    assert_contains(&list.stderr(), &["cannot reach", &first.url(), &second.url(), "NATS_URL"]);
    fails(&rig, &[("NATS_URL", &format!("{} {}", first.url(), second.url()))], 2, &["commas"]).await;
    assert_eq!(rig.app.requests().len(), 4);
}

/// The one dead letter is replayed to a sidecar with the same settings.
async fn replays(rig: &Rig, settings: Settings<'_>) {
    rig.app.answer(|_| Reply::ok());
    let _sidecar = with(rig.sidecar(), settings).start().await;
    let totals = with(rig.replay(&["--all"]), settings).exits(0).await.totals();
    assert_fields(&totals, json!({"selected": 1, "processed": 1}));
}

#[tokio::test]
async fn a_domain_is_reached_across_a_leaf_node() {
    let port = Port::reserve();
    let rig = hub(&port).await;
    let leaf = leaf_of(&port, "{ store_dir: store, domain: edge }").await;
    let probe = JetStream::connect(&leaf.url(), ConnectOptions::new()).await.client;
    eventually("the leaf node to join", async || probe.request("$JS.hub.API.INFO", "".into()).await.is_ok()).await;
    let url = ("NATS_URL", &*leaf.url());
    works(&rig, &[url, ("REDRIVE_JS_DOMAIN", "hub")]).await;
    replays(&rig, &[url, ("REDRIVE_JS_DOMAIN", "hub")]).await;

    waits(&rig, &[url, ("REDRIVE_JS_DOMAIN", "hob")], &["$JS.hob.API", "REDRIVE_JS_DOMAIN"]).await;
    fails(&rig, &[url], 1, &["no stream ORDERS", "REDRIVE_STREAM"]).await;
}

const IMPORTER: [(&str, &str); 3] =
    [("NATS_USER", "billing"), ("NATS_PASSWORD", SECRET), ("REDRIVE_JS_API_PREFIX", "JS.shop.API")];

/// The accounts of the docs, without the imports that name `left_out`.
async fn shop(left_out: Option<&str>) -> Rig {
    let docs = include_str!("../../../docs/connecting.md");
    let config = docs.split("```").find_map(|block| block.strip_prefix("text\naccounts")).unwrap();
    let kept = |line: &&str| !left_out.is_some_and(|subject| line.contains("account: SHOP") && line.contains(subject));
    let config = config.lines().filter(kept).collect::<Vec<_>>().join("\n").replace("$PASSWORD", SECRET);
    rig(&format!("accounts{config}"), ConnectOptions::with_user_and_password("shop".into(), SECRET.into())).await
}

#[tokio::test]
async fn another_accounts_jetstream_is_reached_through_the_documented_imports() {
    let rig = shop(None).await;
    works(&rig, &IMPORTER).await;
    replays(&rig, &IMPORTER).await;

    let [user, password, _] = IMPORTER;
    let wrong = [user, password, ("REDRIVE_JS_API_PREFIX", "JS.shop")];
    waits(&rig, &wrong, &["JS.shop.>", "REDRIVE_JS_API_PREFIX"]).await;
    fails(&rig, &[user, password], 1, &["JetStream is not enabled"]).await;
}

#[tokio::test]
async fn an_ack_probe_that_is_never_answered_does_not_make_the_start_begin_again() {
    let rig = shop(None).await;
    let mut acks = rig.js.tap("$JS.ACK.ORDERS.>").await;
    let _sidecar = with(rig.sidecar(), &IMPORTER).start().await;
    rig.publish("order").await;
    let mut is_probe = async || acks.next().await.subject.ends_with(".0.0.0.0");
    assert_eq!([is_probe().await, is_probe().await], [true, false]);
}

#[tokio::test]
async fn without_the_import_of_the_dlqs_subjects_a_bad_message_stays_pending() {
    let rig = shop(Some("redrive.")).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("bad").await;
    let mut sidecar = with(rig.sidecar().env("NATS_TIMEOUT", "2s"), &IMPORTER).start().await;
    assert_contains(&sidecar.wait_for_log("redrive.dlq.ORDERS.billing").await, &["cannot write to the DLQ"]);
    assert_eq!(rig.consumer().await["num_ack_pending"], 1);
}
