//! The demo's app: it bills orders, and has the faults of a real one.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub order: u64,
    pub cents: i64,
    pub currency: String,
}

impl Order {
    /// In every twenty orders, one is malformed, two hit a bug, and two are flaky.
    pub fn mixed(order: u64) -> Self {
        match order % 20 {
            7 => Self { cents: -500, ..Self::good(order) },
            4 | 13 => Self { currency: "CHF".into(), ..Self::good(order) },
            _ => Self::good(order),
        }
    }

    pub fn good(order: u64) -> Self {
        Self { order, cents: 1000 + (order % 90) as i64 * 100, currency: "EUR".into() }
    }
}

#[derive(Default)]
pub struct Shop {
    pub billed: AtomicU64,
    pub billed_on_retry: AtomicU64,
    pub failed: AtomicU64,
    pub database_is_down: AtomicBool,
    pub knows_francs: AtomicBool,
}

impl Shop {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let shop = self.clone();
            let service = hyper::service::service_fn(move |request| shop.clone().handle(request));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let header = |name| {
            request.headers().get(name).is_some_and(|value| value == if name == "redrive-attempt" { "1" } else { "0" })
        };
        let first_try = header("redrive-attempt") && header("redrive-replays");
        let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let (status, text) = match serde_json::from_slice(&body) {
            Ok(order) => self.bill(&order, first_try),
            Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
        };
        let counter = if status.is_success() { &self.billed } else { &self.failed };
        counter.fetch_add(1, Relaxed);
        let mut response = Response::new(Full::from(text));
        *response.status_mut() = status;
        Ok(response)
    }

    fn bill(&self, Order { order, cents, currency }: &Order, first_try: bool) -> (StatusCode, String) {
        let broken = |text| (StatusCode::INTERNAL_SERVER_ERROR, text);
        let flaky = *order <= 20 && order % 10 == 1;
        if self.database_is_down.load(Relaxed) {
            broken("cannot connect to the database".into())
        } else if *cents < 0 {
            (StatusCode::UNPROCESSABLE_ENTITY, format!("order {order} has a negative amount"))
        } else if currency == "CHF" && !self.knows_francs.load(Relaxed) {
            broken(format!("no exchange rate for CHF (order {order})"))
        } else if flaky && first_try {
            broken("the card processor timed out".into())
        } else {
            self.billed_on_retry.fetch_add(flaky.into(), Relaxed);
            (StatusCode::OK, String::new())
        }
    }
}
