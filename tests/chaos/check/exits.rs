//! No fault is a reason for redrive to end, or to panic.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use crate::world::World;

/// Starts again whatever ends by itself, as a supervisor would.
pub async fn supervise(world: Arc<World>) {
    loop {
        for process in [&world.sidecars, &world.watchers, &world.apps, &world.cluster.nodes].into_iter().flatten() {
            let Ok(_turn) = process.turn.try_lock() else { continue };
            let Some(status) = process.reap() else { continue };
            let log = fs::read_to_string(&process.log).unwrap_or_default();
            let text =
                format!("{} ended by itself, {status}: {}", process.name, log.lines().last().unwrap_or_default());
            if process.name.starts_with("node") {
                world.log(&text);
                world.count("server_crashes", 1);
            } else {
                world.fail("exit", text);
            }
            process.start();
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

pub fn find_panics(world: &World) {
    let paths = fs::read_dir(&world.home).unwrap().map(|file| file.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == "log") && !path.ends_with("faults.log")) {
        let log = fs::read(&path).unwrap();
        if let Some(line) = String::from_utf8_lossy(&log).lines().find(|line| line.contains("panicked at")) {
            world.fail("exit", format!("{}: {line}", path.display()));
        }
    }
}
