//! Spares deep stacks a walk to their start at every allocation, which would take time in the square of their depth.
//!
//! A checkpoint is a frame far from the innermost, with the scopes of all the frames outside it. Those cannot change
//! until a thread returns into that frame, or leaves it by a `longjmp` or an exception.

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::sets::{ScopeSet, ScopeSets};
use crate::heap::events::Context;
use crate::stacks::Cursor;

/// The frames between two checkpoints. A checkpoint makes returns slower, and ordinary stacks are too short to get one.
pub const SPACING: usize = 256;

/// The scopes outside each frame, by its stack pointer and its return address.
#[derive(Clone, Default)]
pub struct Checkpoints(FxHashMap<(Addr, Addr), ScopeSet>);

fn key(frame: Cursor) -> (Addr, Addr) {
    (frame.sp, frame.at + 1)
}

impl Checkpoints {
    pub fn outside(&self, frame: Cursor) -> Option<ScopeSet> {
        self.0.get(&key(frame)).copied()
    }

    /// Each of `stretches` is a frame, with the scopes from there to the one before it. They are innermost first, and
    /// `outermost` has the rest. Returns the scopes of the whole stack.
    #[cold]
    pub fn add(
        &mut self,
        stretches: &[(Cursor, ScopeSet)],
        outermost: ScopeSet,
        sets: &mut ScopeSets,
        context: &Context,
    ) -> ScopeSet {
        let mut outside = outermost;
        for &(frame, scopes) in stretches.iter().rev() {
            // Go moves its stacks, and gives the old ones to other goroutines.
            if context.scene.modules.find(frame.at).is_some_and(|module| module.object.go_tables().is_none())
            {
                self.0.insert(key(frame), outside);
                context.watch(frame.at + 1);
            }
            outside = sets.union(outside, scopes);
        }
        outside
    }

    /// A thread is `here`, which may be where a call returns to.
    pub fn reached(&mut self, here: Cursor) {
        self.0.remove(&(here.sp, here.at));
    }

    /// Some frames may have gone without a return.
    pub fn forget(&mut self) {
        *self = Self::default();
    }
}
