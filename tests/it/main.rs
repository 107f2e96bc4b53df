//! Black-box tests: the real `redrive` binary, a real nats-server for each test, and
//! a scripted app. They share one binary so that it is linked once. Run `make test`.

mod support;

mod accounts;
mod admin;
mod advisories;
mod answers;
mod bad_input;
mod batch;
mod batch_faults;
mod binding;
mod byte_for_byte;
mod cli;
mod connect;
mod console;
mod demo;
mod dlq;
mod dlq_full;
mod doctor;
mod format;
mod identity;
mod layout;
mod leftovers;
mod monitoring;
mod neighbours;
mod outage;
mod overload;
mod permissions;
mod pulling;
mod reconnect;
mod replay;
mod replay_faults;
mod republish;
mod request;
mod retention;
mod retries;
mod retry_tools;
mod settings;
mod shutdown;
mod status;
mod stranded;
mod transfer;
mod triage;
mod units;
mod watch;
