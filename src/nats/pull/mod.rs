//! Pull requests, with a count of what may still arrive.
//!
//! A pull is never cancelled: the server may count a delivery that is under
//! way when the subscription goes, and that could be a message's last. Pulls
//! expire after a second instead, so stopping means not asking again.

mod inboxes;
mod open_pulls;
mod puller;

pub(super) use inboxes::Inboxes;
pub use inboxes::PullFrame;
pub use puller::{PullEvent, Puller};
