//! The frame that Linux pushes for a handler, and `rt_sigreturn`, which pops it.

use std::mem::offset_of;

use crate::abi::{
    ActionFlags, Addr, AltStack, Context, Errno, FpuState, Ptr, Registers, SigAction, SigInfo, SigSet,
    Signal, XsaveArea, guest_struct,
};
use crate::{Kernel, Sys};

const RED_ZONE: u64 = 128;
/// The flags that a handler may change: the arithmetic ones, TF, DF, RF and AC.
const USER_FLAGS: u64 = 0x50dd5;
/// TF, DF and RF, which a handler starts without.
const CLEARED_ON_ENTRY: u64 = 0x10500;

guest_struct! {
    /// `ucontext_t`, with its `sigcontext` inline.
    struct UserContext {
        flags: u64,
        link: Addr,
        alt_stack: AltStack,
        registers: [u64; 17],
        rflags: u64,
        /// cs, gs, fs and ss.
        segments: [u16; 4],
        error_code: u64,
        trap_number: u64,
        old_mask: SigSet,
        fault_address: Addr,
        fpu: Addr,
        reserved: [u64; 8],
        mask: SigSet,
    }

    struct SavedVectors {
        area: XsaveArea,
        end_marker: u64,
    }

    struct Frame {
        return_address: Addr,
        context: UserContext,
        info: SigInfo,
    }
}

/// Linux's marks of an `xsave` area, in the `fxsave` area's spare bytes and after the end.
const START_MARKER: u32 = 0x4650_5853;
const END_MARKER: u32 = 0x4650_5845;
const DESCRIPTION: usize = 6;

impl SavedVectors {
    fn of(context: &Context) -> Self {
        const SIZE: u64 = size_of::<XsaveArea>() as u64;
        let Context { fpu: mut legacy, ymm_upper, .. } = *context;
        let description = [u64::from(START_MARKER) | (SIZE + 4) << 32, XsaveArea::ALL_PARTS, SIZE];
        legacy.reserved[DESCRIPTION..][..3].copy_from_slice(&description);
        let area = XsaveArea { legacy, ymm_upper, present: XsaveArea::ALL_PARTS, ..XsaveArea::default() };
        Self { area, end_marker: END_MARKER.into() }
    }
}

/// The registers in the order that `sigcontext` has them.
fn in_frame_order(r: &mut Registers) -> [&mut u64; 17] {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, rip } = r;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip]
}

impl Kernel {
    pub(super) fn enter_handler(&mut self, info: SigInfo, action: SigAction) {
        let signal = info.signal();
        self.interrupt_call(action.has(ActionFlags::RESTART));
        if action.has(ActionFlags::RESETHAND) {
            self.process_mut().signals.actions[signal.index()].handler = SigAction::DEFAULT;
        }
        if self.push_frame(info, action).is_err() {
            // Usually the stack has overflowed. A handler for that must not be tried again.
            if signal == Signal::SEGV {
                self.process_mut().signals.actions[signal.index()].handler = SigAction::DEFAULT;
            }
            return self.force(SigInfo::new(Signal::SEGV, SigInfo::KERNEL));
        }
        let own = if action.has(ActionFlags::NODEFER) { SigSet::EMPTY } else { signal.into() };
        self.set_mask(self.task().signals.mask | action.mask | own);
    }

    fn push_frame(&mut self, info: SigInfo, action: SigAction) -> Result<(), Errno> {
        let task = self.task_mut();
        let (mut interrupted, alt_stack) = (task.context, task.signals.alt_stack);
        let mask = task.signals.saved_mask.take().unwrap_or(task.signals.mask);
        let (trap_number, error_code, fault_address) =
            task.signals.last_fault.map(|fault| fault.trap_state()).unwrap_or_default();

        let stack_pointer = Addr(interrupted.regs.rsp);
        let switches =
            action.has(ActionFlags::ONSTACK) && alt_stack.size > 0 && !alt_stack.holds(stack_pointer);
        let top = if switches { alt_stack.base + alt_stack.size } else { stack_pointer - RED_ZONE };
        let fpu = Addr((top - size_of::<SavedVectors>() as u64).0 & !63);
        let start = Addr((fpu - size_of::<Frame>() as u64).0 & !15) - 8;
        let overflows = (switches || alt_stack.holds(stack_pointer)) && !alt_stack.holds(start);
        if overflows || !action.has(ActionFlags::RESTORER) {
            return Err(Errno::EFAULT);
        }
        let context = UserContext {
            // There is an `xsave` area; the stack segment is saved, and restored as it is.
            flags: 7,
            alt_stack: alt_stack.seen_from(stack_pointer),
            registers: in_frame_order(&mut interrupted.regs).map(|register| *register),
            rflags: interrupted.rflags,
            segments: [0x33, 0, 0, 0x2b],
            error_code,
            trap_number,
            old_mask: mask,
            fault_address,
            fpu,
            mask,
            ..UserContext::default()
        };
        self.memory.write(fpu.into(), SavedVectors::of(&interrupted))?;
        self.memory.write(start.into(), Frame { return_address: action.restorer, context, info })?;

        let task = self.task_mut();
        if alt_stack.flags & AltStack::AUTODISARM != 0 {
            task.signals.alt_stack = AltStack::default();
        }
        let regs = Registers {
            rip: action.handler.0,
            rsp: start.0,
            rax: 0,
            rdi: info.number as u64,
            rsi: (start + offset_of!(Frame, info) as u64).0,
            rdx: (start + offset_of!(Frame, context) as u64).0,
            ..interrupted.regs
        };
        let rflags = interrupted.rflags & !CLEARED_ON_ENTRY;
        task.context =
            Context { regs, rflags, fpu: FpuState::initial(), ymm_upper: Default::default(), ..interrupted };
        Ok(())
    }

    fn pop_frame(&mut self) -> Result<(), Errno> {
        // The handler's `ret` has taken the return address.
        let saved: UserContext = self.memory.read(Addr(self.task().context.regs.rsp).into())?;
        let fpu = self.memory.read_optional(Ptr::from(saved.fpu))?.unwrap_or_else(FpuState::initial);
        let is_extended = fpu.reserved[DESCRIPTION] as u32 == START_MARKER;
        let whole: Option<SavedVectors> =
            is_extended.then(|| self.memory.read(saved.fpu.into())).transpose()?;
        let has_upper =
            |whole: &SavedVectors| whole.end_marker as u32 == END_MARKER && whole.area.present & 4 != 0;
        let context = &mut self.task_mut().context;
        context.ymm_upper = whole.filter(has_upper).map(|whole| whole.area.ymm_upper).unwrap_or_default();
        for (register, value) in in_frame_order(&mut context.regs).into_iter().zip(saved.registers) {
            *register = value;
        }
        (context.rflags, context.fpu) = (context.rflags & !USER_FLAGS | saved.rflags & USER_FLAGS, fpu);
        // As in Linux, an alternate stack that cannot be restored is no error.
        let _ = self.set_alt_stack(saved.alt_stack);
        self.set_mask(saved.mask);
        Ok(())
    }
}

/// Its "result" is whatever RAX held when the signal came.
pub fn rt_sigreturn(k: &mut Kernel) -> Sys<u64> {
    if k.pop_frame().is_err() {
        k.force(SigInfo::new(Signal::SEGV, SigInfo::KERNEL));
    }
    Ok(k.task().context.regs.rax)
}
