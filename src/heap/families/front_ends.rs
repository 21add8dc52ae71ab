//! Functions in front of an allocator that hide something from its entry points, so that we observe them too.

use emumassif_syscalls::Addr;

use super::Family;
use crate::heap::signature::{HeapChoice, Signature};

/// The candidates among one object's functions.
#[derive(Default)]
pub struct FrontEnds {
    /// Redis is built with link-time optimisation, which inlines jemalloc's entry points into its own layer.
    redis: Vec<(Addr, Signature)>,
    /// zlib has a `zcalloc` too, with other arguments, so a name that only Redis has must be there.
    is_redis: bool,
    /// mimalloc's crate rounds small sizes up to words, and Rust's own entry points still have the bytes.
    rust: Vec<(Addr, Signature)>,
}

impl FrontEnds {
    pub fn consider(&mut self, address: Addr, symbol: &[u8]) {
        if let Some(signature) = redis_function(symbol) {
            self.redis.push((address, signature));
            self.is_redis |= symbol == b"zmalloc_usable";
        } else if let Some(signature) = rust_function(symbol) {
            self.rust.push((address, signature.on_heap(HeapChoice::Default)));
        }
    }

    /// Those that count, given that this allocator is in the same object.
    pub fn of(&self, family: Family) -> &[(Addr, Signature)] {
        match family {
            Family::Jemalloc if self.is_redis => &self.redis,
            Family::Mimalloc => &self.rust,
            _ => &[],
        }
    }
}

fn redis_function(symbol: &[u8]) -> Option<Signature> {
    let name = symbol.strip_prefix(b"ztry").or(symbol.strip_prefix(b"z"))?;
    // The `_usable` forms tell their caller how much it really got, and Redis goes on to use all of that.
    match name {
        b"malloc" | b"calloc" => Some(Signature::allocates(0, None)),
        b"malloc_usable" | b"calloc_usable" => Some(Signature::allocates(0, None).storing_size_through(1)),
        b"calloc_num" => Some(Signature::allocates(0, Some(1))),
        b"realloc" | b"realloc_with_flags" => Some(Signature::resizes(0, 1, None)),
        b"realloc_usable" | b"realloc_usable_internal" | b"realloc_usable_internal.lto_priv.0" => {
            Some(Signature::resizes(0, 1, None).storing_size_through(2))
        }
        b"free" | b"free.part.0" | b"free_usable" => Some(Signature::frees(0)),
        _ => None,
    }
}

fn rust_function(symbol: &[u8]) -> Option<Signature> {
    // Newer compilers mangle these symbols, and a mangled one ends with the plain name.
    if symbol.ends_with(b"__rust_alloc") || symbol.ends_with(b"__rust_alloc_zeroed") {
        Some(Signature::allocates(0, None))
    } else if symbol.ends_with(b"__rust_realloc") {
        Some(Signature::resizes(0, 3, None))
    } else {
        None
    }
}
