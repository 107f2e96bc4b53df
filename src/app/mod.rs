//! The application's side: HTTP/1.1 with keep-alive, on a Unix socket or a TCP port.

mod answer;
mod batch;
mod client;
mod descriptors;
#[cfg(test)]
mod fuzz;
mod pool;
mod request;

pub use answer::Answer;
pub use batch::encoded_size;
pub use client::App;
pub use descriptors::Descriptors;
pub use request::Envelope;
