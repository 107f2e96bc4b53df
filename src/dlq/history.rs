//! Records who changed what, where there is a history.

use std::time::Duration;

use anyhow::{Context, bail};
use nix::unistd::{Uid, User};
use serde::Serialize;
use tracing::warn;

use super::plan::Plan;
use crate::config::Scope;
use crate::nats::{BRIEFLY, Error, retry};
use crate::store::history_stream::{Ended, HistoryStream, Started};
use crate::util::text;

const MAX_TEXT: usize = 2048;

pub struct History {
    pub stream: HistoryStream,
    /// `None` if there is none, or this user may not see it. Zero is for ever.
    pub keeps_for: Option<Duration>,
}

/// What is about to be done.
#[derive(Default)]
pub struct Intent {
    pub action: &'static str,
    pub scope: Scope,
    pub selection: String,
    pub selected: Option<u64>,
    pub forever: bool,
}

/// An action that has begun.
pub struct Recording<'a> {
    history: &'a History,
    /// `None` if it is not recorded.
    pub number: Option<u64>,
}

impl Intent {
    pub fn of(action: &'static str, plan: &Plan) -> Self {
        let shared = |ours: Option<String>, theirs| ours.filter(|name| Some(name.clone()) == theirs);
        let scope = plan.consumers().map(|(scope, _)| scope.clone()).reduce(|all, one| Scope {
            stream: shared(all.stream, one.stream),
            consumer: shared(all.consumer, one.consumer),
        });
        let (scope, selection) = (scope.unwrap_or_default(), plan.selection.to_string());
        Self { action, scope, selection, selected: Some(plan.len()), forever: false }
    }
}

impl History {
    /// Permissions and imports that were written before there was a history do not cover it, and must go on working.
    pub async fn open(stream: HistoryStream) -> Result<Self, Error> {
        let keeps_for = Self::look(&stream).await?.unwrap_or_else(|hidden| {
            warn!("if there is a history, this is not recorded in it, and it keeps no copy: {hidden}");
            None
        });
        Ok(Self { stream, keeps_for })
    }

    /// For a command that is about the history itself.
    pub async fn require(stream: HistoryStream) -> anyhow::Result<Self> {
        let keeps_for = Self::look(&stream).await??;
        if keeps_for.is_none() {
            bail!("there is no history (the stream {}); `redrive setup --history 30d` starts one", stream.name());
        }
        Ok(Self { stream, keeps_for })
    }

    /// The inner error is why this user cannot see it.
    pub async fn look(stream: &HistoryStream) -> Result<Result<Option<Duration>, Error>, Error> {
        let js = stream.js();
        retry(BRIEFLY, || async {
            match js.stream(stream.name()).await {
                Err(error @ Error::Denied { .. }) => Ok(Err(error)),
                Err(error @ Error::NoResponders(_)) if js.imported => Ok(Err(error)),
                info => Ok(Ok(info?.map(|info| info.config.max_age))),
            }
        })
        .await
    }

    /// Nothing may be changed unless this succeeds. But a full account must not stop the commands that free it.
    pub async fn begin(&self, intent: Intent) -> anyhow::Result<Recording<'_>> {
        match self.begin_recorded(intent).await {
            Err(error) if error.downcast_ref().is_some_and(|it: &Error| it.is_full() || it.is_denied()) => {
                warn!("{error:#}; going on without a record");
                Ok(Recording { history: self, number: None })
            }
            recording => recording,
        }
    }

    /// As [`Self::begin`], for an action that cannot do without its number.
    pub async fn begin_recorded(&self, intent: Intent) -> anyhow::Result<Recording<'_>> {
        let Intent { action, scope: Scope { stream, consumer }, selection, selected, forever } = intent;
        if self.keeps_for.is_none() || selected == Some(0) {
            return Ok(Recording { history: self, number: None });
        }
        let selection = text::clip(&selection, MAX_TEXT).to_owned();
        let started =
            Started { action: action.into(), who: self.who(), selection, stream, consumer, selected, forever };
        let number = self.stream.start(&started).await;
        let number = number.with_context(|| format!("cannot record this in {}", self.stream.name()))?;
        Ok(Recording { history: self, number: Some(number) })
    }

    fn who(&self) -> String {
        let uid = Uid::current();
        let user = User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
        let local = format!("{user}@{}", gethostname::gethostname().to_string_lossy());
        match self.stream.js().client.user() {
            Some(user) => format!("{local} (NATS user {})", text::clip(&user, 256)),
            None => local,
        }
    }
}

impl Recording<'_> {
    /// `stopped` is why it did not reach its end.
    pub async fn end(self, count: u64, result: &impl Serialize, stopped: Option<String>) {
        let Some(number) = self.number else { return };
        let stopped = stopped.map(|why| text::clip(&why, MAX_TEXT).to_owned());
        let ended = Ended { count, result: serde_json::to_value(result).unwrap_or_default(), stopped };
        if let Err(error) = self.history.stream.end(number, &ended).await {
            warn!("cannot record the result of action {number} in {}: {error:#}", self.history.stream.name());
        }
    }
}
