//! Starts commands, each in a process group of its own, and sees that none is left behind.
//!
//! One task waits for every child, so as PID 1 it also reaps the orphans. And since a redrive that is killed can end
//! nothing, a small shell script is told of each group, and kills them when its input closes.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group};
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::script::Script;
use crate::config;

const GUARD: &str = r#"trap '' HUP INT TERM; all=' '
while read -r sign group; do
  case $sign$all in +*) all="$all$group " ;; *" $group "*) all="${all%%" $group "*} ${all#*" $group "}" ;; esac
done
for group in $all; do kill -s KILL -- "-$group"; done"#;

static CHILDREN: Mutex<Children> = Mutex::new(Children { running: BTreeMap::new(), is_reaping: false, guard: None });

struct Children {
    running: BTreeMap<i32, oneshot::Sender<Exit>>,
    is_reaping: bool,
    guard: Option<std::process::Child>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}

/// `REDRIVE_EXEC`.
pub struct Shell {
    pub script: Script,
    hidden_variables: Vec<String>,
}

impl Shell {
    pub fn of(settings: &config::App) -> Option<Self> {
        Some(Self { script: Script(settings.exec.clone()?), hidden_variables: settings.hidden_variables.clone() })
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(args).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        command
    }

    /// `command` is one of its own. Also returns its standard output and its standard error.
    pub fn spawn(&self, mut command: Command, stdin: io::PipeReader) -> io::Result<(Child, Receiver, Receiver)> {
        let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let (output, errors) = (Receiver::from_owned_fd(output.into())?, Receiver::from_owned_fd(errors.into())?);
        let mut children = CHILDREN.lock();
        if !children.is_reaping {
            tokio::spawn(reap(signal(SignalKind::child())?));
            children.is_reaping = true;
        }
        // When PID 1 ends, the system kills the rest.
        if children.guard.is_none() && std::process::id() != 1 {
            let guard = self.command(&["-c", GUARD, "redrive-guard"]).stdin(Stdio::piped()).spawn()?;
            guard.stdin.iter().try_for_each(|input| rustix::io::ioctl_fionbio(input, true))?;
            children.guard = Some(guard);
        }
        let (group, (sender, exit)) = (Group(command.spawn()?.id() as i32), oneshot::channel());
        children.running.insert(group.0, sender);
        children.tell_guard('+', group);
        Ok((Child { group, exit: Some(exit), ended: Exit::Signal(0) }, output, errors))
    }
}

#[derive(Clone, Copy)]
pub struct Group(i32);

impl Group {
    pub fn terminate(self) {
        self.signal(Signal::TERM);
    }

    fn signal(self, signal: Signal) {
        let _ = Pid::from_raw(self.0).map(|group| kill_process_group(group, signal));
    }
}

/// Its whole group is killed when it exits, or is dropped.
pub struct Child {
    pub group: Group,
    exit: Option<oneshot::Receiver<Exit>>,
    ended: Exit,
}

impl Child {
    pub async fn exit(&mut self) -> Exit {
        if let Some(exit) = &mut self.exit {
            (self.ended, self.exit) = (exit.await.unwrap_or(self.ended), None);
        }
        self.ended
    }

    pub fn kill(&self) {
        if self.exit.is_some() && CHILDREN.lock().running.contains_key(&self.group.0) {
            self.group.signal(Signal::KILL);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Children {
    fn tell_guard(&mut self, sign: char, Group(group): Group) {
        if let Some(input) = self.guard.as_mut().and_then(|guard| guard.stdin.as_mut()) {
            let _ = input.write_all(format!("{sign} {group}\n").as_bytes());
        }
    }
}

async fn reap(mut exits: tokio::signal::unix::Signal) {
    loop {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let (mut children, group) = (CHILDREN.lock(), Group(pid.as_raw_nonzero().get()));
            children.guard.take_if(|guard| guard.id() as i32 == group.0);
            let Some(waiter) = children.running.remove(&group.0) else { continue };
            group.signal(Signal::KILL);
            children.tell_guard('-', group);
            let _ = waiter
                .send(status.exit_status().map_or(Exit::Signal(status.terminating_signal().unwrap_or(0)), Exit::Code));
        }
        if exits.recv().await.is_none() {
            return;
        }
    }
}

/// For just before the process exits.
pub fn end_all_children() {
    let mut children = CHILDREN.lock();
    children.running.keys().for_each(|group| Group(*group).signal(Signal::KILL));
    if let Some(mut guard) = children.guard.take() {
        let _ = guard.kill().and_then(|()| guard.wait());
    }
}
