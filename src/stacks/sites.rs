//! From the registers at an allocation to its site in the profile. The heap profiler asks at every `malloc`.
//!
//! Raw stacks are interned in a prefix tree, innermost frame first. Each node holds the rule for the next
//! step and remembers where that step last led, so a stack seen before costs a few loads per frame. Names
//! are only consulted when a node is made.
//!
//! A process that has an interpreter takes another way. Most of its native frames are left out, and they would
//! multiply the nodes, so each of its stacks is looked up whole.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::frames::Frames;
use super::mixed::{Interpreter, MixedStacks, WalkedStack};
use super::pools::{Client, NativeCall};
use super::trimming::Trimming;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::{CallTree, FrameId, SiteId};
use crate::symbols::Modules;

/// How far past `depth` Massif looks, for allocation functions to drop and for `main`.
const EXTRA_FRAMES: usize = 49;

/// The index of the node for the empty stack.
const ROOT: u32 = 0;

/// What trimming makes of a raw stack.
#[derive(Clone, Copy)]
enum TrimmedStack {
    NotYetKnown,
    Ignored,
    Site(SiteId),
}

/// The innermost frames of one or more raw stacks.
struct StackPrefix {
    /// The caller's address last time.
    recent_address: Addr,
    /// That caller's node, or [`ROOT`] if there has been none.
    recent_caller: u32,
    rule: Rule,
    /// The result for a stack that ends here.
    trimmed: TrimmedStack,
    parent: u32,
    frame: FrameId,
    length: u8,
    /// The frames so far that are not leading allocation functions.
    kept: u8,
    /// Whether a frame so far is `main` or below it, so that frames further out may matter.
    nears_start: bool,
}

impl StackPrefix {
    const EMPTY: Self = Self {
        recent_address: Addr::NULL,
        recent_caller: ROOT,
        rule: Rule::AT_ENTRY,
        trimmed: TrimmedStack::NotYetKnown,
        parent: ROOT,
        frame: FrameId(0),
        length: 0,
        kept: 0,
        nears_start: false,
    };

    /// Whether no frame further out could change what trimming makes of the stack.
    fn is_enough_for(&self, trimming: &Trimming) -> bool {
        let has_depth = usize::from(self.kept) >= trimming.depth;
        let is_settled = has_depth && !self.nears_start && trimming.ignored_functions.is_empty();
        is_settled || usize::from(self.length) == trimming.depth + EXTRA_FRAMES
    }
}

/// A cache, valid for one process until its code changes.
pub struct Sites {
    trimming: Rc<Trimming>,
    nodes: Vec<StackPrefix>,
    /// The node for each node's caller at each address.
    callers: FxHashMap<(u32, Addr), u32>,
    /// This is `None` unless the process has an interpreter.
    mixed_stacks: Option<MixedStacks>,
    mixed_sites: FxHashMap<Box<[FrameId]>, Option<SiteId>>,
}

impl Sites {
    pub fn new(trimming: Rc<Trimming>) -> Self {
        Self {
            trimming,
            nodes: vec![StackPrefix::EMPTY],
            callers: FxHashMap::default(),
            mixed_stacks: None,
            mixed_sites: FxHashMap::default(),
        }
    }

    /// An empty cache with the same settings.
    pub fn fresh(&self) -> Self {
        let mixed_stacks =
            self.mixed_stacks.as_ref().map(|mixed| MixedStacks::new(mixed.interpreter.fresh()));
        Self { mixed_stacks, ..Self::new(self.trimming.clone()) }
    }

    /// From now on, the interpreter's functions stand in place of its native frames.
    pub fn set_interpreter(&mut self, interpreter: Box<dyn Interpreter>) {
        self.mixed_stacks = Some(MixedStacks::new(interpreter));
    }

    pub fn has_interpreter(&self) -> bool {
        self.mixed_stacks.is_some()
    }

    /// Says whom the thread that is about to run may be working for.
    pub fn set_client(&mut self, client: Option<Rc<Client>>) {
        if let Some(mixed) = &mut self.mixed_stacks {
            mixed.client = client;
        }
    }

