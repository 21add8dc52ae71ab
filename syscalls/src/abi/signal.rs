//! Signals' numbers, sets, actions and `siginfo_t`, as the guest passes them to syscalls and gets them back.

use std::fmt;
use std::ops::{BitAnd, BitOr, Not};

use super::{Addr, Errno, Pid};

/// A signal number from 1 to 64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident = $number:literal,)*) => {
        impl Signal {
            $(pub const $name: Self = Self($number);)*
            const NAMES: &[(Self, &str)] = &[$((Self::$name, stringify!($name))),*];
        }
    };
}

signals! {
    HUP = 1, INT = 2, QUIT = 3, ILL = 4, TRAP = 5, ABRT = 6, BUS = 7, FPE = 8, KILL = 9, USR1 = 10,
    SEGV = 11, USR2 = 12, PIPE = 13, ALRM = 14, TERM = 15, STKFLT = 16, CHLD = 17, CONT = 18, STOP = 19,
    TSTP = 20, TTIN = 21, TTOU = 22, URG = 23, XCPU = 24, XFSZ = 25, VTALRM = 26, PROF = 27, WINCH = 28,
    IO = 29, PWR = 30, SYS = 31,
}

impl Signal {
    pub const COUNT: usize = Self::RTMAX.0 as usize;
    /// The kernel's first real-time signal. libc keeps the first few for itself, so its `SIGRTMIN` is higher.
    pub const RTMIN: Self = Self(32);
    pub const RTMAX: Self = Self(64);

    pub fn new(number: i32) -> Result<Self, Errno> {
        if (1..=Self::RTMAX.number()).contains(&number) { Ok(Self(number as u8)) } else { Err(Errno::EINVAL) }
    }

    /// For the calls in which 0 stands for no signal.
    pub fn new_or_none(number: i32) -> Result<Option<Self>, Errno> {
        if number == 0 { Ok(None) } else { Self::new(number).map(Some) }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (1..=Self::RTMAX.0).map(Self)
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    pub fn index(self) -> usize {
        usize::from(self.0) - 1
    }

    /// Real-time signals queue; the others are pending at most once.
    pub fn is_real_time(self) -> bool {
        self >= Self::RTMIN
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(signal, _)| signal == self) {
            Some((_, name)) => write!(out, "SIG{name}"),
            None => write!(out, "SIGRT{}", self.0 - Self::RTMIN.0),
        }
    }
}

super::guest_struct! {
    #[derive(PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub struct SigSet(pub u64);

    pub struct SigAction {
        pub handler: Addr,
        pub flags: u64,
        pub restorer: Addr,
        pub mask: SigSet,
    }

    /// `stack_t`.
    pub struct AltStack {
        pub base: Addr,
        pub flags: u32,
        pub padding: u32,
        pub size: u64,
    }

    /// `siginfo_t`. What `fields` hold depends on the signal and the code.
    pub struct SigInfo {
        pub number: i32,
        pub errno: i32,
        pub code: i32,
        pub padding: i32,
        pub fields: [u64; 14],
    }
}

impl SigSet {
    pub const EMPTY: Self = Self(0);
    pub const UNBLOCKABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);
    pub const STOPPING: Self = Self::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    pub const IGNORED_BY_DEFAULT: Self = Self::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);
    pub const FAULTS: Self = Self::of(&[Signal::ILL, Signal::TRAP, Signal::BUS, Signal::FPE, Signal::SEGV]);

    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << (first.0 - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: Signal) -> bool {
        self.0 >> signal.index() & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn lowest(self) -> Option<Signal> {
        if self.is_empty() { None } else { Some(Signal(self.0.trailing_zeros() as u8 + 1)) }
    }

    /// Its signals, from the lowest number up.
    pub fn signals(self) -> impl Iterator<Item = Signal> {
        Signal::all().filter(move |&signal| self.contains(signal))
    }
}

impl From<Signal> for SigSet {
    fn from(signal: Signal) -> Self {
        Self(1 << signal.index())
    }
}

