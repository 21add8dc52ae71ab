//! The syscalls that make and connect sockets.

use std::rc::Rc;

use super::address::write_sized;
use super::{Address, Domain, Kind, Socket};
use crate::abi::{Addr, Errno, Events, Fd, OpenFlags, Ptr};
use crate::files::{File, OpenFile};
use crate::tasks::Progress;
use crate::{Kernel, Sys};

impl Kernel {
    pub(super) fn socket_of_call(&mut self, fd: Fd) -> Result<(Rc<OpenFile>, Rc<Socket>), Errno> {
        let file = self.file_of_call(fd)?;
        file.downcast().map(|socket| (file, socket)).ok_or(Errno::ENOTSOCK)
    }
}

fn open_flags(flags: OpenFlags) -> Result<OpenFlags, Errno> {
    if (OpenFlags::NONBLOCK | OpenFlags::CLOEXEC).contains(flags) {
        Ok(flags | OpenFlags::RDWR)
    } else {
        Err(Errno::EINVAL)
    }
}

fn create(k: &mut Kernel, domain: i32, kind: u32, protocol: i32) -> Result<(Rc<Socket>, OpenFlags), Errno> {
    const KIND_BITS: u32 = 0xf;
    let flags = open_flags(OpenFlags::from_bits_retain(kind & !KIND_BITS))?;
    let Some(domain) =
        [Domain::Unix, Domain::Inet, Domain::Inet6].into_iter().find(|&known| known as i32 == domain)
    else {
        return Err(k.unsupported(format!("socket family {domain}"), Errno::EAFNOSUPPORT));
    };
    let kind = match (kind & KIND_BITS, protocol, domain) {
        (1, 0, _) | (1, 6, Domain::Inet | Domain::Inet6) => Kind::Stream,
        (2, 0, _) | (2, 17, Domain::Inet | Domain::Inet6) => Kind::Datagram,
        (5, 0, Domain::Unix) => Kind::Packets,
        (kind, ..) => {
            return Err(k.unsupported(
                format!("socket type {kind} with protocol {protocol}"),
                Errno::EPROTONOSUPPORT,
            ));
        }
    };
    Ok((Socket::new(k, domain, kind), flags))
}

pub fn socket(k: &mut Kernel, domain: i32, kind: u32, protocol: i32) -> Sys<Fd> {
    let (socket, flags) = create(k, domain, kind, protocol)?;
    Ok(k.install_new(socket, flags)?)
}

pub fn socketpair(k: &mut Kernel, domain: i32, kind: u32, protocol: i32, out: Ptr<[i32; 2]>) -> Sys<()> {
    let ((first, flags), (second, _)) =
        (create(k, domain, kind, protocol)?, create(k, domain, kind, protocol)?);
    if first.domain != Domain::Unix {
        return Err(Errno::EOPNOTSUPP.into());
    }
    first.join(&second, None, None);
    second.join(&first, None, None);
    Ok(k.install_pair([first, second].map(|end| (end as Rc<dyn File>, flags)), out)?)
}

pub fn bind(k: &mut Kernel, fd: Fd, address: Addr, length: u32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let address = Address::read(&mut k.memory, address, length, socket.domain)?;
    Ok(socket.bind(k, address.ok_or(Errno::EAFNOSUPPORT)?)?)
}

pub fn listen(k: &mut Kernel, fd: Fd, _backlog: i32) -> Sys<()> {
    Ok(k.socket_of_call(fd)?.1.listen(k)?)
}

pub fn connect(k: &mut Kernel, fd: Fd, address: Addr, length: u32) -> Sys<()> {
    let (file, socket) = k.socket_of_call(fd)?;
    if k.call().progress == Progress::Nothing {
        k.call().progress = Progress::Begun;
        let result = match Address::read(&mut k.memory, address, length, socket.domain)? {
            Some(address) => socket.connect(k, address),
            None if socket.kind == Kind::Datagram => {
                let mut state = socket.state.borrow_mut();
                (state.remote, state.peer) = (None, None);
                Ok(())
            }
            None => Err(Errno::EINVAL),
        };
        if result != Err(Errno::EINPROGRESS) {
            return Ok(result?);
        }
    } else if !k.probe(|probe| file.ready(k, Events::OUT, probe)).is_empty() {
        return socket.take_error().map_or(Ok(()), |error| Err(error.into()));
    }
    Err(file.wait_for(k, Events::OUT).map_or(Errno::EINPROGRESS.into(), Into::into))
}

pub fn accept(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>) -> Sys<Fd> {
    accept4(k, fd, peer, length, OpenFlags::empty())
}

pub fn accept4(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>, flags: OpenFlags) -> Sys<Fd> {
    let ((file, socket), flags) = (k.socket_of_call(fd)?, open_flags(flags)?);
    // A connection must not be taken and then dropped for want of a descriptor.
    k.free_descriptor(Fd(0))?;
    let accepted = socket.accept(k).map_err(|errno| file.wait_or_fail(k, errno, Events::IN))?;
    if let Some(remote) = accepted.state.borrow().remote.as_ref().filter(|_| !peer.is_null()) {
        write_sized(&mut k.memory, &remote.encode(), peer, length)?;
    }
    Ok(k.install_new(accepted, flags)?)
}

pub fn getsockname(k: &mut Kernel, fd: Fd, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let from_host = || socket.host_side()?.local_address().ok();
    let address =
        socket.state.borrow().local.clone().or_else(from_host).unwrap_or(Address::unspecified(socket.domain));
    Ok(write_sized(&mut k.memory, &address.encode(), out, length).map(drop)?)
}

pub fn getpeername(k: &mut Kernel, fd: Fd, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let address = k.socket_of_call(fd)?.1.state.borrow().remote.clone().ok_or(Errno::ENOTCONN)?;
    Ok(write_sized(&mut k.memory, &address.encode(), out, length).map(drop)?)
}

pub fn shutdown(k: &mut Kernel, fd: Fd, how: u32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let (input, output) =
        *[(true, false), (false, true), (true, true)].get(how as usize).ok_or(Errno::EINVAL)?;
    Ok(socket.shut_down(input, output)?)
}
