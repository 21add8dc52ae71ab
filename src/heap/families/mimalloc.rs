//! mimalloc's entry points, from the headers of versions 2 and 3. Names come without their `mi_`.

use super::{Role, known_or_suspect, standard};
use crate::heap::heaps::HeapFunction;
use crate::heap::signature::{HeapChoice, Returns, Signature};

/// Words that only add arguments at the end, or promise something about those that are there.
const QUALIFIERS: [&[u8]; 9] =
    [b"_aligned", b"_at", b"_local", b"_nonnull", b"_nothrow", b"_reserve", b"_size", b"_sized", b"_small"];

pub fn role(name: &[u8]) -> Option<Role> {
    match name {
        b"heap_destroy" => return Some(Role::Heap(HeapFunction::Destroy)),
        b"heap_delete" => return Some(Role::Heap(HeapFunction::Delete)),
        b"heap_set_default" | b"theap_set_default" => return Some(Role::Heap(HeapFunction::SetDefault)),
        b"heap_theap" | b"heap_get_theap" => return Some(Role::Heap(HeapFunction::GetThreadPart)),
        _ => {}
    }
    // `mi_heap_new` makes a heap; the heap's form of `mi_new` is `mi_heap_alloc_new`.
    if name == b"malloc_size" || name.starts_with(b"heap_new") {
        return None;
    }
    let Some(on_heap) = name.strip_prefix(b"heap_").or(name.strip_prefix(b"theap_")) else {
        return known_or_suspect(signature(name).map(|plain| plain.on_heap(HeapChoice::Default)), name);
    };
    let plain = signature(on_heap.strip_prefix(b"alloc_").unwrap_or(on_heap));
    match plain {
        // No heap is needed to free a block. `mi_heap_free` is private, and frees the heap itself.
        Some(plain) if plain.returns == Returns::Nothing => None,
        _ => known_or_suspect(plain.map(|plain| plain.shifted().on_heap(HeapChoice::FirstArgument)), on_heap),
    }
}

fn signature(name: &[u8]) -> Option<Signature> {
    let mut stem = name;
    while let Some(shorter) = QUALIFIERS.iter().find_map(|qualifier| stem.strip_suffix(*qualifier)) {
        stem = shorter;
    }
    // These forms take the old size before the new one.
    let takes_old_size = name.ends_with(b"_sized");
    Some(match stem {
        b"rezalloc" if takes_old_size => Signature::resizes(0, 2, None),
        b"recalloc" if takes_old_size => Signature::resizes(0, 2, Some(3)),
        b"zalloc" | b"new" | b"umalloc" | b"uzalloc" => Signature::allocates(0, None),
        b"wmalloc" | b"wzalloc" => Signature::allocates_words(0),
        b"mallocn" | b"new_n" | b"ucalloc" => Signature::allocates(0, Some(1)),
        b"rezalloc" | b"new_realloc" | b"urealloc" | b"expand" | b"_expand" => Signature::resizes(0, 1, None),
        b"reallocn" | b"recalloc" | b"new_reallocn" | b"aligned_recalloc" | b"aligned_offset_recalloc" => {
            Signature::resizes(0, 1, Some(2))
        }
        b"reallocf" => Signature::resizes(0, 1, None).returning(Returns::BlockOrFreed),
        b"strdup" | b"strndup" | b"mbsdup" => Signature::COPIES_STRING,
        b"ufree" => Signature::frees(0),
        _ => standard(stem)?,
    })
}
