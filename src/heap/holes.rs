//! The pieces that tile the heap, and the rings in which the free ones wait.
//!
//! Which hole a request gets decides its usable size, so the order here is exactly Massif's.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut, Range};

use emumassif_syscalls::Addr;

use super::live_blocks::BlockId;
use crate::profile::SiteId;

const UNIT_BYTES: u64 = 16;
/// Below this many units, each size is a class of its own.
const EXACT_CLASSES: usize = 64;
/// Where the other classes begin, in units.
#[rustfmt::skip]
const CLASS_STARTS: [u64; 48] = [
    64, 67, 70, 74, 77, 81, 85, 90, 94, 99, 104, 109, 114, 120, 126, 133, 139, 153, 169, 185, 204, 224, 247, 272,
    299, 329, 362, 398, 438, 482, 530, 583, 641, 770, 924, 1109, 1331, 1597, 1916, 2300, 2760, 3312, 3974, 4769,
    5723, 6868, 8241, 9890,
];
const CLASSES: usize = EXACT_CLASSES + CLASS_STARTS.len();
/// A ring is given up after this many holes that are too small.
const MOST_MISSES: usize = 99;
/// How far either way a ring's new start is looked for.
const START_SEARCH: usize = 5;

fn class_of(usable: u64) -> usize {
    let units = usable / UNIT_BYTES;
    if units < EXACT_CLASSES as u64 {
        units as usize
    } else if units >= CLASS_STARTS[CLASS_STARTS.len() - 1] {
        // The hole at a region's end is looked up so often that it is worth sparing the search.
        CLASSES - 1
    } else {
        EXACT_CLASSES + CLASS_STARTS.partition_point(|&start| start <= units) - 1
    }
}

/// It is never zero, so that an `Option` of it is no larger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PieceId(NonZeroU32);

#[derive(Clone, Copy)]
pub struct Piece {
    /// The pointer that the guest gets.
    pub address: Addr,
    pub usable: u64,
    /// Its neighbours in its region.
    pub below: Option<PieceId>,
    pub above: Option<PieceId>,
    pub state: PieceState,
}

#[derive(Clone, Copy)]
pub enum PieceState {
    /// A free piece, with its neighbours in its ring.
    Hole { previous: PieceId, next: PieceId },
    /// `site` is the root for a block that is ignored.
    Block { id: BlockId, requested: u64, site: SiteId, has_own_region: bool },
    /// A block that has been freed, and is not yet to be used again.
    Withheld { has_own_region: bool },
    /// It is no part of the heap, and its id waits to be used again.
    Destroyed,
}

impl PieceState {
    /// The state of a piece that is between rings, or not yet handed out.
    pub const IN_TRANSIT: Self =
        Self::Block { id: BlockId::FIRST, requested: 0, site: SiteId::ROOT, has_own_region: false };
}

#[derive(Clone)]
pub struct Pieces {
    all: Vec<Piece>,
    unused: Vec<PieceId>,
    ring_starts: [Option<PieceId>; CLASSES],
    /// One bit per ring that has a hole.
    occupied: u128,
}

impl Index<PieceId> for Pieces {
    type Output = Piece;
    fn index(&self, id: PieceId) -> &Piece {
        &self.all[id.0.get() as usize - 1]
    }
}

impl IndexMut<PieceId> for Pieces {
    fn index_mut(&mut self, id: PieceId) -> &mut Piece {
        &mut self.all[id.0.get() as usize - 1]
    }
}

impl Pieces {
    pub fn new() -> Self {
        Self { all: Vec::new(), unused: Vec::new(), ring_starts: [None; CLASSES], occupied: 0 }
    }

    pub fn create(&mut self, piece: Piece) -> PieceId {
        if let Some(id) = self.unused.pop() {
            self[id] = piece;
            return id;
        }
        self.all.push(piece);
        let count = u32::try_from(self.all.len()).expect("memory runs out first");
        PieceId(NonZeroU32::new(count).expect("a piece was just added"))
    }

    pub fn count(&self) -> usize {
        self.all.len() - self.unused.len()
    }

    pub fn destroy(&mut self, id: PieceId) {
        self[id].state = PieceState::Destroyed;
        self.unused.push(id);
    }

    /// The usable bytes of each live block, in no useful order. That is much faster than going from neighbour to neighbour.
    pub fn block_extents(&self) -> impl Iterator<Item = Range<Addr>> {
        let blocks = self.all.iter().filter(|piece| matches!(piece.state, PieceState::Block { .. }));
        blocks.map(|piece| piece.address..piece.address + piece.usable)
    }

    pub fn is_hole(&self, id: PieceId) -> bool {
        matches!(self[id].state, PieceState::Hole { .. })
    }

    fn links(&self, hole: PieceId) -> (PieceId, PieceId) {
        let PieceState::Hole { previous, next } = self[hole].state else {
            unreachable!("rings hold only holes")
        };
        (previous, next)
    }

    fn previous(&self, hole: PieceId) -> PieceId {
        self.links(hole).0
    }

    fn next(&self, hole: PieceId) -> PieceId {
        self.links(hole).1
    }

    fn link(&mut self, first: PieceId, second: PieceId) {
        if let PieceState::Hole { next, .. } = &mut self[first].state {
            *next = second;
        }
        if let PieceState::Hole { previous, .. } = &mut self[second].state {
            *previous = first;
        }
    }

    /// Makes a piece a hole, at the end of its ring.
    pub fn join(&mut self, id: PieceId) {
        let class = class_of(self[id].usable);
        self[id].state = PieceState::Hole { previous: id, next: id };
        let start = *self.ring_starts[class].get_or_insert(id);
        self.occupied |= 1 << class;
        self.link(self.previous(start), id);
        self.link(id, start);
    }

    /// Takes a hole out of its ring, which then starts at the lowest hole nearby.
    pub fn leave(&mut self, id: PieceId) {
        let class = class_of(self[id].usable);
        let (previous, next) = self.links(id);
        self[id].state = PieceState::IN_TRANSIT;
        if previous == id {
            self.ring_starts[class] = None;
            self.occupied &= !(1 << class);
            return;
        }
        self.link(previous, next);
        let mut lowest = previous;
        let mut backwards = previous;
        let mut forwards = previous;
        for _ in 0..START_SEARCH {
            backwards = self.previous(backwards);
            forwards = self.next(forwards);
            for hole in [backwards, forwards] {
                if self[hole].address < self[lowest].address {
                    lowest = hole;
                }
            }
            if backwards == forwards {
                break;
            }
        }
        self.ring_starts[class] = Some(lowest);
    }

    /// The first hole that is large enough, from the request's own class upwards.
    pub fn find(&mut self, size: u64) -> Option<PieceId> {
        let mut classes = self.occupied & (u128::MAX << class_of(size));
        while classes != 0 {
            let class = classes.trailing_zeros() as usize;
            classes &= classes - 1;
            let start = self.ring_starts[class]?;
            let mut hole = start;
            let mut misses = 0;
            loop {
                if self[hole].usable >= size {
                    return Some(hole);
                }
                hole = self.next(hole);
                misses += 1;
                if hole == start {
                    break;
                }
                if misses == MOST_MISSES && class != CLASSES - 1 {
                    self.ring_starts[class] = Some(self.next(start));
                    break;
                }
            }
        }
        None
    }
}
