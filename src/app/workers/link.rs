//! The way to one worker that speaks lines: a process's pipes, or a socket.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::children::{Child, Shell};
use crate::app::socket;
use crate::config::AppAddress;

pub enum Target {
    Command(Shell),
    Socket(AppAddress),
}

pub struct Link {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub process: Option<(Child, Receiver)>,
    pub unread: Unread,
}

/// The other end of a process's input, which tells how far it has read. A socket does not tell.
pub struct Unread(Option<io::PipeReader>);

impl Unread {
    pub fn bytes(&self) -> Option<u64> {
        rustix::io::ioctl_fionread(self.0.as_ref()?).ok()
    }
}

impl Target {
    /// The error is the cause.
    pub async fn open(&self) -> Result<Link, String> {
        match self {
            Self::Command(shell) => start(shell).map_err(|error| format!("cannot start the command: {error}")),
            Self::Socket(address) => {
                let socket = socket::connect(address).await;
                let (output, input) =
                    tokio::io::split(socket.map_err(|error| format!("cannot connect to {address}: {error}"))?);
                Ok(Link { input: Box::new(input), output: Box::new(output), process: None, unread: Unread(None) })
            }
        }
    }
}

fn start(shell: &Shell) -> io::Result<Link> {
    let (stdin, input) = io::pipe()?;
    // The usual 64 KiB last a quick worker for less than one turn of the sidecar's loop.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&input, 512 << 10);
    // A shell that stays waits for its command after SIGTERM, since its own exit would end the group.
    let script = format!("trap 'exit 143' TERM; {}", shell.script.for_shell());
    let (input, unread) = (Sender::from_owned_fd(input.into())?, Unread(Some(stdin.try_clone()?)));
    let (child, output, errors) = shell.spawn(shell.command(&["-c", &script]), stdin)?;
    Ok(Link { input: Box::new(input), output: Box::new(output), process: Some((child, errors)), unread })
}
