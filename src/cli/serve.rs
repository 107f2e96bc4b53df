//! The commands that run until they are told to stop.

use tokio::signal::unix::{SignalKind, signal};

use super::Verdict;
use crate::config::Config;
use crate::jetstream::{JetStream, Patience};
use crate::sidecar::Sidecar;
use crate::vitals::{Role, Vitals};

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
        // Supervisors may repeat SIGTERM, so only a person's second Ctrl-C cuts the wind-down short.
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(futures_util::FutureExt::map(stopped, drop))
}

pub async fn run(config: &Config) -> anyhow::Result<Verdict> {
    let mut stop = stop_signal()?;
    let start = async {
        let js =
            JetStream::connect(&config.nats, &format!("redrive run {}", config.scope.tokens()), Patience::Wait).await?;
        Sidecar::start(&js, config, &Vitals::new(Role::Run, config)).await
    };
    tokio::select! {
        sidecar = start => sidecar?.run(stop).await,
        () = &mut stop => {}
    }
    Ok(Verdict::Fine)
}

/// It needs no wind-down: an advisory that is not finished stays in its stream.
pub async fn watch(config: &Config) -> anyhow::Result<Verdict> {
    let stop = stop_signal()?;
    let watch = async {
        let js = JetStream::connect(&config.nats, &format!("redrive watch {}", config.scope.tokens()), Patience::Wait)
            .await?;
        crate::catcher::watch(&js, config, &Vitals::new(Role::Watch, config)).await
    };
    tokio::select! {
        failed = watch => failed?,
        () = stop => tracing::info!("stopped"),
    }
    Ok(Verdict::Fine)
}
