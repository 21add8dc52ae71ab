//! What became of a moment's blocks after it. Room that the program went on to use was no waste.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use rustc_hash::FxHashMap;

use crate::heap::graph::peek;
use crate::heap::{BlockId, LiveBlock};

/// A smaller block has too little room to spare for its use to be worth a look.
const SMALLEST_FOLLOWED: u64 = 48;
const PIECE_BYTES: u64 = 64;

#[derive(Clone, Default)]
pub struct Aftermath {
    pub freed: Vec<BlockId>,
    /// What each large block had left unwritten when it was freed, or at the end.
    pub left_unwritten: FxHashMap<Addr, u64>,
    /// Each block's [`written_end`] at that time.
    written_ends: Vec<(Addr, u64)>,
}

/// How far into a block the program has written. We clear new blocks, so that is where its last zeros begin.
pub fn written_end(live: &LiveBlock, memory: &Memory) -> u64 {
    let whole = live.address..live.address + live.block.requested;
    let end = if live.block.requested <= PAGE_SIZE {
        end_of_data(whole, memory)
    } else {
        Vec::from_iter(memory.touched_parts(whole))
            .into_iter()
            .rev()
            .find_map(|part| end_of_data(part, memory))
    };
    end.map_or(0, |end| end - live.address)
}

fn end_of_data(Range { start, mut end }: Range<Addr>, memory: &Memory) -> Option<Addr> {
    while end > start {
        let piece = &mut [0; PIECE_BYTES as usize][..(end - start).min(PIECE_BYTES) as usize];
        end = end - piece.len() as u64;
        peek(end, piece, memory);
        if let Some(last) = piece.iter().rposition(|&byte| byte != 0) {
            return Some(end + last as u64 + 1);
        }
    }
    None
}

impl Aftermath {
    /// Of a moment that is the present.
    pub fn unchanged(left_unwritten: FxHashMap<Addr, u64>) -> Self {
        Self { left_unwritten, ..Self::default() }
    }

    /// Call this as a block is freed, or at the end.
    pub fn note_last_state(&mut self, live: &LiveBlock, memory: &Memory) {
        if live.block.requested >= SMALLEST_FOLLOWED {
            self.written_ends.push((live.address, written_end(live, memory)));
        }
    }

    pub fn close(&mut self) {
        self.written_ends.sort_unstable();
    }

    /// How far a block was written in the end, if that is further than in the moment's `memory`.
    pub fn later_end(&self, live: &LiveBlock, memory: &Memory) -> Option<u64> {
        let index = self.written_ends.binary_search_by_key(&live.address, |&(address, _)| address).ok()?;
        Some(self.written_ends[index].1).filter(|&end| end > written_end(live, memory))
    }
}
