//! Charges each message's amount, once.

use std::collections::BTreeSet;
use std::error::Error;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Mutex;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// In production: a unique key, written in the same transaction as the work.
static CHARGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn charge(id: String, amount: &str) -> (StatusCode, &'static str) {
    let Ok(amount) = amount.parse::<NonZeroU64>() else {
        // Can never work: a dead letter now.
        return (StatusCode::UNPROCESSABLE_ENTITY, "the amount must be a positive number");
    };
    if Path::new("maintenance").exists() {
        // Not now: it comes again, and spends no attempt.
        return (StatusCode::SERVICE_UNAVAILABLE, "the ledger is closed");
    }
    // A repeat is a success too.
    if CHARGED.lock().expect("no holder panics").insert(id) {
        println!("charged {amount}");
    }
    (StatusCode::OK, "")
}

async fn handle(request: Request<Incoming>) -> Result<Response<String>> {
    let id = request.headers().get("Redrive-Id").ok_or("no Redrive-Id")?.to_str()?.to_owned();
    let body = request.collect().await?.to_bytes();
    let (status, text) = charge(id, &String::from_utf8_lossy(&body));
    Ok(Response::builder().status(status).body(text.to_owned())?)
}

async fn serve() -> Result<()> {
    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(handle)));
    }
}

fn main() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(serve())
}
