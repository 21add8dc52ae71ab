//! GDB's remote protocol numbers signals in its own way, which `info signals` lists in order.

use emumassif_syscalls::{Pid, Signal};

#[derive(Clone, Copy)]
pub struct SentSignal {
    pub thread: Pid,
    pub signal: Signal,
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
