//! A new body for a replay. Its original stays in the DLQ until the app has accepted it.

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::dlq::Plan;
use crate::dlq::jq::{Jq, Mode, Output};
use crate::store::Dlq;

const PREVIEWS: usize = 3;
/// How many entries are tried, to find so many that change.
pub const PREVIEW_TRIES: u64 = 1000;

pub enum Correction {
    Body(Bytes),
    Transform(Box<Transform>),
}

pub struct Transform {
    pub expression: String,
    jq: Mutex<Jq>,
}

/// One entry's body, before and after. The error is why it would stay.
pub struct Preview {
    pub entry: u64,
    pub before: Bytes,
    pub after: Result<Bytes, String>,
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

    /// The first few bodies that it changes, and the first that it does not.
    pub async fn preview(&self, dlq: &Dlq, plan: &Plan) -> anyhow::Result<Vec<Preview>> {
        let (mut changed, mut other) = (Vec::new(), None);
        for entry in plan.numbers(|_| true).into_iter().take(PREVIEW_TRIES as usize) {
            let loaded = plan.entry(entry).load(dlq).await?.filter(|(entry, _)| entry.head.record.missing.is_none());
            let Some((_, message)) = loaded else { continue };
            let preview = Preview { entry, after: self.apply(&message.body).await?, before: message.body };
            match &preview.after {
                Ok(after) if *after != preview.before => changed.push(preview),
                _ => drop(other.get_or_insert(preview)),
            }
            if changed.len() == PREVIEWS {
                break;
            }
        }
        Ok(changed.into_iter().chain(other).collect())
    }
}
