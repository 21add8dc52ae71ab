//! Which symbols are allocator functions, and what their arguments mean.

use crate::symbols::demangle;

/// A standard function, which we can stand in for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Malloc,
    Calloc,
    Realloc,
    ReallocArray,
    Memalign,
    PosixMemalign,
    Valloc,
    Pvalloc,
    New {
        takes_alignment: bool,
        throws: bool,
    },
    /// Every form of `free` and `delete`: the pointer comes first in all of them.
    Free,
    UsableSize,
    /// `mallinfo` and `mallinfo2`, whose fields are this wide.
    Info {
        field_bytes: usize,
    },
    /// Tunes or reports on an allocator that is not running, so it only returns this.
    Constant(u64),
}

pub(super) fn standard(name: &[u8]) -> Option<Function> {
    Some(match name {
        b"malloc" => Function::Malloc,
        b"calloc" => Function::Calloc,
        b"realloc" => Function::Realloc,
        b"reallocarray" => Function::ReallocArray,
        b"memalign" | b"aligned_alloc" => Function::Memalign,
        b"posix_memalign" => Function::PosixMemalign,
        b"valloc" => Function::Valloc,
        b"pvalloc" => Function::Pvalloc,
        b"free" | b"cfree" | b"free_sized" | b"free_aligned_sized" => Function::Free,
        b"malloc_usable_size" => Function::UsableSize,
        b"mallinfo" => Function::Info { field_bytes: 4 },
        b"mallinfo2" => Function::Info { field_bytes: 8 },
        b"mallopt" => Function::Constant(1),
        b"malloc_trim" | b"malloc_stats" => Function::Constant(0),
        [b'_', b'Z', b'n', b'w' | b'a', b'm', rest @ ..] => {
            let (takes_alignment, nothrow) = optional_parameters(rest)?;
            Function::New { takes_alignment, throws: !nothrow }
        }
        [b'_', b'Z', b'd', b'l' | b'a', b'P', b'v', rest @ ..] => {
            optional_parameters(rest.strip_prefix(b"m").unwrap_or(rest)).and(Some(Function::Free))?
        }
        _ => return None,
    })
}

/// Whether mangled parameters are an `align_val_t` and a `nothrow_t`. `None` if there are others, as in
/// placement forms.
fn optional_parameters(mangled: &[u8]) -> Option<(bool, bool)> {
    let after_alignment = mangled.strip_prefix(b"St11align_val_t");
    match after_alignment.unwrap_or(mangled) {
        b"" => Some((after_alignment.is_some(), false)),
        b"RKSt9nothrow_t" => Some((after_alignment.is_some(), true)),
        _ => None,
    }
}

/// What an observed function does. Arguments are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signature {
    /// The argument that is a block to free or resize.
    pub old: Option<usize>,
    /// The argument that is the new block's size, and another to multiply it by.
    pub size: Option<(usize, Option<usize>)>,
    pub result: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Nothing,
    /// The block, or null for a failure that leaves the old one alone.
    Block,
    /// The same, but a failure frees the old one.
    BlockOrFreed,
    /// A block that holds a string, and is of that size.
    String,
    /// Zero, with the block stored through the first argument.
    Stored,
    /// The old block's size, which may now be what was asked for.
    NewSize,
}

impl Signature {
    pub const fn allocates(size: usize, factor: Option<usize>) -> Self {
        Self { old: None, size: Some((size, factor)), result: Outcome::Block }
    }

    pub const fn resizes(old: usize, size: usize, factor: Option<usize>) -> Self {
        Self { old: Some(old), ..Self::allocates(size, factor) }
    }

    pub const fn frees(old: usize) -> Self {
        Self { old: Some(old), size: None, result: Outcome::Nothing }
    }

    /// For a variant that takes one more argument in front.
    fn shifted(self) -> Self {
        let next = |argument| argument + 1;
        Self {
            old: self.old.map(next),
            size: self.size.map(|(size, factor)| (next(size), factor.map(next))),
            ..self
        }
    }
}

impl Function {
    /// `None` if it neither allocates nor frees.
    pub(super) fn signature(self) -> Option<Signature> {
        Some(match self {
            Self::Malloc | Self::Valloc | Self::Pvalloc | Self::New { .. } => Signature::allocates(0, None),
            Self::Calloc => Signature::allocates(0, Some(1)),
            Self::Realloc => Signature::resizes(0, 1, None),
            Self::ReallocArray => Signature::resizes(0, 1, Some(2)),
            Self::Memalign => Signature::allocates(1, None),
            Self::PosixMemalign => Signature { result: Outcome::Stored, ..Signature::allocates(2, None) },
            Self::Free => Signature::frees(0),
            Self::UsableSize | Self::Info { .. } | Self::Constant(_) => return None,
        })
    }
}

