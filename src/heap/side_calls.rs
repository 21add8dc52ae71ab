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
    IsUnseen {
        family: Family,
        entry: Addr,
        /// Its first argument, if that was a live block.
        block_given: Option<Addr>,
    },
}

#[derive(Clone, Copy)]
pub struct SideCall {
    pub caller: Cursor,
    pub question: Question,
}

/// Each thread's outermost side call.
#[derive(Clone, Default)]
pub struct SideCalls(FxHashMap<Pid, SideCall>);

impl SideCalls {
    pub fn enter(&mut self, thread: Pid, call: SideCall) {
        let is_inside_another = self.0.get(&thread).is_some_and(|open| call.caller.sp < open.caller.sp);
        if !is_inside_another {
            self.0.insert(thread, call);
        }
    }

    /// The call that the thread has just returned from, if it has.
    #[inline]
    pub fn take_returned(&mut self, thread: Pid, regs: &Registers) -> Option<SideCall> {
        let open = self.0.get(&thread)?;
        if open.caller.at + 1 != Addr(regs.rip) || open.caller.sp != Addr(regs.rsp) {
            return None;
        }
        self.0.remove(&thread)
    }
}
