//! Signals and the debugger. GDB's remote protocol numbers them in its own way, which `info signals` lists in order.

use emumassif_syscalls::{Pid, Signal};

use super::Attendant;

#[derive(Clone, Copy, PartialEq)]
pub struct SentSignal {
    pub thread: Pid,
    pub signal: Signal,
}

/// What the debugger wants of signals that have handlers.
#[derive(Default)]
pub struct SignalChoices {
    /// It does not want to hear of these.
    pub unreported: Vec<Signal>,
    /// Only these go to the program when it is not asked. With `None`, all do.
    pub allowed: Option<Vec<Signal>>,
    /// It has sent this one itself, so it knows of it.
    pub own: Option<SentSignal>,
}

impl SignalChoices {
    pub fn lets_through(&self, signal: Signal) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(&signal))
    }
}

const UNKNOWN: u8 = 143;
/// The real-time signals from 33 to 63 have consecutive numbers from here.
const REAL_TIME_33: i32 = 45;
const REAL_TIME_32: u8 = 77;
const REAL_TIME_64: u8 = 78;

#[rustfmt::skip]
const NUMBERS: &[(Signal, u8)] = &[
    (Signal::HUP, 1), (Signal::INT, 2), (Signal::QUIT, 3), (Signal::ILL, 4), (Signal::TRAP, 5), (Signal::ABRT, 6),
    (Signal::FPE, 8), (Signal::KILL, 9), (Signal::BUS, 10), (Signal::SEGV, 11), (Signal::SYS, 12),
    (Signal::PIPE, 13), (Signal::ALRM, 14), (Signal::TERM, 15), (Signal::URG, 16), (Signal::STOP, 17),
    (Signal::TSTP, 18), (Signal::CONT, 19), (Signal::CHLD, 20), (Signal::TTIN, 21), (Signal::TTOU, 22),
    (Signal::IO, 23), (Signal::XCPU, 24), (Signal::XFSZ, 25), (Signal::VTALRM, 26), (Signal::PROF, 27),
    (Signal::WINCH, 28), (Signal::USR1, 30), (Signal::USR2, 31), (Signal::PWR, 32),
    (Signal::RTMIN, REAL_TIME_32), (Signal::RTMAX, REAL_TIME_64),
];

pub fn number_for_gdb(signal: Signal) -> u8 {
    match NUMBERS.iter().find(|(known, _)| *known == signal) {
        Some(&(_, number)) => number,
        None if signal.is_real_time() => {
            (REAL_TIME_33 + signal.number() - (Signal::RTMIN.number() + 1)) as u8
        }
        None => UNKNOWN,
    }
}

pub fn from_gdb(number: u8) -> Option<Signal> {
    Signal::all().find(|&signal| number_for_gdb(signal) == number)
}

impl Attendant<'_> {
    /// Lets a debugger look at a thread that is about to enter a handler, and decide whether it does.
    pub(in crate::session) fn show_signal(&mut self, signal: Signal) {
        let (thread, process) = self.kernel.current_ids();
        if !self.is_to_be_handled(SentSignal { thread, signal }, process) && self.may_change_guest() {
            return self.kernel.drop_held_signal();
        }
        self.kernel.pass_held_signal();
        // As on Linux, entering the handler is a step of its own.
        if let Some(resumption) = self.resumption_of(process) {
            resumption.has_stepped |= resumption.stepping == Some(thread);
        }
    }

    fn is_to_be_handled(&mut self, held: SentSignal, process: Pid) -> bool {
        let is_resumed = self.resumption_of(process).is_some_and(|resumed| resumed.includes(held.thread));
        let Some(choices) = self.clients.debugger.as_mut().map(|debugger| &mut debugger.signals) else {
            return true;
        };
        if choices.own.take_if(|own| *own == held).is_some() || choices.unreported.contains(&held.signal) {
            return true;
        }
        if !is_resumed {
            return choices.lets_through(held.signal);
        }
        self.halt(held.thread, held.signal, "");
        self.serve(None);
        self.clients.sent_signal.take_if(|sent| *sent == held).is_some() || self.clients.debugger.is_none()
    }
}
