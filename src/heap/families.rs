//! The entry points that only one allocator has, by their symbols.

use super::signature::{Returns, Signature};
use super::standard::StandardFunction;

#[derive(Clone, Copy)]
pub struct FamilyFunction {
    /// The allocator's name.
    pub family: &'static str,
    pub signature: Signature,
}

pub fn function_named(name: &[u8]) -> Option<FamilyFunction> {
    if let Some(rest) = name.strip_prefix(b"mi_") {
        return Some(FamilyFunction { family: "mimalloc", signature: mimalloc(rest)? });
    }
    if let Some(rest) = name.strip_prefix(b"tc_") {
        return Some(FamilyFunction { family: "tcmalloc", signature: tcmalloc(rest)? });
    }
    Some(FamilyFunction { family: "jemalloc", signature: jemalloc(name)? })
}

fn standard(name: &[u8]) -> Option<Signature> {
    StandardFunction::named(name)?.signature()
}

fn jemalloc(name: &[u8]) -> Option<Signature> {
    // Rust's crates build jemalloc with the first prefix, and many C projects with the second.
    let unprefixed = name.strip_prefix(b"_rjem_").or(name.strip_prefix(b"je_"));
    Some(match unprefixed.unwrap_or(name) {
        b"mallocx" => Signature::allocates(0, None),
        b"rallocx" => Signature::resizes(0, 1, None),
        b"xallocx" => Signature::resizes(0, 1, None).returning(Returns::NewSize),
        b"dallocx" | b"sdallocx" => Signature::frees(0),
        _ => standard(unprefixed?)?,
    })
}

fn mimalloc(name: &[u8]) -> Option<Signature> {
    // `mi_heap_new` makes a heap; the heap's form of `mi_new` is `mi_heap_alloc_new`.
    if name.starts_with(b"heap_new") {
        return None;
    }
    let Some(on_heap) = name.strip_prefix(b"heap_") else { return mimalloc_without_heap(name) };
    mimalloc_without_heap(on_heap.strip_prefix(b"alloc_").unwrap_or(on_heap)).map(Signature::shifted)
}

fn mimalloc_without_heap(name: &[u8]) -> Option<Signature> {
    if name == b"malloc_size" {
        return None;
    }
    // These suffixes only add arguments at the end.
    let mut stem = name;
    for suffix in [&b"_at"[..], b"_nothrow", b"_aligned", b"_small", b"_size"] {
        stem = stem.strip_suffix(suffix).unwrap_or(stem);
    }
    Some(match stem {
        b"zalloc" | b"new" => Signature::allocates(0, None),
        b"mallocn" | b"new_n" => Signature::allocates(0, Some(1)),
        b"rezalloc" | b"new_realloc" | b"expand" => Signature::resizes(0, 1, None),
        b"reallocn" | b"recalloc" | b"new_reallocn" | b"aligned_recalloc" => {
            Signature::resizes(0, 1, Some(2))
        }
        b"reallocf" => Signature::resizes(0, 1, None).returning(Returns::BlockOrFreed),
        b"strdup" | b"strndup" => Signature::COPIES_STRING,
        _ => standard(stem)?,
    })
}

fn tcmalloc(name: &[u8]) -> Option<Signature> {
    let first_word = name.split(|&byte| byte == b'_').next()?;
    match first_word {
        b"new" | b"newarray" => Some(Signature::allocates(0, None)),
        b"delete" | b"deletearray" => Some(Signature::frees(0)),
        _ => standard(name.strip_suffix(b"_skip_new_handler").unwrap_or(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_names_give_the_right_arguments() {
        let signature = |name: &str| function_named(name.as_bytes()).map(|function| function.signature);
        assert_eq!(signature("mi_heap_recalloc_aligned_at"), Some(Signature::resizes(1, 2, Some(3))));
        assert_eq!(signature("mi_free_size_aligned"), Some(Signature::frees(0)));
        assert_eq!(signature("mi_aligned_alloc"), Some(Signature::allocates(1, None)));
        assert_eq!(signature("_rjem_calloc"), Some(Signature::allocates(0, Some(1))));
        assert_eq!(signature("tc_deletearray_sized"), Some(Signature::frees(0)));
        for other in
            ["malloc", "mi_malloc_size", "mi_heap_new", "mi_malloc_usable_size", "tc_malloc_size", "nallocx"]
        {
            assert_eq!(signature(other), None, "{other}");
        }
    }
}
