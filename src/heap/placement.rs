//! Places blocks where Massif would, so that usable sizes, and so extra bytes, come out the same.
//!
//! All bookkeeping is here rather than in guest memory, where an overflow could damage it.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use hashbrown::HashTable;

use super::holes::{Piece, PieceId, PieceState, Pieces};
use super::live_blocks::{BlockId, LiveBlock};
use crate::profile::{Block, SiteId};

pub const MINIMUM_ALIGNMENT: u64 = 16;
const REGION_SIZE: u64 = 4 << 20;
/// The unused bytes between two pieces.
const SPACING: u64 = 32;
/// The unused bytes before a region's first piece.
const REGION_LEAD: u64 = 48;
/// All the unused bytes in a region with one piece.
const REGION_OVERHEAD: u64 = 64;
/// This is larger than the address space, and small enough that sums cannot overflow.
const IMPOSSIBLE_SIZE: u64 = 1 << 48;

#[derive(Clone)]
pub struct Placement {
    pieces: Pieces,
    /// The live blocks by address.
    blocks: HashTable<PieceId>,
    /// The first piece of the region that was last emptied, which is kept in case it is needed again.
    emptied: Option<PieceId>,
    /// The regions, by their starts.
    regions: BTreeMap<Addr, Region>,
}

/// The place of a freed block.
#[derive(Clone, Copy)]
pub struct Withheld(PieceId);

#[derive(Clone, Copy)]
struct Region {
    end: Addr,
    /// Splitting and merging both keep the lower piece's id.
    lowest: PieceId,
}

impl Default for Placement {
    fn default() -> Self {
        Self { pieces: Pieces::new(), blocks: HashTable::new(), emptied: None, regions: BTreeMap::new() }
    }
}

/// The table takes its bucket from the low bits and its tag from the high ones. Neighbouring blocks get
/// neighbouring buckets, which saves cache misses.
fn hash(address: Addr) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    const TAG_BITS: u64 = 0xff << 56;
    let mix = |value: u64| value.wrapping_mul(GOLDEN_RATIO);
    let bucket_of_page = mix(address.0 / PAGE_SIZE) >> 24;
    let place_in_page = address.0 % PAGE_SIZE / SPACING;
    (mix(address.0) & TAG_BITS) | (bucket_of_page + place_in_page)
}

fn insert(blocks: &mut HashTable<PieceId>, id: PieceId, pieces: &Pieces) {
    blocks.insert_unique(hash(pieces[id].address), id, |&other| hash(pieces[other].address));
}

impl Placement {
    /// Returns the block, unless memory has run out. `alignment` is a power of two.
    pub fn allocate(
        &mut self,
        memory: &mut Memory,
        requested: u64,
        alignment: u64,
        label: impl FnOnce(&Memory) -> (BlockId, SiteId),
    ) -> Option<LiveBlock> {
        if requested.max(alignment) >= IMPOSSIBLE_SIZE {
            return None;
        }
        let size = requested.next_multiple_of(MINIMUM_ALIGNMENT);
        let (id, has_own_region) = if alignment > MINIMUM_ALIGNMENT {
            let (padded, _) = self.carve(memory, size + alignment + SPACING, false)?;
            let start = self.pieces[padded].address.0;
            let aligned_start = (start + SPACING).next_multiple_of(alignment);
            let aligned = self.split(padded, aligned_start - SPACING - start);
            self.pieces.join(padded);
            (aligned, false)
        } else {
            self.carve(memory, size, true)?
        };
        let (block_id, site) = label(memory);
        self.pieces[id].state = PieceState::Block { id: block_id, requested, site, has_own_region };
        let Piece { address, usable, .. } = self.pieces[id];
        if self.blocks.len() < self.blocks.capacity() {
            insert(&mut self.blocks, id, &self.pieces);
        } else {
            self.rebuild_table();
        }
        Some(LiveBlock { id: block_id, address, block: Block { site, requested, usable } })
    }

    /// The table would grow by itself in the order of its hashes, and miss the cache for each block's address.
    #[cold]
    fn rebuild_table(&mut self) {
        let count = self.blocks.len() + 1;
        self.blocks = HashTable::new();
        // Tombstones fill a table too. The holes are then walked over again, so they get room as well.
        let mut blocks = HashTable::with_capacity(count + self.pieces.count() / 2);
        for id in self.block_ids() {
            insert(&mut blocks, id, &self.pieces);
        }
        self.blocks = blocks;
    }

