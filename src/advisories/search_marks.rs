//! Remembers which consumers have been searched for stranded messages.
//!
//! A mark is the end of the description of one of redrive's own consumers, whose filter ends in the stream and the
//! consumer that it stands for. That is a consumer of advisories or, where none covers the scope, an idle one on the DLQ.

use serde_json::{Value, json};

use crate::config::Scope;
use crate::message::subject;
use crate::nats::info::ConsumerInfo;
use crate::nats::{Error, JetStream, code, durable_name, found};
use crate::store::Dlq;

const SEARCHED: &str = "; stranded messages were copied";

pub struct SearchMarks {
    /// Patterns of `<stream>.<consumer>`.
    searched: Vec<String>,
    /// The consumer that takes this scope's mark, unless a mark covers it already.
    unmarked: Option<ConsumerInfo>,
}

impl SearchMarks {
    /// `own` are redrive's consumers of advisories. It fails if no mark could be left.
    pub async fn open(dlq: &Dlq, scope: &Scope, mut own: Vec<ConsumerInfo>) -> Result<Self, Error> {
        let covers = |consumer: &ConsumerInfo| subject::covers(names(consumer), scope.tokens().as_bytes());
        let is_done = |own: &[ConsumerInfo]| own.iter().any(|consumer| is_marked(consumer) && covers(consumer));
        let (js, prefix) = (&dlq.js, format!("{}-searched", dlq.namespace().as_str()));
        if !is_done(&own) && js.stream(&dlq.stream).await?.is_some_and(|info| info.state.consumer_count > 0) {
            match js.consumers(&dlq.stream).await {
                Ok(listed) => own.extend(listed.into_iter().filter(|consumer| consumer.name.starts_with(&prefix))),
                Err(error) if error.is_denied() => {}
                Err(error) => return Err(error),
            }
        }
        let unmarked = match own.iter().find(|consumer| covers(consumer)) {
            _ if is_done(&own) => None,
            Some(consumer) => Some(consumer.clone()),
            None => {
                let name = durable_name(&prefix, &scope.tokens());
                // No part has so short a subject.
                let filter = dlq.namespace().subject(format!("parts.dlq.searched.{}", scope.tokens()));
                let config = json!({
                    "durable_name": name, "description": "A mark of redrive watch",
                    "filter_subject": filter, "ack_policy": "explicit",
                });
                Some(js.put_consumer_within_limits(&dlq.stream, &name, config).await?)
            }
        };
        let searched = own.iter().filter(|consumer| is_marked(consumer)).map(|it| names(it).to_owned()).collect();
        Ok(Self { searched, unmarked })
    }

    pub fn include(&self, scope: &Scope) -> bool {
        self.searched.iter().any(|names| subject::covers(names, scope.tokens().as_bytes()))
    }

    /// Says that the whole scope has been searched.
    pub async fn add(&self, js: &JetStream) -> Result<(), Error> {
        let Some(consumer) = &self.unmarked else { return Ok(()) };
        let description = Value::from(format!("{}{SEARCHED}", consumer.config.description));
        let marked = js.edit_consumer(&consumer.stream_name, &consumer.name, [("description", description)]).await;
        found(marked, &[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND]).map(drop)
    }
}

pub fn is_marked(consumer: &ConsumerInfo) -> bool {
    consumer.config.description.ends_with(SEARCHED)
}

fn names(consumer: &ConsumerInfo) -> &str {
    let filter = &consumer.config.filter_subject;
    filter.rmatch_indices('.').nth(1).map_or(filter, |(dot, _)| &filter[dot + 1..])
}
