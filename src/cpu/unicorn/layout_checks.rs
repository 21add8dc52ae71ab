//! Asserts at compile time that the Rust types are as `shared_with_c.rs` lists them. Nothing here runs.

use std::mem::offset_of;

use emumassif_syscalls::{Context, FpuState, PAGE_SIZE, Prot, Registers};

use super::{
    Callbacks, Continuation, Counter, MMU_DATA_LOAD, MMU_DATA_STORE, MMU_INST_FETCH, Parts,
    STOPPED_BY_CALLBACK, STOPPED_BY_LOST_PAGE, STOPPED_BY_SYSCALL, Tlb, TlbEntry, X87Registers, X87Value,
    X87Words, YmmHalf, ZmmRegister,
};
use crate::cpu::blocks::{BlockSummary, LONGEST_BLOCK, RunningBlock, Step, StepTraits};

/// The size of the field that a function picks out of a struct.
const fn size_of_field<Whole, Field>(_pick: fn(&Whole) -> &Field) -> usize {
    size_of::<Field>()
}

macro_rules! shared_with_c {
    (
        types {$(
            $type:ident = $c_type:literal, $size:literal bytes {
                $($field:ident $(= $c_field:literal)?: $bytes:expr,)*
            }
        )*}
        values {$($value:expr, $c_name:literal = $number:literal;)*}
    ) => {
        const _: () = {
            $(
                assert!(size_of::<$type>() == $size);
                $(
                    assert!(offset_of!($type, $field) == $bytes.start);
                    assert!(size_of_field(|whole: &$type| &whole.$field) == $bytes.end - $bytes.start);
                )*
            )*
            $(assert!($value as i64 == $number);)*
        };
    };
}

include!("shared_with_c.rs");
