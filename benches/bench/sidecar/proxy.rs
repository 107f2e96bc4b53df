//! A loopback proxy that puts the server further away. It runs on threads, whose sleep is finer than tokio's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::samples::Samples;

/// Listens until the benchmark ends.
pub struct Proxy {
    pub address: SocketAddr,
    server: SocketAddr,
}

impl Proxy {
    pub fn start(server_url: &str, added_ms: f64) -> Result<Self> {
        let server = server_url.trim_start_matches("nats://").parse()?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self { address: listener.local_addr()?, server };
        let hold_ns = Arc::new(AtomicU64::new((added_ms * 1e6 / 2.0) as u64));
        let shared = hold_ns.clone();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (near, far) = (listener.accept()?.0, TcpStream::connect(server)?);
                let hold = Duration::from_nanos(shared.load(Ordering::Relaxed));
                relay(near.try_clone()?, far.try_clone()?, hold)?;
                relay(far, near, hold)?;
            }
        });
        // Relaying and waking take time too, which comes off the hold.
        for _ in 0..2 {
            let excess_ns = (proxy.added_ms()? - added_ms) * 1e6 / 2.0;
            hold_ns.store((hold_ns.load(Ordering::Relaxed) as f64 - excess_ns) as u64, Ordering::Relaxed);
        }
        Ok(proxy)
    }

    /// What it adds to a round trip, as measured now.
    pub fn added_ms(&self) -> Result<f64> {
        Ok(round_trip_ms(self.address)? - round_trip_ms(self.server)?)
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, hold: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (line, held) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer)
            && line.send((Instant::now() + hold, buffer[..read].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}

fn round_trip_ms(address: SocketAddr) -> Result<f64> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
    let (mut lines, mut trips) = (BufReader::new(socket.try_clone()?).lines(), Samples::default());
    for _ in 0..100 {
        let start = Instant::now();
        socket.write_all(b"PING\r\n")?;
        ensure!(lines.by_ref().map_while(Result::ok).any(|line| line == "PONG"), "the server did not answer a ping");
        trips.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(trips.median())
}
