//! Signals sent to the profiler, which are meant for the guest.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::OFlags;
use rustix::process::{Resource, Rlimit};

use crate::abi::{SigSet, Signal};

/// Sets of guest signals that have arrived and not been taken.
static ARRIVED: AtomicU64 = AtomicU64::new(0);
static FROM_TERMINAL: AtomicU64 = AtomicU64::new(0);
/// A pipe that the handler writes to, so that a signal just before a wait still ends it.
static DOORBELL: OnceLock<(OwnedFd, OwnedFd)> = OnceLock::new();

const NUMBERS: &[(Signal, i32)] = &[
    (Signal::HUP, libc::SIGHUP),
    (Signal::INT, libc::SIGINT),
    (Signal::QUIT, libc::SIGQUIT),
    (Signal::ILL, libc::SIGILL),
    (Signal::TRAP, libc::SIGTRAP),
    (Signal::ABRT, libc::SIGABRT),
    (Signal::BUS, libc::SIGBUS),
    (Signal::FPE, libc::SIGFPE),
    (Signal::KILL, libc::SIGKILL),
    (Signal::USR1, libc::SIGUSR1),
    (Signal::SEGV, libc::SIGSEGV),
    (Signal::USR2, libc::SIGUSR2),
    (Signal::PIPE, libc::SIGPIPE),
    (Signal::ALRM, libc::SIGALRM),
    (Signal::TERM, libc::SIGTERM),
    (Signal::CHLD, libc::SIGCHLD),
    (Signal::CONT, libc::SIGCONT),
    (Signal::TSTP, libc::SIGTSTP),
    (Signal::TTIN, libc::SIGTTIN),
    (Signal::TTOU, libc::SIGTTOU),
    (Signal::URG, libc::SIGURG),
    (Signal::XCPU, libc::SIGXCPU),
    (Signal::XFSZ, libc::SIGXFSZ),
    (Signal::VTALRM, libc::SIGVTALRM),
    (Signal::PROF, libc::SIGPROF),
    (Signal::WINCH, libc::SIGWINCH),
    (Signal::IO, libc::SIGIO),
    (Signal::SYS, libc::SIGSYS),
    #[cfg(target_os = "linux")]
    (Signal::STKFLT, libc::SIGSTKFLT),
    #[cfg(target_os = "linux")]
    (Signal::PWR, libc::SIGPWR),
];

fn host_number(signal: Signal) -> Option<i32> {
    // Real-time signals have the same numbers on every Linux that we run on. The first two are libc's.
    let real_time = cfg!(target_os = "linux") && signal.number() >= 34;
    let named = NUMBERS.iter().find(|pair| pair.0 == signal).map(|pair| pair.1);
    named.or(real_time.then(|| signal.number()))
}

extern "C" fn on_signal(number: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(signal) = Signal::all().find(|&signal| host_number(signal) == Some(number)) else { return };
    // SAFETY: the host passes a valid `siginfo_t`, and `getpid` is async-signal-safe.
    let (from_kernel, from_self) = unsafe { ((*info).si_code > 0, (*info).si_pid() == libc::getpid()) };
    if SigSet::FAULTS.contains(signal) && from_kernel {
        // The profiler's own crash: let the instruction fault again, fatally.
        return set_action(number, libc::SIG_DFL);
    }
    // The host raises these for a failed write, and the guest's kernel raises its own.
    if from_self && matches!(signal, Signal::PIPE | Signal::XFSZ) {
        return;
    }
    let bit = SigSet::from(signal).0;
    if from_kernel {
        FROM_TERMINAL.fetch_or(bit, Relaxed);
    }
    ARRIVED.fetch_or(bit, Relaxed);
    if let Some((_, ring)) = DOORBELL.get() {
        let _ = rustix::io::write(ring, &[0]);
    }
}

fn set_action(number: i32, handler: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and our handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(number, &action, std::ptr::null_mut());
    }
}

fn is_ignored(number: i32) -> bool {
    // SAFETY: this only reads the action, into a struct for which all zeros is valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Starts collecting signals. Returns those that we were started ignoring, as under `nohup`.
pub fn catch_signals() -> SigSet {
    if let Ok(ends) = std::io::pipe() {
        let ends = (OwnedFd::from(ends.0), OwnedFd::from(ends.1));
        if [&ends.0, &ends.1].iter().all(|end| rustix::fs::fcntl_setfl(end, OFlags::NONBLOCK).is_ok()) {
            let _ = DOORBELL.set(ends);
        }
    }
    let mut ignored = SigSet::EMPTY;
    // Terminal access from the background should stop the whole profiler, as it would the program.
    let left_alone = SigSet::of(&[Signal::KILL, Signal::TTIN, Signal::TTOU]);
    for signal in Signal::all().filter(|&signal| !left_alone.contains(signal)) {
        let Some(number) = host_number(signal) else { continue };
        // Rust's runtime has already ignored SIGPIPE, whatever we were started with.
        if signal != Signal::PIPE && is_ignored(number) {
            ignored = ignored | signal.into();
        }
        set_action(number, on_signal as *const () as libc::sighandler_t);
    }
    ignored
}

pub(super) fn doorbell() -> Option<&'static OwnedFd> {
    DOORBELL.get().map(|ends| &ends.0)
}

pub fn signal_arrived() -> bool {
    ARRIVED.load(Relaxed) != 0
}

/// The signals that arrived since the last call, and those among them that a terminal sent.
pub fn take_signals() -> (SigSet, SigSet) {
    while doorbell().is_some_and(|bell| rustix::io::read(bell, &mut [0; 64]).is_ok_and(|count| count > 0)) {}
    (SigSet(ARRIVED.swap(0, Relaxed)), SigSet(FROM_TERMINAL.swap(0, Relaxed)))
}

/// Stops the profiler until it gets SIGCONT, so that the user's shell takes the terminal back.
pub fn stop_self() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
}

/// Ends the profiler as `signal` ended the guest.
pub fn die_by(signal: Signal) -> ! {
    // A core of the profiler would tell nothing about the guest.
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    if let Some(number) = host_number(signal) {
        set_action(number, libc::SIG_DFL);
        // SAFETY: the set is initialised before use, and the rest takes no pointers.
        unsafe {
            let mut none: libc::sigset_t = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            libc::raise(number);
        }
    }
    std::process::exit(128 + signal.number())
}
