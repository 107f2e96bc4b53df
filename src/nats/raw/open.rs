//! Opens the link's socket to one server, and logs in.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_nats::ServerInfo;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::BytesMut;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::protocol::{self, Op};
use super::websocket::{self, Stream};
use crate::config::{self, Server};
use crate::nats::Error;
use crate::nats::connection::failure::{self, refused, unreachable};
use crate::nats::connection::login::login;
use crate::nats::connection::{Open, tls};

pub(super) struct Opened {
    pub stream: Box<dyn Stream>,
    /// What was read past the handshake.
    pub input: BytesMut,
    pub info: ServerInfo,
}

impl Open for Opened {
    async fn open(settings: &config::Nats, name: &str, server: &Server, timeout: Duration) -> Result<Self, Error> {
        let addresses = lookup_host(format!("{}:{}", server.host, server.port)).await;
        let mut addresses: Vec<_> = addresses.map_err(|error| unreachable(server, error))?.collect();
        fastrand::shuffle(&mut addresses);
        let mut failure = unreachable(server, "its name has no address");
        for address in addresses {
            let opened = tokio::time::timeout(timeout, handshake(settings, name, server, address)).await;
            match opened.unwrap_or_else(|_| Err(unreachable(server, "no answer in time"))) {
                Ok(opened) => return Ok(opened),
                Err(error) => failure = failure::both(failure, error),
            }
        }
        Err(failure)
    }
}

async fn handshake(settings: &config::Nats, name: &str, server: &Server, address: SocketAddr) -> Result<Opened, Error> {
    let tcp = TcpStream::connect(address).await.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp));
    let mut stream: Box<dyn Stream> = Box::new(tcp.map_err(|error| unreachable(server, error))?);
    let wants_tls = tls::is_wanted(settings, server);
    let tls_first = if server.websocket { wants_tls } else { settings.tls_first };
    if tls_first {
        stream = secure(settings, server, stream).await?;
    }
    if server.websocket {
        stream = websocket::upgrade(server, stream).await?;
    }
    let mut opened = Opened { stream, input: BytesMut::new(), info: ServerInfo::default() };
    let Op::Info(info) = opened.next_op(server).await? else { return Err(failure::not_nats(server)) };
    if !tls_first && !server.websocket && (wants_tls || info.tls_required) {
        if !(info.tls_required || info.tls_available) {
            return Err(failure::no_tls(server));
        }
        // Nothing that came in the clear may pass for part of the secured stream.
        opened.input.clear();
        opened.stream = secure(settings, server, opened.stream).await?;
    }
    let login = login(settings, server, info.nonce.as_bytes()).map_err(|why| refused(server, why))?;
    let connect = json!({
        "name": name, "lang": "redrive", "version": env!("CARGO_PKG_VERSION"),
        "protocol": 1, "verbose": false, "pedantic": false, "echo": true, "headers": true, "no_responders": true,
        "user": login.user, "pass": login.password, "auth_token": login.token, "jwt": login.jwt, "nkey": login.nkey,
        "sig": login.signature.map(|signature| BASE64_URL_SAFE_NO_PAD.encode(signature)),
    });
    opened.info = *info;
    opened.round_trip(settings, server, &format!("CONNECT {connect}\r\n")).await?;
    // An account's own `max_payload` comes after the first `PONG`.
    opened.round_trip(settings, server, "").await?;
    Ok(opened)
}

async fn secure(settings: &config::Nats, server: &Server, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Error> {
    let config = tls::client_config(settings).map_err(|why| refused(server, why))?;
    let name = ServerName::try_from(server.certified_name().to_owned())
        .map_err(|_| refused(server, "TLS cannot check that host name".into()))?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    Ok(Box::new(stream.map_err(|error| tls::failed(server, &error))?))
}

impl Opened {
    async fn round_trip(&mut self, settings: &config::Nats, server: &Server, first: &str) -> Result<(), Error> {
        // A server that rejects the client's certificate may have hung up already. Reading tells why.
        let _ = self.stream.write_all(&[first.as_bytes(), protocol::PING].concat()).await;
        let _ = self.stream.flush().await;
        loop {
            match self.next_op(server).await? {
                Op::Pong => return Ok(()),
                Op::Info(newer) => self.info = *newer,
                Op::Error(text) => return Err(failure::rejected(settings, server, &text)),
                _ => {}
            }
        }
    }

    async fn next_op(&mut self, server: &Server) -> Result<Op, Error> {
        loop {
            if let Some(op) = protocol::parse(&mut self.input).map_err(|_| failure::not_nats(server))? {
                return Ok(op);
            }
            if self.stream.read_buf(&mut self.input).await.map_err(|error| tls::failed(server, &error))? == 0 {
                return Err(failure::closed(server));
            }
        }
    }
}
