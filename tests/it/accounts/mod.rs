//! The limits of accounts and servers, and a JetStream that is not on the server that greets.

mod counts;
mod hubs;
mod lists;
mod sizes;
mod tiers;

use async_nats::ConnectOptions;

use crate::support::*;

const ADVISORIES: &str = "REDRIVE_ADVISORIES";
const OWN: [&str; 3] = [DLQ, REPLAY_STREAM, ADVISORIES];
const MIB: u64 = 1 << 20;

/// A server's configuration, in which every client is in one account with these JetStream limits.
fn account(limits: &str) -> String {
    format!("accounts {{ A {{ jetstream {{ {limits} }}, users: [{{user: a, password: a}}] }} }}\nno_auth_user: a")
}

async fn rig(config: &str, stream: Value) -> Rig {
    let rig = Rig::empty(config, ConnectOptions::new()).await;
    rig.create(stream, json!({})).await;
    rig
}

/// A field of the configuration of each of redrive's streams.
async fn of_own_streams(js: &JetStream, field: &str) -> Vec<Value> {
    let mut values = Vec::new();
    for name in OWN {
        values.push(js.stream(name).await["config"][field].take());
    }
    values
}

/// With a sidecar running: a message dies, is listed, and is replayed.
async fn dies_and_is_replayed(rig: &Rig) {
    rig.app.answer(|_| Reply::status(422));
    rig.publish("bad").await;
    rig.only_dead_letter().await;
    rig.app.answer(|_| Reply::ok());
    assert_fields(&rig.replay(&["--all"]).exits(0).await.totals(), json!({"selected": 1, "processed": 1}));
}

/// Three servers, each with what `config` gives for its index, and the ports of their routes.
async fn cluster(config: impl Fn(usize) -> String) -> (Vec<Server>, [Port; 3]) {
    let ports = [(); 3].map(|()| Port::reserve());
    let routes = json!(ports.each_ref().map(|port| format!("nats://{}", port.address)));
    let mut nodes = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let cluster = format!(r#"cluster {{ name: test, listen: "{}", routes: {routes} }}"#, port.address);
        nodes.push(Server::with_config(&format!("server_name: n{index}\n{cluster}\n{}", config(index))).await);
    }
    (nodes, ports)
}

/// Waits until a new cluster can place the usual stream.
async fn add_stream_to_cluster(js: &JetStream, replicas: u32) {
    let config = json!({"name": STREAM, "subjects": ["orders.>"], "num_replicas": replicas, "max_bytes": MIB});
    eventually("the cluster to form", async || js.try_api("STREAM.CREATE.ORDERS", config.clone()).await.is_some())
        .await;
}
