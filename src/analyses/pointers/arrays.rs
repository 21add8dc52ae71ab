//! Says whether a link may be a stale copy by the time that it goes, as in a queue that has only moved its index. `tracks` asks.

use emumassif_syscalls::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use super::keepers::{Keeper, KeeperKind};
use super::links::Store;
use super::stamps::{Buffer, Stamp};
use crate::heap::BlockId;
use crate::profile::SiteId;
use crate::profile::pointers::EventKind;

/// What one of a site's blocks is, the others are too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Blocks(SiteId),
    Other(Addr),
}

impl Family {
    fn of(keeper: &Keeper) -> Self {
        match &keeper.kind {
            KeeperKind::Block { live, .. } => Self::Blocks(live.block.site),
            _ => Self::Other(keeper.range.start),
        }
    }
}

/// When a link may have been stale.
#[derive(Clone, Copy)]
pub enum Doubt {
    Always,
    /// Later stores may show that.
    IfArray(Family),
}

/// The program's own arrays. One is known by an instruction that stores different blocks at different offsets.
#[derive(Clone, Default)]
pub struct Arrays {
    /// The offset and the block of each instruction's first store to a family.
    first_stores: FxHashMap<(Family, Addr), (u64, BlockId)>,
    known: FxHashSet<Family>,
}

impl Arrays {
    pub fn note_store(&mut self, block: BlockId, keeper: &Keeper, place: Addr, instruction: Addr) {
        /// A vector instruction stores this many bytes of one struct at once.
        const WIDEST_STORE: u64 = 32;
        let family = Family::of(keeper);
        let offset = place - keeper.range.start;
        let &mut (first_offset, first_block) =
            self.first_stores.entry((family, instruction)).or_insert((offset, block));
        let is_apart = offset.abs_diff(first_offset) >= WIDEST_STORE.min(keeper.size() / 2);
        if block != first_block && is_apart {
            self.known.insert(family);
        }
    }

    pub fn confirms(&self, doubt: Doubt) -> bool {
        match doubt {
            Doubt::Always => true,
            Doubt::IfArray(family) => self.known.contains(&family),
        }
    }
}

impl Doubt {
    /// The link that `store` made has ended in the way of `kind`, at `end`.
    pub fn about(store: &Store, kind: EventKind, end: &Stamp) -> Option<Self> {
        let is_freed = kind == EventKind::HolderFreed;
        match store.keeper.buffer() {
            Some(Buffer::Vector) => None,
            Some(Buffer::Deque) => is_freed.then_some(Self::Always),
            Some(Buffer::Rusts) => (is_freed || end.at.is_in_library).then_some(Self::Always),
            // A stack that never gets deep uses only one of its words.
            None if !is_freed && end.at.is_pushing => Some(Self::Always),
            None => Some(Self::IfArray(Family::of(&store.keeper))),
        }
    }
}
