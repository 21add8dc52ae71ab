//! The allocator functions in each object that a process loads, and whether we replace or observe them.

use std::collections::BTreeSet;
use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::names::{self, CustomFunction, Function, Helper, Signature};
use crate::glob::glob_matches;
use crate::symbols::{Module, Symbol};

/// `--allocator`.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Auto,
    Replace,
    Observe,
}

#[derive(Clone)]
pub struct Selection {
    pub policy: Policy,
    /// `somalloc`: the sonames, beside those of the C and C++ libraries, whose functions count.
    pub sonames: Option<String>,
    pub custom: Vec<CustomFunction>,
}

#[derive(Clone, Copy)]
pub enum EntryPoint {
    Replaced(Function),
    Observed(Signature),
}

#[derive(Clone, Default)]
pub struct EntryPoints {
    functions: FxHashMap<Addr, EntryPoint>,
    /// In load order.
    helpers: Vec<(Helper, Addr)>,
    /// Each allocator that was found, with what we do to it.
    pub allocators: BTreeSet<String>,
    /// Allocators with entry points of their own, which `--allocator=replace` misses.
    pub unseen: BTreeSet<&'static str>,
    pub custom_found: BTreeSet<String>,
}

impl EntryPoints {
    /// Notes what `module` defines within `range`, and returns the addresses to watch.
    /// With no `selection`, allocators are left alone.
    pub fn add(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        selection: Option<&Selection>,
        is_static: bool,
    ) -> Vec<Addr> {
        let Some(elf) = module.object.elf() else { return Vec::new() };
        let is_here = |symbol: &Symbol| !symbol.is_resolver && range.contains(&module.loaded(symbol.address));
        let (mut standard, mut private) = (Vec::new(), Vec::new());
        for symbol in elf.functions().filter(is_here) {
            let (address, name) = (module.loaded(symbol.address), symbol.name());
            self.helpers
                .extend(names::helper(name).filter(|_| symbol.is_exported).map(|helper| (helper, address)));
            standard.extend(names::standard(name).map(|function| (address, function, symbol.is_exported)));
            private.extend(names::private(name).map(|found| (address, found)));
        }
        let soname = elf.soname().unwrap_or(b"NONE");
        // glibc's dynamic linker has a bootstrap allocator under the same names. musl's is libc itself.
        let Some(selection) = selection.filter(|_| !soname.starts_with(b"ld-linux")) else {
            return Vec::new();
        };

        // One stray function named `tc_free` or `mi_new` makes no allocator.
        let has = |frees: bool| private.iter().any(|(_, (_, signature))| signature.size.is_none() == frees);
        let family = private.first().filter(|_| has(true) && has(false)).map(|(_, (family, _))| *family);
        // A static libc also reaches its allocator by private names, so that cannot be replaced either.
        let is_observed = selection.policy == Policy::Observe
            || (selection.policy == Policy::Auto && (is_static || family.is_some()));
        let is_runtime =
            [&b"libc."[..], b"libstdc++", b"libc++"].iter().any(|prefix| soname.starts_with(prefix));
        let is_named = selection.sonames.as_ref().map(|glob| glob_matches(glob.as_bytes(), soname));
        standard.retain(|&(_, _, is_exported)| {
            is_named.map_or(is_exported || is_static, |is_named| is_named || (is_runtime && is_exported))
        });

        let mut found: Vec<(Addr, EntryPoint)> = Vec::new();
        if is_observed {
            let standard =
                standard.iter().filter_map(|&(address, function, _)| Some((address, function.signature()?)));
            let private = private
                .iter()
                .filter(|_| family.is_some())
                .map(|&(address, (_, signature))| (address, signature));
            found.extend(
                standard
                    .chain(private)
                    .map(|(address, signature)| (address, EntryPoint::Observed(signature))),
            );
            self.allocators.extend(family.map(|family| format!("{family} (observed)")));
        } else if !is_static {
            found.extend(
                standard.iter().map(|&(address, function, _)| (address, EntryPoint::Replaced(function))),
            );
            self.unseen.extend(family);
        }
        if !found.is_empty()
            && (family.is_none() || !is_observed)
            && standard.iter().any(|entry| entry.1 == Function::Malloc)
        {
            self.allocators.insert(format!("malloc ({})", if is_observed { "observed" } else { "replaced" }));
        }
        for custom in &selection.custom {
            for symbol in module
                .object
                .all_functions()
                .filter(|symbol| is_here(symbol) && custom.matches(symbol.name()))
            {
                found.push((module.loaded(symbol.address), EntryPoint::Observed(custom.signature)));
                self.custom_found.insert(custom.name.clone());
                self.allocators.extend(custom.signature.size.map(|_| format!("{} (observed)", custom.name)));
            }
        }
        // Aliases of one address are one entry point.
        found
            .into_iter()
            .filter(|&(address, entry)| self.functions.insert(address, entry).is_none())
            .map(|found| found.0)
            .collect()
    }

    pub fn remove(&mut self, range: &Range<Addr>) {
        self.functions.retain(|address, _| !range.contains(address));
        self.helpers.retain(|(_, address)| !range.contains(address));
    }

    pub fn at(&self, address: Addr) -> Option<EntryPoint> {
        self.functions.get(&address).copied()
    }

    pub fn helper(&self, wanted: Helper) -> Option<Addr> {
        self.helpers.iter().find(|(helper, _)| *helper == wanted).map(|&(_, address)| address)
    }
}
