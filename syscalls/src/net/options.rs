//! The handlers of `setsockopt` and `getsockopt`. Between guests, options that only tune the network have
//! nothing to change, so they are checked, kept and reported back.

use std::ops::RangeInclusive;

use zerocopy::{FromBytes, IntoBytes};

use super::address::write_sized;
use super::socket::{BUFFER_SIZE, Connection, Socket};
use crate::abi::socket::*;
use crate::abi::{Addr, Errno, Fd, Nanos, Ptr, Timespec, Timeval, guest_struct, text_field, until_nul};
use crate::tasks::OUTSIDE_PID;
use crate::{Kernel, Sys, hermetic, host};

/// The segment size before a connection has agreed on one, and over loopback.
const DEFAULT_MSS: i32 = 536;
const LOOPBACK_MSS: i32 = 65483;
const CONGESTION_CONTROL: &[u8] = b"cubic";
const TCP_CA_NAME_MAX: usize = 16;

guest_struct! {
    /// `linger`.
    struct Linger {
        is_on: i32,
        seconds: i32,
    }

    /// `tcp_info`, as far as glibc declares it. Nothing is ever lost or delayed, so most of it is zero.
    struct TcpInfo {
        state: u8,
        retries_and_options: [u8; 7],
        timeouts: [u32; 2],
        send_mss: u32,
        receive_mss: u32,
        counters: [u32; 20],
    }
}

/// The values that an integer option takes.
enum IntegerForm {
    /// Zero or one, with this default.
    Switch(bool),
    /// A default, and what may replace it.
    Number(i32, RangeInclusive<i32>),
    /// A number of hops, where -1 brings back this default.
    Hops(i32),
    /// A buffer's size, which is at least this.
    BufferSize(i32),
}

impl IntegerForm {
    fn of(option: SocketOption) -> Option<Self> {
        use IntegerForm::*;
        const ANY: RangeInclusive<i32> = i32::MIN..=i32::MAX;
        const NATURAL: RangeInclusive<i32> = 0..=i32::MAX;
        Some(match option {
            SO_DEBUG | SO_REUSEADDR | SO_DONTROUTE | SO_BROADCAST | SO_KEEPALIVE | SO_OOBINLINE
            | SO_NO_CHECK | SO_REUSEPORT | SO_PASSCRED => Switch(false),
            SO_SNDBUF => BufferSize(4608),
            SO_RCVBUF => BufferSize(2304),
            SO_PRIORITY | SO_MARK | IP_TOS => Number(0, ANY),
            SO_INCOMING_CPU => Number(-1, ANY),
            SO_BUSY_POLL => Number(0, NATURAL),

            IP_RECVERR | IP_BIND_ADDRESS_NO_PORT | IPV6_RECVERR | IPV6_V6ONLY | IPV6_DONTFRAG => {
                Switch(false)
            }
            IP_MULTICAST_LOOP | IP_MULTICAST_ALL | IPV6_MULTICAST_LOOP | IPV6_MULTICAST_ALL => Switch(true),
            IP_TTL | IPV6_UNICAST_HOPS => Hops(64),
            IP_MULTICAST_TTL | IPV6_MULTICAST_HOPS => Hops(1),
            IP_MTU_DISCOVER | IPV6_MTU_DISCOVER => Number(1, 0..=5),
            IPV6_TCLASS => Number(0, -1..=255),

            TCP_NODELAY | TCP_CORK | TCP_THIN_LINEAR_TIMEOUTS => Switch(false),
            TCP_QUICKACK => Switch(true),
            TCP_MAXSEG => Number(0, 0..=32767),
            TCP_KEEPIDLE => Number(7200, 1..=32767),
            TCP_KEEPINTVL => Number(75, 1..=32767),
            TCP_KEEPCNT => Number(9, 1..=127),
            TCP_SYNCNT => Number(6, 1..=127),
            TCP_LINGER2 => Number(60, ANY),
            TCP_DEFER_ACCEPT | TCP_WINDOW_CLAMP | TCP_NOTSENT_LOWAT => Number(0, ANY),
            TCP_USER_TIMEOUT | TCP_FASTOPEN => Number(0, NATURAL),

            NETLINK_NO_ENOBUFS | NETLINK_EXT_ACK => Switch(false),
            _ => return None,
        })
    }

