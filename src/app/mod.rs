//! The application's side: an HTTP server, workers that read lines, or a process for each message.

mod answer;
mod descriptors;
mod envelope;
mod http;
mod protocols;
mod socket;
mod workers;

pub use answer::{Answer, Circumstance};
pub use descriptors::Descriptors;
pub use envelope::{Envelope, encoded_size};
pub use http::Loads;
pub use protocols::App;
pub use workers::end_all_children;
