//! Three nats-servers of the test's own, joined on loopback.

use async_nats::ConnectOptions;
use serde_json::{Value, json};

use super::port::Port;
use super::wait::{eventually, eventually_some};
use super::{JetStream, Server};

pub struct Cluster {
    /// Stop, kill and start them at will. Leaders are given as indexes into this.
    pub nodes: Vec<Server>,
    _routes: [Port; 3],
}

impl Cluster {
    /// Returns once a stream with three replicas can be placed.
    pub async fn new() -> Self {
        let ports = [(); 3].map(|()| Port::reserve());
        let routes = json!(ports.each_ref().map(|port| format!("nats://{}", port.address)));
        let mut nodes = Vec::new();
        for (index, port) in ports.iter().enumerate() {
            // Without advertising, a client stays with the nodes that the test gave it.
            let cluster = format!(r#"name: test, listen: "{}", routes: {routes}, no_advertise: true"#, port.address);
            nodes.push(Server::with_config(&format!("server_name: n{index}\ncluster {{ {cluster} }}")).await);
        }
        let cluster = Self { nodes, _routes: ports };
        let js = cluster.connect(0).await;
        let probe = json!({"name": "PROBE", "num_replicas": 3, "storage": "memory"});
        eventually("the cluster to form", async || js.try_api("STREAM.CREATE.PROBE", probe.clone()).await.is_some())
            .await;
        js.api("STREAM.DELETE.PROBE", Value::Null).await;
        cluster
    }

    /// A client of that node alone.
    pub async fn connect(&self, node: usize) -> JetStream {
        JetStream::connect(&self.nodes[node].url(), ConnectOptions::new()).await
    }

    async fn connect_to_any(&self) -> JetStream {
        self.connect(self.nodes.iter().position(Server::is_running).expect("a running node")).await
    }

    /// Waits until a running node leads the stream, or its consumer if one is named.
    pub async fn leader(&self, stream: &str, consumer: Option<&str>) -> usize {
        let (js, endpoint) = (self.connect_to_any().await, endpoint("INFO", stream, consumer));
        eventually_some(&format!("a leader in {endpoint}"), async || {
            let info = js.try_api(&endpoint, Value::Null).await?;
            let node: usize = info["cluster"]["leader"].as_str()?.strip_prefix('n')?.parse().ok()?;
            self.nodes[node].is_running().then_some(node)
        })
        .await
    }

    /// Holds elections until `node` is not the leader, and returns the one that is.
    pub async fn step_down(&self, node: usize, stream: &str, consumer: Option<&str>) -> usize {
        let js = self.connect_to_any().await;
        eventually_some(&format!("node {node} to step down"), async || {
            let leader = self.leader(stream, consumer).await;
            if leader == node {
                js.try_api(&endpoint("LEADER.STEPDOWN", stream, consumer), Value::Null).await;
            }
            (leader != node).then_some(leader)
        })
        .await
    }
}

fn endpoint(verb: &str, stream: &str, consumer: Option<&str>) -> String {
    match consumer {
        Some(consumer) => format!("CONSUMER.{verb}.{stream}.{consumer}"),
        None => format!("STREAM.{verb}.{stream}"),
    }
}
