//! The requests that `ioctl` makes of terminals, per ioctl_tty(2), and the answers for those of the host.

use super::pty::{self, PtyEnd};
use super::stream::Stream;
use super::{OpenFile, commands};
use crate::abi::terminal::Termios2;
use crate::abi::{Addr, Errno, Pid};
use crate::host::HostFd;
use crate::host::terminal::{self, When};
use crate::tasks::OUTSIDE_PID;
use crate::{Kernel, Sys};

pub(super) const TCGETS: u32 = 0x5401;
pub(super) const TCSETS: u32 = 0x5402;
pub(super) const TCSETSF: u32 = 0x5404;
pub(super) const TCGETA: u32 = 0x5405;
pub(super) const TCSETA: u32 = 0x5406;
pub(super) const TCSETAF: u32 = 0x5408;
pub(super) const TCSBRK: u32 = 0x5409;
pub(super) const TCXONC: u32 = 0x540a;
pub(super) const TCFLSH: u32 = 0x540b;
pub(super) const TIOCEXCL: u32 = 0x540c;
pub(super) const TIOCNXCL: u32 = 0x540d;
pub(super) const TIOCSCTTY: u32 = 0x540e;
pub(super) const TIOCGPGRP: u32 = 0x540f;
pub(super) const TIOCSPGRP: u32 = 0x5410;
pub(super) const TIOCOUTQ: u32 = 0x5411;
pub(super) const TIOCGWINSZ: u32 = 0x5413;
pub(super) const TIOCSWINSZ: u32 = 0x5414;
pub(super) const TIOCPKT: u32 = 0x5420;
pub(super) const TIOCNOTTY: u32 = 0x5422;
pub(super) const TIOCSETD: u32 = 0x5423;
pub(super) const TIOCGETD: u32 = 0x5424;
pub(super) const TCSBRKP: u32 = 0x5425;
pub(super) const TIOCSBRK: u32 = 0x5427;
pub(super) const TIOCCBRK: u32 = 0x5428;
pub(super) const TIOCGSID: u32 = 0x5429;
pub(super) const TIOCGPTPEER: u32 = 0x5441;
pub(super) const TIOCGLCKTRMIOS: u32 = 0x5456;
pub(super) const TIOCSLCKTRMIOS: u32 = 0x5457;
pub(super) const TCGETS2: u32 = 0x802c_542a;
pub(super) const TCSETS2: u32 = 0x402c_542b;
pub(super) const TCSETSF2: u32 = 0x402c_542d;
pub(super) const TIOCGPTN: u32 = 0x8004_5430;
pub(super) const TIOCSPTLCK: u32 = 0x4004_5431;
pub(super) const TIOCSIG: u32 = 0x4004_5436;
pub(super) const TIOCGPKT: u32 = 0x8004_5438;
pub(super) const TIOCGPTLCK: u32 = 0x8004_5439;
pub(super) const TIOCGEXCL: u32 = 0x8004_5440;

/// Whether a request is of the family that only terminals answer.
pub(super) fn is_terminal_request(request: u32) -> bool {
    let [_, family, ..] = request.to_le_bytes();
    family == b'T'
}

pub(super) fn ioctl(k: &mut Kernel, file: &OpenFile, request: u32, argument: Addr) -> Sys<u32> {
    if let Some(end) = file.downcast::<PtyEnd>() {
        return pty::requests::ioctl(k, &end, request, argument);
    }
    if !file.downcast::<Stream>().is_some_and(|stream| stream.is_terminal) {
        return Err(Errno::ENOTTY.into());
    }
    ask_host(k, file.host().ok_or(Errno::ENOTTY)?, request, argument)?;
    Ok(0)
}

fn ask_host(k: &mut Kernel, fd: &HostFd, request: u32, argument: Addr) -> Result<(), Errno> {
    // The requests that set attributes come in threes, which differ in when they take effect.
    let when = |first: u32| {
        [When::Now, When::AfterOutput, When::AfterOutputDroppingInput][(request - first) as usize]
    };
    match request {
        TCGETS => k.memory.write(argument.into(), terminal::attributes(fd)?.basic),
        TCGETS2 => k.memory.write(argument.into(), terminal::attributes(fd)?),
        TCSETS..=TCSETSF => terminal::set_attributes(fd, &k.memory.read(argument.into())?, when(TCSETS)),
        TCSETS2..=TCSETSF2 => {
            terminal::set_attributes(fd, &k.memory.read::<Termios2>(argument.into())?.basic, when(TCSETS2))
        }
        TCGETA => k.memory.write(argument.into(), terminal::attributes(fd)?.basic.narrowed()),
        TCSETA..=TCSETAF => {
            let attributes = terminal::attributes(fd)?.basic.overwritten_by(&k.memory.read(argument.into())?);
            terminal::set_attributes(fd, &attributes, when(TCSETA))
        }
        TIOCGWINSZ => k.memory.write(argument.into(), terminal::window_size(fd)?),
        TIOCSWINSZ => terminal::set_window_size(fd, k.memory.read(argument.into())?),
        TCSBRK => terminal::drain(fd),
        TCXONC => terminal::flow(fd, argument.0),
        TCFLSH => terminal::flush(fd, argument.0),
        TIOCGPGRP | TIOCSPGRP | TIOCGSID
            if !terminal::is_controlling(fd) || k.process().inherited.session != OUTSIDE_PID =>
        {
            Err(Errno::ENOTTY)
        }
        TIOCGPGRP => k.memory.write(argument.into(), k.files.foreground_group.0),
        TIOCGSID => k.memory.write(argument.into(), OUTSIDE_PID.0),
        TIOCSPGRP => {
            let group = Pid(k.memory.read(argument.into())?);
            if k.group_members(group).is_empty() {
                return Err(Errno::EPERM);
            }
            k.files.foreground_group = group;
            Ok(())
        }
        TIOCSCTTY => {
            Err(k.unsupported("TIOCSCTTY on a terminal that the program did not create", Errno::EPERM))
        }
        // Programs ask this to tell a master from other terminals.
        TIOCGPTN => Err(Errno::ENOTTY),
        _ => Err(k.unsupported(commands::ioctl_request(request), Errno::ENOTTY)),
    }
}
