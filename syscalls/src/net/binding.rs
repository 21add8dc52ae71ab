//! How a socket gets its address, for `bind` and for the calls that bind one by themselves.

use std::net::SocketAddr;
use std::rc::Rc;

use super::socket::Socket;
use super::{BoundName, address, interfaces};
use crate::Kernel;
use crate::abi::socket::{IPV6_V6ONLY, SO_REUSEADDR, SO_REUSEPORT, SocketAddress};
use crate::abi::{Errno, Fd};
use crate::files::{AtFlags, Node};
use crate::host::{self, HostFd};

impl Socket {
    /// Its host socket, made now if it has none.
    pub fn open_host_side(&self) -> Result<Rc<HostFd>, Errno> {
        if let Some(host) = self.host_side() {
            return Ok(host);
        }
        let host = Rc::new(HostFd::socket(self.domain, self.kind)?);
        self.state.borrow_mut().host = Some(host.clone());
        self.bell.ring();
        for &option in self.state.borrow().options.keys() {
            self.copy_option_to_host(option);
        }
        Ok(host)
    }

    /// Its host socket, for sending to the outside.
    pub fn open_host_side_to_send(&self) -> Result<Rc<HostFd>, Errno> {
        let is_new = self.host_side().is_none();
        let host = self.open_host_side()?;
        if is_new
            && self.is_udp()
            && let Some(local) = self.local()
        {
            // If the port is taken the host picks another, and answers still arrive.
            let _ = host.bind(&local);
        }
        Ok(host)
    }

    pub fn close_host_side(&self) {
        self.state.borrow_mut().host = None;
    }

    /// Gives it an address, and lets other guests find it by `name`.
    pub fn register(&self, k: &mut Kernel, name: BoundName, address: SocketAddress) {
        k.network.register(name, self.this.clone());
        self.state.borrow_mut().local = Some(address);
    }

    fn register_address(&self, k: &mut Kernel, address: SocketAddress) {
        self.register(k, BoundName::Address(address.clone()), address);
    }

    /// Gives an unbound TCP or UDP socket a port, so that `destination` can answer it.
    pub fn ensure_port(&self, k: &mut Kernel, destination: &SocketAddress) {
        if self.state.borrow().local.is_none()
            && let SocketAddress::Inet(mut local) = SocketAddress::unspecified(self.domain)
        {
            local.set_port(k.network.next_port());
            // With the port of a server outside, it would talk to itself.
            if matches!(destination, SocketAddress::Inet(to) if to.port() == local.port()) {
                local.set_port(k.network.next_port());
            }
            self.register_address(k, SocketAddress::Inet(local));
        }
    }

    pub fn bind(&self, k: &mut Kernel, address: SocketAddress) -> Result<(), Errno> {
        if let SocketAddress::Netlink { port, groups } = address {
            return self.bind_netlink(k, port, groups).map(drop);
        }
        if self.local().is_some() {
            return Err(Errno::EINVAL);
        }
        let result = self.bind_both_sides(k, address);
        if result.is_err() {
            self.close_host_side();
        }
        result
    }

    fn bind_both_sides(&self, k: &mut Kernel, address: SocketAddress) -> Result<(), Errno> {
        if let Some(path) = address.as_path() {
            return self.bind_to_path(k, path);
        }
        let address = match address {
            // Linux's "autobind" makes up an abstract name of five hexadecimal digits.
            SocketAddress::Unix(name) if name.is_empty() => {
                SocketAddress::Unix(format!("\0{:05x}", k.network.next_port()).into_bytes())
            }
            SocketAddress::Inet(inet) => SocketAddress::Inet(self.bind_to_port(k, inet)?),
            _ => {
                self.open_host_side()?.bind(&address)?;
                address
            }
        };
        self.register_address(k, address);
        Ok(())
    }

    fn bind_to_path(&self, k: &mut Kernel, path: &[u8]) -> Result<(), Errno> {
        let Node::Host(file) = k.locate(Fd::CWD, path, AtFlags::SYMLINK_NOFOLLOW)?.node else {
            return Err(Errno::EADDRINUSE);
        };
        let host = self.open_host_side()?;
        let host_address = file.as_address()?;
        host::with_umask(k.process().inherited.umask, || host.bind(&host_address))?;
        k.after_creating(&file);
        self.register(k, BoundName::File(file.metadata()?.key), SocketAddress::Unix(path.to_vec()));
        Ok(())
    }

    /// We choose an ephemeral port ourselves, because it must not depend on what the host has free.
    fn bind_to_port(&self, k: &mut Kernel, mut inet: SocketAddr) -> Result<SocketAddr, Errno> {
        let is_ephemeral = inet.port() == 0;
        if is_ephemeral {
            inet.set_port(k.network.next_port());
        } else if k.network.inet_sockets().any(|(bound, other)| self.collides(inet, &other, bound)) {
            return Err(Errno::EADDRINUSE);
        }
        let ip = inet.ip();
        if interfaces::is_virtual(ip) {
            return Ok(inet);
        }
        let obstacle = match self.open_host_side().and_then(|host| host.bind(&SocketAddress::Inet(inet))) {
            Ok(()) => return Ok(inet),
            Err(Errno::EADDRINUSE) if is_ephemeral => {
                format!("port {} is taken on this machine", inet.port())
            }
            Err(Errno::EADDRNOTAVAIL | Errno::EAFNOSUPPORT) if ip.is_loopback() || ip.is_unspecified() => {
                format!("{inet} is not available on this machine")
            }
            Err(errno) => return Err(errno),
        };
        self.close_host_side();
        k.warn_of_host(format!("{obstacle}, so only profiled processes can reach it"));
        Ok(inet)
    }

    /// Whether `other`, which is at `bound`, keeps this socket from binding to `wanted`.
    fn collides(&self, wanted: SocketAddr, other: &Self, bound: SocketAddr) -> bool {
        let overlaps = wanted.port() == bound.port()
            && (address::covers(bound.ip(), wanted.ip(), other.is_on(IPV6_V6ONLY))
                || address::covers(wanted.ip(), bound.ip(), self.is_on(IPV6_V6ONLY)));
        let both = |option| self.is_on(option) && other.is_on(option);
        let may_share = both(SO_REUSEPORT) || (both(SO_REUSEADDR) && !other.is_listening());
        self.kind == other.kind && overlaps && !may_share
    }
}
