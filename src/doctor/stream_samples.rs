//! The samples of one stream and its consumers.

use std::collections::BTreeMap;

use super::consumer_samples::Heard;
use crate::config::Scope;
use crate::nats::info::{ConsumerInfo, StreamInfo};
use crate::nats::{Error, JetStream};

#[derive(Default)]
pub struct StreamSamples {
    pub infos: Vec<(f64, StreamInfo)>,
    /// The stream did not answer the last time.
    pub unresponsive: bool,
    pub consumers: BTreeMap<String, ConsumerInfos>,
    /// Checks that could not be made, and why.
    pub skipped: Vec<String>,
}

#[derive(Default)]
pub struct ConsumerInfos {
    /// Each with what was heard since the one before.
    pub infos: Vec<(f64, ConsumerInfo, Heard)>,
    /// The consumer answered the last time.
    pub answered: bool,
}

impl StreamSamples {
    /// Takes one more sample of the stream and of each of its consumers. `heard` is asked for each that answers.
    pub async fn sample(
        &mut self,
        js: &JetStream,
        scope: &Scope,
        stream: &str,
        at: f64,
        heard: impl Fn(&str) -> Heard,
    ) -> Result<(), Error> {
        let (info, listed) = tokio::join!(js.stream(stream), js.list_consumers(stream));
        self.unresponsive = info.as_ref().is_err_and(Error::is_transient);
        match info {
            Ok(info) => self.infos.extend(info.map(|info| (at, info))),
            Err(error) => {
                self.skip("retention and the stream's replicas", &error);
            }
        }
        let whole = listed.as_ref().is_ok_and(|listing| listing.missing.is_empty());
        let denied = matches!(listed, Err(Error::Denied { .. }));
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
            (listed, _) => listed.unwrap_or_default().found,
        };
        self.consumers.values_mut().for_each(|consumer| consumer.answered = false);
        for info in listed {
            let ConsumerInfos { infos, answered } = self.consumers.entry(info.name.clone()).or_default();
            // A consumer whose deliveries start again is a new one.
            infos.retain(|(_, earlier, _)| earlier.delivered.consumer_seq <= info.delivered.consumer_seq);
            let heard = heard(&info.name);
            infos.push((at, info, heard));
            *answered = true;
        }
        // One that was not listed is either deleted or without a leader. The names tell which.
        if !js.capabilities().may_be_clustered && !self.unresponsive && (whole || denied) {
            self.consumers.retain(|_, consumer| consumer.answered);
        } else if let Ok(names) = js.consumer_names(stream).await {
            let mut known = std::mem::take(&mut self.consumers);
            self.consumers = names
                .into_iter()
                .map(|name| known.remove_entry(&name).unwrap_or((name, ConsumerInfos::default())))
                .collect();
        }
        Ok(())
    }

    /// Drops the samples that `keep` does not take. What was heard before each goes to the next.
    pub fn retain(&mut self, keep: impl Fn(f64) -> bool) {
        self.infos.retain(|(at, _)| keep(*at));
        for consumer in self.consumers.values_mut() {
            let mut carried = Heard::default();
            consumer.infos.retain_mut(|(at, _, heard)| {
                carried.add(heard);
                keep(*at).then(|| *heard = std::mem::take(&mut carried)).is_some()
            });
        }
    }

    /// Notes a check that cannot be made, and tells whether the note is new.
    pub fn skip(&mut self, check: &str, error: &Error) -> bool {
        let note = format!("{check}: {error}");
        let is_new = !error.is_transient() && !self.skipped.contains(&note);
        self.skipped.extend(is_new.then_some(note));
        is_new
    }
}
