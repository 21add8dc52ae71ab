//! Host terminals, described in the terms of the guest's termbits.h, for `files::terminal`.

use rustix::termios::{
    self as tty, ControlModes as C, InputModes as I, LocalModes as L, OutputModes as O, SpecialCodeIndex as V,
};

use super::{HostFd, tape};
use crate::abi::Errno;
use crate::abi::terminal::*;

#[rustfmt::skip]
const INPUT: &[(u32, I)] = &[
    (IGNBRK, I::IGNBRK), (BRKINT, I::BRKINT), (IGNPAR, I::IGNPAR), (PARMRK, I::PARMRK), (INPCK, I::INPCK),
    (ISTRIP, I::ISTRIP), (INLCR, I::INLCR), (IGNCR, I::IGNCR), (ICRNL, I::ICRNL), (IXON, I::IXON),
    (IXANY, I::IXANY), (IXOFF, I::IXOFF), (IMAXBEL, I::IMAXBEL), (IUTF8, I::IUTF8),
];
const OUTPUT: &[(u32, O)] =
    &[(OPOST, O::OPOST), (ONLCR, O::ONLCR), (OCRNL, O::OCRNL), (ONOCR, O::ONOCR), (ONLRET, O::ONLRET)];
#[rustfmt::skip]
const CONTROL: &[(u32, C)] = &[
    (CS6, C::CS6), (CS7, C::CS7), (CSTOPB, C::CSTOPB), (CREAD, C::CREAD), (PARENB, C::PARENB),
    (PARODD, C::PARODD), (HUPCL, C::HUPCL), (CLOCAL, C::CLOCAL), (CRTSCTS, C::CRTSCTS),
];
#[rustfmt::skip]
const LOCAL: &[(u32, L)] = &[
    (ISIG, L::ISIG), (ICANON, L::ICANON), (ECHO, L::ECHO), (ECHOE, L::ECHOE), (ECHOK, L::ECHOK),
    (ECHONL, L::ECHONL), (NOFLSH, L::NOFLSH), (TOSTOP, L::TOSTOP), (ECHOCTL, L::ECHOCTL),
    (ECHOPRT, L::ECHOPRT), (ECHOKE, L::ECHOKE), (FLUSHO, L::FLUSHO), (PENDIN, L::PENDIN), (IEXTEN, L::IEXTEN),
];
#[rustfmt::skip]
const CHARACTERS: &[(usize, V)] = &[
    (VINTR, V::VINTR), (VQUIT, V::VQUIT), (VERASE, V::VERASE), (VKILL, V::VKILL), (VEOF, V::VEOF),
    (VTIME, V::VTIME), (VMIN, V::VMIN), (VSTART, V::VSTART), (VSTOP, V::VSTOP), (VSUSP, V::VSUSP),
    (VEOL, V::VEOL), (VREPRINT, V::VREPRINT), (VDISCARD, V::VDISCARD), (VWERASE, V::VWERASE),
    (VLNEXT, V::VLNEXT), (VEOL2, V::VEOL2),
];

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
    tape::ask(("is terminal", fd), || tty::isatty(fd))
}

/// Whether a read returns by itself, with or without input.
pub fn reads_time_out(fd: &HostFd) -> bool {
    tape::ask(("reads time out", fd), || {
        tty::tcgetattr(fd)
            .is_ok_and(|now| !now.local_modes.contains(L::ICANON) && now.special_codes[V::VMIN] == 0)
    })
}

pub fn attributes(fd: &HostFd) -> Result<Termios2, Errno> {
    tape::attempt(("terminal attributes", fd), || {
        let host = tty::tcgetattr(fd)?;
        let speed = Termios::speed_bits(host.output_speed());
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
    })
}

/// When a change of attributes takes effect.
#[derive(Clone, Copy)]
pub enum When {
    Now,
    AfterOutput,
    AfterOutputDroppingInput,
}

pub fn set_attributes(fd: &HostFd, guest: &Termios, when: When) -> Result<(), Errno> {
    tape::attempt(("set terminal attributes", fd), || {
        super::status_line::give_up_screen();
        let mut host = tty::tcgetattr(fd)?;
        apply(&mut host.input_modes, guest.input, INPUT);
        apply(&mut host.output_modes, guest.output, OUTPUT);
        apply(&mut host.control_modes, guest.control, CONTROL);
        apply(&mut host.local_modes, guest.local, LOCAL);
        for &(index, code) in CHARACTERS {
            host.special_codes[code] = guest.characters[index];
        }
        if let Some(speed) = guest.speed() {
            host.set_speed(speed)?;
        }
        let when = match when {
            When::Now => tty::OptionalActions::Now,
            When::AfterOutput => tty::OptionalActions::Drain,
            When::AfterOutputDroppingInput => tty::OptionalActions::Flush,
        };
        Ok(tty::tcsetattr(fd, when, &host)?)
    })
}

pub fn window_size(fd: &HostFd) -> Result<WindowSize, Errno> {
    tape::attempt(("window size", fd), || {
        let size = tty::tcgetwinsize(fd)?;
        Ok(WindowSize {
            rows: size.ws_row,
            columns: size.ws_col,
            width: size.ws_xpixel,
            height: size.ws_ypixel,
        })
    })
}

pub fn set_window_size(fd: &HostFd, size: WindowSize) -> Result<(), Errno> {
    tape::attempt(("set window size", fd), || {
        let WindowSize { rows: ws_row, columns: ws_col, width: ws_xpixel, height: ws_ypixel } = size;
        Ok(tty::tcsetwinsize(fd, tty::Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel })?)
    })
}

pub fn drain(fd: &HostFd) -> Result<(), Errno> {
    tape::attempt(("drain", fd), || Ok(tty::tcdrain(fd)?))
}

/// `queue` is the guest's `TCIFLUSH`, `TCOFLUSH` or `TCIOFLUSH`.
pub fn flush(fd: &HostFd, queue: u64) -> Result<(), Errno> {
    tape::attempt(("flush", fd), || {
        use tty::QueueSelector::{IFlush, IOFlush, OFlush};
        Ok(tty::tcflush(fd, *[IFlush, OFlush, IOFlush].get(queue as usize).ok_or(Errno::EINVAL)?)?)
    })
}

/// `action` is the guest's `TCOOFF`, `TCOON`, `TCIOFF` or `TCION`.
pub fn flow(fd: &HostFd, action: u64) -> Result<(), Errno> {
    tape::attempt(("flow", fd), || {
        use tty::Action::{IOff, IOn, OOff, OOn};
        Ok(tty::tcflow(fd, *[OOff, OOn, IOff, IOn].get(action as usize).ok_or(Errno::EINVAL)?)?)
    })
}

/// Whether this is the terminal that controls the profiler.
pub fn is_controlling(fd: &HostFd) -> bool {
    tape::ask(("is controlling", fd), || tty::tcgetsid(fd).ok() == rustix::process::getsid(None).ok())
}
