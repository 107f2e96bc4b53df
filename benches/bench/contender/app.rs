//! The cheapest app that still accounts for every sequence, singly or in batches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use tokio::net::UnixListener;

use super::delay::Delay;
use super::tally::{Tally, number};

/// A body cannot pose as this, because its quotes are escaped.
const SEQUENCE: &[u8] = br#""sequence":"#;

struct App {
    tally: Mutex<Tally>,
    status: StatusCode,
    delay: Option<Delay>,
    /// Sequences up to this one get a short wait instead.
    warm_up: u64,
}

pub async fn serve(tally: Tally, socket: &str, status: u16, delay: Duration, warm_up: u64) -> Result<()> {
    let delay = (!delay.is_zero()).then(|| Delay::new(delay));
    let app = Arc::new(App { tally: Mutex::new(tally), status: StatusCode::from_u16(status)?, delay, warm_up });
    let listener = UnixListener::bind(socket)?;
    eprintln!("ready");
    loop {
        let (socket, app) = (TokioIo::new(listener.accept().await?.0), app.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| app.answer(request));
            http1::Builder::new().auto_date_header(false).serve_connection(socket, service).await
        });
    }
}

impl App {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Empty<Bytes>>> {
        let single = request.headers().get("redrive-sequence").and_then(|value| number(value.as_bytes()));
        let body = request.into_body().collect().await?.to_bytes();
        if let Some(sequence) = single {
            self.tally.lock().unwrap().count(sequence, &body);
        } else {
            let mut tally = self.tally.lock().unwrap();
            for at in memmem::find_iter(&body, SEQUENCE) {
                tally.count(number(&body[at + SEQUENCE.len()..]).context("a sequence is not a number")?, &[]);
            }
        }
        if single.is_some_and(|sequence| sequence <= self.warm_up) {
            tokio::time::sleep(Duration::from_millis(40)).await;
        } else if let Some(delay) = &self.delay {
            let mean = delay.wait().await;
            self.tally.lock().unwrap().outcome.handler_ms = mean;
        }
        let mut response = Response::new(Empty::new());
        *response.status_mut() = self.status;
        Ok(response)
    }
}
