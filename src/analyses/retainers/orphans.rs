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
    departed: FxHashMap<SpaceId, MomentNumber>,
    /// The orphans that a scan of the latest moment has counted.
    adopted: FxHashSet<BlockId>,
}

impl Orphans {
    /// The context's process has freed a block that was there at a fork.
    pub fn note_release(&mut self, id: BlockId, is_kept: bool, latest: MomentNumber, context: &Context) {
        if is_kept && context.process.lineage.allocator_of(id) == context.space() {
            self.given_up.insert(id, latest);
        } else if !is_kept && self.given_up.get(&id) == Some(&latest) {
            self.given_up.remove(&id);
        }
    }

    pub fn note_departure(&mut self, space: SpaceId, latest: MomentNumber) {
        self.departed.insert(space, latest);
    }

    pub fn note_new_moment(&mut self) {
        self.adopted.clear();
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
