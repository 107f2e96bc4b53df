//! How long healthy keys wait beside one that hangs or fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use hyper::StatusCode;
use parking_lot::Mutex;

use super::STREAM;
use super::source::{BODY, SUBJECT, body, server_with};
use crate::app::App;
use crate::plan::Plan;
use crate::process::Process;
use crate::redrive;
use crate::report::Report;
use crate::samples::Samples;
use crate::server::{Server, TIMEOUT};

const TENANTS: u64 = 50;
const GAP: Duration = Duration::from_millis(2);
const TROUBLES: [(&str, Option<StatusCode>); 2] = [("hangs", None), ("fails", Some(StatusCode::INTERNAL_SERVER_ERROR))];

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let (messages, backlog) = (plan.size_or(10_000), plan.size_or(20_000));
    for (name, trouble) in TROUBLES {
        let mut samples = Samples::default();
        for _ in 0..plan.rounds {
            samples.push(steady(messages, trouble).await?);
        }
        report.limit(format!("One tenant in five {name}: the others' p99 wait"), "ms", samples, 1000.0);
    }
    for order in ["none", "key"] {
        let mut samples = Samples::default();
        for _ in 0..plan.rounds {
            samples.push(behind_a_backlog(backlog, order).await?);
        }
        report.note(format!("The wait behind {backlog} messages of a busy key, with order {order}"), "ms", samples);
    }
    Ok(())
}

async fn steady(messages: u64, trouble: Option<StatusCode>) -> Result<f64> {
    let service = Service::start(trouble, "none").await?;
    let mut pace = tokio::time::interval(GAP);
    for number in 0..messages {
        pace.tick().await;
        service.server.publish_all([service.message(number % TENANTS)].into_iter()).await?;
    }
    let waits = service.waits((0..messages).filter(|number| !is_in_trouble(number % TENANTS)).count()).await?;
    Ok(waits[waits.len() * 99 / 100])
}

/// The backlog and the message behind it are published before the sidecar starts.
async fn behind_a_backlog(backlog: u64, order: &str) -> Result<f64> {
    let mut service = Service::new(Some(StatusCode::SERVICE_UNAVAILABLE)).await?;
    service.server.publish_all((0..=backlog).map(|number| service.message(number / backlog))).await?;
    let began = Instant::now();
    service.start_sidecar(order).await?;
    service.waits(1).await?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}

fn is_in_trouble(tenant: u64) -> bool {
    tenant.is_multiple_of(5)
}

struct Service {
    sidecar: Option<Process>,
    server: Server,
    app: App,
    began: Instant,
    /// Of the healthy tenants' messages, in milliseconds.
    waits: Arc<Mutex<Vec<f64>>>,
}

impl Service {
    async fn new(trouble: Option<StatusCode>) -> Result<Self> {
        let (began, waits) = (Instant::now(), Arc::<Mutex<Vec<f64>>>::default());
        let own = waits.clone();
        let app = App::answering(move |headers| {
            let number = |name| headers.get(name).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
            if is_in_trouble(number("tenant")?) {
                return trouble;
            }
            own.lock().push((began.elapsed() - Duration::from_micros(number("sent")?)).as_secs_f64() * 1000.0);
            Some(StatusCode::NO_CONTENT)
        })?;
        Ok(Self { sidecar: None, server: server_with(0, BODY).await?, app, began, waits })
    }

    async fn start(trouble: Option<StatusCode>, order: &str) -> Result<Self> {
        let mut service = Self::new(trouble).await?;
        service.start_sidecar(order).await.map(|()| service)
    }

    async fn start_sidecar(&mut self, order: &str) -> Result<()> {
        let keys = ["--key-from", "header:Tenant", "--order", order, "--timeout", "5s"];
        let args = [&["--stream", STREAM, "--consumer", "tenants"], &keys[..]].concat();
        self.sidecar = Some(redrive::sidecar(&self.server, &self.app, &args).await?);
        Ok(())
    }

    fn message(&self, tenant: u64) -> (String, HeaderMap, String) {
        let mut headers = HeaderMap::new();
        headers.insert("Tenant", tenant.to_string());
        headers.insert("Sent", self.began.elapsed().as_micros().to_string());
        (SUBJECT.into(), headers, body(tenant, BODY))
    }

    /// Once there are so many, shortest first.
    async fn waits(&self, count: usize) -> Result<Vec<f64>> {
        let began = Instant::now();
        while self.waits.lock().len() < count {
            ensure!(began.elapsed() < TIMEOUT, "the healthy tenants' messages did not all come");
            tokio::time::sleep(GAP).await;
        }
        let mut waits = self.waits.lock().clone();
        waits.sort_by(f64::total_cmp);
        Ok(waits)
    }
}
