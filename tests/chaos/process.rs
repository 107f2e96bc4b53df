//! Child processes that can be signalled and started again, and that never outlive the campaign.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

static ALL: Mutex<Vec<Arc<Process>>> = Mutex::new(Vec::new());

/// Also works while a panic is being reported.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Process {
    pub name: String,
    pub log: PathBuf,
    /// Held by the fault that is acting on it.
    pub turn: tokio::sync::Mutex<()>,
    last_signal: Signal,
    state: Mutex<State>,
}

struct State {
    command: Command,
    /// Signals go only to a child that has not been reaped, so never to a reused id.
    child: Option<Child>,
    disturbed: bool,
    retired: bool,
}

impl Process {
    /// `last_signal` is what ends it with the campaign.
    pub fn spawn(home: &Path, name: &str, mut command: Command, last_signal: Signal) -> Arc<Self> {
        let log = home.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.current_dir(home).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let state = Mutex::new(State { command, child: None, disturbed: false, retired: false });
        let process = Arc::new(Self { name: name.into(), log, turn: Default::default(), last_signal, state });
        lock(&ALL).push(process.clone());
        process.start();
        process
    }

    pub fn start(&self) {
        let mut state = lock(&self.state);
        if state.retired || state.child.is_some() {
            return;
        }
        state.disturbed = false;
        let failure = state.command.spawn().map(|child| state.child = Some(child)).err();
        drop(state);
        assert!(failure.is_none(), "cannot start {}: {failure:?}", self.name);
    }

    /// False if it was not running.
    pub fn signal(&self, signal: Signal) -> bool {
        let mut state = lock(&self.state);
        state.disturbed = signal != Signal::SIGCONT;
        state.child.as_mut().is_some_and(|child| send(child, signal))
    }

    /// Running, and neither frozen nor told to stop.
    pub fn is_up(&self) -> bool {
        let mut state = lock(&self.state);
        !state.disturbed && state.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub fn id(&self) -> Option<u32> {
        lock(&self.state).child.as_ref().map(Child::id)
    }

    /// How it ended, once, if it has.
    pub fn reap(&self) -> Option<ExitStatus> {
        let mut state = lock(&self.state);
        let status = state.child.as_mut()?.try_wait().ok()??;
        state.child = None;
        Some(status)
    }

    /// Waits for its end, and kills it when `limit` is over. False if that was needed.
    pub async fn wait(&self, limit: Duration) -> bool {
        let (began, mut killed) = (Instant::now(), false);
        while self.reap().is_none() && self.id().is_some() {
            killed |= began.elapsed() >= limit && self.signal(Signal::SIGKILL);
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        !killed
    }
}

fn send(child: &mut Child, signal: Signal) -> bool {
    matches!(child.try_wait(), Ok(None)) && kill(Pid::from_raw(child.id() as i32), signal).is_ok()
}

fn end(all: &[Arc<Process>]) {
    for process in all.iter().rev() {
        let mut state = lock(&process.state);
        state.retired = true;
        if let Some(mut child) = state.child.take() {
            send(&mut child, process.last_signal);
            let _ = child.wait();
        }
    }
}

pub fn end_all() {
    end(&lock(&ALL));
}

pub fn end_all_and_exit(code: i32) -> ! {
    // The list stays locked, so that nothing new is started before the exit.
    let all = lock(&ALL);
    end(&all);
    std::process::exit(code)
}
