//! The requests that `ioctl` makes of our pseudoterminals, per ioctl_tty(2).

use super::discipline::PacketStatus;
use super::session::{Control, Intrusion};
use super::{Pty, PtyEnd, PtySide, TerminalName};
use crate::abi::terminal::{Termios, Termios2, VSTART, VSTOP};
use crate::abi::{Addr, Errno, OpenFlags, Pid, Signal};
use crate::files::terminal::*;
use crate::files::{File, commands};
use crate::tasks::Wait;
use crate::tasks::capabilities::Capability;
use crate::{Kernel, Sys};

pub(in crate::files) fn ioctl(k: &mut Kernel, end: &PtyEnd, request: u32, argument: Addr) -> Sys<u32> {
    let pty = &*end.pty;
    if !pty.has_master.get() {
        return Err(if request == TIOCSPGRP { Errno::ENOTTY } else { Errno::EIO }.into());
    }
    if matches!(request, TCSETS..=TCSETSF | TCSETA..=TCSETAF | TCSETS2..=TCSETSF2 | TCSBRK | TCXONC | TCFLSH | TIOCSPGRP)
    {
        match k.check_foreground(pty, Signal::TTOU) {
            Ok(()) => {}
            Err(Intrusion::Signalled) => return Err(Wait::for_signal().restartable().into()),
            Err(Intrusion::Refused) => {
                return Err(if request == TIOCSPGRP { Errno::ENOTTY } else { Errno::EIO }.into());
            }
        }
    }
    match request {
        TCGETS => k.memory.write(argument.into(), pty.attributes().basic)?,
        TCGETS2 => k.memory.write(argument.into(), pty.attributes())?,
        TCSETS..=TCSETSF => {
            let basic = k.memory.read(argument.into())?;
            pty.set_attributes(Termios2 { basic, ..pty.attributes() }, request == TCSETSF);
        }
        TCSETS2..=TCSETSF2 => pty.set_attributes(k.memory.read(argument.into())?, request == TCSETSF2),
        TCGETA => k.memory.write(argument.into(), pty.attributes().basic.narrowed())?,
        TCSETA..=TCSETAF => {
            let basic = pty.attributes().basic.overwritten_by(&k.memory.read(argument.into())?);
            pty.set_attributes(Termios2 { basic, ..pty.attributes() }, request == TCSETAF);
        }
        // No attribute is locked, and only root could lock one.
        TIOCGLCKTRMIOS => k.memory.write(argument.into(), Termios::default())?,
        TIOCSLCKTRMIOS if !k.is_capable(Capability::SYS_ADMIN) => {
            return Err(Errno::EPERM.into());
        }
        TIOCGWINSZ => k.memory.write(argument.into(), pty.window.get())?,
        TIOCSWINSZ => {
            let size = k.memory.read(argument.into())?;
            if pty.window.replace(size) != size {
                k.signal_foreground(pty, Signal::WINCH);
            }
        }
        // Output reaches the master at once, and there is no line to send a break on.
        TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK => {}
        TIOCOUTQ => k.memory.write(argument.into(), 0_i32)?,
        TCFLSH => flush(end, argument.0)?,
        TCXONC => control_flow(k, end, argument.0)?,
        TIOCGETD => k.memory.write(argument.into(), N_TTY)?,
        TIOCSETD if k.memory.read::<i32>(argument.into())? == N_TTY => {}
        TIOCEXCL | TIOCNXCL => pty.is_exclusive.set(request == TIOCEXCL),
        TIOCGEXCL => k.memory.write(argument.into(), i32::from(pty.is_exclusive.get()))?,
        TIOCSCTTY | TIOCNOTTY | TIOCGPGRP | TIOCSPGRP | TIOCGSID => {
            control_session(k, end, request, argument)?
        }
        TIOCGPTN | TIOCSPTLCK | TIOCGPTLCK | TIOCGPTPEER | TIOCSIG | TIOCPKT | TIOCGPKT => {
            return control_master(k, end, request, argument);
        }
        _ => return Err(k.unsupported(commands::ioctl_request(request), Errno::ENOTTY).into()),
    }
    if pty.discipline.borrow().has_status() {
        pty.note_input(PtySide::Master);
    }
    Ok(0)
}

/// The ordinary line discipline, which is the only one here.
const N_TTY: i32 = 0;

impl Pty {
    fn attributes(&self) -> Termios2 {
        let [input_speed, output_speed] = self.speeds.get();
        Termios2 { basic: self.discipline.borrow().modes(), input_speed, output_speed }
    }

    fn set_attributes(&self, attributes: Termios2, discards_input: bool) {
        let mut discipline = self.discipline.borrow_mut();
        if discards_input {
            discipline.discard_input();
        }
        discipline.set_modes(attributes.basic);
        let given = [attributes.input_speed, attributes.output_speed];
        self.speeds.set(attributes.basic.speed().map_or(given, |speed| [speed; 2]));
        // Other modes may make input readable, or let stopped output go on.
        self.note_input(PtySide::Slave);
        self.note_room(PtySide::Slave);
    }
}

