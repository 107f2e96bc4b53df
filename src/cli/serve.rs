//! The commands that run until they are told to stop.

use tokio::signal::unix::{SignalKind, signal};

use super::exit::Exit;
use crate::config::Config;
use crate::dlq::backlog::BacklogCounter;
use crate::nats::JetStream;
use crate::telemetry::{ProcessTelemetry, Role};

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

async fn connect(config: &Config, role: Role) -> anyhow::Result<(JetStream, ProcessTelemetry)> {
    let telemetry = ProcessTelemetry::new(role, config)?;
    if let Some(address) = &config.admin_addr {
        crate::telemetry::admin::start(address, &telemetry).await?;
    }
    let name = match &telemetry.statuses()[..] {
        [one] => format!("redrive {} {}", role.name(), one.scope().tokens()),
        all => format!("redrive {} of {} consumers", role.name(), all.len()),
    };
    let js = JetStream::connect_patiently(&config.nats, &name).await?;
    for part in telemetry.parts.iter() {
        part.lock().js = Some(js.clone());
        tokio::spawn(BacklogCounter::new(&js, &config.streams, &part.status().scope()).serve(part.backlogs.clone()));
    }
    Ok((js, telemetry))
}

pub async fn run(config: &Config) -> anyhow::Result<Exit> {
    let mut stop = stop_signal()?;
    let (js, telemetry) = tokio::select! {
        connected = connect(config, Role::Run) => connected?,
        () = &mut stop => return Ok(Exit::Fine),
    };
    let served = crate::sidecar::process::serve(&js, config, &telemetry, stop).await;
    crate::app::end_all_children();
    served.map(|()| Exit::Fine)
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
