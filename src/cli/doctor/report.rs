//! Diagnoses for people: the verdict first, then the evidence and the fixes.

use std::collections::BTreeSet;

use console::{Term, style};

use crate::cli::output::{self, Format, Output};
use crate::doctor::{Diagnosis, Finding, Health, Severity, VerifyResult};
use crate::util::text::{self, harmless, number, seconds, shell_word};

/// With more consumers than this, a healthy one gets a line.
const MAX_IN_FULL: usize = 3;
const MAX_LINES: usize = 30;
const MAX_WIDTH: usize = 110;

pub fn print(diagnoses: &[Diagnosis], format: Format) -> anyhow::Result<()> {
    let mut out = Output::new();
    if format.json {
        diagnoses.iter().try_for_each(|diagnosis| out.json(diagnosis))?;
    } else {
        let unhealthy = diagnoses.iter().filter(|diagnosis| diagnosis.severity() > Severity::Info).count();
        let unsure = diagnoses.iter().filter(|diagnosis| diagnosis.health == Health::Measuring).count();
        match (diagnoses.len(), unhealthy) {
            (0 | 1, _) => {}
            (all, 0) if unsure > 0 => {
                out.line(style(format!("{unsure} of {all} consumers cannot be judged yet.\n")).bold())?
            }
            (all, 0) => out.line(style(format!("None of the {all} consumers needs attention.\n")).bold())?,
            (all, _) => out.line(
                style(format!(
                    "{unhealthy} of {all} consumers {} attention.\n",
                    if unhealthy == 1 { "needs" } else { "need" }
                ))
                .bold(),
            )?,
        }
        let (full, brief): (Vec<_>, Vec<_>) = diagnoses
            .iter()
            .partition(|one| diagnoses.len() <= MAX_IN_FULL || one.severity() > Severity::Info || one.verify.is_some());
        full.iter().try_for_each(|diagnosis| in_full(&mut out, diagnosis))?;
        for diagnosis in brief.iter().take(MAX_LINES) {
            let notes: Vec<&str> = diagnosis.findings.iter().map(|finding| finding.id.name()).collect();
            let notes = if notes.is_empty() { String::new() } else { format!(" (info: {})", notes.join(", ")) };
            out.line(harmless(&format!("{}{notes}", diagnosis.verdict)))?;
        }
        if brief.len() > MAX_LINES {
            out.line(format!("… and {} more with nothing above info; --json has all.", brief.len() - MAX_LINES))?;
        }
    }
    out.flush()?;
    if diagnoses.iter().any(|diagnosis| diagnosis.health == Health::Measuring) {
        output::note("For what cannot be judged yet, try a --window of twice its ack_wait.");
    }
    let skipped: BTreeSet<&String> = diagnoses.iter().flat_map(|diagnosis| &diagnosis.skipped).collect();
    skipped.iter().take(MAX_LINES).for_each(|check| output::note(format!("Skipped: {check}.")));
    Ok(())
}

fn in_full(out: &mut Output, diagnosis: &Diagnosis) -> anyhow::Result<()> {
    let Diagnosis { stream, consumer, backlog, rates, times, .. } = diagnosis;
    if let Some(verify) = &diagnosis.verify {
        let why = match verify.verdict {
            VerifyResult::NotProven => ": traffic dipped, so verify again under the usual load",
            VerifyResult::Proven | VerifyResult::NotFixed => "",
        };
        out.line(style(harmless(&format!("The fix for {stream}/{consumer}: {}{why}.", verify.verdict.name()))).bold())?;
        for check in &verify.checks {
            field(out, if check.passed { "yes" } else { "NO" }, &format!("{}: {}", check.name, check.evidence))?;
        }
    }
    out.line(style(harmless(&diagnosis.verdict)).bold())?;
    let count = |count: u64| number(count as f64);
    let retries = backlog.retries_waiting.filter(|retries| *retries > 0);
    let retries = retries.map_or(String::new(), |retries| format!(", {} in the retry queue", count(retries)));
    field(
        out,
        "Backlog",
        &format!(
            "{} pending, {} unacknowledged, {} redelivered{retries}; {}; ack floor {}",
            count(backlog.pending),
            count(backlog.unacknowledged),
            count(backlog.redelivered),
            text::count(backlog.waiting_pulls, "waiting pull", "waiting pulls"),
            backlog.ack_floor
        ),
    )?;
    let given_up = if rates.given_up > 0.0 { format!(", {} given up", number(rates.given_up)) } else { String::new() };
    let trend = match rates.drain_seconds {
        Some(drain) => format!("; drains in {}", seconds(drain.ceil())),
        None if rates.growth_per_minute >= 1.0 => {
            format!("; grows by {} a minute", number(rates.growth_per_minute.round()))
        }
        None => String::new(),
    };
    field(
        out,
        "A second",
        &format!(
            "{}{} arrivals, {} acks{given_up}, {} redeliveries{trend}",
            if rates.estimated { "an estimated " } else { "" },
            number(rates.arrivals),
            number(rates.acks),
            number(rates.redeliveries)
        ),
    )?;
    let sample = format!("nats consumer edit {} {} --sample=100", shell_word(stream), shell_word(consumer));
    let unknown = [
        format!("unknown; `redrive run` measures it, and so do ack samples: {sample}"),
        "unknown; no ack was seen".into(),
    ];
    for ((name, timed), unknown) in
        [("Handler", times.handler), ("To ack", times.publish_to_ack)].into_iter().zip(unknown)
    {
        let known = timed.map(|timed| {
            format!(
                "p50 {}, p99 {} (from {})",
                seconds(timed.quantiles.p50),
                seconds(timed.quantiles.p99),
                timed.source.name()
            )
        });
        field(out, name, &known.unwrap_or(unknown))?;
    }
    diagnosis.findings.iter().try_for_each(|one| finding(out, one))?;
    out.line("")
}

fn finding(out: &mut Output, finding: &Finding) -> anyhow::Result<()> {
    let severity = match finding.severity {
        Severity::Info => style("info").dim(),
        Severity::Warning => style("warning").yellow(),
        Severity::Critical => style("critical").red(),
    };
    out.line(format!("\n  {severity}: {}", style(finding.id.name()).bold()))?;
    field(out, "Evidence", &finding.evidence)?;
    field(out, "Fix", &finding.advice)?;
    // Never wrapped, so that it can be copied.
    finding.command.iter().try_for_each(|command| out.line(format!("  {:<9} {}", "Run", harmless(command))))
}

fn field(out: &mut Output, name: &str, text: &str) -> anyhow::Result<()> {
    let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| usize::from(width).min(MAX_WIDTH));
    let mut line = format!("  {name:<9}");
    let margin = line.len();
    for word in harmless(text).split(' ') {
        if line.len() > margin && line.len() + 1 + word.len() > width {
            out.line(std::mem::replace(&mut line, " ".repeat(margin)))?;
        }
        line.extend([" ", word]);
    }
    out.line(line)
}
