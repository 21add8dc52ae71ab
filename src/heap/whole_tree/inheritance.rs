//! The blocks that a process has in common with others since a `fork`. Each counts once, until its last holder
//! lets go. A process that never forks and was not forked has none, and pays nothing.

use std::hash::BuildHasher;
use std::rc::Rc;

use emumassif_syscalls::Addr;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::Charge;
use crate::heap::LiveBlock;
use crate::profile::SiteId;

/// A pool's block may have the address of the block that it lies in, so the address alone is not enough.
#[derive(Clone, Copy, PartialEq, Hash)]
struct BlockKey {
    address: Addr,
    site: SiteId,
    requested: u64,
}

impl BlockKey {
    fn of(live: LiveBlock) -> Self {
        Self { address: live.address, site: live.block.site, requested: live.block.requested }
    }

    fn hashed(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

/// Each process that holds a block has a reference to its charge. A key may occur more than once.
#[derive(Clone, Default)]
pub(super) struct Inheritance(HashTable<(BlockKey, Rc<Charge>)>);

impl Inheritance {
    pub fn insert(&mut self, live: LiveBlock, charge: Rc<Charge>) {
        let key = BlockKey::of(live);
        self.0.insert_unique(key.hashed(), (key, charge), |(key, _)| key.hashed());
    }

    /// Returns `None` if the block is the process's alone and always was.
    #[inline]
    pub fn remove(&mut self, live: LiveBlock) -> Option<Rc<Charge>> {
        if self.0.is_empty() {
            return None;
        }
        let key = BlockKey::of(live);
        let entry = self.0.find_entry(key.hashed(), |(other, _)| *other == key).ok()?;
        let ((_, charge), _) = entry.remove();
        Some(charge)
    }
}
