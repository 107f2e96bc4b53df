//! A span for each attempt and each batch, by OpenTelemetry's conventions for messaging.
//!
//! No span holds a body, a header, a key or what the app said.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use crate::app::{Answer, Envelope};
use crate::message::{Headers, Message, Origin, Received, json};
use crate::policy::Outcome;

const TRACE_PARENT: &str = "traceparent";
const TRACE_HEADERS: [&str; 2] = [TRACE_PARENT, "tracestate"];

/// It lasts until the app's answer, but is exported only when it is dropped: a failure may yet become a dead letter.
pub struct Span {
    span: opentelemetry_sdk::trace::Span,
    /// What a batch links to: the publisher's span, or else this one.
    origin: SpanContext,
    answered: Option<SystemTime>,
    outcome: Option<&'static str>,
}

impl Span {
    /// Gives the envelope a copy of its message, whose headers name this span as the parent.
    pub fn of_attempt(tracer: &SdkTracer, envelope: &mut Envelope) -> Self {
        let Received { origin, message, key } = &*envelope.received;
        let number = |name, number: u64| KeyValue::new(name, i64::try_from(number).unwrap_or(i64::MAX));
        let attributes = [
            KeyValue::new("messaging.destination.name", json::text(&message.subject)),
            KeyValue::new("messaging.message.id", origin.id()),
            number("messaging.message.body.size", message.body.len() as u64),
            number("redrive.sequence", origin.sequence),
            number("redrive.attempt", envelope.attempt.into()),
            number("redrive.replays", envelope.replays.into()),
        ];
        // As in HTTP, a header that is repeated is one list.
        let given = TRACE_HEADERS.map(|header| {
            let fields = message.headers.fields().filter(|(name, _)| trace_header(name) == Some(header));
            (header.to_owned(), Vec::from_iter(fields.map(|(_, value)| json::text(value))).join(","))
        });
        let publisher = TraceContextPropagator::new().extract_with_context(&Context::new(), &HashMap::from(given));
        let span = tracer.build_with_context(builder(origin, attributes), &publisher);

        let ours = headers_of(span.span_context());
        let others = message.headers.fields().filter(|(name, _)| trace_header(name).is_none());
        let headers =
            Headers::from_fields(others.chain(ours.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))));
        let message = Message { headers, ..message.clone() };
        envelope.received = Arc::new(Received { origin: origin.clone(), message, key: key.clone() });
        let origin = Some(publisher.span().span_context().clone()).filter(SpanContext::is_valid);
        Self { origin: origin.unwrap_or_else(|| span.span_context().clone()), span, answered: None, outcome: None }
    }

    /// Its messages may be of many traces, so it starts one of its own. `first` carries it to the app.
    pub fn of_batch(tracer: &SdkTracer, first: &mut Envelope, links: Vec<Link>) -> Self {
        let count = KeyValue::new("messaging.batch.message_count", links.len() as i64);
        let span =
            tracer.build_with_context(builder(&first.received.origin, [count]).with_links(links), &Context::new());
        first.batch_trace = headers_of(span.span_context()).remove(TRACE_PARENT).map(Into::into);
        Self { origin: span.span_context().clone(), span, answered: None, outcome: None }
    }

    pub fn link(&self) -> Link {
        Link::with_context(self.origin.clone())
    }

    pub fn attempt_answered(&mut self, answer: &Answer) {
        self.outcome = Some(if answer.outcome == Outcome::Accepted { "accepted" } else { "retry" });
        self.answered(answer);
    }

    pub fn answered(&mut self, answer: &Answer) {
        self.answered = Some(SystemTime::now());
        if answer.outcome != Outcome::Accepted {
            let reason = if answer.outcome == Outcome::Unreachable { "unreachable" } else { answer.reason().name() };
            let kind = answer.status.map_or(reason.into(), |status| status.to_string());
            self.span.set_status(Status::error(kind.clone()));
            self.span.set_attribute(KeyValue::new("error.type", kind));
        }
    }

    pub fn end_as_dead_letter(mut self) {
        self.outcome = Some("dead-letter");
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.span.set_attributes(self.outcome.map(|outcome| KeyValue::new("redrive.outcome", outcome)));
        self.span.end_with_timestamp(self.answered.unwrap_or_else(SystemTime::now));
    }
}

/// Named by its stream, since subjects are too many.
fn builder(origin: &Origin, more: impl IntoIterator<Item = KeyValue>) -> SpanBuilder {
    let attributes = [
        KeyValue::new("messaging.system", "nats"),
        KeyValue::new("messaging.operation.name", "process"),
        KeyValue::new("messaging.operation.type", "process"),
        KeyValue::new("messaging.consumer.group.name", origin.consumer.to_string()),
        KeyValue::new("redrive.stream", origin.stream.to_string()),
    ];
    SpanBuilder::from_name(format!("process {}", origin.stream))
        .with_kind(SpanKind::Consumer)
        .with_attributes(attributes.into_iter().chain(more))
}

fn trace_header(name: &[u8]) -> Option<&'static str> {
    TRACE_HEADERS.into_iter().find(|header| name.eq_ignore_ascii_case(header.as_bytes()))
}

fn headers_of(span: &SpanContext) -> HashMap<String, String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Context::new().with_remote_span_context(span.clone()), &mut headers);
    headers.retain(|_, value: &mut String| !value.is_empty());
    headers
}
