//! The allocators that can be asked to give their free memory back, and where a process has their functions.

use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::mappers::Release;
use crate::heap::survey::functions_within;
use crate::heap::trials::{Argument, Call};
use crate::symbols::Module;

/// An allocator, by the names of its functions.
struct Known {
    trim: &'static str,
    free: &'static str,
    argument: Argument,
    /// The arguments as the user would write them.
    arguments: &'static str,
    release: Release,
}

const fn jemalloc(trim: &'static str, free: &'static str) -> Known {
    // The number stands for all arenas.
    let argument = Argument::Text(c"arena.4096.purge");
    Known { trim, free, argument, arguments: "\"arena.4096.purge\", 0, 0, 0, 0", release: Release::Anywhere }
}

const KNOWN: [Known; 6] = [
    Known {
        trim: "malloc_trim",
        free: "free",
        argument: Argument::Number(0),
        arguments: "0",
        release: Release::FromTop,
    },
    jemalloc("mallctl", "free"),
    jemalloc("je_mallctl", "je_free"),
    jemalloc("_rjem_mallctl", "_rjem_free"),
    Known {
        trim: "mi_collect",
        free: "mi_free",
        argument: Argument::Number(1),
        arguments: "true",
        release: Release::Anywhere,
    },
    Known {
        trim: "MallocExtension_ReleaseFreeMemory",
        free: "tc_free",
        argument: Argument::Number(0),
        arguments: "",
        release: Release::Anywhere,
    },
];

#[derive(Clone, Copy)]
pub(super) struct Allocator {
    known: &'static Known,
    trim: Addr,
    free: Addr,
}

impl Allocator {
    /// Those that a module has within `range`.
    pub fn all_in(module: Module, range: &Range<Addr>) -> Vec<Self> {
        let Some(elf) = module.object.elf() else { return Vec::new() };
        let mut addresses = FxHashMap::default();
        for (address, symbol) in functions_within(module, range, elf.functions()) {
            let mut names = KNOWN.iter().flat_map(|known| [known.trim, known.free]);
            if let Some(name) = names.find(|name| name.as_bytes() == symbol.name()) {
                addresses.insert(name, address);
            }
        }
        let found = |known: &'static Known| {
            Some(Self { known, trim: *addresses.get(known.trim)?, free: *addresses.get(known.free)? })
        };
        KNOWN.iter().filter_map(found).collect()
    }

    pub fn lies_in(&self, range: &Range<Addr>) -> bool {
        range.contains(&self.trim)
    }

    /// This tells its pages from another allocator's.
    pub fn release(&self) -> Release {
        self.known.release
    }

    pub fn trim(&self) -> Call {
        Call { function: self.trim, argument: self.known.argument }
    }

    pub fn free(&self, block: Addr) -> Call {
        Call { function: self.free, argument: Argument::Number(block.0) }
    }

    pub fn trim_in_c(&self) -> String {
        format!("{}({})", self.known.trim, self.known.arguments)
    }
}