    fn default(&self) -> i32 {
        match *self {
            Self::Switch(is_on) => is_on.into(),
            Self::Number(default, _) | Self::Hops(default) => default,
            Self::BufferSize(_) => BUFFER_SIZE as i32,
        }
    }

    /// What `getsockopt` reports after the guest has set `value`.
    fn accept(&self, value: i32) -> Result<i32, Errno> {
        match self {
            Self::Switch(_) => Ok((value != 0).into()),
            Self::Number(_, range) if range.contains(&value) => Ok(value),
            Self::Hops(default) if value == -1 => Ok(*default),
            Self::Hops(_) if (0..=255).contains(&value) => Ok(value),
            // Linux caps the size at `wmem_max`, and doubles it to leave room for bookkeeping.
            Self::BufferSize(least) => Ok(((value as u32).min(BUFFER_SIZE as u32) as i32 * 2).max(*least)),
            _ => Err(Errno::EINVAL),
        }
    }
}

/// Where the guest has put an option's new value.
struct NewValue {
    start: Addr,
    length: usize,
}

impl NewValue {
    fn read<T: FromBytes + IntoBytes>(&self, k: &mut Kernel) -> Result<T, Errno> {
        if self.length < size_of::<T>() {
            return Err(Errno::EINVAL);
        }
        k.memory.read(self.start.into())
    }

    /// The options of IPv4 also take a single byte.
    fn read_integer(&self, k: &mut Kernel, option: SocketOption) -> Result<i32, Errno> {
        if option.level == IPPROTO_IP && self.length < size_of::<i32>() {
            return Ok(self.read::<u8>(k)?.into());
        }
        self.read(k)
    }
}

impl Socket {
    fn stored<T: FromBytes>(&self, option: SocketOption) -> Option<T> {
        T::read_from_bytes(self.state.borrow().options.get(&option)?).ok()
    }

    fn store(&self, option: SocketOption, value: &[u8]) {
        self.state.borrow_mut().options.insert(option, value.to_vec());
    }

    /// Whether the guest has switched on an option that starts off.
    pub fn is_on(&self, option: SocketOption) -> bool {
        self.stored::<i32>(option).is_some_and(|value| value != 0)
    }

    /// A timeout, unless it is unset or zero.
    pub fn time_option(&self, option: SocketOption) -> Option<Nanos> {
        let time = Timespec::from(self.stored::<Timeval>(option)?).to_nanos().ok()?;
        (time > 0).then_some(time)
    }

    /// Whether closing it resets the connection, which is what lingering for no time means to TCP.
    pub fn closes_abortively(&self) -> bool {
        let linger: Linger = self.stored(SO_LINGER).unwrap_or_default();
        self.is_tcp() && linger.is_on != 0 && linger.seconds == 0
    }

    pub fn send_buffer_size(&self) -> usize {
        self.stored::<i32>(SO_SNDBUF).map_or(BUFFER_SIZE, |size| size as usize)
    }

    pub fn take_error(&self) -> Option<Errno> {
        let error = self.state.borrow_mut().error.take();
        error.or_else(|| self.host_side()?.take_error())
    }

    /// Gives its host socket the value that the guest has set for an option.
    pub fn copy_option_to_host(&self, option: SocketOption) {
        let (Some(host), Some(value)) = (self.host_side(), self.stored::<i32>(option)) else { return };
        // The host doubles a buffer's size again.
        host.set_option(option, if matches!(option, SO_SNDBUF | SO_RCVBUF) { value / 2 } else { value });
    }

