//! The `dlq` commands, on a small DLQ and a large one.

mod fill;
mod native;

use anyhow::{Context, Result, ensure};
use hyper::StatusCode;

use crate::app::App;
use crate::measure::Usage;
use crate::plan::Plan;
use crate::redrive::{command, sidecar};
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::samples::{Runs, Samples};
use crate::server::Server;

const STREAM: &str = "ORDERS";
const CONSUMER: &str = "billing";
const SCOPE: [&str; 4] = ["--stream", STREAM, "--consumer", CONSUMER];
const DLQ: &str = "REDRIVE_DLQ";
const REPLAY_STREAM: &str = "REDRIVE_REPLAY";
/// The one-at-a-time loop moves only this many of the full DLQ.
const LOOP_SAMPLE: u64 = 20_000;
/// `ls` takes milliseconds, so "does not grow" needs room for noise.
const LS_GROWTH: f64 = 1.5;
const PEAK_MIB: f64 = 50.0;

#[derive(Default)]
struct Figures {
    entries: u64,
    scan_ms: Samples,
    read_ms: Samples,
    contains: Runs,
    condition: Runs,
    dry_run: Runs,
    loop_rate: Samples,
    stats: Runs,
    ls_20: Runs,
    ls_20_scoped: Runs,
    ls: Runs,
    export: Runs,
    rm: Runs,
    import: Runs,
    queue: Runs,
    replay: Runs,
}

#[derive(Clone, Copy, Debug)]
enum Reader {
    Stats,
    Scan,
    Read,
    Contains,
    Where,
    DryRun,
    Ls,
    ScopedLs,
}

#[derive(Clone, Copy, Debug)]
enum Mover {
    Queue,
    Loop,
    Replay,
    Transfer,
}

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let mut all = Vec::new();
    for entries in plan.sizes_or(&[40_000, 400_000]) {
        let mut figures = Figures { entries, ..Default::default() };
        figures.read(plan).await?;
        for mover in plan.turns(&[Mover::Queue, Mover::Loop, Mover::Replay, Mover::Transfer]) {
            eprintln!("{entries} entries: {mover:?}");
            figures.shift(mover).await.with_context(|| format!("{mover:?} at {entries} entries"))?;
        }
        all.push(figures);
    }
    for figures in &all {
        figures.report(&all[0], report);
    }
    Ok(())
}

