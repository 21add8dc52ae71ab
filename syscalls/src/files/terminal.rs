//! The requests that `ioctl` makes of terminals, per ioctl_tty(2).

use super::stream::Stream;
use super::{OpenFile, commands};
use crate::Kernel;
use crate::abi::{Addr, Errno, Pid};
use crate::host::terminal::{self, Termios2, When};
use crate::tasks::OUTSIDE_PID;

const TCGETS: u32 = 0x5401;
const TCSETS: u32 = 0x5402;
const TCSETSF: u32 = 0x5404;
const TCSBRK: u32 = 0x5409;
const TCXONC: u32 = 0x540a;
const TCFLSH: u32 = 0x540b;
const TIOCSCTTY: u32 = 0x540e;
const TIOCGPGRP: u32 = 0x540f;
const TIOCSPGRP: u32 = 0x5410;
const TIOCGWINSZ: u32 = 0x5413;
const TIOCSWINSZ: u32 = 0x5414;
const TIOCGSID: u32 = 0x5429;
const TCGETS2: u32 = 0x802c_542a;
const TCSETS2: u32 = 0x402c_542b;
const TCSETSF2: u32 = 0x402c_542d;
const TIOCGPTN: u32 = 0x8004_5430;
const TIOCSPTLCK: u32 = 0x4004_5431;
const TIOCGPTPEER: u32 = 0x5441;

/// Whether a request is of the family that only terminals answer.
pub(super) fn is_terminal_request(request: u32) -> bool {
    request >> 8 & 0xff == u32::from(b'T')
}

pub(super) fn ioctl(k: &mut Kernel, file: &OpenFile, request: u32, argument: Addr) -> Result<(), Errno> {
    let is_terminal = file.downcast::<Stream>().is_some_and(|stream| stream.is_terminal);
    if !is_terminal {
        return Err(Errno::ENOTTY);
    }
    let fd = file.host().ok_or(Errno::ENOTTY)?;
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
            k.warn("a pseudoterminal that the program opens does not become /dev/tty and sends no signals");
            Ok(())
        }
        TIOCSPTLCK => terminal::unlock_pseudoterminal(fd),
        TIOCGPTN => {
            let name = String::from_utf8_lossy(&terminal::pseudoterminal_name(fd)?).into_owned();
            let number = name.strip_prefix("/dev/pts/").and_then(|number| number.parse::<u32>().ok());
            k.memory.write(argument.into(), number.ok_or(Errno::ENOTTY)?)
        }
        // Linux refused this request before 4.13, so libc knows to open the other end by name.
        TIOCGPTPEER => Err(Errno::ENOTTY),
        _ => Err(k.unsupported(commands::ioctl_request(request), Errno::ENOTTY)),
    }
}
