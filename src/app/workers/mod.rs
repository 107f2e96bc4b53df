//! Workers with no HTTP server: those that read and write lines, and a process for each message.

mod children;
mod lines;
mod link;
mod once;
mod output;
mod pool;
mod reply;
mod script;
mod window;
mod worker;

pub use children::end_all_children;
pub use lines::Lines;
pub use once::Once;
