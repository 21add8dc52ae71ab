//! Pointers into the middle of a block that are how its owner holds it. These are Memcheck's four heuristics.

use emumassif_syscalls::{Addr, Memory};

use super::{WORD_BYTES, word_at};
use crate::heap::live_blocks::LiveBlock;
use crate::symbols::Modules;

/// An old-ABI `std::string` has its length, its capacity and its count of references before its characters.
const STRING_HEADER_BYTES: u64 = 3 * WORD_BYTES;

pub fn counts_as_start(pointer: Addr, live: &LiveBlock, memory: &Memory, modules: &Modules) -> bool {
    let offset = pointer - live.address;
    if offset == 0 {
        return true;
    }
    let size = live.block.requested;
    let first_word = word_at(live.address, memory);
    if offset == WORD_BYTES {
        // The first word is the size of the rest, as in SQLite, or the count of an array from `new[]`.
        if first_word > 0 && (size - WORD_BYTES).is_multiple_of(first_word) {
            return true;
        }
    } else if offset == STRING_HEADER_BYTES {
        let capacity = word_at(live.address + WORD_BYTES, memory);
        if first_word <= capacity && capacity == size - STRING_HEADER_BYTES - 1 {
            return true;
        }
    }
    // With multiple inheritance, a pointer to a later base class points to that class's own vtable pointer.
    pointer.0.is_multiple_of(WORD_BYTES)
        && is_vtable(Addr(first_word), memory, modules)
        && is_vtable(Addr(word_at(pointer, memory)), memory, modules)
}

/// glibc points to a free chunk by its header, whose first word is also the last word of the block before it.
pub fn is_next_chunk(pointer: Addr, live: &LiveBlock) -> bool {
    const CHUNK_ALIGNMENT: u64 = 16;
    let offset = pointer - live.address;
    offset > 0
        && offset.is_multiple_of(CHUNK_ALIGNMENT)
        && live.block.requested.saturating_sub(offset) <= WORD_BYTES
}

/// A vtable is constant, and its first entry is a function. An abstract class's starts with null destructors.
fn is_vtable(table: Addr, memory: &Memory, modules: &Modules) -> bool {
    const ENTRIES_TRIED: u64 = 3;
    if memory.is_writable(table) {
        return false;
    }
    let entries = (0..ENTRIES_TRIED).map(|index| word_at(table + index * WORD_BYTES, memory));
    let first_function = entries.map(Addr).find(|entry| !entry.is_null());
    first_function.is_some_and(|function| modules.find(function).is_some())
}
