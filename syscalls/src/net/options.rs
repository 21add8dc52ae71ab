//! Socket options. Between guests, those that only tune the network have nothing to change.

use zerocopy::{FromBytes, IntoBytes};

use super::address::write_sized;
use super::socket::BUFFER_SIZE;
use super::{Domain, Kind, Socket};
use crate::abi::{Addr, Errno, Fd, Nanos, Ptr, Timespec, Timeval};
use crate::{Kernel, Sys};

/// A level and a number.
pub type OptionId = (i32, i32);

const TYPE: OptionId = (1, 3);
const ERROR: OptionId = (1, 4);
const SEND_BUFFER: OptionId = (1, 7);
const RECEIVE_BUFFER: OptionId = (1, 8);
const LINGER: OptionId = (1, 13);
pub(super) const PASS_CREDENTIALS: OptionId = (1, 16);
const PEER_CREDENTIALS: OptionId = (1, 17);
pub(super) const RECEIVE_TIMEOUT: OptionId = (1, 20);
pub(super) const SEND_TIMEOUT: OptionId = (1, 21);
const IS_LISTENING: OptionId = (1, 30);
const PROTOCOL: OptionId = (1, 38);
const DOMAIN: OptionId = (1, 39);
pub(super) const IPV6_ONLY: OptionId = (41, 26);

/// The size of an option that can be set.
fn size_of_settable(option: OptionId) -> Option<usize> {
    match option {
        LINGER => Some(8),
        RECEIVE_TIMEOUT | SEND_TIMEOUT => Some(size_of::<Timeval>()),
        // REUSEADDR, BROADCAST, the buffers, KEEPALIVE, PRIORITY, REUSEPORT and PASSCRED.
        (1, 2 | 6..=9 | 12 | 15 | 16) => Some(4),
        // TOS, TTL, MTU_DISCOVER and RECVERR.
        (0, 1 | 2 | 10 | 11) => Some(4),
        // NODELAY, MAXSEG, CORK, the keep-alive times, DEFER_ACCEPT, QUICKACK, USER_TIMEOUT and NOTSENT_LOWAT.
        (6, 1..=6 | 9 | 12 | 18 | 25) => Some(4),
        // UNICAST_HOPS, RECVERR, V6ONLY and TCLASS.
        (41, 16 | 25 | 26 | 67) => Some(4),
        _ => None,
    }
}

impl Socket {
    fn stored<T: FromBytes>(&self, option: OptionId) -> Option<T> {
        T::read_from_bytes(self.state.borrow().options.get(&option)?).ok()
    }

    pub fn option(&self, option: OptionId) -> i32 {
        self.stored(option).unwrap_or(0)
    }

    pub fn time_option(&self, option: OptionId) -> Option<Nanos> {
        Timespec::from(self.stored::<Timeval>(option)?).to_nanos().ok().filter(|&time| time > 0)
    }

    pub fn take_error(&self) -> Option<Errno> {
        let error = self.state.borrow_mut().error.take();
        error.or_else(|| self.host_side()?.take_error())
    }

    fn size_of(&self, k: &mut Kernel, option: OptionId) -> Result<usize, Errno> {
        if self.domain == Domain::Unix && option.0 != 1 {
            return Err(Errno::EOPNOTSUPP);
        }
        size_of_settable(option).ok_or_else(|| {
            k.unsupported(format!("socket option {} of level {}", option.1, option.0), Errno::ENOPROTOOPT)
        })
    }
}

pub fn setsockopt(k: &mut Kernel, fd: Fd, level: i32, name: i32, value: Ptr<u8>, length: u32) -> Sys<()> {
    let ((_, socket), option) = (k.socket_of_call(fd)?, (level, name));
    let size =
        Some(socket.size_of(k, option)?).filter(|&size| size <= length as usize).ok_or(Errno::EINVAL)?;
    let value = k.memory.read_array(value, size)?;
    socket.state.borrow_mut().options.insert(option, value);
    socket.host_side().into_iter().for_each(|host| host.set_option(option, socket.option(option)));
    Ok(())
}

pub fn getsockopt(k: &mut Kernel, fd: Fd, level: i32, name: i32, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let ((_, socket), option) = (k.socket_of_call(fd)?, (level, name));
    let integer = |value: i32| value.to_le_bytes().to_vec();
    let value = match option {
        TYPE => integer(socket.kind as i32),
        DOMAIN => integer(socket.domain as i32),
        PROTOCOL if socket.domain == Domain::Unix => integer(0),
        PROTOCOL => integer(if socket.kind == Kind::Stream { 6 } else { 17 }),
        ERROR => integer(socket.take_error().map_or(0, |error| error.0.into())),
        IS_LISTENING => integer(socket.is_listening().into()),
        PEER_CREDENTIALS => socket.state.borrow().peer_owner.as_bytes().to_vec(),
        // Linux reports twice what was asked for.
        SEND_BUFFER | RECEIVE_BUFFER => {
            integer(socket.stored(option).map_or(BUFFER_SIZE as i32, |size: i32| size.saturating_mul(2)))
        }
        _ => {
            let size = socket.size_of(k, option)?;
            socket.state.borrow().options.get(&option).cloned().unwrap_or(vec![0; size])
        }
    };
    let written = write_sized(&mut k.memory, &value, out, length)?;
    Ok(k.memory.write(length, written as i32)?)
}
