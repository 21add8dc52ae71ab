//! The allocator functions of C and C++, by their symbols. These are the ones that we can stand in for.

use super::signature::{Returns, Signature};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StandardFunction {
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
    },
    /// Every form of `free` and `delete`: the pointer comes first in all of them.
    Free,
    UsableSize,
    /// `mallinfo` and `mallinfo2`, whose fields are this wide.
    Info {
        field_bytes: usize,
    },
    /// It tunes or reports on an allocator that is not running, so it only returns this.
    Constant(u64),
}

impl StandardFunction {
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"malloc" => Self::Malloc,
            b"calloc" => Self::Calloc,
            b"realloc" => Self::Realloc,
            b"reallocarray" => Self::ReallocArray,
            b"memalign" | b"aligned_alloc" => Self::Memalign,
            b"posix_memalign" => Self::PosixMemalign,
            b"valloc" => Self::Valloc,
            b"pvalloc" => Self::Pvalloc,
            b"free" | b"cfree" | b"free_sized" | b"free_aligned_sized" => Self::Free,
            b"malloc_usable_size" => Self::UsableSize,
            b"mallinfo" => Self::Info { field_bytes: 4 },
            b"mallinfo2" => Self::Info { field_bytes: 8 },
            b"mallopt" => Self::Constant(1),
            b"malloc_trim" | b"malloc_stats" => Self::Constant(0),
            // These are `operator new` and `operator new[]`, which take a size first.
            [b'_', b'Z', b'n', b'w' | b'a', b'm', rest @ ..] => {
                Self::New { takes_alignment: takes_alignment(rest)? }
            }
            // These are `operator delete` and `operator delete[]`, which take a pointer and perhaps a size.
            [b'_', b'Z', b'd', b'l' | b'a', b'P', b'v', rest @ ..] => {
                takes_alignment(rest.strip_prefix(b"m").unwrap_or(rest))?;
                Self::Free
            }
            _ => return None,
        })
    }

    /// How to observe it. Returns `None` if it neither allocates nor frees.
    pub fn signature(self) -> Option<Signature> {
        Some(match self {
            Self::Malloc | Self::Valloc | Self::Pvalloc => Signature::allocates(0, None),
            Self::New { .. } => Signature::allocates(0, None).forwarding(true),
            Self::Calloc => Signature::allocates(0, Some(1)),
            Self::Realloc => Signature::resizes(0, 1, None),
            Self::ReallocArray => Signature::resizes(0, 1, Some(2)),
            Self::Memalign => Signature::allocates(1, None),
            Self::PosixMemalign => Signature::allocates(2, None).returning(Returns::Stored),
            Self::Free => Signature::frees(0),
            Self::UsableSize | Self::Info { .. } | Self::Constant(_) => return None,
        })
    }
}

/// Reads the last parameters of a C++ operator, which may be an `align_val_t` and a `nothrow_t`.
/// Returns `None` if there are others, as in the placement forms.
fn takes_alignment(mangled: &[u8]) -> Option<bool> {
    match mangled.strip_suffix(b"RKSt9nothrow_t").unwrap_or(mangled) {
        b"" => Some(false),
        b"St11align_val_t" => Some(true),
        _ => None,
    }
}
