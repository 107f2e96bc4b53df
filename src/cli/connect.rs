//! The connection of a command that ends by itself.

use crate::config::Config;
use crate::nats::JetStream;

/// Connects for a command that someone is waiting for.
pub async fn connect(config: &Config) -> anyhow::Result<JetStream> {
    Ok(JetStream::connect(&config.nats).await?)
}
