//! HTTP for the admin port and the console: a server with limits, and one GET.

mod client;
mod server;

pub use client::get;
pub use server::serve;
