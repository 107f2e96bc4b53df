//! The commands that run until they are told to stop.

use std::time::Instant;

use tokio::signal::unix::{SignalKind, signal};

use super::exit::Exit;
use crate::config::Config;
use crate::dlq::backlog::BacklogCounter;
use crate::nats::JetStream;
use crate::sidecar::{Ending, Sidecar};
use crate::telemetry::{Role, Telemetry};

/// Completes on SIGTERM or Ctrl-C.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Unpin> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (sender, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        let _ = sender.send(());
        // Supervisors may repeat SIGTERM, so only a person's second Ctrl-C cuts the shutdown short.
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(futures_util::FutureExt::map(stopped, drop))
}

async fn connect(config: &Config, role: Role) -> anyhow::Result<(JetStream, Telemetry)> {
    let telemetry = Telemetry::new(role, config)?;
    if let Some(address) = &config.admin_addr {
        crate::telemetry::admin::start(address, &telemetry, config.streams.namespace.dlq_stream()).await?;
    }
    let name = format!("redrive {} {}", role.name(), config.scope.tokens());
    let js = JetStream::connect_patiently(&config.nats, &name).await?;
    telemetry.lock().js = Some(js.clone());
    tokio::spawn(BacklogCounter::new(&js, &config.streams, &config.scope).serve(telemetry.backlogs.clone()));
    Ok((js, telemetry))
}

pub async fn run(config: &Config) -> anyhow::Result<Exit> {
    let mut stop = stop_signal()?;
    let (js, telemetry) = tokio::select! {
        connected = connect(config, Role::Run) => connected?,
        () = &mut stop => return Ok(Exit::Fine),
    };
    let mut stepped_down = None;
    loop {
        let sidecar = tokio::select! {
            sidecar = Sidecar::start(&js, config, &telemetry, stepped_down) => sidecar?,
            () = &mut stop => return Ok(Exit::Fine),
        };
        match sidecar.run(&mut stop).await {
            Ending::Stopped => return Ok(Exit::Fine),
            Ending::LostLease => {}
            Ending::SteppedDown => stepped_down = Some(Instant::now()),
        }
    }
}

/// It needs no shutdown: an advisory that is not finished stays in its stream.
pub async fn watch(config: &Config) -> anyhow::Result<Exit> {
    let stop = stop_signal()?;
    let watch = async {
        let (js, telemetry) = connect(config, Role::Watch).await?;
        crate::advisories::watch(&js, config, &telemetry).await
    };
    tokio::select! {
        failed = watch => failed?,
        () = stop => tracing::info!("stopped"),
    }
    Ok(Exit::Fine)
}
