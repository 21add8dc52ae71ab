//! Loopback ports for the servers that tests start.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// These lie below the ephemeral ports, so neither Linux nor the profiler hands them out unasked.
const CANDIDATES: Range<u16> = 20000..30000;

/// A free TCP port that no other test takes while this lives, even in another run of the suite.
pub struct Port {
    number: u16,
    /// An abstract socket's name has one holder on the machine, so it serves as a lock.
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Self {
        for number in CANDIDATES {
            let name = SocketAddr::from_abstract_name(format!("emumassif-test-port-{number}")).unwrap();
            if let Ok(claim) = UnixDatagram::bind_addr(&name)
                && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
            {
                return Self { number, _claim: claim };
            }
        }
        panic!("no port in {CANDIDATES:?} is free");
    }

    pub fn accepts_connections(&self) -> bool {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).is_ok()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.number.fmt(formatter)
    }
}
