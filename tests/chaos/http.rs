//! Reads a page of a sidecar's or a server's monitoring port.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The whole response. Nothing while the process is frozen.
pub async fn get(address: SocketAddr, path: &str) -> Option<String> {
    let exchange = async {
        let (mut socket, mut page) = (TcpStream::connect(address).await.ok()?, String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await.ok()?;
        socket.read_to_string(&mut page).await.ok()?;
        Some(page)
    };
    timeout(Duration::from_secs(2), exchange).await.ok()?
}
