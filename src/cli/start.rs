//! Reads the settings, runs the command, and turns its outcome into an exit code.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use tracing::warn;

use super::command::{Cli, Command};
use super::exit::Exit;
use super::{
    console, demo, dlq, doctor, flags, history, inspect, output, probe, reprocess, retry, serve, settings, setup,
    status, usage,
};
use crate::config::{self, Invalid, Setting, Source, Sources};
use crate::telemetry::logs;
use crate::util::{Panicked, supervise};

pub fn main() -> ExitCode {
    if let Some(exit) = crate::dlq::jq::serve_if_worker() {
        return exit;
    }
    let matches = flags::add_settings(Cli::command()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| usage::without_secrets(error).exit());
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_string_lossy().into_owned())));
    let sources = Sources::gather(flags::settings(&matches), &environment.collect());
    let outcome = start(command, &sources);
    match logs::flush() {
        true => exit_code(outcome),
        // To print the error would block.
        false => ExitCode::from(u8::from(outcome.is_err())),
    }
}

fn exit_code(outcome: anyhow::Result<Exit>) -> ExitCode {
    match outcome {
        Ok(Exit::Fine) => ExitCode::SUCCESS,
        Ok(Exit::ProblemFound) => ExitCode::from(3),
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<Panicked>() => ExitCode::from(Panicked::EXIT_CODE),
        Err(error) => match error.downcast_ref::<Invalid>() {
            Some(Invalid(problems)) => {
                problems.iter().for_each(|problem| output::problem(problem));
                ExitCode::from(2)
            }
            None => {
                output::problem(&format!("{error:#}"));
                ExitCode::FAILURE
            }
        },
    }
}

fn start(command: Command, sources: &Sources) -> anyhow::Result<Exit> {
    let required: &[Setting] = match command {
        Command::Run => &[Setting::Stream, Setting::Consumer, Setting::App],
        Command::Probe(_) => &[Setting::AdminAddr],
        _ => &[],
    };
    // A misspelled name is the likeliest reason for a missing setting.
    let mut config = config::parse(sources, required).inspect_err(|_| {
        sources.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    })?;
    if matches!(command, Command::Demo(_))
        && sources.get(Setting::Log).is_some_and(|level| level.source == Source::Default)
    {
        config.log.level = tracing::level_filters::LevelFilter::OFF;
    }
    // Nothing may stop these, but the other commands' logs keep their place among their output.
    logs::start(config.log, matches!(command, Command::Run | Command::Watch | Command::Console(_)));
    sources.warnings.iter().for_each(|warning| warn!("{warning}"));

    block_on(async {
        match command {
            Command::Run => serve::run(&config).await,
            Command::Watch => serve::watch(&config).await,
            Command::Dlq(command) => dlq::run(command, &config).await,
            Command::Retry(command) => retry::run(command, &config).await,
            Command::Inspect(args) => inspect::run(args, &config).await,
            Command::Reprocess(args) => reprocess::run(args, &config).await,
            Command::History(format) => history::run(&config, format).await,
            Command::Doctor(args) => doctor::run(args, &config).await,
            Command::Status(format) => status::run(&config, format).await,
            Command::Setup(args) => setup::run(args, &config).await,
            Command::Probe(args) => probe::run(args, &config).await,
            Command::Completions { shell } => completions(shell),
            Command::Config(format) => settings::show(sources, format),
            Command::Demo(args) => demo::run(args).await,
            Command::Console(args) => console::run(args, &config).await,
        }
    })
}

fn block_on(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    // One thread: more gained at most 5% on two cores, and a sidecar should leave them to the app.
    // The sidecar's loop gets a turn after every few tasks, so that it need not wait for a whole burst of answers.
    let runtime = tokio::runtime::Builder::new_current_thread().event_interval(8).enable_all().build()?;
    let exit = runtime.block_on(supervise(command));
    runtime.shutdown_background();
    exit?
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    let (mut script, mut out) = (Vec::new(), output::Output::new());
    clap_complete::generate(shell, &mut flags::add_settings(Cli::command()), "redrive", &mut script);
    out.bytes(&script).and_then(|()| out.flush()).map(|()| Exit::Fine)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tracing::level_filters::LevelFilter;

    use super::*;

    const LEVEL: &str = "PANICKING_CHILD_LOG";

    /// The panic hook and the logger are the whole process's, so this runs itself again as a child.
    #[test]
    fn a_task_that_panics_is_logged_and_ends_the_process() {
        if let Ok(level) = std::env::var(LEVEL) {
            logs::start(crate::config::Log { level: level.parse::<LevelFilter>().unwrap(), json: Some(true) }, false);
            let outcome = block_on(async {
                tokio::spawn(async { panic!("index {} is out of range", std::hint::black_box(7)) });
                tokio::time::sleep(Duration::from_secs(10)).await;
                Ok(Exit::Fine)
            });
            assert_eq!(exit_code(outcome), ExitCode::from(101));
            return;
        }
        let stderr = |level| {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            let child = child.args(["--nocapture", "a_task_that_panics"]).env(LEVEL, level).output().unwrap();
            assert!(child.status.success(), "{child:?}");
            String::from_utf8(child.stderr).unwrap()
        };
        let line: serde_json::Value = serde_json::from_str(&stderr("info")).unwrap();
        assert_eq!((&line["level"], &line["cause"]), (&"ERROR".into(), &"index 7 is out of range".into()));
        assert!(line["location"].as_str().unwrap().starts_with("src/cli/start.rs:"), "{line}");
        assert!(stderr("off").contains("index 7 is out of range"));
    }
}
