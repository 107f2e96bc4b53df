//! Opens a connection to the app's address.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::config::AppAddress;
use crate::util::RetryPolicy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub async fn connect(address: &AppAddress) -> io::Result<Box<dyn Socket>> {
    let timed_out = |_| Err(io::Error::new(io::ErrorKind::TimedOut, "timed out"));
    tokio::time::timeout(CONNECT_TIMEOUT, open(address)).await.unwrap_or_else(timed_out)
}

async fn open(address: &AppAddress) -> io::Result<Box<dyn Socket>> {
    match address {
        AppAddress::Unix(path) => {
            // The app's queue of new connections is full. TCP would wait here by itself.
            let is_full = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
            Ok(Box::new(RetryPolicy::every(Duration::from_millis(5)).run(|| UnixStream::connect(path), is_full).await?))
        }
        AppAddress::Tcp(authority) | AppAddress::PlainTcp(authority) => {
            let stream = TcpStream::connect(authority).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream))
        }
    }
}