    fn has_level(&self, level: i32) -> bool {
        match level {
            SOL_SOCKET => true,
            IPPROTO_IP => self.is_inet(),
            IPPROTO_IPV6 => self.domain == Domain::Inet6,
            IPPROTO_TCP => self.is_tcp(),
            IPPROTO_UDP => self.is_udp(),
            SOL_NETLINK => self.domain == Domain::Netlink,
            _ => false,
        }
    }

    fn set_option(&self, k: &mut Kernel, option: SocketOption, new: &NewValue) -> Result<(), Errno> {
        if !self.has_level(option.level) {
            return Err(if self.is_unix() { Errno::EOPNOTSUPP } else { Errno::ENOPROTOOPT });
        }
        match option {
            SO_LINGER => {
                let linger: Linger = new.read(k)?;
                self.store(option, Linger { is_on: (linger.is_on != 0).into(), ..linger }.as_bytes());
            }
            SO_RCVTIMEO | SO_SNDTIMEO => {
                let time: Timeval = new.read(k)?;
                Timespec::from(Timeval { seconds: 0, ..time }).to_nanos().or(Err(Errno::EDOM))?;
                self.store(option, time.as_bytes());
            }
            SO_RCVLOWAT if matches!(new.read::<i32>(k)?, 0 | 1) => {}
            TCP_CONGESTION => {
                let name: Vec<u8> = k.memory.read_array(new.start.into(), new.length.min(TCP_CA_NAME_MAX))?;
                if until_nul(&name) != CONGESTION_CONTROL {
                    return Err(Errno::ENOENT);
                }
            }
            // The interfaces never change, so no group has anything to say.
            NETLINK_ADD_MEMBERSHIP | NETLINK_DROP_MEMBERSHIP => drop(new.read::<i32>(k)?),
            IPV6_V6ONLY if self.local().is_some() => return Err(Errno::EINVAL),
            // These can only be read.
            SO_TYPE | SO_ERROR | SO_PEERCRED | SO_SNDLOWAT | SO_ACCEPTCONN | SO_PROTOCOL | SO_DOMAIN
            | TCP_INFO => {
                return Err(Errno::ENOPROTOOPT);
            }
            // Programs do without it, and filter the answers themselves.
            NETLINK_GET_STRICT_CHK => return Err(Errno::ENOPROTOOPT),
            _ => {
                let form = IntegerForm::of(option).ok_or_else(|| unsupported(k, option))?;
                self.store(option, form.accept(new.read_integer(k, option)?)?.as_bytes());
                self.copy_option_to_host(option);
            }
        }
        Ok(())
    }

    fn option_value(&self, k: &mut Kernel, option: SocketOption) -> Result<Vec<u8>, Errno> {
        if !self.has_level(option.level) {
            let is_plain = matches!(self.domain, Domain::Unix | Domain::Inet);
            return Err(if is_plain { Errno::EOPNOTSUPP } else { Errno::ENOPROTOOPT });
        }
        Ok(match option {
            SO_LINGER => self.stored::<Linger>(option).unwrap_or_default().as_bytes().to_vec(),
            SO_RCVTIMEO | SO_SNDTIMEO => {
                self.stored::<Timeval>(option).unwrap_or_default().as_bytes().to_vec()
            }
            SO_PEERCRED => self.peer_credentials(k).as_bytes().to_vec(),
            // The machine has no security module.
            SO_PEERSEC => return Err(Errno::ENOPROTOOPT),
            // Neither can be set, so both are empty.
            SO_BINDTODEVICE | IP_OPTIONS => Vec::new(),
            TCP_CONGESTION => text_field::<TCP_CA_NAME_MAX>(CONGESTION_CONTROL).to_vec(),
            TCP_INFO => self.tcp_info().as_bytes().to_vec(),
            _ => self.integer_value(k, option)?.as_bytes().to_vec(),
        })
    }

