//! The frame that Linux pushes for a handler, and `rt_sigreturn`, which pops it.

use std::mem::offset_of;

use super::faults::{Fault, TrapState};
use crate::abi::{
    ActionFlags, Addr, AltStack, Context, Errno, FpuState, Ptr, RED_ZONE, Registers, STACK_ALIGNMENT,
    SigAction, SigInfo, SigSet, Signal, XsaveArea, guest_struct,
};
use crate::{Kernel, Sys};

// These are bits of RFLAGS. The arithmetic flags are CF, PF, AF, ZF, SF and OF.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const TRAP_FLAG: u64 = 1 << 8;
const DIRECTION_FLAG: u64 = 1 << 10;
const RESUME_FLAG: u64 = 1 << 16;
const ALIGNMENT_CHECK_FLAG: u64 = 1 << 18;
/// The flags that a handler starts without.
const CLEARED_ON_ENTRY: u64 = TRAP_FLAG | DIRECTION_FLAG | RESUME_FLAG;
/// The flags that a handler may change in the interrupted context.
const USER_FLAGS: u64 = ARITHMETIC_FLAGS | CLEARED_ON_ENTRY | ALIGNMENT_CHECK_FLAG;

// These `uc_flags` say that there is an `xsave` area, and that SS is saved and then restored as it is.
const UC_FP_XSTATE: u64 = 1;
const UC_SIGCONTEXT_SS: u64 = 2;
const UC_STRICT_RESTORE_SS: u64 = 4;

// These are the selectors of a 64-bit program's code and stack segments.
const USER_CS: u16 = 0x33;
const USER_SS: u16 = 0x2b;

const XSAVE_ALIGNMENT: u64 = 64;

guest_struct! {
    /// `ucontext_t`, with its `sigcontext` inline.
    struct UserContext {
        flags: u64,
        link: Addr,
        alt_stack: AltStack,
        registers: [u64; 17],
        rflags: u64,
        cs: u16,
        gs: u16,
        fs: u16,
        ss: u16,
        error_code: u64,
        trap_number: u64,
        old_mask: SigSet,
        fault_address: Addr,
        fpu: Addr,
        reserved: [u64; 8],
        mask: SigSet,
    }

    /// The floating-point and vector registers, which lie above the frame.
    struct SavedVectors {
        area: XsaveArea,
        end_marker: u64,
    }

    /// `rt_sigframe`.
    struct SignalFrame {
        return_address: Addr,
        context: UserContext,
        info: SigInfo,
    }
}

/// Linux's mark in the spare bytes of an `fxsave` area that the rest of an `xsave` area follows.
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
/// Linux's mark after the end of the `xsave` area.
const FP_XSTATE_MAGIC2: u32 = 0x4650_5845;
/// Where Linux's description of the area, `_fpx_sw_bytes`, starts among those spare words.
const DESCRIPTION: usize = 6;

impl SavedVectors {
    fn of(context: &Context) -> Self {
        const SIZE: u64 = size_of::<XsaveArea>() as u64;
        const SIZE_WITH_MARKER: u64 = SIZE + size_of_val(&FP_XSTATE_MAGIC2) as u64;
        let Context { fpu: mut legacy, ymm_upper, .. } = *context;
        let description = [u64::from(FP_XSTATE_MAGIC1) | SIZE_WITH_MARKER << 32, XsaveArea::ALL_PARTS, SIZE];
        legacy.reserved[DESCRIPTION..][..description.len()].copy_from_slice(&description);
        let area = XsaveArea { legacy, ymm_upper, present: XsaveArea::ALL_PARTS, ..XsaveArea::default() };
        Self { area, end_marker: FP_XSTATE_MAGIC2.into() }
    }
}

/// Where the two things that a handler finds on its stack go.
struct FramePlaces {
    frame: Addr,
    vectors: Addr,
}

