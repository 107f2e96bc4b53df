//! HTTP/1.1 with keep-alive, on a Unix socket or a TCP port.

mod app_queue;
mod batch;
mod client;
mod cloudevents;
mod early_answer;
mod error_body;
#[cfg(test)]
mod fuzz;
mod header_values;
mod load;
mod pool;
mod publishers_headers;
mod request;

pub use client::HttpApp;
pub use load::Loads;
