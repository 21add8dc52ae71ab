//! Turns the CPU's exceptions into the signals that Linux sends for them, when a turn ends with one.

use crate::Kernel;
use crate::abi::{Access, Addr, Context, SigAction, SigInfo, SigSet, Signal};
use crate::memory::PageFault;
use crate::tasks::{ExitStatus, Life};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Page {
        address: Addr,
        access: Access,
        cause: PageFault,
    },
    /// Any other exception, by its vector number.
    Exception(u8),
}

/// What a handler finds in its context about the thread's last fault.
#[derive(Default)]
pub(super) struct TrapState {
    pub number: u64,
    pub error_code: u64,
    pub address: Addr,
}

impl Fault {
    // These are the CPU's vector numbers.
    const DIVIDE: u8 = 0;
    const DEBUG: u8 = 1;
    const BREAKPOINT: u8 = 3;
    const INVALID: u8 = 6;
    const PROTECTION: u8 = 13;
    const PAGE: u8 = 14;
    const X87: u8 = 16;
    const SIMD: u8 = 19;
    pub const INVALID_OPCODE: Self = Self::Exception(Self::INVALID);
    pub const X87_EXCEPTION: Self = Self::Exception(Self::X87);
    pub const SIMD_EXCEPTION: Self = Self::Exception(Self::SIMD);
    pub const GENERAL_PROTECTION: Self = Self::Exception(Self::PROTECTION);

    fn info(self, context: &Context) -> SigInfo {
        /// MXCSR's mask bits lie this far above its exception flags.
        const MXCSR_MASK_SHIFT: u32 = 7;
        let fpu = &context.fpu;
        let at_instruction = |signal, code| SigInfo::fault(signal, code, Addr(context.regs.rip));
        let general = SigInfo::new(Signal::SEGV, SigInfo::KERNEL);
        match self {
            // The CPU refuses a non-canonical address before it looks for a page.
            Self::Page { address, .. } if !is_canonical(address) => general,
            Self::Page { address, cause, .. } => match cause {
                PageFault::Unmapped => SigInfo::fault(Signal::SEGV, SigInfo::SEGV_MAPERR, address),
                PageFault::Forbidden => SigInfo::fault(Signal::SEGV, SigInfo::SEGV_ACCERR, address),
                PageFault::BeyondFile => SigInfo::fault(Signal::BUS, SigInfo::BUS_ADRERR, address),
                PageFault::OutOfMemory => SigInfo::new(Signal::KILL, SigInfo::KERNEL),
            },
            Self::Exception(Self::DIVIDE) => at_instruction(Signal::FPE, SigInfo::FPE_INTDIV),
            Self::Exception(Self::X87) => {
                let unmasked = fpu.status & !fpu.control;
                at_instruction(Signal::FPE, float_error_code(unmasked.into()))
            }
            Self::Exception(Self::SIMD) => {
                let unmasked = fpu.mxcsr & !(fpu.mxcsr >> MXCSR_MASK_SHIFT);
                at_instruction(Signal::FPE, float_error_code(unmasked))
            }
            Self::Exception(Self::DEBUG) => at_instruction(Signal::TRAP, SigInfo::TRAP_TRACE),
            Self::Exception(Self::BREAKPOINT) => SigInfo::new(Signal::TRAP, SigInfo::KERNEL),
            Self::Exception(Self::INVALID) => at_instruction(Signal::ILL, SigInfo::ILL_ILLOPN),
            Self::Exception(_) => general,
        }
    }

    pub(super) fn trap_state(self) -> TrapState {
        // These are the bits of a page fault's error code.
        const PRESENT: u64 = 1 << 0;
        const WRITE: u64 = 1 << 1;
        const USER_MODE: u64 = 1 << 2;
        const INSTRUCTION_FETCH: u64 = 1 << 4;
        match self {
            Self::Exception(vector) => TrapState { number: vector.into(), ..TrapState::default() },
            Self::Page { address, access, cause } => {
                let present = if cause == PageFault::Forbidden { PRESENT } else { 0 };
                let kind = match access {
                    Access::Read => 0,
                    Access::Write => WRITE,
                    Access::Execute => INSTRUCTION_FETCH,
                };
                TrapState { number: Self::PAGE.into(), error_code: present | USER_MODE | kind, address }
            }
        }
    }
}

/// Whether the bits above an address's 48 are copies of its highest.
fn is_canonical(address: Addr) -> bool {
    matches!(address.0 as i64 >> 47, 0 | -1)
}

/// The `si_code` for a set of unmasked exception flags, whose bits are the same for x87 and SSE.
fn float_error_code(unmasked: u32) -> i32 {
    const INVALID: u32 = 1 << 0;
    const DENORMAL: u32 = 1 << 1;
    const ZERO_DIVIDE: u32 = 1 << 2;
    const OVERFLOW: u32 = 1 << 3;
    const UNDERFLOW: u32 = 1 << 4;
    const INEXACT: u32 = 1 << 5;
    // Linux names the first of these that applies.
    let codes = [
        (INVALID, SigInfo::FPE_FLTINV),
        (ZERO_DIVIDE, SigInfo::FPE_FLTDIV),
        (OVERFLOW, SigInfo::FPE_FLTOVF),
        (DENORMAL | UNDERFLOW, SigInfo::FPE_FLTUND),
        (INEXACT, SigInfo::FPE_FLTRES),
    ];
    for (flags, code) in codes {
        if unmasked & flags != 0 {
            return code;
        }
    }
    SigInfo::FPE_FLTINV
}

impl Kernel {
    pub(crate) fn raise_fault(&mut self, fault: Fault) {
        let info = fault.info(&self.task().context);
        self.task_mut().signals.last_fault = Some(fault);
        self.force(info);
    }

    /// Sends the current thread a signal that it cannot block or ignore, since it cannot go on.
    pub(super) fn force(&mut self, info: SigInfo) {
        // A function that `call_before_exit` started returns by a fault, which leads back to the ending.
        if matches!(self.process().life, Life::Ending(_)) {
            return self.end_process(self.current, ExitStatus::Killed(info));
        }
        let signal = info.signal();
        let mask = self.task().signals.mask;
        let action = self.process().signals.actions[signal.index()];
        if mask.contains(signal) || action.handler == SigAction::IGNORE {
            self.drop_handler(signal);
            self.task_mut().signals.mask = mask & !SigSet::from(signal);
        }
        self.send_to_thread(self.current, info);
    }
}
