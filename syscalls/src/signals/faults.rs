//! CPU exceptions, as the signals that Linux turns them into.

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

impl Fault {
    const DIVIDE: u8 = 0;
    const DEBUG: u8 = 1;
    const BREAKPOINT: u8 = 3;
    const INVALID: u8 = 6;
    const PAGE: u8 = 14;
    const X87: u8 = 16;
    const SIMD: u8 = 19;
    pub const INVALID_OPCODE: Self = Self::Exception(Self::INVALID);
    pub const X87_EXCEPTION: Self = Self::Exception(Self::X87);
    pub const SIMD_EXCEPTION: Self = Self::Exception(Self::SIMD);
    pub const GENERAL_PROTECTION: Self = Self::Exception(13);

    fn info(self, context: &Context) -> SigInfo {
        let (instruction, fpu) = (Addr(context.regs.rip), &context.fpu);
        // Of the unmasked exceptions, Linux names the first of: invalid, zero divisor, overflow, underflow, inexact.
        let float_error = |unmasked: u32| {
            let codes = [(1, 7), (4, 3), (8, 4), (0x12, 5), (0x20, 6)];
            let code = codes.iter().find(|code| unmasked & code.0 != 0).map_or(7, |code| code.1);
            SigInfo::fault(Signal::FPE, code, instruction)
        };
        let general = SigInfo::new(Signal::SEGV, SigInfo::KERNEL);
        match self {
            Self::Page { address, cause, .. } => match cause {
                // The CPU refuses a non-canonical address before it looks for a page.
                _ if !matches!(address.0 as i64 >> 47, 0 | -1) => general,
                PageFault::Unmapped => SigInfo::fault(Signal::SEGV, 1, address),
                PageFault::Forbidden => SigInfo::fault(Signal::SEGV, 2, address),
                PageFault::BeyondFile => SigInfo::fault(Signal::BUS, 2, address),
                PageFault::OutOfMemory => SigInfo::new(Signal::KILL, SigInfo::KERNEL),
            },
            Self::Exception(Self::DIVIDE) => SigInfo::fault(Signal::FPE, 1, instruction),
            Self::Exception(Self::X87) => float_error((fpu.status & !fpu.control).into()),
            Self::Exception(Self::SIMD) => float_error(fpu.mxcsr & !(fpu.mxcsr >> 7)),
            Self::Exception(Self::DEBUG) => SigInfo::fault(Signal::TRAP, 2, instruction),
            Self::Exception(Self::BREAKPOINT) => SigInfo::new(Signal::TRAP, SigInfo::KERNEL),
            Self::Exception(Self::INVALID) => SigInfo::fault(Signal::ILL, 2, instruction),
            Self::Exception(_) => general,
        }
    }

    /// The trap number, error code and fault address that a handler finds in its context.
    pub(super) fn trap_state(self) -> (u64, u64, Addr) {
        let Self::Page { address, access, cause } = self else {
            return (if let Self::Exception(vector) = self { vector.into() } else { 0 }, 0, Addr::NULL);
        };
        let (present, user) = (u64::from(cause == PageFault::Forbidden), 4);
        let kind = match access {
            Access::Read => 0,
            Access::Write => 2,
            Access::Execute => 16,
        };
        (Self::PAGE.into(), present | user | kind, address)
    }
}

impl Kernel {
    pub(crate) fn raise_fault(&mut self, fault: Fault) {
        let info = fault.info(&self.task().context);
        self.task_mut().signals.last_fault = Some(fault);
        self.force(info);
    }

    /// Sends the current thread a signal that it cannot block or ignore, since it cannot go on.
    pub(super) fn force(&mut self, info: SigInfo) {
        // This is also how a function called before exit returns.
        if matches!(self.process().life, Life::Ending(_)) {
            return self.end_process(self.current, ExitStatus::Killed(info));
        }
        let (signal, mask) = (info.signal(), self.task().signals.mask);
        let action = &mut self.process_mut().signals.actions[signal.index()];
        if mask.contains(signal) || action.handler == SigAction::IGNORE {
            action.handler = SigAction::DEFAULT;
            self.task_mut().signals.mask = mask & !SigSet::from(signal);
        }
        self.send_to_thread(self.current, info);
    }
}
