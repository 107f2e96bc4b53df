//! Every server with every retention, each run in a process of its own.

use std::fs;
use std::process::Command;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;

use crate::limit::Limit;
use crate::process::Process;
use crate::report::{self, Report};
use crate::settings::Settings;

const SERVERS: [&str; 5] = ["2.9", "2.10", "2.11", "2.12", "2.15"];
const RETENTIONS: [&str; 3] = ["limits", "interest", "workqueue"];
/// The cells with a finite `max_deliver`: each retention, and the pairings that are known to drop messages.
const FINITE: [u64; 4] = [3, 5, 7, 13];
const FAULTS: u64 = 1000;
const MESSAGES: u64 = 1_000_000;

pub async fn run(settings: Settings) -> bool {
    // Order needs a server that keeps what it has confirmed.
    let ordered = settings.checks_order();
    let cells =
        SERVERS[usize::from(ordered)..].iter().flat_map(|server| RETENTIONS.map(|retention| (*server, retention)));
    let cell = |((server, retention), index): ((&str, &str), u64)| Settings {
        seed: settings.seed + index,
        server: server.into(),
        retention: retention.into(),
        // Each server meets each limit, and so does each retention.
        limit: if ordered { Limit::None } else { Limit::ALL[(index + index / 3) as usize % 3] },
        batch: if index.is_multiple_of(2) { 1 } else { 20 },
        max_deliver: if FINITE.contains(&index) && !ordered { 5 } else { -1 },
        ..settings.clone()
    };
    let cells: Vec<_> = cells.zip(0..).map(cell).collect();
    // Fetching a server must not overlap with a run.
    cells.iter().for_each(|cell| drop(cell.server_binary()));
    fs::create_dir_all(report::folder()).unwrap();
    let reports = stream::iter(&cells).map(run_one).buffer_unordered(settings.jobs).collect::<Vec<_>>().await;
    let mut reports: Vec<_> = reports.into_iter().flatten().collect();
    reports.sort_by_key(|report| report.seed);
    print_table(&reports);
    let faults: u64 = reports.iter().flat_map(|report| report.faults.values()).sum();
    let total = |figure| reports.iter().map(|report| report.get(figure)).sum::<u64>();
    let passed = reports.iter().filter(|report| report.failures.is_empty()).count();
    let (runs, lost) = (cells.len(), total("lost") + reports.iter().map(Report::lost_by_server).sum::<u64>());
    let [messages, doubled, dead, repeats, moved] =
        ["messages", "doubled", "healthy_dead", "repeats", "moved_to_retry"].map(total);
    let removed: u64 = report::REMOVED.map(total).iter().sum();
    println!(
        "\n{passed} of {runs} runs passed: {faults} faults, {messages} messages, {lost} lost, {doubled} doubled, \
         {dead} healthy dead, {removed} removed by limits, {moved} moves to the retry queue, {repeats} repeats."
    );
    let exercised = moved > 0 && (removed > 0 || ordered);
    if !exercised {
        println!("The retry queue or the streams' limits were never put to the test.");
    }
    let enough = faults >= FAULTS && messages >= MESSAGES * runs as u64 / (SERVERS.len() * RETENTIONS.len()) as u64;
    if !enough {
        println!("That is short of {FAULTS} faults and {MESSAGES} messages: raise SECONDS or RATE.");
    }
    if ordered {
        let [violations, pairs, amid] = ["out_of_order", "order_pairs", "accepted_amid_faults"].map(total);
        println!("{violations} of {pairs} messages were sent out of order; {amid} were accepted amid the faults.");
    }
    let judged = ordered || total("serving_ms") * 4 > total("serving_ms") + total("not_serving_ms");
    if !judged {
        println!(
            "The cluster could serve for under a quarter of the time, too little for check 4: lower JOBS or RATE."
        );
    }
    enough && exercised && judged && passed + reports.iter().filter(|report| report.met_known_drift()).count() == runs
}

async fn run_one(settings: &Settings) -> Option<Report> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(settings.args());
    let name = format!("matrix-{}-{}", std::process::id(), settings.seed);
    // SIGTERM lets it end its own children.
    let process = Process::spawn(&report::folder(), &name, command, Signal::SIGTERM);
    let id = process.id()?;
    process.wait(Duration::MAX).await;
    print!("{}", fs::read_to_string(&process.log).ok()?);
    fs::remove_file(&process.log).ok()?;
    let history = fs::read_to_string(report::history()).ok()?;
    let mut reports = history.lines().rev().filter_map(|line| serde_json::from_str::<Report>(line).ok());
    reports.find(|report| report.id == id && report.seed == settings.seed)
}

fn print_table(reports: &[Report]) {
    let headings: Vec<_> = Report::default().columns().into_iter().map(|(heading, _)| heading).collect();
    println!("\n| {} | result |\n|{}", headings.join(" | "), "---|".repeat(headings.len() + 1));
    for report in reports {
        let values: Vec<_> = report.columns().into_iter().map(|(_, value)| value).collect();
        let failed: Vec<_> = report.failures.keys().map(String::as_str).collect();
        println!("| {} | {} |", values.join(" | "), if failed.is_empty() { "ok".into() } else { failed.join(", ") });
    }
    println!("\nWhat was missed is given as those with no entry + those whose entry has no payload.");
    println!(
        "What limits removed is given as those that no sidecar could keep + healthy ones that are dead, whole \
         + those that were accepted, yet have an entry."
    );
}
