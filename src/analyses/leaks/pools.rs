//! The pieces of memory pools, which a program announces by Memcheck's requests. Massif ignores them, so they are in no
//! books, and only the leak check knows them.

use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, RangeMap};

use crate::heap::events::{Context, Request};
use crate::heap::{BlockId, LARGEST_BLOCK, LiveBlock};
use crate::profile::{Block, SiteId};

const CREATE: u64 = 0x1303;
const DESTROY: u64 = 0x1304;
const ALLOCATE: u64 = 0x1305;
const FREE: u64 = 0x1306;
const TRIM: u64 = 0x1307;
const MOVE: u64 = 0x1308;
const CHANGE: u64 = 0x1309;
const EXISTS: u64 = 0x130a;
/// With this flag, freeing a piece also frees the blocks that were announced inside it.
const AUTO_FREE: u64 = 1;

#[derive(Clone, Default)]
struct Pool {
    frees_inner_blocks: bool,
    /// Their sites are in the leak check's own tree.
    pieces: BTreeMap<Addr, LiveBlock>,
}

/// One process's pools, by the addresses that name them.
#[derive(Clone, Default)]
pub struct Pools {
    pools: BTreeMap<Addr, Pool>,
    /// In each range, the announced blocks before this one went with the piece around them.
    auto_freed: RangeMap<BlockId>,
}

fn piece(id: BlockId, address: Addr, size: u64, site: SiteId) -> LiveBlock {
    LiveBlock { id, address, block: Block { site, requested: size, usable: size } }
}

fn is_possible(address: u64, size: u64) -> bool {
    address < LARGEST_BLOCK && size < LARGEST_BLOCK
}

impl Pools {
    pub fn pieces(&self) -> impl Iterator<Item = &LiveBlock> {
        self.pools.values().flat_map(|pool| pool.pieces.values())
    }

    pub fn have_changed_the_heap(&self) -> bool {
        self.pieces().next().is_some() || self.auto_freed.count() > 0
    }

    /// Ask this only of a block that a request has announced.
    pub fn has_freed(&self, live: &LiveBlock) -> bool {
        self.auto_freed.get(live.address).is_some_and(|(_, &first_newer)| live.id < first_newer)
    }

    /// Returns the answer, if the request is about pools. A request about an unknown pool or piece does nothing.
    pub fn answer(
        &mut self,
        request: &Request,
        site: impl FnOnce() -> SiteId,
        context: &Context,
    ) -> Option<u64> {
        let [name, first, second, third, _] = request.arguments;
        let name = Addr(name);
        match request.code {
            CREATE => {
                _ = self
                    .pools
                    .insert(name, Pool { frees_inner_blocks: third & AUTO_FREE != 0, ..Pool::default() })
            }
            EXISTS => return Some(self.pools.contains_key(&name).into()),
            DESTROY => {
                let starts = Vec::from_iter(
                    self.pools.get(&name).into_iter().flat_map(|pool| pool.pieces.keys().copied()),
                );
                starts.into_iter().for_each(|start| self.free(name, start, context));
                self.pools.remove(&name);
            }
            MOVE => {
                let moved = self.pools.remove(&name);
                self.pools.extend(moved.map(|pool| (Addr(first), pool)));
            }
            FREE => self.free(name, Addr(first), context),
            ALLOCATE | TRIM | CHANGE => match (request.code, self.pools.get_mut(&name)) {
                (ALLOCATE, Some(pool)) if is_possible(first, second) => {
                    pool.pieces
                        .insert(Addr(first), piece(context.process.new_id(), Addr(first), second, site()));
                }
                (TRIM, Some(pool)) => pool.trim(Addr(first), Addr(first.saturating_add(second))),
                (CHANGE, Some(pool)) if is_possible(second, third) => {
                    let old = pool.pieces.remove(&Addr(first));
                    pool.pieces.extend(
                        old.map(|old| (Addr(second), piece(old.id, Addr(second), third, old.block.site))),
                    );
                }
                _ => {}
            },
            _ => return None,
        }
        Some(0)
    }

    fn free(&mut self, name: Addr, start: Addr, context: &Context) {
        let Some(pool) = self.pools.get_mut(&name) else { return };
        if let Some(old) =
            pool.pieces.remove(&start).filter(|old| pool.frees_inner_blocks && old.block.requested > 0)
        {
            let extent = start..start + old.block.requested;
            self.auto_freed.remove(extent.clone());
            self.auto_freed.insert(extent, context.process.next_id());
        }
    }
}

impl Pool {
    /// Keeps only what lies between two addresses.
    fn trim(&mut self, start: Addr, end: Addr) {
        for old in std::mem::take(&mut self.pieces).into_values() {
            let from = old.address.max(start);
            let until = (old.address + old.block.requested).min(end);
            if from < until || (old.block.requested == 0 && (start..end).contains(&old.address)) {
                self.pieces.insert(from, piece(old.id, from, until - from, old.block.site));
            }
        }
    }
}
