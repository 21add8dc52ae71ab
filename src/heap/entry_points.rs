//! The functions that we stand in for, found by name in each object that a process loads.

use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use crate::symbols::Module;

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

fn function_named(name: &[u8]) -> Option<Function> {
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

/// Functions that we call, rather than stand in for.
#[derive(Clone, Copy, PartialEq)]
pub enum Helper {
    ErrnoLocation,
    FreeCxxResources,
    FreeLibcResources,
}

fn helper_named(name: &[u8]) -> Option<Helper> {
    match name {
        b"__errno_location" => Some(Helper::ErrnoLocation),
        b"_ZN9__gnu_cxx9__freeresEv" => Some(Helper::FreeCxxResources),
        b"__libc_freeres" => Some(Helper::FreeLibcResources),
        _ => None,
    }
}

#[derive(Clone, Default)]
pub struct EntryPoints {
    functions: FxHashMap<Addr, Function>,
    /// In load order.
    helpers: Vec<(Helper, Addr)>,
    /// Whether an allocator was ever found.
    pub found_any: bool,
}

impl EntryPoints {
    /// Notes what `module` defines within `range`, and returns the addresses to watch.
    pub fn add(&mut self, module: Module, range: &Range<Addr>) -> Vec<Addr> {
        let mut added = Vec::new();
        // glibc's dynamic linker has a bootstrap allocator under the same names. musl's is libc itself.
        let elf =
            module.object.elf().filter(|elf| !elf.soname().is_some_and(|name| name.starts_with(b"ld-linux")));
        for symbol in elf.into_iter().flat_map(|elf| elf.functions()).filter(|symbol| symbol.is_exported) {
            let (address, name) = (module.loaded(symbol.address), symbol.name());
            if !range.contains(&address) {
                continue;
            }
            self.helpers.extend(helper_named(name).map(|helper| (helper, address)));
            if let Some(function) = function_named(name)
                && self.functions.insert(address, function).is_none()
            {
                self.found_any |= function == Function::Malloc;
                added.push(address);
            }
        }
        added
    }

    pub fn remove(&mut self, range: &Range<Addr>) {
        self.functions.retain(|address, _| !range.contains(address));
        self.helpers.retain(|(_, address)| !range.contains(address));
    }

    pub fn function_at(&self, address: Addr) -> Option<Function> {
        self.functions.get(&address).copied()
    }

    pub fn helper(&self, wanted: Helper) -> Option<Addr> {
        self.helpers.iter().find(|(helper, _)| *helper == wanted).map(|&(_, address)| address)
    }
}
