//! A debugger's requests to read, write and resume, as the GDB manual's "Packets" describes them.

use emumassif_syscalls::{Addr, Pid, Signal};

use super::Attendant;
use super::debugger::{Features, Resumption};
use super::registers;
use super::signals::{self, SentSignal};
use crate::cpu::{WatchedAccess, Watchpoint};
use crate::live::packets::{LONGEST_PACKET, from_hex, to_hex};

pub const DONE: &str = "OK";
pub const FAILED: &str = "E01";
pub const UNSUPPORTED: &str = "";

const SOFTWARE_BREAKPOINT: &str = "0";
const HARDWARE_BREAKPOINT: &str = "1";
const WRITE_WATCHPOINT: &str = "2";
const READ_WATCHPOINT: &str = "3";
const ACCESS_WATCHPOINT: &str = "4";

const OUR_FEATURES: &str = "QStartNoAckMode+;QPassSignals+;QProgramSignals+;multiprocess+;swbreak+;exec-events+;\
                            no-resumed+;vContSupported+;qXfer:siginfo:read+;\
                            qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:threads:read+";

pub fn number(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex, 16).ok()
}

fn signal_in(hex: &str) -> Option<Signal> {
    signals::from_gdb(number(hex)?.try_into().ok()?)
}

/// Reads `START,LENGTH`. The length is cut to what a reply holds, at two characters a byte.
pub fn extent(text: &str) -> Option<(u64, usize)> {
    let (start, length) = text.split_once(',')?;
    Some((number(start)?, number(length)?.min(LONGEST_PACKET as u64 / 2 - 1) as usize))
}

/// Reads a thread's id, with or without its process's. The ids that mean "all" and "any" give `None`.
pub fn thread_id(text: &str) -> Option<Pid> {
    let thread = match text.strip_prefix('p') {
        Some(both) => both.split_once('.')?.1,
        None => text,
    };
    number(thread)?.try_into().ok().filter(|&id| id != 0).map(Pid)
}