impl FromIterator<Signal> for SigSet {
    fn from_iter<I: IntoIterator<Item = Signal>>(signals: I) -> Self {
        signals.into_iter().fold(Self::EMPTY, |set, signal| set | signal.into())
    }
}

impl BitOr for SigSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SigSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SigSet {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct ActionFlags: u64 {
        const NOCLDSTOP = 0x1;
        const NOCLDWAIT = 0x2;
        const SIGINFO = 0x4;
        const RESTORER = 0x0400_0000;
        const ONSTACK = 0x0800_0000;
        const RESTART = 0x1000_0000;
        const NODEFER = 0x4000_0000;
        const RESETHAND = 0x8000_0000;
    }
}

impl SigAction {
    pub const DEFAULT: Addr = Addr(0);
    pub const IGNORE: Addr = Addr(1);

    pub fn has(&self, flag: ActionFlags) -> bool {
        self.flags & flag.bits() != 0
    }

    pub fn is_handler(&self) -> bool {
        self.handler > Self::IGNORE
    }
}

impl AltStack {
    pub const ONSTACK: u32 = 1;
    pub const DISABLE: u32 = 2;
    pub const AUTODISARM: u32 = 1 << 31;

    pub fn holds(&self, stack_pointer: Addr) -> bool {
        stack_pointer > self.base && stack_pointer - self.base <= self.size
    }

    /// As `sigaltstack` reports it to a thread whose stack is at `stack_pointer`.
    pub fn seen_from(&self, stack_pointer: Addr) -> Self {
        let state = match self.size {
            0 => Self::DISABLE,
            _ if self.holds(stack_pointer) => Self::ONSTACK,
            _ => 0,
        };
        Self { flags: state | self.flags & Self::AUTODISARM, ..*self }
    }
}

impl SigInfo {
    // These are the `SI_*` codes, which say who sent a signal.
    pub const USER: i32 = 0;
    pub const TIMER: i32 = -2;
    pub const TKILL: i32 = -6;
    pub const KERNEL: i32 = 0x80;

    // These codes say why a fault happened. Each has its meaning only with the signal that it is named for.
    pub const ILL_ILLOPN: i32 = 2;
    pub const TRAP_TRACE: i32 = 2;
    pub const BUS_ADRERR: i32 = 2;
    pub const FPE_INTDIV: i32 = 1;
    pub const FPE_FLTDIV: i32 = 3;
    pub const FPE_FLTOVF: i32 = 4;
    pub const FPE_FLTUND: i32 = 5;
    pub const FPE_FLTRES: i32 = 6;
    pub const FPE_FLTINV: i32 = 7;
    pub const SEGV_MAPERR: i32 = 1;
    pub const SEGV_ACCERR: i32 = 2;

    // These codes say what became of a child.
    pub const CLD_EXITED: i32 = 1;
    pub const CLD_KILLED: i32 = 2;
    pub const CLD_STOPPED: i32 = 5;
    pub const CLD_CONTINUED: i32 = 6;

    pub fn new(signal: Signal, code: i32) -> Self {
        Self { number: signal.number(), code, ..Self::default() }
    }

    pub fn from_process(signal: Signal, code: i32, pid: Pid, uid: u32) -> Self {
        Self::new(signal, code).with(0, u64::from(uid) << 32 | u64::from(pid.0 as u32))
    }

    /// Adds a child's `si_status` to the result of [`Self::from_process`].
    pub fn with_status(self, status: i32) -> Self {
        self.with(1, status as u64)
    }

    pub fn fault(signal: Signal, code: i32, address: Addr) -> Self {
        Self::new(signal, code).with(0, address.0)
    }

    pub fn with(mut self, field: usize, value: u64) -> Self {
        self.fields[field] = value;
        self
    }

    /// Whether the CPU raised it, as opposed to somebody's sending it.
    pub fn is_fault(&self) -> bool {
        self.code > 0 && SigSet::FAULTS.contains(self.signal())
    }

    pub fn signal(&self) -> Signal {
        Signal(self.number.clamp(1, Signal::RTMAX.number()) as u8)
    }
}