    /// The live blocks, in order of address.
    fn block_ids(&self) -> impl Iterator<Item = PieceId> {
        let upwards =
            |region: &Region| std::iter::successors(Some(region.lowest), |&id| self.pieces[id].above);
        self.regions
            .values()
            .flat_map(upwards)
            .filter(|&id| matches!(self.pieces[id].state, PieceState::Block { .. }))
    }

    /// A piece of at least `size` bytes, and whether it has a region to itself.
    fn carve(&mut self, memory: &mut Memory, size: u64, may_own_region: bool) -> Option<(PieceId, bool)> {
        let id = match self.pieces.find(size) {
            Some(hole) => hole,
            None => {
                let region_size = (size + REGION_OVERHEAD).next_multiple_of(PAGE_SIZE).max(REGION_SIZE);
                let whole = self.add_region(memory, region_size)?;
                if may_own_region && size + REGION_OVERHEAD > REGION_SIZE {
                    return Some((whole, true));
                }
                self.pieces.join(whole);
                whole
            }
        };
        self.pieces.leave(id);
        if self.pieces[id].usable - size >= SPACING {
            let surplus = self.split(id, size);
            self.pieces.join(surplus);
        }
        Some((id, false))
    }

    /// Cuts a piece down to `size`, and returns a new piece for the rest.
    fn split(&mut self, id: PieceId, size: u64) -> PieceId {
        let Piece { address, usable, above, .. } = self.pieces[id];
        let rest = self.pieces.create(Piece {
            address: address + size + SPACING,
            usable: usable - size - SPACING,
            below: Some(id),
            above,
            state: PieceState::IN_TRANSIT,
        });
        self.pieces[id].usable = size;
        self.pieces[id].above = Some(rest);
        if let Some(above) = above {
            self.pieces[above].below = Some(rest);
        }
        rest
    }

    fn add_region(&mut self, memory: &mut Memory, size: u64) -> Option<PieceId> {
        self.remember_emptied(memory, None);
        let start = memory.map_anonymous(size).ok()?;
        let address = start + REGION_LEAD;
        let lowest = self.pieces.create(Piece {
            address,
            usable: size - REGION_OVERHEAD,
            below: None,
            above: None,
            state: PieceState::IN_TRANSIT,
        });
        self.regions.insert(start, Region { end: start + size, lowest });
        Some(lowest)
    }

    fn remove_region(&mut self, memory: &mut Memory, whole: PieceId) {
        let start = self.pieces[whole].address - REGION_LEAD;
        let size = self.pieces[whole].usable + REGION_OVERHEAD;
        memory.unmap(start..start + size);
        self.regions.remove(&start);
        self.pieces.destroy(whole);
    }

    /// Also unmaps the region that was remembered before, if it is still empty.
    fn remember_emptied(&mut self, memory: &mut Memory, region: Option<PieceId>) {
        let earlier = std::mem::replace(&mut self.emptied, region);
        if earlier != region
            && let Some(earlier) = earlier
            && self.pieces.is_hole(earlier)
            && self.pieces[earlier].above.is_none()
        {
            self.pieces.leave(earlier);
            self.remove_region(memory, earlier);
        }
    }

    fn block(&self, piece: PieceId) -> LiveBlock {
        let Piece { address, usable, state: PieceState::Block { id, requested, site, .. }, .. } =
            self.pieces[piece]
        else {
            unreachable!("the table holds only blocks")
        };
        LiveBlock { id, address, block: Block { site, requested, usable } }
    }

    fn find(&self, address: Addr) -> Option<PieceId> {
        self.blocks.find(hash(address), |&id| self.pieces[id].address == address).copied()
    }

    /// The live block that starts at `address`.
    pub fn get(&self, address: Addr) -> Option<LiveBlock> {
        self.find(address).map(|id| self.block(id))
    }

    /// Puts `new` in the place of the live block at its address, whose usable size it fits in.
    pub fn relabel(&mut self, new: LiveBlock) {
        if let Some(piece) = self.find(new.address)
            && let PieceState::Block { id, requested, site, .. } = &mut self.pieces[piece].state
        {
            *id = new.id;
            *requested = new.block.requested;
            *site = new.block.site;
        }
    }

