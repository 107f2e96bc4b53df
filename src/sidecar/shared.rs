//! What the sidecars of one process have in common.

use std::sync::atomic::AtomicBool;

use opentelemetry_sdk::trace::SdkTracer;

use super::memory::Memory;
use crate::app::{Descriptors, Loads};
use crate::config::Config;
use crate::nats::JetStream;
use crate::store::{Dlq, ReplayStream, RetryStream};

pub struct Shared {
    pub js: JetStream,
    pub consumers: usize,
    pub memory: Memory,
    pub descriptors: Descriptors,
    pub loads: Loads,
    pub tracer: Option<SdkTracer>,
    /// Clones of a store count the room that is left in it together.
    pub dlq: Dlq,
    pub replays: ReplayStream,
    pub retries: RetryStream,
    /// One of them found no DLQ, and none has created the retry queue that goes with a new one.
    pub is_new_installation: AtomicBool,
}

impl Shared {
    pub fn new(js: &JetStream, config: &Config, tracer: Option<SdkTracer>) -> Self {
        let consumers = config.served().len();
        Self {
            js: js.clone(),
            consumers,
            memory: Memory::new(config.sidecar.memory, consumers),
            descriptors: Descriptors::default(),
            tracer,
            loads: Loads::default(),
            dlq: Dlq::new(js, &config.streams),
            replays: ReplayStream::new(js, &config.streams),
            is_new_installation: AtomicBool::default(),
            retries: RetryStream::new(js, &config.streams),
        }
    }
}