fn flush(end: &PtyEnd, queue: u64) -> Result<(), Errno> {
    const TCIFLUSH: u64 = 0;
    const TCOFLUSH: u64 = 1;
    const TCIOFLUSH: u64 = 2;
    let mut discipline = end.pty.discipline.borrow_mut();
    if end.side == PtySide::Slave && matches!(queue, TCOFLUSH | TCIOFLUSH) {
        discipline.report(PacketStatus::FLUSHWRITE);
    }
    match (queue, end.side) {
        // What an end has written is the other's input already.
        (TCOFLUSH, _) => {}
        (TCIFLUSH | TCIOFLUSH, PtySide::Slave) => {
            discipline.discard_input();
            end.pty.note_room(PtySide::Master);
        }
        (TCIFLUSH | TCIOFLUSH, PtySide::Master) => {
            discipline.output.clear();
            end.pty.note_room(PtySide::Slave);
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(())
}

fn control_flow(k: &mut Kernel, end: &PtyEnd, action: u64) -> Result<(), Errno> {
    const TCOOFF: u64 = 0;
    const TCOON: u64 = 1;
    const TCIOFF: u64 = 2;
    const TCION: u64 = 3;
    match action {
        TCOOFF if end.side == PtySide::Master => {
            return Err(k.unsupported("tcflow with TCOOFF on a pseudoterminal's master", Errno::EINVAL));
        }
        TCOON if end.side == PtySide::Master => {}
        TCOOFF | TCOON => {
            end.pty.discipline.borrow_mut().set_stopped(action == TCOOFF);
            end.pty.note_room(PtySide::Slave);
        }
        TCIOFF | TCION => {
            let character =
                end.pty.attributes().basic.characters[if action == TCIOFF { VSTOP } else { VSTART }];
            // As on Linux, the character is lost if there is no room for it.
            let _ = end.write(k, &[character]);
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(())
}

fn control_session(k: &mut Kernel, end: &PtyEnd, request: u32, argument: Addr) -> Result<(), Errno> {
    let pty = &*end.pty;
    let session = k.process().inherited.session;
    // Anybody may ask the master who has its terminal.
    let may_ask = end.side == PtySide::Master && matches!(request, TIOCGPGRP | TIOCGSID);
    match (request, pty.live_control()) {
        (TIOCSCTTY, _) => k.take_control(&end.pty),
        (TIOCGPGRP, None) if may_ask => k.memory.write(argument.into(), 0_i32),
        (_, None) => Err(Errno::ENOTTY),
        _ if !may_ask && !pty.controls(session) => Err(Errno::ENOTTY),
        (TIOCGPGRP, Some(control)) => k.memory.write(argument.into(), control.foreground.0),
        (TIOCGSID, Some(control)) => k.memory.write(argument.into(), control.session.0),
        (TIOCSPGRP, Some(control)) => {
            let foreground = Pid(k.memory.read(argument.into())?);
            if foreground.0 < 0 {
                return Err(Errno::EINVAL);
            }
            let member = *k.group_members(foreground).first().ok_or(Errno::ESRCH)?;
            if k.processes[&member].inherited.session != session {
                return Err(Errno::EPERM);
            }
            pty.control.set(Some(Control { foreground, ..control }));
            Ok(())
        }
        _ if k.task().process != session => {
            Err(k.unsupported("TIOCNOTTY in a process that does not lead its session", Errno::ENOTTY))
        }
        _ => {
            k.signal_foreground(pty, Signal::HUP);
            k.signal_foreground(pty, Signal::CONT);
            pty.control.set(None);
            Ok(())
        }
    }
}

fn control_master(k: &mut Kernel, end: &PtyEnd, request: u32, argument: Addr) -> Sys<u32> {
    let pty = &end.pty;
    if end.side == PtySide::Slave {
        return Err(if request == TIOCGPTPEER { Errno::EIO } else { Errno::ENOTTY }.into());
    }
    match request {
        TIOCGPTN => k.memory.write(argument.into(), pty.number)?,
        TIOCSPTLCK => pty.is_locked.set(k.memory.read::<i32>(argument.into())? != 0),
        TIOCGPTLCK => k.memory.write(argument.into(), i32::from(pty.is_locked.get()))?,
        TIOCPKT => pty.discipline.borrow_mut().set_packet_mode(k.memory.read::<i32>(argument.into())? != 0),
        TIOCGPKT => {
            k.memory.write(argument.into(), i32::from(pty.discipline.borrow().packet_status.is_some()))?
        }
        TIOCGPTPEER => {
            let flags = OpenFlags::from_bits_truncate(argument.0 as u32);
            let slave = k.open_terminal(TerminalName::Slave(pty.clone()), flags)?;
            return Ok(k.install_new(slave, flags)?.0 as u32);
        }
        _ => match Signal::new(argument.0 as i32)? {
            signal @ (Signal::INT | Signal::QUIT | Signal::TSTP) => k.signal_foreground(pty, signal),
            _ => return Err(Errno::EINVAL.into()),
        },
    }
    Ok(0)
}
