//! Walks call stacks to their very start, however deep they are. `--scope` does so at every allocation.
//!
//! `Sites` keeps a node for each stack, which only a limit on depth can afford. This keeps one for each address.

use std::cell::RefCell;
use std::ops::ControlFlow;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::frames::Frames;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;
use crate::symbols::Modules;

/// Signal frames that a program has overwritten can lead in a circle.
const MOST_FRAMES: usize = 1 << 22;
/// The index of the node that stands before every stack's innermost frame.
const START: u32 = 0;

#[derive(Clone, Copy)]
struct AddressNode {
    /// The caller's address last time.
    recent_address: Addr,
    /// That caller's node, or [`START`] if there has been none.
    recent_caller: u32,
    frame: FrameId,
    rule: Rule,
}

impl AddressNode {
    fn new(frame: FrameId, rule: Rule) -> Self {
        Self { recent_address: Addr::NULL, recent_caller: START, frame, rule }
    }
}

/// A cache, valid for one process until its code changes.
#[derive(Clone)]
pub struct WholeStacks {
    nodes: Vec<AddressNode>,
    /// The node for each address, and for whether a signal interrupted the code there.
    by_address: FxHashMap<(Addr, bool), u32>,
}

impl Default for WholeStacks {
    fn default() -> Self {
        Self { nodes: vec![AddressNode::new(FrameId(0), Rule::AT_ENTRY)], by_address: FxHashMap::default() }
    }
}

impl WholeStacks {
    /// Visits each frame from `cursor` outwards, until `visit` breaks off. Returns false if the stack was lost before its start.
    #[inline(always)]
    pub fn walk(
        &mut self,
        mut cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &RefCell<Frames>,
        mut visit: impl FnMut(FrameId, Cursor) -> ControlFlow<()>,
    ) -> bool {
        let mut stack = StackReader::new(memory);
        let mut index = START;
        for _ in 0..MOST_FRAMES {
            let inner = &self.nodes[index as usize];
            index = if inner.recent_address == cursor.at && inner.recent_caller != START {
                inner.recent_caller
            } else {
                self.caller(index, cursor.at, memory, modules, frames)
            };
            let node = &self.nodes[index as usize];
            if visit(node.frame, cursor).is_break() {
                return true;
            }
            match cursor.caller(node.rule, &mut stack) {
                Some(caller) => cursor = caller,
                // Start-up code often has no rule of its own, but it does lie in some file.
                None => return node.rule == Rule::Outermost || modules.find(cursor.at).is_some(),
            }
        }
        false
    }

    /// Finds or makes the node for the caller of `inner`, which is at `address`.
    #[inline(never)]
    fn caller(
        &mut self,
        inner: u32,
        address: Addr,
        memory: &Memory,
        modules: &Modules,
        frames: &RefCell<Frames>,
    ) -> u32 {
        let inner_rule = self.nodes[inner as usize].rule;
        let index = *self.by_address.entry((address, inner_rule == Rule::Signal)).or_insert_with(|| {
            let (frame, rule) = frames.borrow_mut().step(modules, memory, address, inner_rule);
            self.nodes.push(AddressNode::new(frame, rule));
            self.nodes.len() as u32 - 1
        });
        let inner = &mut self.nodes[inner as usize];
        inner.recent_address = address;
        inner.recent_caller = index;
        index
    }
}
