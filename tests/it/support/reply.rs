//! What the scripted app does with a request.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::header::HeaderValue;
use tokio::sync::watch;

/// Holds replies back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }
}

#[derive(Clone)]
pub struct Reply {
    kind: Kind,
    delay: Duration,
    gate: Option<Gate>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Http(Response<Full<Bytes>>),
    Raw(Raw),
}

/// Bytes written straight to the socket, for answers that hyper would refuse to send.
#[derive(Clone)]
pub(super) struct Raw {
    pub start: Bytes,
    /// Written over and over, a pause apart, until the peer hangs up.
    pub repeat: Option<(Bytes, Duration)>,
}

impl Reply {
    fn new(kind: Kind) -> Self {
        Self { kind, delay: Duration::ZERO, gate: None }
    }

    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        let response = Response::builder().status(status).body(Full::default());
        Self::new(Kind::Http(response.unwrap()))
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::ok().when(&Gate::default())
    }

    /// Writes `bytes` in place of a response, and closes the connection.
    pub fn raw(bytes: &'static [u8]) -> Self {
        Self::new(Kind::Raw(Raw { start: bytes.into(), repeat: None }))
    }

    pub fn disconnect() -> Self {
        Self::raw(b"")
    }

    /// Writes `start`, then `size` more bytes after every `pause`, without end.
    pub fn endless(start: &'static str, size: usize, pause: Duration) -> Self {
        let repeat = Some((vec![b'x'; size].into(), pause));
        Self::new(Kind::Raw(Raw { start: start.into(), repeat }))
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.response().body_mut() = Full::new(body.into());
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = HeaderValue::from_str(value).unwrap();
        self.response().headers_mut().append(name, value);
        self
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn when(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    fn response(&mut self) -> &mut Response<Full<Bytes>> {
        match &mut self.kind {
            Kind::Http(response) => response,
            Kind::Raw(_) => panic!("a raw reply has no headers or body to set"),
        }
    }

    pub(super) async fn due(self) -> Kind {
        if let Some(gate) = self.gate {
            gate.0.subscribe().wait_for(|open| *open).await.unwrap();
        }
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.kind
    }
}
