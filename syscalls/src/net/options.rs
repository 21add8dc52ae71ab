//! The handlers of `setsockopt` and `getsockopt`. Between guests, options that only tune the network have
//! nothing to change.

use zerocopy::{FromBytes, IntoBytes};

use super::address::write_sized;
use super::socket::{BUFFER_SIZE, Socket};
use crate::abi::socket::*;
use crate::abi::{Addr, Errno, Fd, Nanos, Ptr, Timespec, Timeval};
use crate::{Kernel, Sys};

/// The size of an option that can be set.
fn size_of_settable(option: SocketOption) -> Option<usize> {
    const INTEGER: Option<usize> = Some(size_of::<i32>());
    match option {
        SO_LINGER => Some(size_of::<[i32; 2]>()),
        SO_RCVTIMEO | SO_SNDTIMEO => Some(size_of::<Timeval>()),
        SO_REUSEADDR | SO_BROADCAST | SO_SNDBUF | SO_RCVBUF | SO_KEEPALIVE | SO_PRIORITY | SO_REUSEPORT
        | SO_PASSCRED => INTEGER,
        IP_TOS | IP_TTL | IP_MTU_DISCOVER | IP_RECVERR => INTEGER,
        TCP_NODELAY | TCP_MAXSEG | TCP_CORK | TCP_KEEPIDLE | TCP_KEEPINTVL | TCP_KEEPCNT
        | TCP_DEFER_ACCEPT | TCP_QUICKACK | TCP_USER_TIMEOUT | TCP_NOTSENT_LOWAT => INTEGER,
        IPV6_UNICAST_HOPS | IPV6_RECVERR | IPV6_V6ONLY | IPV6_TCLASS => INTEGER,
        _ => None,
    }
}

impl Socket {
    fn stored<T: FromBytes>(&self, option: SocketOption) -> Option<T> {
        T::read_from_bytes(self.state.borrow().options.get(&option)?).ok()
    }

    pub fn option(&self, option: SocketOption) -> i32 {
        self.stored(option).unwrap_or(0)
    }

    pub fn is_on(&self, option: SocketOption) -> bool {
        self.option(option) != 0
    }

    /// A timeout, unless it is unset or zero.
    pub fn time_option(&self, option: SocketOption) -> Option<Nanos> {
        let time = Timespec::from(self.stored::<Timeval>(option)?).to_nanos().ok()?;
        (time > 0).then_some(time)
    }

    pub fn take_error(&self) -> Option<Errno> {
        let error = self.state.borrow_mut().error.take();
        error.or_else(|| self.host_side()?.take_error())
    }

    fn option_size(&self, k: &mut Kernel, option: SocketOption) -> Result<usize, Errno> {
        if self.is_unix() && option.level != SOL_SOCKET {
            return Err(Errno::EOPNOTSUPP);
        }
        size_of_settable(option).ok_or_else(|| {
            let what = format!("socket option {} of level {}", option.number, option.level);
            k.unsupported(what, Errno::ENOPROTOOPT)
        })
    }

    fn option_value(&self, k: &mut Kernel, option: SocketOption) -> Result<Vec<u8>, Errno> {
        let integer = match option {
            SO_TYPE => self.kind as i32,
            SO_DOMAIN => self.domain as i32,
            SO_PROTOCOL if self.is_tcp() => IPPROTO_TCP,
            SO_PROTOCOL if self.is_udp() => IPPROTO_UDP,
            SO_PROTOCOL => 0,
            SO_ERROR => self.take_error().map_or(0, |error| error.0.into()),
            SO_ACCEPTCONN => self.is_listening().into(),
            SO_SNDBUF | SO_RCVBUF => match self.stored::<i32>(option) {
                // Linux reports twice what was asked for.
                Some(size) => size.saturating_mul(2),
                None => BUFFER_SIZE as i32,
            },
            SO_PEERCRED => return Ok(self.state.borrow().peer_owner.as_bytes().to_vec()),
            _ => {
                let size = self.option_size(k, option)?;
                return Ok(self.state.borrow().options.get(&option).cloned().unwrap_or(vec![0; size]));
            }
        };
        Ok(integer.as_bytes().to_vec())
    }
}

pub fn setsockopt(k: &mut Kernel, fd: Fd, level: i32, number: i32, value: Ptr<u8>, length: u32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let option = SocketOption { level, number };
    let size = socket.option_size(k, option)?;
    if (length as usize) < size {
        return Err(Errno::EINVAL.into());
    }
    let value = k.memory.read_array(value, size)?;
    socket.state.borrow_mut().options.insert(option, value);
    if let Some(host) = socket.host_side() {
        host.set_option(option, socket.option(option));
    }
    Ok(())
}

pub fn getsockopt(k: &mut Kernel, fd: Fd, level: i32, number: i32, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let value = socket.option_value(k, SocketOption { level, number })?;
    // Unlike an address, an option that was cut short reports the length that fitted.
    let written = write_sized(&mut k.memory, &value, out, length)?;
    Ok(k.memory.write(length, written as i32)?)
}
