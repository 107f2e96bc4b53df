//! The Rust contenders. Each is a fresh copy of this program, so that its CPU is its own.
//!
//! Every contender, in any language, takes the first and last sequence to expect, a role and the role's arguments.
//! It prints `ready`, and then `done` with an [`Outcome`] once it has had every sequence.

mod app;
mod delay;
mod native;
mod tally;

use std::time::Duration;

use anyhow::{Result, bail};

use tally::Tally;
pub use tally::{Outcome, now};

pub const FLAG: &str = "--contend";

pub fn run(args: &[String]) -> Result<()> {
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let [first, last, role @ ..] = &args[..] else { bail!("a contender needs its first and last sequence") };
    let tally = Tally::new(first.parse()?, last.parse()?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match *role {
            ["app", socket] => app::serve(tally, socket, 204, Duration::ZERO, 0).await,
            ["app", socket, status, ms, ref warm_up @ ..] => {
                let warm_up = warm_up.first().map_or(Ok(0), |last| last.parse())?;
                app::serve(tally, socket, status.parse()?, Duration::from_millis(ms.parse()?), warm_up).await
            }
            ["native", url, consumer, fetch] => native::ack(tally, url, consumer, fetch.parse()?).await,
            ["dead-letter", url, consumer] => native::dead_letter(tally, url, consumer).await,
            ["capture", url, consumer] => native::capture(url, consumer).await,
            _ => bail!("there is no contender {role:?}"),
        }
    })
}
