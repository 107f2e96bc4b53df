//! Whether "not now" is about the load, or about certain messages.
//!
//! An overloaded app refuses whatever comes at a bad moment, so a retry fares
//! as well as a new message. An app that cannot serve one tenant refuses the
//! same messages every time, and slowing down would only punish the others.

#[derive(Debug, Default)]
pub struct Refusals {
    /// The running shares of first tries, and of retries, that are refused.
    first_tries: f64,
    retries: f64,
    /// How many different messages have been refused.
    pub first_refusals: u64,
}

impl Refusals {
    pub fn first_try(&mut self, refused: bool) {
        self.first_tries += (f64::from(refused) - self.first_tries) / 32.0;
    }

    /// A message that had been refused was tried again, after others had been accepted.
    pub fn retry(&mut self, refused: bool) {
        self.retries += (f64::from(refused) - self.retries) / 8.0;
    }

    pub fn are_selective(&self) -> bool {
        self.retries > 0.8 && self.first_tries < 0.5
    }
}
