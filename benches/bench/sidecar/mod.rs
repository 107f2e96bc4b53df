//! `redrive run` and `redrive watch`, against native clients and against their budgets.

pub mod deaths;
pub mod footprint;
mod language;
pub mod pace;
mod proxy;
mod source;
pub mod throughput;
mod trial;

pub use language::Language;

pub const STREAM: &str = "ORDERS";
pub const ADVISORIES: &str = "REDRIVE_ADVISORIES";
const SINGLE: &[&str] = &[];
const BATCH: &[&str] = &["--batch", "256"];
