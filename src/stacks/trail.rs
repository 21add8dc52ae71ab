//! The native frames of the stack that was walked last. An interpreter's stacks are deep, and most of one is the same at
//! the next allocation. Checking frames whose rules are known is several times faster than finding them.

use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;

/// No walk goes through more frames than this, whether it keeps them or not.
pub const LONGEST_WALK: usize = 4096;

/// What is known of one native address.
#[derive(Clone, Copy, PartialEq)]
pub struct NativeStep {
    pub frame: FrameId,
    pub(super) rule: Rule,
    pub(super) is_interpreter: bool,
}

#[derive(Clone, Copy)]
pub struct TrailFrame {
    pub cursor: Cursor,
    pub step: NativeStep,
}

#[derive(Default)]
pub struct Trail {
    /// These are outermost first, so that those which last keep their places.
    frames: Vec<TrailFrame>,
    /// This is kept only so that a walk need not allocate.
    fresh: Vec<TrailFrame>,
}

impl TrailFrame {
    /// R14 is left out, since only Go's rules read it, and it would make every frame differ.
    #[inline(always)]
    fn is_at(&self, cursor: Cursor) -> bool {
        (self.cursor.at, self.cursor.sp, self.cursor.bp) == (cursor.at, cursor.sp, cursor.bp)
    }

    /// Whether its step and its caller depend on nothing but its place and the stack.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        matches!(self.step.rule, Rule::FromSp { .. } | Rule::FromBp { .. })
    }
}

impl Trail {
    /// The frames from the innermost outwards.
    pub fn frames(&self) -> impl Iterator<Item = &TrailFrame> {
        self.frames.iter().rev().take(LONGEST_WALK)
    }

    /// Whether the frames go to the start of their stack.
    pub fn is_whole(&self) -> bool {
        self.frames.len() < LONGEST_WALK
            && self.frames.first().is_some_and(|last| last.step.rule == Rule::Outermost)
    }

    pub(super) fn forget(&mut self) {
        self.frames.clear();
    }

    pub(super) fn starts_at(&self, cursor: Cursor) -> bool {
        self.frames.last().is_some_and(|innermost| innermost.is_at(cursor))
    }

    /// Walks the stack from `cursor`. `step_at` takes a frame and the rule of the one within it, and may end the walk.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        cursor: Cursor,
        reader: &mut StackReader,
        mut step_at: impl FnMut(Cursor, Rule) -> Option<NativeStep>,
    ) {
        let mut kept = self.still_linked(reader);
        let mut next = Some(cursor);
        let mut inner = Rule::AT_ENTRY;
        self.fresh.clear();
        while let Some(cursor) = next
            && self.fresh.len() < LONGEST_WALK
        {
            while kept > 0 && self.frames[kept - 1].cursor.sp < cursor.sp {
                kept -= 1;
            }
            let Some(step) = step_at(cursor, inner) else { break };
            if kept > 0 && self.frames[kept - 1].is_at(cursor) && self.frames[kept - 1].step == step {
                self.frames.truncate(kept);
                return self.frames.extend(self.fresh.iter().rev());
            }
            self.fresh.push(TrailFrame { cursor, step });
            next = cursor.caller(step.rule, reader);
            inner = step.rule;
        }
        self.frames.clear();
        self.frames.extend(self.fresh.iter().rev());
    }

    /// How many frames, from the outermost, still lead to the start of the stack as they did.
    #[inline(always)]
    fn still_linked(&self, reader: &mut StackReader) -> usize {
        if !self.is_whole() {
            return 0;
        }
        let links = self.frames.array_windows().take_while(|[outer, inner]| {
            inner.is_plain()
                && inner.cursor.caller(inner.step.rule, reader).is_some_and(|caller| outer.is_at(caller))
        });
        1 + links.count()
    }
}
