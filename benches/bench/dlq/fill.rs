//! A DLQ of a given size.

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::stream;
use hyper::StatusCode;
use jiff::Timestamp;

use super::{CONSUMER, DLQ, REPLAY_STREAM, SCOPE, STREAM};
use crate::app::App;
use crate::server::Server;
use crate::sidecar::source::{BODY, body};
use crate::{redrive, stored};

pub const GROUPS: u64 = 4;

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

    server.publish_all((1..=entries).map(entry)).await?;
    super::expect("entries written", server.messages_in(DLQ).await?, entries)?;
    Ok(server)
}

fn entry(sequence: u64) -> (String, HeaderMap, String) {
    let ((reason, status, error), body) = (failure(sequence), body(sequence, BODY));
    let now = Timestamp::now().to_string();
    let fields = [
        ("Reason", reason),
        ("Status", status),
        ("Error", &error),
        ("Group", &format!("5eed{:04x}", sequence % GROUPS)),
        ("Died", &now),
        ("Attempts", if reason == "rejected" { "1" } else { "5" }),
        ("Published", &now),
        ("Headers", &format!("NATS/1.0%0D%0ANats%2DMsg-Id: order-{sequence}%0D%0A%0D%0A")),
    ];
    (format!("redrive.dlq.{STREAM}.{CONSUMER}.{sequence}.0"), stored::headers(CONSUMER, sequence, &body, &fields), body)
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