    /// Returns the block, if there was one.
    #[inline]
    pub fn release(&mut self, memory: &mut Memory, address: Addr) -> Option<LiveBlock> {
        let (block, withheld) = self.withhold(address)?;
        self.give_back(memory, withheld);
        Some(block)
    }

    /// Ends a block's life, but keeps its place until [`Self::give_back`].
    #[inline(always)]
    pub fn withhold(&mut self, address: Addr) -> Option<(LiveBlock, Withheld)> {
        let entry = self.blocks.find_entry(hash(address), |&id| self.pieces[id].address == address).ok()?;
        let (id, _) = entry.remove();
        let block = self.block(id);
        let has_own_region = matches!(self.pieces[id].state, PieceState::Block { has_own_region: true, .. });
        self.pieces[id].state = PieceState::Withheld { has_own_region };
        Some((block, Withheld(id)))
    }

    pub fn extent_of(&self, Withheld(id): Withheld) -> Range<Addr> {
        let Piece { address, usable, .. } = self.pieces[id];
        address..address + usable
    }

    #[inline(always)]
    pub fn give_back(&mut self, memory: &mut Memory, Withheld(mut id): Withheld) {
        if let PieceState::Withheld { has_own_region: true } = self.pieces[id].state {
            return self.remove_region(memory, id);
        }
        self.pieces.join(id);
        if let Some(above) = self.pieces[id].above
            && self.pieces.is_hole(above)
        {
            self.merge([id, above], id, above);
        }
        if let Some(below) = self.pieces[id].below
            && self.pieces.is_hole(below)
        {
            self.merge([id, below], below, id);
            id = below;
        }
        if self.pieces[id].below.is_none() && self.pieces[id].above.is_none() {
            self.remember_emptied(memory, Some(id));
        }
    }

    /// Grows `lower` over `upper`. The order in which they leave their rings matters.
    fn merge(&mut self, leaving: [PieceId; 2], lower: PieceId, upper: PieceId) {
        for hole in leaving {
            self.pieces.leave(hole);
        }
        let Piece { usable, above, .. } = self.pieces[upper];
        self.pieces[lower].usable += SPACING + usable;
        self.pieces[lower].above = above;
        if let Some(above) = above {
            self.pieces[above].below = Some(lower);
        }
        self.pieces.destroy(upper);
        self.pieces.join(lower);
    }

    pub fn blocks(&self) -> impl Iterator<Item = LiveBlock> {
        self.block_ids().map(|id| self.block(id))
    }

    /// The usable bytes of each live block, in any order.
    pub fn block_extents(&self) -> impl Iterator<Item = Range<Addr>> {
        self.pieces.block_extents()
    }

    pub fn regions(&self) -> impl Iterator<Item = Range<Addr>> {
        self.regions.iter().map(|(&start, region)| start..region.end)
    }

    /// The bytes in all regions.
    pub fn mapped_bytes(&self) -> u64 {
        self.regions().map(|region| region.end - region.start).sum()
    }

    /// The bytes that live blocks can use.
    pub fn used_bytes(&self) -> u64 {
        self.block_extents().map(|block| block.end - block.start).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_mapped_and_never_overlap() {
        let mut memory = Memory::new().unwrap();
        let mut placement = Placement::default();
        let mut live: BTreeMap<Addr, u64> = BTreeMap::new();
        let mut seed = 1_u64;
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % below
        };
        for _ in 0..20_000 {
            if let Some(&address) = live.keys().nth(random(600) as usize) {
                assert_eq!(
                    placement.release(&mut memory, address).map(|live| live.block.usable),
                    live.remove(&address)
                );
                assert!(placement.release(&mut memory, address).is_none());
                continue;
            }
            let scale = random(24);
            let size = random(1 << scale);
            let alignment = 16 << random(40).saturating_sub(30);
            let LiveBlock { address, block, .. } =
                placement.allocate(&mut memory, size, alignment, |_| (BlockId::FIRST, SiteId::ROOT)).unwrap();
            assert!(address.0.is_multiple_of(alignment) && block.usable >= size);
            assert!(memory.read::<u8>((address + block.usable).into()).is_ok());
            assert!(
                live.range(..=address).next_back().is_none_or(|(&start, &usable)| start + usable < address)
            );
            assert!(live.range(address..).next().is_none_or(|(&start, _)| address + block.usable < start));
            live.insert(address, block.usable);
        }
        assert_eq!(placement.used_bytes(), live.values().sum::<u64>());
    }
}