impl Attendant<'_> {
    /// Returns the reply, unless that is to come when the guest stops.
    pub(super) fn answer_debugger(&mut self, packet: &str) -> Option<Vec<u8>> {
        if packet.starts_with("qSupported") {
            let offers = |feature: &str| packet.split([':', ';']).any(|offered| offered == feature);
            self.detach_debugger();
            self.attach_debugger(Features {
                names_processes: offers("multiprocess+"),
                follows_exec: offers("exec-events+"),
                knows_breakpoint_stops: offers("swbreak+"),
            });
            return Some(format!("PacketSize={LONGEST_PACKET:x};{OUR_FEATURES}").into());
        }
        let Some(debugger) = &self.clients.debugger else {
            return Some(if packet == "?" { "W00" } else { UNSUPPORTED }.into());
        };
        let Some(stop_reply) = debugger.stop_reply() else { return Some(FAILED.into()) };
        let Some((kind, rest)) = packet.split_at_checked(1) else { return Some(UNSUPPORTED.into()) };
        let process = debugger.process;
        let thread = debugger.selected;
        let reply = match kind {
            "?" => Some(stop_reply.to_owned()),
            "q" => return Some(self.answer_query(rest).unwrap_or(FAILED.into())),
            "Q" => self.choose_signals(rest),
            "H" => self.select_thread(rest),
            "T" => self.own_thread(rest).map(|_| DONE.to_owned()),
            "g" => self.kernel.context_of(thread).map(|context| to_hex(&registers::read_all(&context))),
            "P" | "M" if !self.may_change_guest() => None,
            "P" => self.write_register(thread, rest),
            "m" => self.read_memory(process, rest),
            "M" => self.write_memory(process, rest),
            "Z" | "z" => self.change_breakpoint(process, kind == "Z", rest),
            "D" => {
                self.detach_debugger();
                Some(DONE.to_owned())
            }
            "v" if rest.starts_with("Kill;") => {
                self.clients.sent_signal = Some(SentSignal { thread, signal: Signal::KILL });
                self.detach_debugger();
                Some(DONE.to_owned())
            }
            "v" if rest == "Cont?" => Some("vCont;c;C;s;S".to_owned()),
            "v" if rest.starts_with("Cont;") => match self.resume(thread, rest.split(';').skip(1)) {
                Some(()) => return None,
                None => None,
            },
            _ => Some(UNSUPPORTED.to_owned()),
        };
        Some(reply.unwrap_or(FAILED.to_owned()).into())
    }

    /// The thread with this id, if the debugger's process has it.
    pub(super) fn own_thread(&self, id: &str) -> Option<Pid> {
        let process = self.clients.debugger.as_ref()?.process;
        thread_id(id).filter(|thread| self.kernel.threads_of(process).contains(thread))
    }

    fn select_thread(&mut self, request: &str) -> Option<String> {
        if let Some(id) = request.strip_prefix('g')
            && thread_id(id).is_some()
        {
            self.clients.debugger.as_mut()?.selected = self.own_thread(id)?;
        }
        Some(DONE.to_owned())
    }

    fn write_register(&mut self, thread: Pid, request: &str) -> Option<String> {
        let (register, value) = request.split_once('=')?;
        let before = self.kernel.context_of(thread)?;
        let after = registers::written(&before, number(register)?, &from_hex(value.as_bytes())?)?;
        if registers::read_all(&after) != registers::read_all(&before) {
            self.kernel.set_context_for_debugger(thread, after);
        }
        Some(DONE.to_owned())
    }

    fn read_memory(&mut self, process: Pid, request: &str) -> Option<String> {
        let (start, length) = extent(request)?;
        let bytes = self.kernel.with_memory_of(process, |memory| memory.inspect(Addr(start), length))?;
        if bytes.is_empty() { None } else { Some(to_hex(&bytes)) }
    }

    fn write_memory(&mut self, process: Pid, request: &str) -> Option<String> {
        let (place, value) = request.split_once(':')?;
        let (start, _) = extent(place)?;
        self.kernel.write_for_debugger(process, Addr(start), &from_hex(value.as_bytes())?).ok()?;
        Some(DONE.to_owned())
    }

    fn choose_signals(&mut self, request: &str) -> Option<String> {
        let (name, numbers) = request.split_once(':').unwrap_or((request, ""));
        // gdb's lists also have signals that Linux lacks.
        let signals = numbers.split(';').filter_map(signal_in).collect();
        let choices = &mut self.clients.debugger.as_mut()?.signals;
        match name {
            "PassSignals" => choices.unreported = signals,
            "ProgramSignals" => choices.allowed = Some(signals),
            _ => return Some(UNSUPPORTED.to_owned()),
        }
        Some(DONE.to_owned())
    }

    fn change_breakpoint(&mut self, process: Pid, inserts: bool, request: &str) -> Option<String> {
        let (kind, place) = request.split_once(',')?;
        let (start, length) = place.split_once(',')?;
        let start = Addr(number(start)?);
        let watched = match kind {
            SOFTWARE_BREAKPOINT | HARDWARE_BREAKPOINT => None,
            WRITE_WATCHPOINT => Some(WatchedAccess::Write),
            READ_WATCHPOINT => Some(WatchedAccess::Read),
            ACCESS_WATCHPOINT => Some(WatchedAccess::Any),
            _ => return Some(UNSUPPORTED.to_owned()),
        };
        let length = number(length)?;
        self.kernel.with_memory_of(process, |memory| match watched {
            Some(access) if inserts => self.cpu.set_watchpoint(memory, Watchpoint { start, length, access }),
            None if inserts => self.cpu.set_breakpoint(memory, start),
            Some(access) => self.cpu.remove_watchpoint(Watchpoint { start, length, access }),
            None => self.cpu.remove_breakpoint(start),
        });
        Some(DONE.to_owned())
    }

    /// Each action is a letter, perhaps a signal, and perhaps `:` and the thread that it is for.
    fn resume<'a>(&mut self, selected: Pid, actions: impl Iterator<Item = &'a str>) -> Option<()> {
        let mut resumption = Resumption { only: Some(Vec::new()), ..Resumption::default() };
        let mut sent_signal = None;
        for action in actions {
            let (command, id) = action.split_once(':').unwrap_or((action, "-1"));
            let named = thread_id(id);
            match (named, &mut resumption.only) {
                (Some(thread), Some(threads)) => threads.push(thread),
                _ => resumption.only = None,
            }
            let thread = named.unwrap_or(selected);
            let (letter, signal) = command.split_at_checked(1)?;
            if letter.eq_ignore_ascii_case("s") {
                resumption.stepping = Some(thread);
            }
            if !signal.is_empty() {
                sent_signal = Some(SentSignal { thread, signal: signal_in(signal)? });
            }
        }
        self.resume_for_debugger(resumption, sent_signal);
        Some(())
    }
}
