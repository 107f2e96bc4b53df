//! `redrive run` and `redrive watch`, against native clients and against their budgets.

pub mod deaths;
pub mod footprint;
pub mod keys;
mod language;
pub mod pace;
mod proxy;
pub mod retries;
pub mod several;
pub mod source;
pub mod tenants;
pub mod throughput;
pub mod total_rate;
mod trial;
mod waiting;

pub use language::Language;

pub const STREAM: &str = "ORDERS";
pub const ADVISORIES: &str = "REDRIVE_ADVISORIES";
const SINGLE: &[&str] = &[];
const BATCH: &[&str] = &["--batch", "256"];
const MODES: [(&str, &[&str]); 2] = [("one message a request", SINGLE), ("batches of 256", BATCH)];
