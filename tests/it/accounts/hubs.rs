//! Behind a leaf node, the hub's facts count.

use super::*;

fn hub(port: &Port) -> String {
    format!("jetstream {{ store_dir: store, domain: hub }}\nleafnodes {{ listen: \"{}\" }}", port.address)
}

/// Returns once the hub's JetStream answers through it.
async fn leaf_of(port: &Port) -> Server {
    let remotes = format!(r#"leafnodes {{ remotes: [{{ url: "nats://{}" }}] }}"#, port.address);
    let leaf = Server::with_config(&format!("jetstream: disabled\n{remotes}")).await;
    let probe = async_nats::connect(leaf.url()).await.unwrap();
    eventually("the leaf node to join", async || probe.request("$JS.hub.API.INFO", "".into()).await.is_ok()).await;
    leaf
}

fn through(leaf: &Server, command: Redrive) -> Redrive {
    command.env("NATS_URL", leaf.url()).env("REDRIVE_JS_DOMAIN", "hub")
}

#[tokio::test]
async fn a_hub_that_is_a_cluster_gets_three_replicas() {
    let ports = [(); 3].map(|()| Port::reserve());
    let (nodes, _routes) = cluster(|index| hub(&ports[index])).await;
    let js = JetStream::connect(&nodes[0].url(), ConnectOptions::new()).await;
    add_stream_to_cluster(&js, 3).await;
    through(&leaf_of(&ports[0]).await, Redrive::new(&["setup"])).exits(0).await;
    assert_eq!(of_own_streams(&js, "num_replicas").await, [3; 3]);
}

#[tokio::test]
async fn a_hub_that_is_one_server_gets_one_replica_although_three_would_not_fit() {
    let port = Port::reserve();
    let limits = account("max_file: 100MB");
    let rig = rig(
        &format!("{}\n{limits}", hub(&port).replace("leafnodes {", "leafnodes { authorization { account: A },")),
        json!({}),
    )
    .await;
    through(&leaf_of(&port).await, Redrive::new(&["setup", "--dlq-max-bytes", "60MiB"])).exits(0).await;
    assert_fields(&rig.js.stream(DLQ).await["config"], json!({"num_replicas": 1, "max_bytes": 60 * MIB}));
}

#[tokio::test]
async fn several_filters_are_applied_by_the_hub_or_no_consumer_is_left() {
    let port = Port::reserve();
    let rig = rig(&hub(&port), json!({})).await;
    let leaf = leaf_of(&port).await;
    let sidecar = through(&leaf, rig.sidecar())
        .env("REDRIVE_CONSUMER", "two")
        .env("REDRIVE_CREATE_CONSUMER", "true")
        .env("REDRIVE_FILTER", "orders.a,orders.b");
    if rig.js.client.server_info().version.starts_with("2.9.") {
        assert_contains(&sidecar.exits(1).await.stderr(), &["2.9", "REDRIVE_FILTER"]);
        assert_eq!(rig.js.api("CONSUMER.NAMES.ORDERS", Value::Null).await["consumers"], json!([CONSUMER]));
    } else {
        let _sidecar = sidecar.start().await;
        assert_eq!(rig.js.consumer(STREAM, "two").await["config"]["filter_subjects"], json!(["orders.a", "orders.b"]));
    }
}
