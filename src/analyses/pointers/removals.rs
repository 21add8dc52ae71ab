//! Sees a C++ `vector` or `deque` let go of elements. `tracks` asks about each store that passes over a link.
//!
//! `pop_back`, `pop_front` and `clear` only move a bound of the container, and leave the element's bytes where they are. A
//! bound is known by the words around it, so this needs no names and holds for optimised code.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};

use super::keepers::Keepers;
use crate::cpu::WordChange;
use crate::heap::graph::{WORD_BYTES, word_at};

/// libstdc++'s `deque` has the address and the length of its table of buffers, and then its two bounds.
const WORDS_BEFORE_FRONT: u64 = 2;
const WORDS_BEFORE_BACK: u64 = 6;

/// The addresses between a word's old value and its new one.
pub fn passed_over(change: WordChange) -> Range<Addr> {
    change.old_value.min(change.value)..change.old_value.max(change.value)
}

/// Whether a store moves a bound of the container that has `buffer` inwards.
pub fn is_removal(change: WordChange, buffer: &Range<Addr>, keepers: &Keepers, memory: &Memory) -> bool {
    let passed = passed_over(change);
    if passed.start < buffer.start || passed.end > buffer.end {
        return false;
    }
    let word = |address| Addr(word_at(address, memory));
    let before = |words| word(change.place - words * WORD_BYTES);
    let after = |words| word(change.place + words * WORD_BYTES);
    let is_lowered = change.value < change.old_value;
    // A vector's end lies between its start and the end of its capacity.
    if (before(1)..after(1)) == *buffer {
        return is_lowered;
    }
    // A deque's bound is followed by its buffer's extent, as is any iterator's. Only a bound has the table before it.
    let words_before = if is_lowered { WORDS_BEFORE_BACK } else { WORDS_BEFORE_FRONT };
    let table = before(words_before);
    let length = before(words_before - 1).0;
    (after(1)..after(2)) == *buffer
        && keepers
            .block_around(after(3))
            .is_some_and(|live| live.address == table && live.block.requested / WORD_BYTES == length)
}
