//! The demo's app: it bills orders, and has the faults of a real one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Order {
    order: u64,
    cents: i64,
    currency: String,
}

impl Order {
    /// In every twenty orders, one is malformed and two hit a bug. Orders 1 and 11 are flaky.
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

/// What the shop has answered so far.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub billed: u64,
    pub billed_on_retry: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Shop {
    counts: Mutex<Counts>,
    database_is_down: AtomicBool,
    has_chf_rate: AtomicBool,
}

impl Shop {
    pub fn router(self: Arc<Self>) -> Router {
        Router::new().fallback(Self::handle).with_state(self)
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    pub fn set_database_down(&self, down: bool) {
        self.database_is_down.store(down, Relaxed);
    }

    pub fn add_chf_rate(&self) {
        self.has_chf_rate.store(true, Relaxed);
    }

    async fn handle(State(shop): State<Arc<Self>>, headers: HeaderMap, body: Bytes) -> (StatusCode, Body) {
        let has = |name: &str, value: &str| headers.get(name).is_some_and(|given| given == value);
        let first_try = has("redrive-attempt", "1") && has("redrive-replays", "0");
        let (status, text) = match serde_json::from_slice(&body) {
            Ok(order) => shop.bill(&order, first_try),
            Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
        };
        let mut counts = shop.counts.lock();
        if status.is_success() {
            counts.billed += 1;
        } else {
            counts.failed += 1;
        }
        (status, text.into())
    }

    fn bill(&self, Order { order, cents, currency }: &Order, first_try: bool) -> (StatusCode, String) {
        let server_error = |text| (StatusCode::INTERNAL_SERVER_ERROR, text);
        let flaky = *order <= 20 && order % 10 == 1;
        if self.database_is_down.load(Relaxed) {
            server_error("cannot connect to the database".into())
        } else if *cents < 0 {
            (StatusCode::UNPROCESSABLE_ENTITY, format!("order {order} has a negative amount"))
        } else if currency == "CHF" && !self.has_chf_rate.load(Relaxed) {
            server_error(format!("no exchange rate for CHF (order {order})"))
        } else if flaky && first_try {
            server_error("the card processor timed out".into())
        } else {
            self.counts.lock().billed_on_retry += u64::from(flaky);
            (StatusCode::OK, String::new())
        }
    }
}