impl Figures {
    async fn read(&mut self, plan: &Plan) -> Result<()> {
        let entries = self.entries;
        let server = fill::server_with(entries).await?;
        // So that the first contender does not pay for a cold store.
        native::scan(&server, entries, true).await?;
        use Reader::{Contains, DryRun, Ls, Read, Scan, ScopedLs, Stats, Where};
        for reader in plan.turns(&[Stats, Scan, Read, Contains, Where, DryRun, Ls, ScopedLs]) {
            eprintln!("{entries} entries: {reader:?}");
            let (scope, runs) = match reader {
                Reader::Stats => {
                    let stats = command(&server, &["dlq", "stats", "--json"]).await?;
                    expect("entries counted by stats", stats.sum("count")?, entries)?;
                    expect("groups", stats.lines()?, fill::GROUPS.min(entries))?;
                    self.stats.push(stats.usage);
                    continue;
                }
                Reader::Scan => {
                    self.scan_ms.push(native::scan(&server, entries, true).await?.as_secs_f64() * 1e3);
                    continue;
                }
                Reader::Read => {
                    self.read_ms.push(native::scan(&server, entries, false).await?.as_secs_f64() * 1e3);
                    continue;
                }
                Reader::Contains => {
                    self.contains.push(find_one(&server, "--contains", &format!(r#""{entries:012}""#)).await?);
                    continue;
                }
                Reader::Where => {
                    self.condition.push(find_one(&server, "--where", &format!(r#".order == "{entries:012}""#)).await?);
                    continue;
                }
                Reader::DryRun => {
                    let dry_run = command(&server, &["dlq", "replay", "--all", "--dry-run", "--json"]).await?;
                    expect("entries in the dry run", dry_run.lines()?, entries)?;
                    self.dry_run.push(dry_run.usage);
                    continue;
                }
                Reader::Ls => (&[][..], &mut self.ls_20),
                Reader::ScopedLs => (&SCOPE[..], &mut self.ls_20_scoped),
            };
            let ls = command(&server, &[&["dlq", "ls", "--json", "--limit", "20"], scope].concat()).await?;
            expect("entries listed", ls.lines()?, entries.min(20))?;
            runs.push(ls.usage);
        }
        Ok(())
    }

    async fn shift(&mut self, mover: Mover) -> Result<()> {
        let entries = self.entries;
        let server = fill::server_with(entries).await?;
        let (in_dlq, in_replay_queue) = match mover {
            Mover::Queue => {
                self.queue.push(command(&server, &["dlq", "replay", "--all", "--yes", "--no-wait"]).await?.usage);
                (0, entries)
            }
            Mover::Loop => {
                let sample = entries.min(LOOP_SAMPLE);
                self.loop_rate.push(sample as f64 / native::move_singly(&server, sample).await?.as_secs_f64());
                (entries - sample, sample)
            }
            Mover::Replay => {
                let app = App::start(StatusCode::OK)?;
                let sidecar = sidecar(&server, &app, &SCOPE).await?;
                let replay = command(&server, &["dlq", "replay", "--all", "--yes", "--json"]).await?;
                sidecar.kill().await?;
                expect("replays processed", replay.sum("processed")?, entries)?;
                expect("messages that the app got", app.messages(), entries)?;
                self.replay.push(replay.usage);
                (0, 0)
            }
            Mover::Transfer => {
                // As a table, which is the form that could hold rows back to align them.
                let ls = command(&server, &["dlq", "ls", "--limit", &entries.to_string()]).await?;
                ensure!(ls.lines()? >= entries, "ls left entries out");
                self.ls.push(ls.usage);
                let export = command(&server, &["dlq", "export"]).await?;
                expect("entries exported", export.lines()?, entries)?;
                self.export.push(export.usage);
                self.rm.push(command(&server, &["dlq", "rm", "--all", "--yes"]).await?.usage);
                expect("entries left by rm", server.messages_in(DLQ).await?, 0)?;
                let file = export.stdout.path().to_string_lossy();
                self.import.push(command(&server, &["dlq", "import", &file]).await?.usage);
                (entries, 0)
            }
        };
        expect("entries in the DLQ", server.messages_in(DLQ).await?, in_dlq)?;
        expect("messages in the replay queue", server.messages_in(REPLAY_STREAM).await?, in_replay_queue)
    }

    fn report(&self, smallest: &Self, report: &mut Report) {
        let entries = self.entries;
        let work = |what: &str| format!("{entries} entries: {what}");
        let ms = |runs: &Runs| runs.each(|run| run.seconds * 1e3);
        let rate = |runs: &Runs| runs.each(|run| entries as f64 / run.seconds);

        report.compare(work("`stats`, against a headers-only scan"), "ms", ms(&self.stats), &self.scan_ms, AtMost(2.0));
        for (name, runs) in [("`ls --contains`", &self.contains), ("`ls --where`", &self.condition)] {
            let work = work(&format!("{name}, against reading every body"));
            report.compare(work, "ms", ms(runs), &self.read_ms, AtMost(2.0));
        }
        for (name, runs) in [("`replay --no-wait`", &self.queue), ("`replay` through to the app", &self.replay)] {
            let work = work(&format!("{name}, against moving one at a time"));
            report.compare(work, "msg/s", rate(runs), &self.loop_rate, AtLeast(3.0));
        }
        for (name, runs, small) in [
            ("`ls --limit 20`", &self.ls_20, &smallest.ls_20),
            ("`ls --limit 20` of one consumer", &self.ls_20_scoped, &smallest.ls_20_scoped),
        ] {
            if entries == smallest.entries {
                report.note(work(name), "ms", ms(runs));
            } else {
                let work = work(&format!("{name}, against {} entries", smallest.entries));
                report.compare(work, "ms", ms(runs), &ms(small), AtMost(LS_GROWTH));
            }
        }
        for (name, runs) in [("`export`", &self.export), ("`import`", &self.import), ("`rm`", &self.rm)] {
            report.note(work(name), "msg/s", rate(runs));
        }
        let commands = [
            ("stats", &self.stats),
            ("ls", &self.ls),
            ("ls --where", &self.condition),
            ("replay --dry-run", &self.dry_run),
            ("export", &self.export),
            ("import", &self.import),
            ("rm", &self.rm),
            ("replay --no-wait", &self.queue),
            ("replay", &self.replay),
        ];
        for (name, runs) in commands {
            report.limit(work(&format!("peak memory of `{name}`")), "MiB", runs.each(|run| run.peak_mib), PEAK_MIB);
        }
        for (name, runs) in commands {
            let cpu = runs.each(|run| run.cpu_seconds * 1e6 / entries as f64);
            report.note(work(&format!("CPU an entry of `{name}`")), "µs", cpu);
        }
    }
}

async fn find_one(server: &Server, flag: &str, value: &str) -> Result<Usage> {
    let ls = command(server, &["dlq", "ls", "--json", flag, value]).await?;
    expect("entries found", ls.lines()?, 1)?;
    Ok(ls.usage)
}

fn expect(what: &str, found: u64, wanted: u64) -> Result<()> {
    ensure!(found == wanted, "{what}: {found}, where there should be {wanted}");
    Ok(())
}
