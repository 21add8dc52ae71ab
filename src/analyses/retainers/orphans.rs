//! Says which process of a whole tree answers for an inherited block at the frozen moment.
//!
//! That is the one that allocated it. An *orphan* is a block that this one had let go of by then, and it goes to the
//! first of its holders that is scanned.

use emumassif_syscalls::SpaceId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::peak::MomentNumber;
use crate::heap::BlockId;
use crate::heap::events::Context;

/// Each entry has the moment that was the latest when it was made.
#[derive(Clone, Default)]
pub struct Orphans {
    /// The blocks that their allocators have freed, while others held on to them.
    given_up: FxHashMap<BlockId, MomentNumber>,
    /// Those of them that have no holder left, and matter only to the latest moment.
    released: Vec<BlockId>,
    departed: FxHashMap<SpaceId, MomentNumber>,
    /// The orphans that a scan of the latest moment has counted.
    adopted: FxHashSet<BlockId>,
}

impl Orphans {
    /// The context's process has freed a block that was there at a fork.
    pub fn note_release(&mut self, id: BlockId, is_kept: bool, latest: MomentNumber, context: &Context) {
        if is_kept && context.process.lineage.allocator_of(id) == context.space() {
            self.given_up.insert(id, latest);
        } else if !is_kept {
            self.note_gone(id, latest);
        }
    }

    /// A block has left the account.
    pub fn note_gone(&mut self, id: BlockId, latest: MomentNumber) {
        match self.given_up.get(&id) {
            Some(&then) if then == latest => _ = self.given_up.remove(&id),
            Some(_) => self.released.push(id),
            None => {}
        }
    }

    pub fn note_departure(&mut self, space: SpaceId, latest: MomentNumber) {
        self.departed.insert(space, latest);
    }

    pub fn note_new_moment(&mut self) {
        self.adopted.clear();
        for id in self.released.drain(..) {
            self.given_up.remove(&id);
        }
    }

    /// Whether the context's process answers for a block that it held at the latest moment. Ask once for each block.
    pub fn claim(&mut self, id: BlockId, latest: MomentNumber, context: &Context) -> bool {
        let allocator = context.process.lineage.allocator_of(id);
        if allocator == context.space() || context.books.processes.is_none() {
            return true;
        }
        let let_go = self.given_up.get(&id).or(self.departed.get(&allocator));
        let_go.is_some_and(|&then| then < latest) && self.adopted.insert(id)
    }
}
