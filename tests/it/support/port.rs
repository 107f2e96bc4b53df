//! A loopback TCP port that stays a test's own while its listener is down.
//!
//! With port 0, another test could be given the port between a stop and a restart. So
//! ports come from below the ephemeral range, and the UDP port of the same number is
//! held as a lock, which other test processes respect too.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use tokio::net::TcpSocket;

pub struct Port {
    pub address: SocketAddr,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000).find_map(|_| Self::try_reserve(fastrand::u16(20_000..30_000)).ok()).expect("a free loopback port")
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _lock = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _lock })
    }
}
