//! Spans, as a collector gets them.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use prost::Message;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PUBLISHER: &str = "b7ad6b7169203331";

fn traced(command: Redrive, collector: &App) -> Redrive {
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
}

fn spans(collector: &App) -> Vec<Span> {
    let exports =
        collector.requests().into_iter().map(|request| ExportTraceServiceRequest::decode(request.body).unwrap());
    let scopes = exports.flat_map(|export| export.resource_spans).flat_map(|resource| resource.scope_spans);
    let mut spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
    spans.sort_by_key(|span| span.start_time_unix_nano);
    spans
}

fn attributes(span: &Span) -> Value {
    let plain = |value| match value {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::IntValue(number) => json!(number),
        other => panic!("{other:?}"),
    };
    span.attributes.iter().map(|pair| (pair.key.clone(), plain(pair.value.clone().unwrap().value.unwrap()))).collect()
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn as_parent(span: &Span) -> String {
    format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.span_id))
}

async fn publish_in_trace(rig: &Rig, body: &'static str) -> String {
    let parent = format!("00-{TRACE}-{PUBLISHER}-01");
    rig.js.publish(SUBJECT, &[("Traceparent", &parent), ("tracestate", "shop=1"), ("tracestate", "eu=2")], body).await;
    parent
}

#[tokio::test]
async fn each_attempt_is_a_span_between_the_publishers_and_the_apps_and_holds_no_body() {
    let (rig, collector) = (Rig::new().await, App::tcp().await);
    rig.app.answer(|request| match request.nth {
        1 => Reply::status(500).body("secret error"),
        2 => Reply::status(422),
        _ => Reply::ok(),
    });
    let published = publish_in_trace(&rig, "secret body").await;
    let mut sidecar = traced(rig.sidecar(), &collector).start().await;
    assert_eq!(rig.show(&rig.only_dead_letter().await).await["headers"]["Traceparent"], json!([published]));
    rig.replay(&["--all"]).exits(0).await;
    sidecar.stop().await;

    let expected = [
        json!({"redrive.attempt": 1, "redrive.outcome": "retry", "error.type": "500"}),
        json!({"redrive.attempt": 2, "redrive.outcome": "dead-letter", "error.type": "422"}),
        json!({"redrive.replays": 1, "redrive.outcome": "accepted", "messaging.destination.name": SUBJECT}),
    ];
    let (spans, requests) = (spans(&collector), rig.app.requests());
    assert_eq!(spans.len(), 3);
    for ((span, request), expected) in spans.iter().zip(&requests).zip(expected) {
        assert_fields(&attributes(span), expected);
        assert_eq!((&*span.name, span.kind()), ("process ORDERS", SpanKind::Consumer));
        assert_eq!([hex(&span.trace_id), hex(&span.parent_span_id)], [TRACE, PUBLISHER]);
        assert_eq!(Vec::from_iter(request.headers.get_all("traceparent")), [&as_parent(span)]);
        assert_eq!(request.header("tracestate"), "shop=1,eu=2");
    }
    for export in collector.requests() {
        let sent = String::from_utf8_lossy(&export.body);
        assert!(export.path == "/v1/traces" && !sent.contains("secret") && !sent.contains("unknown_service"));
    }
}

#[tokio::test]
async fn a_batch_links_to_its_messages_and_each_has_its_own_outcome() {
    let (rig, collector) = (Rig::new().await, App::tcp().await);
    rig.app.answer_each(|body| if body == "bad" { 422 } else { 200 });
    publish_in_trace(&rig, "good").await;
    rig.publish("bad").await;
    let mut sidecar = traced(rig.batching(2), &collector).start().await;
    rig.wait_for_dead_letters(1).await;
    sidecar.stop().await;

    let (batches, attempts): (Vec<_>, Vec<_>) = spans(&collector).into_iter().partition(|span| !span.links.is_empty());
    let outcomes = Vec::from_iter(attempts.iter().map(|span| attributes(span)["redrive.outcome"].clone()));
    assert_eq!(outcomes, ["accepted", "dead-letter"]);
    let links = Vec::from_iter(batches.iter().flat_map(|span| &span.links).map(|link| hex(&link.span_id)));
    assert_eq!(links, [PUBLISHER.into(), hex(&attempts[1].span_id)]);
    let request = &rig.app.requests()[0];
    assert_eq!(request.header("traceparent"), as_parent(&batches[0]));
    assert_contains(&request.items()[0]["headers"].to_string(), &[&as_parent(&attempts[0])]);
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_messages_nor_the_shutdown() {
    let (rig, collector) = (Rig::new().await, App::tcp().await);
    collector.answer(|_| Reply::hang());
    let command = traced(rig.sidecar(), &collector).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut sidecar = command.env("OTEL_BSP_MAX_QUEUE_SIZE", "8").start().await;
    rig.publish_many("order", 300).await;
    rig.wait_until_drained().await;
    collector.wait_for_requests(1).await;
    sidecar.stop().await;
}

#[tokio::test]
async fn a_collector_that_refuses_is_logged_without_its_credentials() {
    let (rig, collector) = (Rig::new().await, App::tcp().await);
    collector.answer(|_| Reply::status(401));
    let endpoint = collector.url().replace("//", "//user:hunter2@");
    let command = rig.sidecar().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "20");
    let mut sidecar = command.env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=hunter2").start().await;
    rig.publish("an order").await;
    sidecar.wait_for_log("spans are being dropped").await;
    assert_eq!(collector.requests()[0].header("api-key"), "hunter2");
    assert!(!sidecar.stderr().contains("hunter2"));
}

#[tokio::test]
async fn variables_that_turn_it_off_or_do_not_suit_leave_the_message_as_it_was() {
    let cases = [
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_EXPORTER", "console", None),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", Some("give http/protobuf")),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", Some("is not a URL")),
    ];
    for (name, value, warning) in cases {
        let (rig, collector) = (Rig::new().await, App::tcp().await);
        let published = publish_in_trace(&rig, "an order").await;
        let mut sidecar = traced(rig.sidecar(), &collector).env(name, value).start().await;
        assert_eq!(rig.app.wait_for_requests(1).await[0].header("traceparent"), published);
        sidecar.stop().await;
        assert!(
            collector.requests().is_empty() && warning.is_none_or(|text| sidecar.stderr().contains(text)),
            "{name}"
        );
    }
}
