//! A new body for a replay. Its original stays in the DLQ until the app has accepted it.

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::dlq::jq::{Jq, Mode, Output};

pub enum Correction {
    Body(Bytes),
    Transform(Box<Transform>),
}

pub struct Transform {
    pub expression: String,
    jq: Mutex<Jq>,
}

impl Correction {
    pub async fn transform(expression: &str) -> anyhow::Result<Self> {
        let jq = Mutex::new(Jq::start(Mode::Transform, expression).await?);
        Ok(Self::Transform(Box::new(Transform { expression: expression.to_owned(), jq })))
    }

    /// The inner error is why this body cannot be corrected.
    pub(super) async fn apply(&self, body: &Bytes) -> anyhow::Result<Result<Bytes, String>> {
        let transform = match self {
            Self::Body(body) => return Ok(Ok(body.clone())),
            Self::Transform(transform) => transform,
        };
        Ok(match transform.jq.lock().await.run(std::slice::from_ref(body)).await?.pop() {
            Some(Output::Value(body)) => Ok(body.into()),
            Some(Output::NotJson) => Err("the body is not JSON".into()),
            Some(Output::Failed(why)) => Err(format!("the expression fails: {why}")),
            Some(Output::Nothing) | None => Err("the expression gives nothing".into()),
        })
    }
}
