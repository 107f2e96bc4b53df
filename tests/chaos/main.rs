//! The fault campaign: `make chaos`. It shares no code with the product.

mod api;
mod app;
mod ballast;
mod check;
mod cluster;
mod control;
mod copies;
mod deliveries;
mod dlq;
mod faults;
mod format;
mod http;
mod limit;
mod matrix;
mod message;
mod native;
mod outage;
mod plan;
#[path = "../it/support/port.rs"]
mod port;
mod probe;
mod process;
mod proxy;
mod publisher;
mod report;
mod run;
mod settings;
mod tap;
mod wire;
mod world;

use tokio::signal::unix::{SignalKind, signal};

use settings::Settings;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [role, seed, home, index] = &args[..]
        && role == "app"
    {
        return app::serve(seed.parse().unwrap(), home.as_ref(), index.parse().unwrap());
    }
    let settings = Settings::parse(&args).unwrap_or_else(|error| {
        eprintln!("chaos: {error}");
        std::process::exit(2)
    });
    // A panic in any task ends the run, which would otherwise go on with a part missing.
    let seed = settings.seed;
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("chaos: SEED={seed} could not go on, and its logs are in {}: {panic}", report::folder().display());
        process::end_all_and_exit(101)
    }));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async {
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signals = signal(kind).unwrap();
            tokio::spawn(async move {
                signals.recv().await;
                process::end_all_and_exit(130)
            });
        }
        let passed = match settings {
            Settings { control: true, .. } => control::run(settings).await,
            Settings { full: true, .. } => matrix::run(settings).await,
            _ => run::run(settings).await,
        };
        process::end_all_and_exit(if passed { 0 } else { 1 })
    })
}
