//! The JetStream API of one node, reached past the proxy.

use std::net::SocketAddr;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Request};
use serde_json::Value;

pub struct Api(Client);

impl Api {
    pub async fn connect(node: SocketAddr) -> Self {
        let options = ConnectOptions::new()
            .retry_on_initial_connect()
            .ignore_discovered_servers()
            .reconnect_delay_callback(|_| Duration::from_millis(100));
        Self(options.connect(format!("nats://{node}")).await.unwrap())
    }

    /// The answer, which may be an error, or nothing on silence.
    pub async fn request(&self, subject: &str, body: Vec<u8>) -> Option<Value> {
        self.send(subject, Request::new().payload(body.into())).await
    }

    pub async fn send(&self, subject: &str, request: Request) -> Option<Value> {
        // A request that waited for a reconnect would act long after it was given up.
        if self.0.connection_state() != async_nats::connection::State::Connected {
            return None;
        }
        let request = self.0.send_request(subject.to_owned(), request);
        let reply = tokio::time::timeout(Duration::from_secs(1), request).await.ok()?.ok()?;
        serde_json::from_slice(&reply.payload).ok()
    }

    pub async fn ask(&self, endpoint: &str, body: &Value) -> Option<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.request(&format!("$JS.API.{endpoint}"), body).await
    }

    /// The node that leads a stream or consumer, and the rest of what it says.
    pub async fn leader_info(&self, endpoint: &str) -> Option<(usize, Value)> {
        let info = self.ask(endpoint, &Value::Null).await?;
        Some((info["cluster"]["leader"].as_str()?.strip_prefix("node")?.parse().ok()?, info))
    }
}
