//! Sidecars, their apps and a consumer, on a virtual clock that jumps from deadline to deadline.
//!
//! Only the dispatcher is the real one. `tests/it` runs the same scenarios, shortened, on a real
//! server. `cargo test simulation -- --nocapture` prints the figures.

mod batches;
mod keys;
mod order;
mod outages;
mod overload;
mod replays;
mod replicas;
mod retry_queue;
mod server;
mod shutdown;
mod tenants;
mod total_rate;
mod world;
