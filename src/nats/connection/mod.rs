//! What the client and the raw link have in common: finding a server, logging in, requests, and refusals.

mod dialer;
pub(super) mod failure;
pub(super) mod login;
mod pem;
mod refusals;
mod requests;
mod state;
pub(super) mod tls;
mod tls_advice;
mod trust;

pub(super) use dialer::{Dialer, Open, wait_for_server};
pub(super) use refusals::RETRY_EVERY;
pub(super) use requests::Expected;
pub(super) use state::{Connection, Task};