impl FramePlaces {
    /// Fails if the frame would run off the end of the alternate stack.
    fn choose(stack_pointer: Addr, alt_stack: AltStack, action: SigAction) -> Result<Self, Errno> {
        let below = |top: Addr, size: usize, alignment: u64| Addr((top - size as u64).0 & !(alignment - 1));
        let is_on_alt_stack = alt_stack.holds(stack_pointer);
        let switches = action.has(ActionFlags::ONSTACK) && alt_stack.size > 0 && !is_on_alt_stack;
        let top = if switches { alt_stack.base + alt_stack.size } else { stack_pointer - RED_ZONE };
        let vectors = below(top, size_of::<SavedVectors>(), XSAVE_ALIGNMENT);
        // The handler starts as if it had been called, so one word below an aligned address.
        let frame = below(vectors, size_of::<SignalFrame>(), STACK_ALIGNMENT) - size_of::<Addr>() as u64;
        if (switches || is_on_alt_stack) && !alt_stack.holds(frame) {
            return Err(Errno::EFAULT);
        }
        Ok(Self { frame, vectors })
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
            self.drop_handler(signal);
        }
        if self.push_frame(info, action).is_err() {
            // Usually the stack has overflowed. A handler for that must not be tried again.
            if signal == Signal::SEGV {
                self.drop_handler(signal);
            }
            return self.force(SigInfo::new(Signal::SEGV, SigInfo::KERNEL));
        }
        let own = if action.has(ActionFlags::NODEFER) { SigSet::EMPTY } else { signal.into() };
        self.set_mask(self.task().signals.mask | action.mask | own);
    }

    fn push_frame(&mut self, info: SigInfo, action: SigAction) -> Result<(), Errno> {
        let task = self.task_mut();
        let mut interrupted = task.context;
        let alt_stack = task.signals.alt_stack;
        let mask = task.signals.saved_mask.take().unwrap_or(task.signals.mask);
        let trap = task.signals.last_fault.map_or_else(TrapState::default, Fault::trap_state);

        let stack_pointer = Addr(interrupted.regs.rsp);
        let FramePlaces { frame, vectors } = FramePlaces::choose(stack_pointer, alt_stack, action)?;
        if !action.has(ActionFlags::RESTORER) {
            return Err(Errno::EFAULT);
        }
        let context = UserContext {
            flags: UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS,
            alt_stack: alt_stack.seen_from(stack_pointer),
            registers: in_frame_order(&mut interrupted.regs).map(|register| *register),
            rflags: interrupted.rflags,
            cs: USER_CS,
            ss: USER_SS,
            error_code: trap.error_code,
            trap_number: trap.number,
            old_mask: mask,
            fault_address: trap.address,
            fpu: vectors,
            mask,
            ..UserContext::default()
        };
        self.memory.write(vectors.into(), SavedVectors::of(&interrupted))?;
        self.memory.write(frame.into(), SignalFrame { return_address: action.restorer, context, info })?;

        let task = self.task_mut();
        if alt_stack.flags & AltStack::AUTODISARM != 0 {
            task.signals.alt_stack = AltStack::default();
        }
        let regs = Registers {
            rip: action.handler.0,
            rsp: frame.0,
            rax: 0,
            rdi: info.number as u64,
            rsi: (frame + offset_of!(SignalFrame, info) as u64).0,
            rdx: (frame + offset_of!(SignalFrame, context) as u64).0,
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
        let mut ymm_upper = Default::default();
        if fpu.reserved[DESCRIPTION] as u32 == FP_XSTATE_MAGIC1 {
            let vectors: SavedVectors = self.memory.read(saved.fpu.into())?;
            if vectors.end_marker as u32 == FP_XSTATE_MAGIC2
                && vectors.area.present & XsaveArea::AVX_PART != 0
            {
                ymm_upper = vectors.area.ymm_upper;
            }
        }
        let context = &mut self.task_mut().context;
        context.fpu = fpu;
        context.ymm_upper = ymm_upper;
        for (register, value) in in_frame_order(&mut context.regs).into_iter().zip(saved.registers) {
            *register = value;
        }
        context.rflags = context.rflags & !USER_FLAGS | saved.rflags & USER_FLAGS;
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
