//! jemalloc's entry points, with those that Redis adds to its own copy.

use super::{Role, known_or_suspect, standard};
use crate::heap::signature::{Returns, Signature};

pub fn role(name: &[u8]) -> Option<Role> {
    // Rust's crates build jemalloc with the first prefix, and many C projects with the second.
    let Some(unprefixed) = name.strip_prefix(b"_rjem_").or(name.strip_prefix(b"je_")) else {
        return extended(name).map(Role::Known);
    };
    // Redis's variants store the usable size through a last argument.
    let stem = unprefixed.strip_suffix(b"_with_usize").unwrap_or(unprefixed);
    known_or_suspect(extended(stem).or_else(|| standard(stem)), unprefixed)
}

/// Whether a function does the part of an entry point's work that is too large to inline.
pub fn is_slow_path(name: &[u8]) -> bool {
    const STARTS: [&[u8]; 4] =
        [b"je_malloc_default", b"je_calloc_internal", b"je_realloc_internal", b"do_rallocx"];
    let unprefixed = name.strip_prefix(b"_rjem_").unwrap_or(name);
    STARTS.iter().any(|start| unprefixed.starts_with(start)) && !name.ends_with(b".cold")
}

/// The functions beyond the standard ones. Other allocators offer them too.
pub fn extended(name: &[u8]) -> Option<Signature> {
    match name {
        b"mallocx" => Some(Signature::allocates(0, None)),
        b"rallocx" => Some(Signature::resizes(0, 1, None)),
        b"xallocx" => Some(Signature::resizes(0, 1, None).returning(Returns::NewSize)),
        b"dallocx" | b"sdallocx" => Some(Signature::frees(0)),
        _ => None,
    }
}
