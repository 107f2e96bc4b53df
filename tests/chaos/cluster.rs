//! Three nats-servers on loopback.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::ConnectOptions;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::api::Api;
use crate::http;
use crate::message::MAX_PAYLOAD;
use crate::port::Port;
use crate::process::Process;

/// The longest that a write may be under way: in a delayed link, a frozen server or an election.
pub const UNDER_WAY: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub version: String,
    pub nodes: Vec<Arc<Process>>,
    pub addresses: Vec<SocketAddr>,
    pub apis: Vec<Api>,
    monitors: [SocketAddr; 3],
    _ports: [[Port; 3]; 3],
}

/// Tries until there is something, or `seconds` are over.
pub async fn within<T, F: Future<Output = Option<T>>>(seconds: u64, mut attempt: impl FnMut() -> F) -> Option<T> {
    let began = Instant::now();
    loop {
        let result = attempt().await;
        if result.is_some() || began.elapsed().as_secs() >= seconds {
            return result;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Cluster {
    pub async fn start(binary: &Path, home: &Path) -> Self {
        let version = Command::new(binary).arg("--version").output().unwrap().stdout;
        let version = String::from_utf8_lossy(&version).trim().trim_start_matches("nats-server: v").to_owned();
        let ports = [(); 3].map(|()| [(); 3].map(|()| Port::reserve()));
        let [addresses, routes, monitors] = ports.each_ref().map(|ports| ports.each_ref().map(|port| port.address));
        let urls = json!(routes.map(|route| format!("nats://{route}")));
        let (mut nodes, mut apis) = (Vec::new(), Vec::new());
        for (index, (address, route)) in addresses.iter().zip(routes).enumerate() {
            let (name, monitor) = (format!("node{index}"), monitors[index]);
            // Without advertising, clients stay behind the proxy. Only the system account may step the meta leader down.
            let config = format!(
                r#"server_name: {name}
listen: "{address}"
http: "{monitor}"
max_payload: {MAX_PAYLOAD}
lame_duck_grace_period: "200ms"
lame_duck_duration: "30s"
jetstream {{ store_dir: "store/{name}" }}
cluster {{ name: chaos, listen: "{route}", routes: {urls}, no_advertise: true }}
accounts {{
  APP {{ jetstream: enabled, users: [{{user: app, password: app}}] }}
  SYS {{ users: [{{user: sys, password: sys}}] }}
}}
system_account: SYS
no_auth_user: app
"#
            );
            std::fs::write(home.join(format!("{name}.conf")), config).unwrap();
            let mut command = Command::new(binary);
            command.args(["-c", &format!("{name}.conf")]);
            nodes.push(Process::spawn(home, &name, command, Signal::SIGKILL));
            apis.push(Api::connect(*address).await);
        }
        Self { version, nodes, addresses: addresses.into(), apis, monitors, _ports: ports }
    }

    /// As a rolling restart does before it goes on. The wait has an end, since other faults may keep a node unhealthy.
    pub async fn wait_until_healthy(&self, node: usize) {
        let is_healthy =
            || async { http::get(self.monitors[node], "/healthz").await?.contains("\"ok\"").then_some(()) };
        within(3, is_healthy).await;
    }

    pub fn minor_version(&self) -> u32 {
        self.version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap()
    }

    /// A stream that is asked for while the cluster forms may never come up, and must then be made anew.
    pub async fn create_stream(&self, config: Value) {
        let name = config["name"].as_str().unwrap();
        let created = within(60, || async {
            let created = self.retry(8, &format!("STREAM.CREATE.{name}"), config.clone()).await;
            if created.is_none() {
                self.any().ask(&format!("STREAM.DELETE.{name}"), &Value::Null).await;
            }
            created
        });
        created.await.expect("the cluster to form");
    }

    fn any_node(&self) -> usize {
        let up: Vec<_> = (0..self.nodes.len()).filter(|node| self.nodes[*node].is_up()).collect();
        fastrand::choice(up).unwrap_or(0)
    }

    pub fn any(&self) -> &Api {
        &self.apis[self.any_node()]
    }

    /// Asks until the answer is no error, for `seconds` at most.
    pub async fn retry(&self, seconds: u64, endpoint: &str, body: Value) -> Option<Value> {
        within(seconds, || async { self.any().ask(endpoint, &body).await.filter(|reply| reply["error"].is_null()) })
            .await
    }

    pub async fn step_down_meta_leader(&self) -> Option<()> {
        let request = async {
            let options = ConnectOptions::with_user_and_password("sys".into(), "sys".into());
            let client = options.connect(format!("nats://{}", self.addresses[self.any_node()])).await.ok()?;
            client.request("$JS.API.META.LEADER.STEPDOWN", "".into()).await.ok()
        };
        let reply = tokio::time::timeout(Duration::from_secs(1), request).await.ok()??;
        (serde_json::from_slice::<Value>(&reply.payload).ok()?["success"] == true).then_some(())
    }
}
