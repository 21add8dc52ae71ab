//! Says what a word of memory lies in: a block, a global, or the running thread's stack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, RED_ZONE};
use rustc_hash::FxHashMap;

use super::stamps::{Buffer, Stamps, Whereabouts};
use crate::heap::events::Context;
use crate::heap::graph::WORD_BYTES;
use crate::heap::{BlockId, LiveBlock};
use crate::naming::names::variable_name;
use crate::symbols::Storage;

/// A block up to this size is found by trying each word before the place, which keeps the others' tree small.
const LARGEST_SMALL_BLOCK: u64 = 512;

#[derive(Clone)]
pub struct Keeper {
    pub range: Range<Addr>,
    pub kind: KeeperKind,
}

#[derive(Clone)]
pub enum KeeperKind {
    Block {
        live: LiveBlock,
        allocated: Rc<Whereabouts>,
    },
    Global {
        name: Option<Rc<str>>,
        is_librarys: bool,
    },
    Stack,
    /// The program has mapped it, or it is another thread's stack.
    Unknown,
}

impl Keeper {
    pub fn block(&self) -> Option<BlockId> {
        if let KeeperKind::Block { live, .. } = &self.kind { Some(live.id) } else { None }
    }

    /// The kind of a library's container whose buffer it is, if it is one.
    pub fn buffer(&self) -> Option<Buffer> {
        if let KeeperKind::Block { allocated, .. } = &self.kind { allocated.buffer } else { None }
    }

    /// A link there only says where a local variable has the block at one of the plan's moments. Hands say when that lets go.
    pub fn is_stack(&self) -> bool {
        matches!(self.kind, KeeperKind::Stack)
    }

    pub fn name(&self) -> Option<&str> {
        if let KeeperKind::Global { name, .. } = &self.kind { name.as_deref() } else { None }
    }

    /// Whether it may be another node of the same list or tree as `node`.
    pub fn is_like(&self, node: &LiveBlock) -> bool {
        let KeeperKind::Block { live, .. } = &self.kind else { return false };
        live.block.site == node.block.site || live.block.requested == node.block.requested
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

pub fn extent(live: &LiveBlock) -> Range<Addr> {
    live.address..live.address + live.block.requested.max(1)
}

/// All the live blocks of a process.
#[derive(Clone, Default)]
pub struct Keepers {
    small: FxHashMap<Addr, LiveBlock>,
    large: BTreeMap<Addr, LiveBlock>,
}

impl Keepers {
    pub fn add(&mut self, live: LiveBlock) {
        if live.block.requested <= LARGEST_SMALL_BLOCK {
            self.small.insert(live.address, live);
        } else {
            self.large.insert(live.address, live);
        }
    }

    pub fn remove(&mut self, live: &LiveBlock) {
        if live.block.requested <= LARGEST_SMALL_BLOCK {
            self.small.remove(&live.address);
        } else {
            self.large.remove(&live.address);
        }
    }

    pub fn block_around(&self, place: Addr) -> Option<LiveBlock> {
        let mut starts = (0..LARGEST_SMALL_BLOCK).step_by(WORD_BYTES as usize).map(|back| place - back);
        let small = starts.find_map(|start| self.small.get(&start));
        let large = || self.large.range(..=place).next_back().map(|(_, live)| live);
        let has_place = |live: &&LiveBlock| extent(live).contains(&place);
        small.filter(has_place).or_else(|| large().filter(has_place)).copied()
    }

    pub fn of(
        &self,
        place: Addr,
        stack_pointer: Addr,
        stamps: &mut Stamps,
        memory: &Memory,
        context: &Context,
    ) -> Keeper {
        /// A place this near the stack pointer is in the innermost frames, wherever the stack lies.
        const NEAR: u64 = 512;
        let word = |kind| Keeper { range: place..place + WORD_BYTES, kind };
        let lowest = stack_pointer - RED_ZONE;
        if (lowest..stack_pointer + NEAR).contains(&place) {
            return word(KeeperKind::Stack);
        }
        if let Some(live) = self.block_around(place) {
            if extent(&live).contains(&stack_pointer) {
                return word(KeeperKind::Stack);
            }
            let allocated = stamps.allocation(live.block.site, context);
            return Keeper { range: extent(&live), kind: KeeperKind::Block { live, allocated } };
        }
        if let Some(global) = global(place, context) {
            return global;
        }
        let is_stack =
            memory.extent_of(stack_pointer).is_some_and(|stack| (lowest..stack.end).contains(&place));
        // An interpreter's stack of values is as full of stale copies as a real one.
        word(if is_stack || context.process.has_interpreter() {
            KeeperKind::Stack
        } else {
            KeeperKind::Unknown
        })
    }
}

fn global(place: Addr, context: &Context) -> Option<Keeper> {
    let modules = context.scene.modules;
    let word = place..place + WORD_BYTES;
    let Some(module) = modules.iter().find(|module| module.extent().contains(&place)) else {
        return is_thread_local(place, context)
            .then_some(Keeper { range: word, kind: KeeperKind::Global { name: None, is_librarys: false } });
    };
    let symbol = module.object.variable_at(Storage::Static, module.linked(place));
    let range =
        symbol.map_or(word, |symbol| module.loaded(symbol.address)..module.loaded(symbol.range().end));
    let name = symbol.map(|symbol| variable_name(symbol.name()).into());
    Some(Keeper { range, kind: KeeperKind::Global { name, is_librarys: module.object.is_system_library() } })
}

/// The thread-local variables of the modules that a program starts with lie just below the thread pointer.
fn is_thread_local(place: Addr, context: &Context) -> bool {
    let sizes = context.scene.modules.iter().filter_map(|module| module.object.elf()?.thread_local_bytes());
    let pointer = context.scene.thread.pointer;
    place < pointer && pointer - place <= sizes.fold(0, u64::saturating_add)
}
