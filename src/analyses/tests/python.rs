//! Tells the blocks of Python's whose sizes or lives depend on more than their test.
//!
//! The interpreter's own dicts, such as that of all names, fill up with every test that a file defines. The test that
//! happens to add the entry which makes one move must not pay for the new table. And its cache of methods keeps each name
//! that has been looked up until another lands on its slot, which depends on the addresses of both.

use emumassif_syscalls::Memory;
use rustc_hash::FxHashSet;

use crate::heap::LiveBlock;
use crate::heap::graph::{peek, word_at};

/// The cache of methods has 4,096 slots. A test that holds many more names has them for itself.
pub const MOST_CACHED_NAMES: usize = 4352;
/// Code makes a few names again and again, as in `getattr(self, "visit_" + kind)`. More are data.
const MOST_DIFFERENT_NAMES: usize = 256;
const LONGEST_NAME: usize = 40;
const STRING_LENGTH: u64 = 16;
const STRING_STATE: u64 = 32;
const IS_COMPACT_ASCII: u64 = 0x60;
const STRING_HEADER_BYTES: [u64; 2] = [40, 48];

const SMALLEST_LOG: u32 = 3;
const GREATEST_LOG: u32 = 32;
/// These differ between versions, and between dicts of strings and others.
const HEADER_BYTES: [u64; 2] = [32, 40];
const ENTRY_BYTES: [u64; 2] = [16, 24];

/// Whether a dict's table of keys may have this size. It has an index for each bucket, and entries for two thirds of them.
pub fn is_table_size(bytes: u64) -> bool {
    let possible = (SMALLEST_LOG..GREATEST_LOG).take_while(|&log| 1 << log < bytes);
    possible.into_iter().any(|log| {
        let buckets: u64 = 1 << log;
        let indices = buckets * u64::from(log / u8::BITS + 1).next_power_of_two();
        ENTRY_BYTES
            .iter()
            .any(|entry| HEADER_BYTES.contains(&bytes.wrapping_sub(indices + buckets * 2 / 3 * entry)))
    })
}

/// The names that one test has made.
#[derive(Clone, Default)]
pub struct Names(FxHashSet<Box<[u8]>>);

impl Names {
    /// Whether a block is a `str` that may be an attribute's name. Data often has digits, which few names do.
    pub fn admit(&mut self, live: &LiveBlock, memory: &Memory) -> bool {
        let length = word_at(live.address + STRING_LENGTH, memory);
        let header = live.block.requested.wrapping_sub(length).wrapping_sub(1);
        let mut buffer = [0; LONGEST_NAME];
        let Some(text) = buffer.get_mut(..length as usize).filter(|_| STRING_HEADER_BYTES.contains(&header))
        else {
            return false;
        };
        peek(live.address + header, text, memory);
        let is_name = word_at(live.address + STRING_STATE, memory) & IS_COMPACT_ASCII == IS_COMPACT_ASCII
            && text.iter().all(|&letter| letter.is_ascii_alphabetic() || letter == b'_');
        is_name
            && (self.0.contains(&*text)
                || self.0.len() < MOST_DIFFERENT_NAMES && self.0.insert((*text).into()))
    }
}
