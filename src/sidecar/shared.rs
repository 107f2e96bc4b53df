//! What the sidecars of one process have in common.

use super::memory::Memory;
use crate::app::Descriptors;
use crate::config::Config;
use crate::nats::JetStream;
use crate::store::{Dlq, ReplayStream, RetryStream};

pub struct Shared {
    pub js: JetStream,
    pub consumers: usize,
    pub memory: Memory,
    pub descriptors: Descriptors,
    /// Clones of a store count the room that is left in it together.
    pub dlq: Dlq,
    pub replays: ReplayStream,
    pub retries: RetryStream,
}

impl Shared {
    pub fn new(js: &JetStream, config: &Config) -> Self {
        let consumers = config.served().len();
        Self {
            js: js.clone(),
            consumers,
            memory: Memory::new(config.sidecar.memory, consumers),
            descriptors: Descriptors::default(),
            dlq: Dlq::new(js, &config.streams),
            replays: ReplayStream::new(js, &config.streams),
            retries: RetryStream::new(js, &config.streams),
        }
    }
}
