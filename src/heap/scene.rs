//! When and where something happens in a process. The session sets the scene, and the profiler passes it on.

use std::cell::RefCell;

use emumassif_syscalls::{Addr, Memory, Pid};

use crate::profile::{FrameId, ProgramTime};
use crate::stacks::{Cursor, Frames};
use crate::symbols::Modules;

/// The thread that allocates, frees or touches memory.
#[derive(Clone, Copy)]
pub struct ActingThread {
    pub id: Pid,
    /// Its FS base, which is what `pthread_self` returns.
    pub pointer: Addr,
}

impl ActingThread {
    /// The kernel acts unasked, as when it loads a program.
    pub const NONE: Self = Self { id: Pid(0), pointer: Addr::NULL };
}

/// When something happens, who does it, and what is needed to name the code that does it.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// It is counted as the process's account counts it: for a whole tree, in the instructions of all.
    pub now: ProgramTime,
    pub thread: ActingThread,
    pub modules: &'a Modules,
    pub frames: &'a RefCell<Frames>,
}

impl Scene<'_> {
    /// The name of the function at `address`, for a message.
    pub fn function_at(self, address: Addr) -> String {
        let mut frames = self.frames.borrow_mut();
        let frame = frames.intern(self.modules, address);
        frames.function(frame).map_or_else(|| format!("the function at {address}"), String::from)
    }

    pub fn backtrace(self, memory: &Memory, innermost: Cursor) -> Vec<FrameId> {
        self.frames.borrow_mut().backtrace(self.modules, memory, innermost)
    }
}

/// Where a page was mapped or touched from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The kernel did it unasked, as when it loads a program.
    Kernel,
    Thread(Pid, Cursor, &'a Memory),
}
