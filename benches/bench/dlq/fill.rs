//! A DLQ of a given size, written straight in format 1: far quicker than failing that many messages.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::stream;
use hyper::StatusCode;
use jiff::Timestamp;

use super::{CONSUMER, DLQ, REPLAY_STREAM, SCOPE, STREAM};
use crate::app::App;
use crate::redrive;
use crate::server::Server;

pub const GROUPS: u64 = 4;
const BODY: usize = 256;
const UNCONFIRMED: usize = 1000;

/// A new server each time, so that no contender works on a store that another has worn.
pub async fn server_with(entries: u64) -> Result<Server> {
    let server = Server::start().await?;
    let source = stream::Config { name: STREAM.into(), subjects: vec!["orders.>".into()], ..Default::default() };
    server.js.create_stream(source).await?;
    // A sidecar creates redrive's streams and the replay queue.
    let app = App::start(StatusCode::OK)?;
    redrive::sidecar(&server, &app, &SCOPE).await?.kill().await?;
    ensure!(
        server.js.get_stream(REPLAY_STREAM).await?.cached_info().state.consumer_count == 1,
        "the sidecar made no replay queue"
    );

    let mut acks = VecDeque::new();
    for sequence in 1..=entries {
        let subject = format!("redrive.dlq.{STREAM}.{CONSUMER}.{sequence}.0");
        let body = format!(r#"{{"order":"{sequence:012}","note":"{}"}}"#, "x".repeat(BODY - 34));
        acks.push_back(server.js.publish_with_headers(subject, headers(sequence, body.len()), body.into()).await?);
        while (acks.len() > UNCONFIRMED || sequence == entries)
            && let Some(ack) = acks.pop_front()
        {
            ack.await?;
        }
    }
    super::expect("entries written", server.messages_in(DLQ).await?, entries)?;
    Ok(server)
}

fn headers(sequence: u64, size: usize) -> HeaderMap {
    let (reason, status, error) = failure(sequence);
    let now = Timestamp::now().to_string();
    let mut headers = HeaderMap::new();
    for (name, value) in [
        ("Redrive-Format", "1"),
        ("Redrive-Reason", reason),
        ("Redrive-Status", status),
        ("Redrive-Error", &error),
        ("Redrive-Group", &format!("5eed{:04x}", sequence % GROUPS)),
        ("Redrive-Died", &now),
        ("Redrive-Attempts", if reason == "rejected" { "1" } else { "5" }),
        ("Redrive-Replays", "0"),
        ("Redrive-Stream", STREAM),
        ("Redrive-Consumer", CONSUMER),
        ("Redrive-Sequence", &sequence.to_string()),
        ("Redrive-Published", &now),
        ("Redrive-Subject", "orders.new"),
        ("Redrive-Size", &size.to_string()),
        ("Redrive-Headers", &format!("NATS/1.0%0D%0ANats%2DMsg-Id: order-{sequence}%0D%0A%0D%0A")),
    ] {
        headers.insert(name, value);
    }
    headers
}

/// In the style of FastAPI, Spring Boot, Express and Go, each with a part that varies.
fn failure(n: u64) -> (&'static str, &'static str, String) {
    let (reason, status, error) = match n % GROUPS {
        0 => ("rejected", "422", FASTAPI),
        1 => ("failed", "500", SPRING),
        2 => ("failed", "500", EXPRESS),
        _ => ("failed", "502", GO),
    };
    (reason, status, error.replace('#', &n.to_string()))
}

const FASTAPI: &str =
    r#"{"detail":[{"type":"missing","loc":["body","customer_id"],"msg":"Field required","input":{"order":#}}]}"#;
const SPRING: &str = concat!(
    r#"{"timestamp":"2026-03-02T09:14:07.412+00:00","status":500,"error":"Internal Server Error","#,
    r#""message":"No price found for product #","path":"/events"}"#,
);
const EXPRESS: &str = concat!(
    r#"<!DOCTYPE html>%0A<html lang="en">%0A<head>%0A<meta charset="utf-8">%0A<title>Error</title>%0A</head>%0A"#,
    "<body>%0A<pre>Error: order # has no address<br> &nbsp; &nbsp;at charge (/app/billing.js:41:11)<br> &nbsp; ",
    "&nbsp;at Layer.handle (/app/node_modules/express/lib/router/layer.js:95:5)</pre>%0A</body>%0A</html>",
);
const GO: &str = "charge order #: dial tcp 192.0.2.17:5432: connect: connection refused";