    /// Where the thread is whose thread pointer is `thread`, and whose innermost frame is at `cursor`.
    pub fn native_call(
        &mut self,
        thread: Addr,
        cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> NativeCall {
        let Some(mixed) = &mut self.mixed_stacks else { return NativeCall::default() };
        mixed.native_call(thread, cursor, memory, modules, frames)
    }

    /// As [`Frames::backtrace`], but with the thread's interpreted functions.
    pub fn backtrace(
        &mut self,
        thread: Addr,
        cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> Vec<FrameId> {
        match &mut self.mixed_stacks {
            Some(mixed) => mixed.backtrace(thread, cursor, memory, modules, frames),
            None => frames.backtrace(modules, memory, cursor),
        }
    }

    /// The interpreted function at `address` is being freed.
    pub fn forget_function(&mut self, address: Addr) {
        if let Some(mixed) = &mut self.mixed_stacks {
            mixed.interpreter.forget_function(address);
        }
    }

    /// The interpreted functions that a thread is in, whatever the depth. `at` is as for [`Self::find_in_thread`].
    pub fn whole_stack(
        &mut self,
        at: (Addr, u64),
        cursor: Cursor,
        memory: &Memory,
        frames: &mut Frames,
    ) -> WalkedStack<'_> {
        match &mut self.mixed_stacks {
            Some(mixed) => mixed.whole_stack(at, cursor, memory, frames),
            None => WalkedStack { calls: &[], native: None },
        }
    }

    /// As [`Self::find`], but with the interpreted functions of the thread whose thread pointer is `thread`, after so
    /// many `instructions`.
    #[inline(always)]
    pub fn find_in_thread(
        &mut self,
        (thread, instructions): (Addr, u64),
        cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let Some(mixed) = &mut self.mixed_stacks else {
            return self.find(cursor, memory, modules, frames, tree);
        };
        mixed.walk(thread, cursor, memory, modules, frames, self.trimming.depth + EXTRA_FRAMES);
        mixed.keep_walk(thread, instructions);
        let stack = mixed.with_client(thread, frames, self.trimming.depth);
        if let Some(&site) = self.mixed_sites.get(stack) {
            return site;
        }
        let site = self.trimming.apply(frames, stack).map(|kept| tree.intern(&kept));
        self.mixed_sites.insert(stack.into(), site);
        site
    }

    /// The site of the native stack whose innermost frame is at `cursor`, or `None` if it is ignored.
    pub fn find(
        &mut self,
        mut cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let mut stack = StackReader::new(memory);
        let mut index = ROOT;
        loop {
            let inner = &self.nodes[index as usize];
            index = if inner.recent_address == cursor.at && inner.recent_caller != ROOT {
                inner.recent_caller
            } else {
                self.caller(index, cursor.at, memory, modules, frames)
            };
            let Some(caller) = cursor.caller(self.nodes[index as usize].rule, &mut stack) else { break };
            cursor = caller;
        }
        if let TrimmedStack::NotYetKnown = self.nodes[index as usize].trimmed {
            self.nodes[index as usize].trimmed = self.trim(index, frames, tree);
        }
        match self.nodes[index as usize].trimmed {
            TrimmedStack::Site(site) => Some(site),
            TrimmedStack::Ignored | TrimmedStack::NotYetKnown => None,
        }
    }

    /// Finds or makes the node for `parent` called from `address`.
    fn caller(
        &mut self,
        parent: u32,
        address: Addr,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> u32 {
        let index = *self.callers.entry((parent, address)).or_insert_with(|| {
            let inner = &self.nodes[parent as usize];
            let (frame, rule) = frames.step(modules, memory, address, inner.rule);
            let is_kept = inner.kept > 0 || !self.trimming.drops(frames, frame);
            let mut node = StackPrefix {
                rule,
                parent,
                frame,
                length: inner.length + 1,
                kept: inner.kept + u8::from(is_kept),
                nears_start: inner.nears_start || frames.is_main_or_below(frame),
                ..StackPrefix::EMPTY
            };
            if node.is_enough_for(&self.trimming) {
                node.rule = Rule::Outermost;
            }
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        });
        let inner = &mut self.nodes[parent as usize];
        inner.recent_address = address;
        inner.recent_caller = index;
        index
    }

    #[cold]
    fn trim(&self, outermost: u32, frames: &Frames, tree: &mut CallTree) -> TrimmedStack {
        let mut stack = Vec::new();
        let mut index = outermost;
        while index != ROOT {
            let node = &self.nodes[index as usize];
            stack.push(node.frame);
            index = node.parent;
        }
        stack.reverse();
        match self.trimming.apply(frames, &stack) {
            Some(kept) => TrimmedStack::Site(tree.intern(&kept)),
            None => TrimmedStack::Ignored,
        }
    }
}