    fn integer_value(&self, k: &mut Kernel, option: SocketOption) -> Result<i32, Errno> {
        Ok(match option {
            SO_TYPE => self.kind as i32,
            SO_DOMAIN => self.domain as i32,
            SO_PROTOCOL if self.is_tcp() => IPPROTO_TCP,
            SO_PROTOCOL if self.is_udp() => IPPROTO_UDP,
            SO_PROTOCOL => 0,
            SO_ERROR => self.take_error().map_or(0, |error| error.0.into()),
            SO_ACCEPTCONN => self.is_listening().into(),
            SO_RCVLOWAT | SO_SNDLOWAT => 1,
            TCP_MAXSEG => self.segment_size(),
            _ => {
                let form = IntegerForm::of(option).ok_or_else(|| unsupported(k, option))?;
                self.stored(option).unwrap_or(form.default())
            }
        })
    }

    fn segment_size(&self) -> i32 {
        match self.stored(TCP_MAXSEG) {
            Some(size @ 1..) => size,
            _ if self.remote().is_some() => LOOPBACK_MSS,
            _ => DEFAULT_MSS,
        }
    }

    fn tcp_info(&self) -> TcpInfo {
        const TCP_ESTABLISHED: u8 = 1;
        const TCP_SYN_SENT: u8 = 2;
        const TCP_FIN_WAIT2: u8 = 5;
        const TCP_CLOSE: u8 = 7;
        const TCP_CLOSE_WAIT: u8 = 8;
        const TCP_LISTEN: u8 = 10;
        let is_established = self.established_remote().is_some();
        let socket = self.state.borrow();
        let state = match socket.connection {
            Connection::Listening { .. } => TCP_LISTEN,
            Connection::Connecting { .. } if !is_established => TCP_SYN_SENT,
            _ if !is_established => TCP_CLOSE,
            _ if socket.input_ended => TCP_CLOSE_WAIT,
            _ if socket.output_ended => TCP_FIN_WAIT2,
            _ => TCP_ESTABLISHED,
        };
        let mss = self.segment_size() as u32;
        TcpInfo { state, send_mss: mss, receive_mss: mss, ..TcpInfo::default() }
    }

    /// Who is at the other end of a Unix socket. Servers trust this to say which user a client is.
    pub fn peer_credentials(&self, k: &Kernel) -> PeerCredentials {
        let state = self.state.borrow();
        match (&state.connection, &state.host) {
            _ if !self.is_unix() => PeerCredentials::NOBODY,
            (Connection::Listening { .. }, _) => self.owner,
            (Connection::ToOutside { .. }, Some(host)) => {
                let Some((mut user, mut group)) = host.peer_ids() else { return PeerCredentials::NOBODY };
                if k.config.hermetic.is_some() && user == host::inherited_identity().uid {
                    user = hermetic::USER_ID;
                    group = hermetic::USER_ID;
                }
                PeerCredentials { pid: OUTSIDE_PID.0, user, group }
            }
            _ => state.peer_owner,
        }
    }
}

fn unsupported(k: &mut Kernel, option: SocketOption) -> Errno {
    // Linux has no option with such a number either.
    if u8::try_from(option.number).is_err() {
        return Errno::ENOPROTOOPT;
    }
    k.unsupported(format!("the socket option {option}"), Errno::ENOPROTOOPT)
}

pub fn setsockopt(k: &mut Kernel, fd: Fd, level: i32, number: i32, start: Addr, length: i32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let length = usize::try_from(length).or(Err(Errno::EINVAL))?;
    Ok(socket.set_option(k, SocketOption { level, number }, &NewValue { start, length })?)
}

pub fn getsockopt(k: &mut Kernel, fd: Fd, level: i32, number: i32, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let value = socket.option_value(k, SocketOption { level, number })?;
    // Unlike an address, an option that was cut short reports the length that fitted.
    let written = write_sized(&mut k.memory, &value, out, length)?;
    Ok(k.memory.write(length, written as i32)?)
}
