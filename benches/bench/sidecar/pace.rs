//! Where the handler sets the pace: keeping it busy, reaching it soon, and adding sidecars.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::Language::Rust;
use super::SINGLE;
use super::proxy::Proxy;
use super::source::{BODY, SUBJECT, server_with};
use super::trial::Trial;
use crate::contender::now;
use crate::plan::Plan;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::samples::{Runs, Samples};

pub async fn handler(plan: &Plan, report: &mut Report) -> Result<()> {
    let messages = plan.size_or(25_600);
    let server = server_with(messages, BODY).await?;
    let proxy = Proxy::start(&server.url, 2.0)?;
    let routes = [("direct", server.url.clone()), ("2 ms to the server", format!("nats://{}", proxy.address))];
    let (mut runs, mut added) = ([Runs::default(), Runs::default()], Samples::default());
    for route in plan.turns(&[0, 1]) {
        added.push(proxy.added_ms()? * 1e3);
        let trial = Trial::new(&server, 1..=messages).await?.app(Rust, &["204", "10"]).await?;
        runs[route].push(trial.sidecars(1, &routes[route].1, &["--concurrency", "64"]).await?.finish().await?);
    }
    for ((name, _), runs) in routes.iter().zip(&runs) {
        let work = format!("A 10 ms handler, 64 in flight, {name}, against the ideal");
        report.compare(work, "msg/s", runs.each(|run| run.rate), &runs.each(|_| 6400.0), AtLeast(0.95));
        report.note(format!("The handler as measured, {name}"), "µs", runs.each(|run| run.outcome.handler_ms * 1e3));
        report.note(format!("The sidecar's CPU a message, {name}"), "µs", runs.each(|run| run.sidecar_cpu));
    }
    report.note("What the proxy adds to a round trip, as measured".into(), "µs", added);
    Ok(())
}

pub async fn latency(plan: &Plan, report: &mut Report) -> Result<()> {
    let messages = plan.size_or(500);
    let server = server_with(0, BODY).await?;
    let (mut behind, mut direct, mut sent) = (Samples::default(), Samples::default(), 0);
    for with_sidecar in plan.turns(&[true, false]) {
        let trial = Trial::new(&server, sent + 1..=sent + messages).await?;
        let (trial, medians) = match with_sidecar {
            true => (trial.app(Rust, &[]).await?.sidecar(SINGLE).await?, &mut behind),
            false => (trial.native(Rust, "native", &["1024"]).await?, &mut direct),
        };
        for _ in 0..messages {
            sleep(Duration::from_millis(4)).await;
            let body = format!("{:BODY$}", format!("sent {:.0}", now() * 1e6));
            server.js.publish(SUBJECT, body.into()).await?.await?;
        }
        sent += messages;
        medians.push(trial.finish().await?.outcome.latency_us);
    }
    let work = "Median from publish to handler, about 200 a second, against async-nats".into();
    report.compare(work, "µs", behind, &direct, AtMost(1.5));
    at_half_load(plan, report).await
}

async fn at_half_load(plan: &Plan, report: &mut Report) -> Result<()> {
    let messages = plan.size_or(60_000);
    let (mut rates, mut medians, mut p99s) = (Samples::default(), Samples::default(), Samples::default());
    for _ in 0..plan.rounds {
        let server = server_with(messages, BODY).await?;
        let full = Trial::new(&server, 1..=messages).await?.app(Rust, &[]).await?.sidecar(SINGLE).await?;
        let rate = full.finish().await?.rate / 2.0;
        let trial =
            Trial::new(&server, messages + 1..=2 * messages).await?.app(Rust, &[]).await?.sidecar(SINGLE).await?;
        let (client, began) = (server.js.client(), tokio::time::Instant::now());
        for number in 0..messages {
            let due = began + Duration::from_secs_f64(number as f64 / rate);
            if due > tokio::time::Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            client.publish(SUBJECT, format!("{:BODY$}", format!("sent {:.0}", now() * 1e6)).into()).await?;
        }
        let outcome = trial.finish().await?.outcome;
        rates.push(rate);
        medians.push(outcome.latency_us);
        p99s.push(outcome.latency_p99_us);
    }
    report.note("Half of full load, one message a request".into(), "msg/s", rates);
    report.note("From publish to handler at that load, median".into(), "µs", medians);
    report.note("The same, p99".into(), "µs", p99s);
    Ok(())
}

pub async fn scale(plan: &Plan, report: &mut Report) -> Result<()> {
    const SIDECARS: [u64; 3] = [1, 2, 4];
    let each = plan.size_or(1920);
    let last = each * SIDECARS[2];
    let server = server_with(last, BODY).await?;
    let mut rates = SIDECARS.map(|_| Samples::default());
    for n in plan.turns(&[0, 1, 2]) {
        let trial = Trial::new(&server, last + 1 - each * SIDECARS[n]..=last).await?.app(Rust, &["204", "50"]).await?;
        rates[n].push(trial.sidecars(SIDECARS[n], &server.url, &["--concurrency", "32"]).await?.finish().await?.rate);
    }
    report.note("One sidecar, a 50 ms handler, 32 in flight (the ideal is 640)".into(), "msg/s", rates[0].clone());
    for (count, rate) in SIDECARS.iter().zip(&rates).skip(1) {
        report.contrast(
            format!("{count} such sidecars on one consumer, against one"),
            "msg/s",
            rate.clone(),
            &rates[0],
        );
    }
    Ok(())
}
