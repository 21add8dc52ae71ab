//! The allocator functions in each object that a process loads, and whether we replace or observe them.

use std::collections::BTreeSet;
use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::custom::CustomFunction;
use super::families::{self, FamilyFunction};
use super::signature::Signature;
use super::standard::StandardFunction;
use crate::glob::glob_matches;
use crate::symbols::{Module, Symbol};

/// The starts of the sonames of the C and C++ libraries.
const RUNTIME_SONAMES: [&[u8]; 3] = [b"libc.", b"libstdc++", b"libc++"];

/// `--allocator`.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Auto,
    Replace,
    Observe,
}

/// Which allocators the user wants to see, and how.
#[derive(Clone)]
pub struct Selection {
    pub policy: Policy,
    /// `somalloc`: the sonames, beside those of the C and C++ libraries, whose functions count.
    pub sonames: Option<String>,
    pub custom: Vec<CustomFunction>,
}

impl Selection {
    /// Whether a standard function in the object with this soname counts as an allocator's.
    fn includes(&self, soname: &[u8], is_exported: bool, is_static: bool) -> bool {
        let Some(glob) = &self.sonames else { return is_exported || is_static };
        let is_runtime = RUNTIME_SONAMES.iter().any(|prefix| soname.starts_with(prefix));
        glob_matches(glob.as_bytes(), soname) || (is_runtime && is_exported)
    }
}

#[derive(Clone, Copy)]
pub enum EntryPoint {
    Replaced(StandardFunction),
    Observed(Signature),
}

#[derive(Clone, Default)]
pub struct EntryPoints {
    functions: FxHashMap<Addr, EntryPoint>,
    /// The allocators with entry points of their own, which `--allocator=replace` misses.
    pub unseen: BTreeSet<&'static str>,
    pub custom_found: BTreeSet<String>,
}

/// What a module has added.
#[derive(Default)]
pub struct Found {
    pub addresses: Vec<Addr>,
    /// Each allocator, with what we do to it.
    pub allocators: Vec<String>,
}

/// Those of a module's `symbols` that lie within `range`, with their addresses there.
pub(super) fn functions_within(
    module: Module,
    range: &Range<Addr>,
    symbols: impl Iterator<Item = Symbol>,
) -> impl Iterator<Item = (Addr, Symbol)> {
    let placed = symbols.map(move |symbol| (module.loaded(symbol.address), symbol));
    placed.filter(|(address, symbol)| !symbol.is_resolver && range.contains(address))
}

/// The allocator that some functions belong to. One stray function named `tc_free` or `mi_new` makes none.
fn family_of(functions: &[(Addr, FamilyFunction)]) -> Option<&'static str> {
    let allocates = functions.iter().any(|(_, function)| function.signature.size.is_some());
    let frees = functions.iter().any(|(_, function)| function.signature.size.is_none());
    if allocates && frees { Some(functions[0].1.family) } else { None }
}

impl EntryPoints {
    /// Notes the entry points that `module` defines within `range`.
    pub fn add(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        selection: &Selection,
        is_static: bool,
    ) -> Found {
        let mut found = Found::default();
        let Some(elf) = module.object.elf() else { return found };
        let soname = elf.soname().unwrap_or(b"NONE");
        // glibc's dynamic linker has a bootstrap allocator under the same names. musl's is libc itself.
        if soname.starts_with(b"ld-linux") {
            return found;
        }

        let mut standard = Vec::new();
        let mut private = Vec::new();
        for (address, symbol) in functions_within(module, range, elf.functions()) {
            let name = symbol.name();
            if let Some(function) = StandardFunction::named(name)
                && selection.includes(soname, symbol.is_exported, is_static)
            {
                standard.push((address, function));
            }
            if let Some(function) = families::function_named(name) {
                private.push((address, function));
            }
        }
        let family = family_of(&private);
        let has_malloc = standard.iter().any(|&(_, function)| function == StandardFunction::Malloc);
        let is_observed = match selection.policy {
            Policy::Observe => true,
            Policy::Replace => false,
            // A static libc also reaches its allocator by private names, so that cannot be replaced either.
            Policy::Auto => is_static || family.is_some(),
        };

        if is_observed {
            for (address, function) in standard {
                if let Some(signature) = function.signature() {
                    self.insert(address, EntryPoint::Observed(signature), &mut found);
                }
            }
            if let Some(family) = family {
                for (address, function) in private {
                    self.insert(address, EntryPoint::Observed(function.signature), &mut found);
                }
                found.allocators.push(format!("{family} (observed)"));
            } else if has_malloc {
                found.allocators.push("malloc (observed)".to_owned());
            }
        } else if !is_static {
            for (address, function) in standard {
                self.insert(address, EntryPoint::Replaced(function), &mut found);
            }
            if has_malloc {
                found.allocators.push("malloc (replaced)".to_owned());
            }
            self.unseen.extend(family);
        }
        for custom in &selection.custom {
            self.add_custom(custom, module, range, &mut found);
        }
        found
    }

    fn add_custom(
        &mut self,
        custom: &CustomFunction,
        module: Module,
        range: &Range<Addr>,
        found: &mut Found,
    ) {
        for (address, symbol) in functions_within(module, range, module.object.all_functions()) {
            if !custom.matches(symbol.name()) {
                continue;
            }
            self.insert(address, EntryPoint::Observed(custom.signature), found);
            self.custom_found.insert(custom.name.clone());
            if custom.signature.size.is_some() {
                found.allocators.push(format!("{} (observed)", custom.name));
            }
        }
    }

    /// Aliases of one address are one entry point, and the last of them says what it does.
    fn insert(&mut self, address: Addr, entry_point: EntryPoint, found: &mut Found) {
        if self.functions.insert(address, entry_point).is_none() {
            found.addresses.push(address);
        }
    }

    pub fn remove(&mut self, range: &Range<Addr>) {
        self.functions.retain(|address, _| !range.contains(address));
    }

    pub fn at(&self, address: Addr) -> Option<EntryPoint> {
        self.functions.get(&address).copied()
    }
}
