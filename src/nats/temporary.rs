//! A consumer that is made for one read of a stream, and deleted when dropped.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Error, JetStream, PullEvent, PullFrame, Puller, RawLink, code};

/// A reader that stalls for longer, as behind a pager, loses its consumer.
const INACTIVE: Duration = Duration::from_secs(30);
/// Twice as long as a pull is open.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) struct TemporaryConsumer {
    pub puller: Puller,
    /// How many messages it has yet to deliver.
    pub pending: u64,
    delivered: u64,
    arrivals: mpsc::UnboundedReceiver<PullFrame>,
    link: RawLink,
    delete: String,
}

impl TemporaryConsumer {
    /// `config` says what it delivers.
    pub async fn create(js: &JetStream, stream: &str, mut config: Value) -> Result<Self, Error> {
        let (link, name) = (js.raw_link().await?.clone(), format!("redrive-scan-{}", crate::util::unique_token()));
        config["name"] = json!(name);
        config["ack_policy"] = json!("none");
        config["mem_storage"] = json!(true);
        config["num_replicas"] = json!(1);
        config["inactive_threshold"] = json!(INACTIVE.as_nanos() as u64);
        let info = match js.put_consumer_within_limits(stream, &name, config.clone()).await {
            // The account has no tier R1, or that is full. The stream's own tier may have room.
            Err(error) if error.is(code::NO_TIER) || matches!(error, Error::TooManyConsumers { .. }) => {
                let replicas = js.stream(stream).await?.map(|info| info.config.num_replicas);
                config["num_replicas"] = replicas.filter(|replicas| *replicas > 1).ok_or(error)?.into();
                js.put_consumer_within_limits(stream, &name, config).await?
            }
            created => created?,
        };
        let (sender, arrivals) = mpsc::unbounded_channel();
        let puller = Puller::new(js, &link, &info, move |pulled| drop(sender.send(pulled)));
        let delete = js.api_subject(&format!("CONSUMER.DELETE.{stream}.{name}"));
        Ok(Self { puller, pending: info.num_pending, delivered: 0, arrivals, link, delete })
    }

    /// What comes next of its pulls. Silence, or a gap in the deliveries, is a refusal too: it is of no more use.
    pub async fn next(&mut self) -> PullEvent {
        let pulled = match self.arrivals.try_recv() {
            Ok(pulled) => pulled,
            Err(_) => match tokio::time::timeout(SILENCE, self.arrivals.recv()).await {
                Ok(Some(pulled)) => pulled,
                _ => return PullEvent::Refused("no answer".into()),
            },
        };
        let event = self.puller.accept(Instant::now(), pulled);
        if let PullEvent::Message(delivery) = &event {
            if delivery.consumer_sequence != self.delivered + 1 {
                return PullEvent::Refused("some deliveries were lost".into());
            }
            (self.delivered, self.pending) = (delivery.consumer_sequence, delivery.pending);
        }
        event
    }
}

impl Drop for TemporaryConsumer {
    fn drop(&mut self) {
        // If this is lost, the consumer expires by itself.
        let _ = self.link.request_unheard(self.delete.as_bytes());
    }
}
