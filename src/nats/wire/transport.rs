//! A stream of bytes to a server, and the two ways in which opening one fails.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::config::Server;
use crate::nats::Error;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) fn unreachable(server: &Server, cause: impl ToString) -> Error {
    Error::Unreachable { server: server.to_string(), cause: cause.to_string() }
}

pub(super) fn refused(server: &Server, cause: String) -> Error {
    Error::Refused { server: server.to_string(), cause }
}
