//! The NATS protocol inside WebSocket frames, as a plain stream of bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_websockets::{ClientBuilder, Limits, Message, WebSocketStream};

use super::protocol::LARGEST_FRAME;
use crate::config::Server;
use crate::nats::Error;
use crate::nats::connection::{failure, tls};

/// Proxies limit the size of a frame, and the protocol does not care where one ends.
const LARGEST_WRITE: usize = 64 * 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

struct Frames {
    socket: WebSocketStream<Box<dyn Stream>>,
    unread: Bytes,
}

pub(super) async fn upgrade(server: &Server, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Error> {
    let uri = format!("{server}{}", server.path).parse();
    let uri = uri.map_err(|_| failure::refused(server, "its path is no URL's; check NATS_URL".into()))?;
    let builder = ClientBuilder::from_uri(uri).limits(Limits::default().max_payload_len(Some(LARGEST_FRAME)));
    match builder.connect_on(stream).await {
        Ok((socket, _)) => Ok(Box::new(Frames { socket, unread: Bytes::new() })),
        Err(tokio_websockets::Error::Io(error)) => Err(tls::failed(server, &error)),
        Err(error) => Err(failure::no_websocket(server, &error)),
    }
}

impl AsyncRead for Frames {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(message) = ready!(self.socket.poll_next_unpin(context)) else { return Poll::Ready(Ok(())) };
            let message = message.map_err(io::Error::other)?;
            if message.is_binary() || message.is_text() {
                self.unread = message.into_payload().into();
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Frames {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let frame = bytes[..bytes.len().min(LARGEST_WRITE)].to_vec();
        let length = frame.len();
        Poll::Ready(self.socket.start_send_unpin(Message::binary(frame)).map(|()| length).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(context).map_err(io::Error::other)
    }
}
