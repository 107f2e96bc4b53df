//! Tells a watcher's user of the consumers that never give up on a message, which is the server's default.

use tracing::warn;

use crate::config::Namespace;
use crate::nats::JetStream;
use crate::nats::info::ConsumerInfo;
use crate::store::replay_queue;
use crate::util::text::shell_word;

const NAMED: usize = 20;

/// A consumer that has had a sidecar is left out, since that counts the attempts.
pub async fn warn_of_unlimited_deliveries(js: &JetStream, namespace: &Namespace, consumers: &[ConsumerInfo]) {
    let mut unlimited = Vec::new();
    for consumer in consumers.iter().filter(|it| it.config.delivery_limit().is_none() && it.config.ack_policy != "none")
    {
        if !matches!(replay_queue::consumer(js, namespace, &consumer.scope()).await, Ok(Some(_))) {
            unlimited.push(consumer);
        }
    }
    for ConsumerInfo { stream_name: stream, name, .. } in unlimited.iter().take(NAMED) {
        warn!(
            stream,
            consumer = name,
            "{stream}/{name} has max_deliver -1, so it never exhausts a message, and only those that a worker terminates \
             become dead letters. Give it a limit: nats consumer edit {} {} --max-deliver=5",
            shell_word(stream),
            shell_word(name)
        );
    }
    if unlimited.len() > NAMED {
        warn!("{} more consumers have max_deliver -1; `redrive doctor` looks at them all", unlimited.len() - NAMED);
    }
}
