//! Calls to an observed allocator that are no allocation themselves, but whose result we need.
//!
//! An allocation within such a call counts as any other does.

use emumassif_syscalls::{Addr, Pid, Registers};
use rustc_hash::FxHashMap;

use super::families::Family;
use crate::stacks::Cursor;

#[derive(Clone, Copy)]
pub enum Question {
    /// Which address stands for this heap in the calling thread?
    ThreadPartOf(Addr),
    /// Does this function, which we do not know, allocate or free behind our back?
    IsUnseen { family: Family, entry: Addr, first_argument: Addr },
}

#[derive(Clone, Copy)]
pub struct SideCall {
    pub caller: Cursor,
    pub question: Question,
}

/// Each thread's open side calls, outermost first.
#[derive(Clone, Default)]
pub struct SideCalls(FxHashMap<Pid, Vec<SideCall>>);

impl SideCalls {
    pub fn enter(&mut self, thread: Pid, call: SideCall) {
        let open = self.0.entry(thread).or_default();
        // A tail call has the same caller, and the first function called is the one that the program knows.
        let is_tail_call = open
            .last()
            .is_some_and(|last| (last.caller.at, last.caller.sp) == (call.caller.at, call.caller.sp));
        if !is_tail_call {
            // Those that are no further out than this one were left by an exception or `longjmp`.
            open.retain(|outer| outer.caller.sp > call.caller.sp);
            open.push(call);
        }
    }

    /// The call that the thread has just returned from, if it has.
    #[inline]
    pub fn take_returned(&mut self, thread: Pid, regs: &Registers) -> Option<SideCall> {
        let open = self.0.get_mut(&thread)?;
        let has_returned =
            |call: &SideCall| call.caller.at + 1 == Addr(regs.rip) && call.caller.sp == Addr(regs.rsp);
        let index = open.iter().rposition(has_returned)?;
        open.drain(index..).next()
    }
}
