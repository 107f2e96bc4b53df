//! The samples of one stream and its consumers.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::config::Scope;
use crate::nats::info::{ConsumerInfo, StreamInfo};
use crate::nats::{Error, JetStream};

#[derive(Default)]
pub struct Ward {
    pub samples: Vec<(f64, StreamInfo)>,
    pub silent: bool,
    /// Each consumer's samples, and whether it was silent in the last round.
    pub consumers: BTreeMap<String, (Vec<(f64, ConsumerInfo)>, bool)>,
    pub skipped: Vec<String>,
}

impl Ward {
    /// Takes one more sample of the stream and of each of its consumers.
    pub async fn visit(&mut self, js: &JetStream, scope: &Scope, stream: &str, start: Instant) -> Result<(), Error> {
        let at = start.elapsed().as_secs_f64();
        let (info, listed) = tokio::join!(js.stream(stream), js.consumers(stream));
        self.silent = info.as_ref().is_err_and(Error::is_transient);
        match info {
            Ok(info) => self.samples.extend(info.map(|info| (at, info))),
            Err(error) => {
                self.skip("retention and the stream's replicas", &error);
            }
        }
        let listed = match (listed, &scope.consumer) {
            (Err(error @ Error::Denied { .. }), Some(name)) => {
                self.skip("the stream's other consumers", &error);
                js.consumer(stream, name).await?.into_iter().collect()
            }
            (Err(error @ Error::Denied { .. }), None) if scope.stream.is_some() => return Err(error),
            (Err(error @ Error::Denied { .. }), None) => {
                if self.skip("its consumers", &error) {
                    tracing::warn!("the stream {stream} is skipped: {error}");
                }
                return Ok(());
            }
            (listed, _) => listed.unwrap_or_default(),
        };
        self.consumers.values_mut().for_each(|(_, silent)| *silent = true);
        for info in listed {
            let (samples, silent) = self.consumers.entry(info.name.clone()).or_default();
            // A consumer whose deliveries start again is a new one.
            samples.retain(|(_, earlier)| earlier.delivered.consumer_seq <= info.delivered.consumer_seq);
            samples.push((at, info));
            *silent = false;
        }
        // One that was not listed is either deleted or without a leader. The names tell which.
        if !js.capabilities().clustered && !self.silent {
            self.consumers.retain(|_, (_, silent)| !*silent);
        } else if let Ok(names) = js.consumer_names(stream).await {
            let mut known = std::mem::take(&mut self.consumers);
            self.consumers =
                names.into_iter().map(|name| known.remove_entry(&name).unwrap_or((name, (Vec::new(), true)))).collect();
        }
        Ok(())
    }

    /// Tells whether this is news.
    pub fn skip(&mut self, check: &str, error: &Error) -> bool {
        let note = format!("{check}: {error}");
        let news = !error.is_transient() && !self.skipped.contains(&note);
        self.skipped.extend(news.then_some(note));
        news
    }
}
