//! Host terminals, described in the terms of the guest's termbits.h, for `files::terminal`.

use rustix::termios::{
    self as tty, ControlModes as C, InputModes as I, LocalModes as L, OutputModes as O, SpecialCodeIndex as V,
};

use super::HostFd;
use crate::abi::{Errno, guest_struct};

guest_struct! {
    pub struct Termios {
        input: u32,
        output: u32,
        control: u32,
        local: u32,
        line_discipline: u8,
        characters: [u8; 19],
    }

    /// `Termios` with the speeds as numbers.
    pub struct Termios2 {
        pub basic: Termios,
        pub input_speed: u32,
        pub output_speed: u32,
    }

    pub struct WindowSize {
        rows: u16,
        columns: u16,
        width: u16,
        height: u16,
    }
}

#[rustfmt::skip]
const INPUT: &[(u32, I)] = &[
    (0o1, I::IGNBRK), (0o2, I::BRKINT), (0o4, I::IGNPAR), (0o10, I::PARMRK), (0o20, I::INPCK),
    (0o40, I::ISTRIP), (0o100, I::INLCR), (0o200, I::IGNCR), (0o400, I::ICRNL), (0o2000, I::IXON),
    (0o4000, I::IXANY), (0o10000, I::IXOFF), (0o20000, I::IMAXBEL), (0o40000, I::IUTF8),
];
const OUTPUT: &[(u32, O)] =
    &[(0o1, O::OPOST), (0o4, O::ONLCR), (0o10, O::OCRNL), (0o20, O::ONOCR), (0o40, O::ONLRET)];
#[rustfmt::skip]
const CONTROL: &[(u32, C)] = &[
    (0o20, C::CS6), (0o40, C::CS7), (0o100, C::CSTOPB), (0o200, C::CREAD), (0o400, C::PARENB),
    (0o1000, C::PARODD), (0o2000, C::HUPCL), (0o4000, C::CLOCAL), (0o20000000000, C::CRTSCTS),
];
#[rustfmt::skip]
const LOCAL: &[(u32, L)] = &[
    (0o1, L::ISIG), (0o2, L::ICANON), (0o10, L::ECHO), (0o20, L::ECHOE), (0o40, L::ECHOK),
    (0o100, L::ECHONL), (0o200, L::NOFLSH), (0o400, L::TOSTOP), (0o1000, L::ECHOCTL), (0o2000, L::ECHOPRT),
    (0o4000, L::ECHOKE), (0o10000, L::FLUSHO), (0o40000, L::PENDIN), (0o100000, L::IEXTEN),
];
#[rustfmt::skip]
const CHARACTERS: &[(usize, V)] = &[
    (0, V::VINTR), (1, V::VQUIT), (2, V::VERASE), (3, V::VKILL), (4, V::VEOF), (5, V::VTIME), (6, V::VMIN),
    (8, V::VSTART), (9, V::VSTOP), (10, V::VSUSP), (11, V::VEOL), (12, V::VREPRINT), (13, V::VDISCARD),
    (14, V::VWERASE), (15, V::VLNEXT), (16, V::VEOL2),
];
/// The speed for each value of the `CBAUD` bits, with the extension bit counted as 16.
#[rustfmt::skip]
const SPEEDS: [u32; 24] = [
    0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400,
    0, 57600, 115_200, 230_400, 460_800, 500_000, 576_000, 921_600,
];
const SPEED_BITS: u32 = 0o17;
const CBAUDEX: u32 = 0o10000;
const FIRST_EXTENDED_SPEED: u32 = 16;

fn to_guest<F: bitflags::Flags + Copy>(flags: F, pairs: &[(u32, F)]) -> u32 {
    let mut bits = 0;
    for &(bit, flag) in pairs {
        if flags.contains(flag) {
            bits |= bit;
        }
    }
    bits
}

fn apply<F: bitflags::Flags + Copy>(flags: &mut F, bits: u32, pairs: &[(u32, F)]) {
    for &(bit, flag) in pairs {
        flags.set(flag, bits & bit != 0);
    }
}

pub fn is_terminal(fd: &HostFd) -> bool {
    tty::isatty(fd)
}

/// Whether a read returns by itself, with or without input.
pub fn reads_time_out(fd: &HostFd) -> bool {
    tty::tcgetattr(fd)
        .is_ok_and(|now| !now.local_modes.contains(L::ICANON) && now.special_codes[V::VMIN] == 0)
}

