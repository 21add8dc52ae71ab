//! Functions in front of an allocator that hide something from its entry points, so that we observe them too.

use super::Family;
use crate::heap::signature::{HeapChoice, Signature};

/// Returns the allocator that must be in the same object for the name to mean this.
pub fn front_end(symbol: &[u8]) -> Option<(Family, Signature)> {
    match symbol {
        // Redis is built with link-time optimisation, which inlines jemalloc's fast paths into these.
        b"zmalloc" | b"zmalloc_usable" | b"ztrymalloc" | b"ztrymalloc_usable" => {
            Some((Family::Jemalloc, Signature::allocates(0, None)))
        }
        b"zfree" | b"zfree.part.0" | b"zfree_usable" => Some((Family::Jemalloc, Signature::frees(0))),
        // mimalloc's Rust crate rounds small sizes up to words, and Rust's own entry points still have the bytes.
        _ => Some((Family::Mimalloc, rust_entry_point(symbol)?.on_heap(HeapChoice::Default))),
    }
}

fn rust_entry_point(symbol: &[u8]) -> Option<Signature> {
    // Newer compilers mangle these symbols, and a mangled one ends with the plain name.
    if symbol.ends_with(b"__rust_alloc") || symbol.ends_with(b"__rust_alloc_zeroed") {
        Some(Signature::allocates(0, None))
    } else if symbol.ends_with(b"__rust_realloc") {
        Some(Signature::resizes(0, 3, None))
    } else {
        None
    }
}
