//! The command line: arguments in, tables or JSON out.

mod command;
mod confirm;
mod connect;
mod console;
mod demo;
mod dlq;
mod doctor;
mod exit;
mod flags;
mod history;
mod inspect;
mod output;
mod probe;
mod progress;
mod reprocess;
mod retry;
mod scan_progress;
mod sending;
mod serve;
mod settings;
mod setup;
mod start;
mod status;
mod table;
mod usage;

pub use start::main;
