//! Finds out, past redrive, whether the cluster and each app could serve.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::message::MAX_PAYLOAD;
use crate::world::{BILLING, DLQ, ORDERS, World};

/// Every node that is up reaches the leaders of the consumer and of the DLQ, and there is work to hand out.
///
/// The DLQ is part of it because a sidecar rightly stops pulling when it cannot write there.
pub async fn cluster_can_serve(world: &World, confirmed_before: u64) -> bool {
    let (consumer, dlq) = (format!("CONSUMER.INFO.{ORDERS}.{BILLING}"), format!("STREAM.INFO.{DLQ}"));
    let up = world.cluster.apis.iter().zip(&world.cluster.nodes).filter(|(_, node)| node.is_up());
    let answers = join_all(up.map(|(api, _)| async {
        let (consumer, dlq) = tokio::join!(api.leader_info(&consumer), api.leader_info(&dlq));
        consumer.is_some() && dlq.is_some_and(|(_, info)| crate::ballast::room(&info) > Some(MAX_PAYLOAD as u64 * 2))
    }));
    let answers = answers.await;
    answers.len() >= 2 && !answers.contains(&false) && world.orders_confirmed.load(Relaxed) > confirmed_before
}

pub async fn app_can_serve(world: &World, index: usize) -> bool {
    let ask = async {
        let mut socket = UnixStream::connect(world.home.join(format!("app{index}.sock"))).await.ok()?;
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").await.ok()?;
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.ok()?;
        Some(status.ends_with(b"200"))
    };
    world.apps[index].is_up() && tokio::time::timeout(Duration::from_millis(500), ask).await == Ok(Some(true))
}
