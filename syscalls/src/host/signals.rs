//! Signals sent to the profiler, which are meant for the guest. A handler collects them for the scheduler.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::OFlags;
use rustix::process::{Resource, Rlimit};

use super::{interruption, lost_pages, tape};
use crate::abi::{SigSet, Signal};

const ENDINGS: &[Signal] = &[Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// Sets of guest signals that have arrived and not been taken.
static ARRIVED: AtomicU64 = AtomicU64::new(0);
static FROM_TERMINAL: AtomicU64 = AtomicU64::new(0);
/// The signals that we were started ignoring.
static IGNORED: AtomicU64 = AtomicU64::new(0);
/// A pipe that the handler writes to, so that a signal just before a wait still ends it.
static DOORBELL: OnceLock<Doorbell> = OnceLock::new();

struct Doorbell {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Doorbell {
    fn new() -> std::io::Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        Ok(Self { reader: reader.into(), writer: writer.into() })
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.writer, &[0]);
    }

    fn silence(&self) {
        while let Ok(1..) = rustix::io::read(&self.reader, &mut [0; 64]) {}
    }
}

/// Each of the guest's named signals, with the host's number for it.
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
    if cfg!(target_os = "linux") && signal.number() >= Signal::RTMIN.number() + 2 {
        return Some(signal.number());
    }
    NUMBERS.iter().find(|(guest, _)| *guest == signal).map(|&(_, host)| host)
}

extern "C" fn on_signal(number: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(signal) = Signal::all().find(|&signal| host_number(signal) == Some(number)) else { return };
    // SAFETY: the host passes a valid `siginfo_t`.
    let from_kernel = unsafe { (*info).si_code > 0 };
    // SAFETY: the host passes a valid `siginfo_t`, and `getpid` is async-signal-safe.
    let from_self = unsafe { (*info).si_pid() == libc::getpid() };
    // SAFETY: the host passes a valid `siginfo_t`, which for a fault has its address.
    if signal == Signal::BUS && from_kernel && lost_pages::on_bus_error(unsafe { (*info).si_addr() }) {
        return;
    }
    if SigSet::FAULTS.contains(signal) && from_kernel {
        // The profiler itself has crashed. Without a handler the instruction faults again, fatally.
        return set_action(number, libc::SIG_DFL);
    }
    // The host raises these for a failed write, and the guest's kernel raises its own.
    if from_self && matches!(signal, Signal::PIPE | Signal::XFSZ) {
        return;
    }
    // The guest's children are emulated, so a child on the host is the profiler's own.
    if from_kernel && signal == Signal::CHLD {
        return;
    }
    if ENDINGS.contains(&signal) && !SigSet(IGNORED.load(Relaxed)).contains(signal) {
        interruption::note_request(signal);
    }
    let bit = SigSet::from(signal).0;
    if from_kernel {
        FROM_TERMINAL.fetch_or(bit, Relaxed);
    }
    ARRIVED.fetch_or(bit, Relaxed);
    if let Some(doorbell) = DOORBELL.get() {
        doorbell.ring();
    }
}

fn set_action(number: i32, handler: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and our handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        // The engine's way out of a SIGBUS needs a full stack, and does not return to unblock the signal.
        let manner = if number == libc::SIGBUS { libc::SA_NODEFER } else { libc::SA_ONSTACK };
        action.sa_flags = libc::SA_SIGINFO | manner;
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
    tape::ask("ignored signals", || {
        if let Ok(doorbell) = Doorbell::new() {
            let _ = DOORBELL.set(doorbell);
        }
        let mut ignored = SigSet::EMPTY;
        // Terminal access from the background should stop the whole profiler, as it would the program.
        let left_alone = SigSet::of(&[Signal::KILL, Signal::TTIN, Signal::TTOU]);
        for signal in (!left_alone).signals() {
            let Some(number) = host_number(signal) else { continue };
            // Rust's runtime has already ignored SIGPIPE, whatever we were started with.
            if signal != Signal::PIPE && is_ignored(number) {
                ignored = ignored | signal.into();
            }
            set_action(number, on_signal as *const () as libc::sighandler_t);
        }
        IGNORED.store(ignored.0, Relaxed);
        unblock_bus_errors();
        ignored
    })
}

/// If we were started with SIGBUS blocked, a lost page would end the profiler without calling the handler.
fn unblock_bus_errors() {
    // SAFETY: the set is initialised before use.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGBUS);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}

pub(super) fn doorbell() -> Option<&'static OwnedFd> {
    DOORBELL.get().map(|doorbell| &doorbell.reader)
}

pub(super) fn is_signal_waiting() -> bool {
    ARRIVED.load(Relaxed) != 0
}

#[inline]
pub fn signal_arrived() -> bool {
    tape::news("signal", || is_signal_waiting().then_some(())).is_some()
}

/// Collects only the signals with which users end a program, for a process that has no guest of its own.
pub fn catch_endings() {
    for number in ENDINGS.iter().copied().filter_map(host_number).filter(|&number| !is_ignored(number)) {
        set_action(number, on_signal as *const () as libc::sighandler_t);
    }
}

/// One of those signals, if it has arrived and not been taken.
pub fn ending_signal() -> Option<Signal> {
    SigSet(ARRIVED.load(Relaxed) & SigSet::of(ENDINGS).0).lowest()
}

pub fn is_asked_to_end() -> bool {
    ending_signal().is_some()
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ArrivedSignals {
    pub all: SigSet,
    /// Those among them that a terminal sent.
    pub from_terminal: SigSet,
}

/// The signals that arrived since the last call.
pub fn take_signals() -> ArrivedSignals {
    tape::ask("signals", || {
        if let Some(doorbell) = DOORBELL.get() {
            doorbell.silence();
        }
        let all = SigSet(ARRIVED.swap(0, Relaxed));
        let from_terminal = SigSet(FROM_TERMINAL.swap(0, Relaxed));
        ArrivedSignals { all, from_terminal }
    })
}

/// Stops the profiler until it gets SIGCONT, so that the user's shell takes the terminal back.
pub fn stop_self() {
    tape::ask("stop", || {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
    })
}

/// Passes a signal on to a child of the profiler's own.
pub fn signal_child(child: &std::process::Child, signal: Signal) {
    if let Some(signal) = host_number(signal).and_then(rustix::process::Signal::from_named_raw) {
        // It fails only if the child has ended.
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(child), signal);
    }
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
