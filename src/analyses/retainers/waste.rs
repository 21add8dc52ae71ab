//! Finds the bytes that blocks hold to no purpose: those never written, those that copy another block, and those
//! that no slice refers to. `savings` then says what to change.

use std::hash::Hasher;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use rustc_hash::{FxHashMap, FxHasher};

use super::aftermath::Aftermath;
use super::inventory::Inventory;
use super::savings::Prospects;
use super::search::{Search, largest_stacks};
use crate::heap::LiveBlock;
use crate::heap::graph::peek;
use crate::profile::SiteId;
use crate::profile::retainers::{Waste, WastedBytes};

/// Blocks are read in pieces of this size.
const PIECE_BYTES: usize = PAGE_SIZE as usize;

type Piece = [u8; PIECE_BYTES];

/// A block's bytes in pages that had not been written.
#[derive(Clone, Copy, Default)]
pub struct Unwritten {
    pub then: u64,
    /// These were never written later either.
    pub for_good: u64,
}

/// The blocks that hold the waste, by their indices.
#[derive(Default)]
pub struct Marks {
    pub unwritten: FxHashMap<usize, Unwritten>,
    /// Each pair is the first of a set of equal blocks, and another.
    pub copies: Vec<(u32, u32)>,
}

/// A block that the program goes on to fill is no waste, so `aftermath` has the last word where it has one.
pub fn find(
    search: &Search,
    unreferred: FxHashMap<SiteId, u64>,
    inventory: Inventory,
    aftermath: &Aftermath,
) -> (Waste, Prospects) {
    let graph = search.graph;
    let memory = graph.memory;
    let mut unwritten: FxHashMap<SiteId, u64> = FxHashMap::default();
    let mut marks = Marks::default();
    let mut buffers = [[0; PIECE_BYTES]; 2];
    let mut hashed: Vec<(u32, u32)> = Vec::with_capacity(graph.blocks.count());
    for (index, live) in search.counted_blocks() {
        if graph.interruption.is_due() {
            break;
        }
        let then = untouched_bytes(live, memory);
        let bytes = then.min(aftermath.left_unwritten.get(&live.address).copied().unwrap_or(u64::MAX));
        if then > 0 {
            marks.unwritten.insert(index, Unwritten { then, for_good: bytes });
        }
        if bytes > 0 {
            *unwritten.entry(live.block.site).or_default() += bytes;
        }
        hashed.extend(hash(live, memory, &mut buffers[0]).map(|hash| (hash, index as u32)));
    }
    hashed.sort_unstable();

    let mut duplicate: FxHashMap<SiteId, u64> = FxHashMap::default();
    let mut originals: Vec<u32> = Vec::new();
    for alike in hashed.chunk_by(|first, second| first.0 == second.0).filter(|alike| alike.len() > 1) {
        originals.clear();
        for &(_, index) in alike {
            let live = graph.blocks.get(index as usize);
            let is_equal = |&&original: &&u32| {
                are_equal(graph.blocks.get(original as usize), live, memory, &mut buffers)
            };
            if let Some(&original) = originals.iter().find(is_equal) {
                marks.copies.push((original, index));
                *duplicate.entry(live.block.site).or_default() +=
                    live.block.requested - untouched_bytes(live, memory);
            } else {
                originals.push(index);
            }
        }
    }
    let wasted = |by_site| {
        let stacks = largest_stacks(by_site);
        WastedBytes { bytes: stacks.iter().map(|held| held.bytes).sum(), stacks }
    };
    let prospects = Prospects::new(search, inventory, &marks, aftermath);
    let waste = Waste {
        unwritten: wasted(unwritten),
        duplicate: wasted(duplicate),
        unreferred: wasted(unreferred),
        spare: wasted(prospects.spare_by_site()),
    };
    (waste, prospects)
}

pub fn untouched_bytes(live: &LiveBlock, memory: &Memory) -> u64 {
    let parts = memory.touched_parts(live.address..live.address + live.block.requested);
    let written = parts.filter(|part| !memory.is_untouched(part.start)).map(|part| part.end - part.start);
    live.block.requested - written.sum::<u64>()
}

/// The offsets of the pieces that may hold more than zeros.
fn piece_offsets(live: &LiveBlock, memory: &Memory) -> impl Iterator<Item = u64> {
    let start = live.address;
    let piece_of = move |address: Addr| (address - start) / PAGE_SIZE;
    let mut next_piece = 0;
    let pieces = memory.touched_parts(start..start + live.block.requested).flat_map(move |part| {
        let new = piece_of(part.start).max(next_piece)..piece_of(part.end - 1) + 1;
        next_piece = new.end;
        new
    });
    pieces.map(|piece| piece * PAGE_SIZE)
}

/// Returns `None` for a piece that holds only zeros.
fn read_piece<'a>(live: &LiveBlock, offset: u64, memory: &Memory, buffer: &'a mut Piece) -> Option<&'a [u8]> {
    let start = live.address + offset;
    let length = (live.block.requested - offset).min(PIECE_BYTES as u64);
    if memory.is_untouched(start) && memory.is_untouched(start + (length - 1)) {
        return None;
    }
    let piece = &mut buffer[..length as usize];
    peek(start, piece, memory);
    piece.iter().any(|&byte| byte != 0).then_some(piece)
}

/// A block of zeros has none. We clear new blocks, so it may only be one that the program has yet to fill.
fn hash(live: &LiveBlock, memory: &Memory, buffer: &mut Piece) -> Option<u32> {
    let mut hasher = FxHasher::default();
    let mut has_data = false;
    hasher.write_u64(live.block.requested);
    for offset in piece_offsets(live, memory) {
        if let Some(piece) = read_piece(live, offset, memory, buffer) {
            hasher.write_u64(offset);
            hasher.write(piece);
            has_data = true;
        }
    }
    has_data.then(|| hasher.finish() as u32)
}

fn are_equal(first: &LiveBlock, second: &LiveBlock, memory: &Memory, buffers: &mut [Piece; 2]) -> bool {
    let [own, other] = buffers;
    first.block.requested == second.block.requested
        && piece_offsets(first, memory)
            .chain(piece_offsets(second, memory))
            .all(|offset| read_piece(first, offset, memory, own) == read_piece(second, offset, memory, other))
}