/// An entry point that only one allocator has, with that allocator's name.
pub(super) fn private(name: &[u8]) -> Option<(&'static str, Signature)> {
    if let Some(rest) = name.strip_prefix(b"mi_") {
        // `mi_heap_new` makes a heap; the heap's form of `mi_new` is `mi_heap_alloc_new`.
        if rest.starts_with(b"heap_new") {
            return None;
        }
        let on_heap = rest.strip_prefix(b"heap_").map(|rest| rest.strip_prefix(b"alloc_").unwrap_or(rest));
        return on_heap
            .map_or_else(|| mimalloc(rest), |rest| mimalloc(rest).map(Signature::shifted))
            .map(|found| ("mimalloc", found));
    }
    if let Some(rest) = name.strip_prefix(b"tc_") {
        return tcmalloc(rest).map(|found| ("tcmalloc", found));
    }
    // Rust's crates build jemalloc with the first prefix, and many C projects with the second.
    let unprefixed = name.strip_prefix(b"_rjem_").or(name.strip_prefix(b"je_"));
    let found = match unprefixed.unwrap_or(name) {
        b"mallocx" => Signature::allocates(0, None),
        b"rallocx" => Signature::resizes(0, 1, None),
        b"xallocx" => Signature { result: Outcome::NewSize, ..Signature::resizes(0, 1, None) },
        b"dallocx" | b"sdallocx" => Signature::frees(0),
        _ => standard(unprefixed?)?.signature()?,
    };
    Some(("jemalloc", found))
}

fn mimalloc(name: &[u8]) -> Option<Signature> {
    // These suffixes only add arguments at the end.
    let suffixes: [&[u8]; 5] = [b"_at", b"_nothrow", b"_aligned", b"_small", b"_size"];
    let stem = suffixes.iter().fold(name, |name, suffix| name.strip_suffix(*suffix).unwrap_or(name));
    Some(match stem {
        _ if name == b"malloc_size" => return None,
        b"zalloc" | b"new" => Signature::allocates(0, None),
        b"mallocn" | b"new_n" => Signature::allocates(0, Some(1)),
        b"rezalloc" | b"new_realloc" | b"expand" => Signature::resizes(0, 1, None),
        b"reallocn" | b"recalloc" | b"new_reallocn" | b"aligned_recalloc" => {
            Signature::resizes(0, 1, Some(2))
        }
        b"reallocf" => Signature { result: Outcome::BlockOrFreed, ..Signature::resizes(0, 1, None) },
        b"strdup" | b"strndup" => Signature { old: None, size: None, result: Outcome::String },
        _ => standard(stem)?.signature()?,
    })
}

fn tcmalloc(name: &[u8]) -> Option<Signature> {
    match name.split(|&byte| byte == b'_').next()? {
        b"new" | b"newarray" => Some(Signature::allocates(0, None)),
        b"delete" | b"deletearray" => Some(Signature::frees(0)),
        _ => standard(name.strip_suffix(b"_skip_new_handler").unwrap_or(name))?.signature(),
    }
}

/// A function of the user's own allocator.
#[derive(Clone)]
pub struct CustomFunction {
    /// Its symbol, or its demangled name with or without the parameters.
    pub name: String,
    pub signature: Signature,
}

impl CustomFunction {
    pub(super) fn matches(&self, symbol: &[u8]) -> bool {
        let bare = self.name.split('(').next().unwrap_or_default();
        // Demangling is slow, and a mangled name holds its last component as it is.
        let last =
            bare.rsplit("::").next().and_then(|last| last.split(['<', ' ']).next()).unwrap_or_default();
        let symbol = String::from_utf8_lossy(symbol);
        symbol == self.name
            || (symbol.starts_with('_') && symbol.contains(last) && {
                let demangled = demangle(&symbol);
                let is_clone = demangled.contains("[clone");
                !is_clone
                    && demangled
                        .strip_prefix(&self.name)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
            })
    }
}

/// Functions that we call, rather than watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Helper {
    ErrnoLocation,
    FreeCxxResources,
    FreeLibcResources,
}

pub(super) fn helper(name: &[u8]) -> Option<Helper> {
    match name {
        b"__errno_location" => Some(Helper::ErrnoLocation),
        b"_ZN9__gnu_cxx9__freeresEv" => Some(Helper::FreeCxxResources),
        b"__libc_freeres" => Some(Helper::FreeLibcResources),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_names_give_the_right_arguments() {
        let signature = |name: &str| private(name.as_bytes()).map(|found| found.1);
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