pub fn attributes(fd: &HostFd) -> Result<Termios2, Errno> {
    let host = tty::tcgetattr(fd)?;
    // A speed that has no name gets `CBAUDEX` alone, which says to look at the number.
    let index = SPEEDS.iter().position(|&speed| speed == host.output_speed());
    let index = index.map_or(FIRST_EXTENDED_SPEED, |index| index as u32);
    let speed = if index < FIRST_EXTENDED_SPEED { index } else { CBAUDEX | (index & SPEED_BITS) };
    let mut basic = Termios {
        input: to_guest(host.input_modes, INPUT),
        output: to_guest(host.output_modes, OUTPUT),
        control: to_guest(host.control_modes, CONTROL) | speed,
        local: to_guest(host.local_modes, LOCAL),
        ..Termios::default()
    };
    for &(index, code) in CHARACTERS {
        basic.characters[index] = host.special_codes[code];
    }
    Ok(Termios2 { basic, input_speed: host.input_speed(), output_speed: host.output_speed() })
}

/// When a change of attributes takes effect.
#[derive(Clone, Copy)]
pub enum When {
    Now,
    AfterOutput,
    AfterOutputDroppingInput,
}

pub fn set_attributes(fd: &HostFd, guest: &Termios, when: When) -> Result<(), Errno> {
    super::status_line::give_up_screen();
    let mut host = tty::tcgetattr(fd)?;
    apply(&mut host.input_modes, guest.input, INPUT);
    apply(&mut host.output_modes, guest.output, OUTPUT);
    apply(&mut host.control_modes, guest.control, CONTROL);
    apply(&mut host.local_modes, guest.local, LOCAL);
    for &(index, code) in CHARACTERS {
        host.special_codes[code] = guest.characters[index];
    }
    let first = if guest.control & CBAUDEX == 0 { 0 } else { FIRST_EXTENDED_SPEED };
    if let Some(&speed) = SPEEDS.get((first + (guest.control & SPEED_BITS)) as usize)
        && speed != 0
    {
        host.set_speed(speed)?;
    }
    let when = match when {
        When::Now => tty::OptionalActions::Now,
        When::AfterOutput => tty::OptionalActions::Drain,
        When::AfterOutputDroppingInput => tty::OptionalActions::Flush,
    };
    Ok(tty::tcsetattr(fd, when, &host)?)
}

pub fn window_size(fd: &HostFd) -> Result<WindowSize, Errno> {
    let size = tty::tcgetwinsize(fd)?;
    Ok(WindowSize { rows: size.ws_row, columns: size.ws_col, width: size.ws_xpixel, height: size.ws_ypixel })
}

pub fn set_window_size(fd: &HostFd, size: WindowSize) -> Result<(), Errno> {
    let WindowSize { rows: ws_row, columns: ws_col, width: ws_xpixel, height: ws_ypixel } = size;
    Ok(tty::tcsetwinsize(fd, tty::Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel })?)
}

pub fn drain(fd: &HostFd) -> Result<(), Errno> {
    Ok(tty::tcdrain(fd)?)
}

/// `queue` is the guest's `TCIFLUSH`, `TCOFLUSH` or `TCIOFLUSH`.
pub fn flush(fd: &HostFd, queue: u64) -> Result<(), Errno> {
    use tty::QueueSelector::{IFlush, IOFlush, OFlush};
    Ok(tty::tcflush(fd, *[IFlush, OFlush, IOFlush].get(queue as usize).ok_or(Errno::EINVAL)?)?)
}

/// `action` is the guest's `TCOOFF`, `TCOON`, `TCIOFF` or `TCION`.
pub fn flow(fd: &HostFd, action: u64) -> Result<(), Errno> {
    use tty::Action::{IOff, IOn, OOff, OOn};
    Ok(tty::tcflow(fd, *[OOff, OOn, IOff, IOn].get(action as usize).ok_or(Errno::EINVAL)?)?)
}

/// Whether this is the terminal that controls the profiler.
pub fn is_controlling(fd: &HostFd) -> bool {
    tty::tcgetsid(fd).ok() == rustix::process::getsid(None).ok()
}

pub fn unlock_pseudoterminal(master: &HostFd) -> Result<(), Errno> {
    rustix::pty::grantpt(master)?;
    Ok(rustix::pty::unlockpt(master)?)
}

/// The path of a pseudoterminal's other end.
pub fn pseudoterminal_name(master: &HostFd) -> Result<Vec<u8>, Errno> {
    Ok(rustix::pty::ptsname(master, Vec::new())?.into_bytes())
}
