//! The allocator functions in each object that a process loads, and whether we replace or observe them.
//!
//! A block must never pass from one allocator to another. Much of the C and C++ libraries only forwards, as
//! `reallocarray` does to `realloc` and `new` to `malloc`. So when an allocator that we observe offers
//! standard functions, we observe those libraries too, and every call goes where it would natively.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use emumassif_syscalls::{Addr, Program};
use rustc_hash::FxHashMap;

use super::custom::CustomFunction;
use super::families::{Family, Role};
use super::heaps::HeapFunction;
use super::signature::{HeapChoice, Signature};
use super::standard::StandardFunction;
use super::survey::{NO_SONAME, StandardSymbol, Survey, functions_within};
use crate::glob::glob_matches;
use crate::symbols::Module;

const REPLACED_MALLOC: &str = "malloc (replaced)";

/// `--allocator`.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Auto,
    Replace,
    Observe,
}

/// Which allocators the user wants to see, and how.
#[derive(Clone)]
pub struct AllocatorChoice {
    pub policy: Policy,
    /// `somalloc`: the sonames, beside those of the C and C++ libraries, whose functions count.
    pub sonames: Option<String>,
    pub custom: Vec<CustomFunction>,
}

impl AllocatorChoice {
    fn includes(&self, survey: &Survey, symbol: &StandardSymbol, is_static: bool) -> bool {
        let Some(glob) = &self.sonames else { return symbol.is_exported || is_static };
        glob_matches(glob.as_bytes(), survey.soname)
            || (survey.is_runtime() && symbol.is_exported && !is_static)
    }

    /// A shim is a library that stands in front of the allocator, as one that makes calls fail does.
    fn observes(&self, survey: &Survey, is_static: bool, is_shim: bool) -> bool {
        match self.policy {
            Policy::Observe => true,
            Policy::Replace => false,
            // A static libc reaches its allocator by private names too, so that cannot be replaced either.
            Policy::Auto => {
                let must_run = survey.is_doubtful() || is_shim;
                is_static || !survey.families.is_empty() || (must_run && self.sonames.is_none())
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum EntryPoint {
    Replaced {
        function: StandardFunction,
        is_cxx: bool,
    },
    Observed(Signature),
    Heap(HeapFunction),
    /// A function of this allocator that may allocate or free, in a way that we do not know.
    Unknown(Family),
    /// Only this allocator's own entry points should call it.
    SlowPath(Family),
}

impl EntryPoint {
    /// The argument that is a block to free or to resize, or a whole heap to free.
    pub fn released_argument(self) -> Option<u8> {
        use StandardFunction::{Free, Realloc, ReallocArray};
        match self {
            Self::Replaced { function: Free | Realloc | ReallocArray, .. }
            | Self::Heap(HeapFunction::Destroy) => Some(0),
            Self::Observed(signature) => signature.old,
            _ => None,
        }
    }
}

/// What we do with the standard functions of one language.
#[derive(Clone, Copy, Default, PartialEq)]
enum Treatment {
    /// We would replace them, but none has been called yet.
    #[default]
    Open,
    /// We have served a call, so our blocks are about, and only we can free them.
    Replacing,
    Observing,
}

#[derive(Clone, Default)]
pub struct EntryPoints {
    pub is_static: bool,
    /// The file names of the libraries in `LD_PRELOAD`.
    preloads: Vec<Vec<u8>>,
    functions: FxHashMap<Addr, EntryPoint>,
    c_functions: Treatment,
    cxx_operators: Treatment,
    /// The allocators with entry points of their own, which `--allocator=replace` misses.
    pub unseen: BTreeSet<Family>,
    pub custom_found: BTreeSet<String>,
    /// Whether the C library's own allocator runs.
    pub observes_libc: bool,
    /// An executable with a `malloc` of its own, and no symbols to tell whose.
    pub nameless_allocator: Option<&'static Path>,
}

impl EntryPoints {
    pub fn new(program: &Program) -> Self {
        let preloads = program.preloads.iter().filter_map(|path| path.rsplit(|&byte| byte == b'/').next());
        Self {
            is_static: program.is_static,
            preloads: preloads.map(<[u8]>::to_vec).collect(),
            ..Self::default()
        }
    }

    /// Any library with a `malloc` of its own is one. Others export `reallocarray` or `new` for no such purpose.
    fn is_shim(&self, module: Module, survey: &Survey) -> bool {
        if module.object.is_program() || survey.is_runtime() {
            return false;
        }
        let file_name = module.object.path().file_name().unwrap_or_default().as_encoded_bytes();
        // The name may be that of a link, such as `libshim.so` for `libshim.so.1.2`.
        let is_preloaded =
            self.preloads.iter().any(|name| file_name.starts_with(name) || name == survey.soname);
        survey.exports_own_malloc()
            || (is_preloaded && survey.standard.iter().any(|symbol| symbol.is_exported))
    }

    /// Notes the entry points that `module` defines within `range`, and returns the new ones.
    /// `allocators` lists each allocator, with what we do to it.
    pub fn add(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        selection: &AllocatorChoice,
        allocators: &mut BTreeSet<String>,
    ) -> Vec<Addr> {
        let Some(mut survey) = Survey::of(module, range) else { return Vec::new() };
        let is_static = self.is_static;
        let is_observed = selection.observes(&survey, is_static, self.is_shim(module, &survey));
        let is_nameless = survey.is_doubtful() && survey.is_stripped() && survey.families.is_empty();
        // A library's other entry points would be exported, and an executable's need not be.
        if is_observed && is_nameless && survey.soname == NO_SONAME {
            self.nameless_allocator = Some(module.object.path());
        }
        let mut standard = std::mem::take(&mut survey.standard);
        standard.retain(|symbol| selection.includes(&survey, symbol, is_static));
        let has_malloc = standard.iter().any(|symbol| symbol.function == StandardFunction::Malloc);

        // Aliases of one address are one entry point, and the last of them says what it does.
        let mut found = BTreeMap::new();
        if is_observed {
            self.observes_libc |= has_malloc && survey.is_runtime();
            self.make_way_for(&standard);
            observe_object(&survey, &standard, &mut found);
            allocators.extend(survey.families.keys().map(|family| format!("{} (observed)", family.name())));
            if has_malloc && survey.families.is_empty() {
                allocators.insert("malloc (observed)".to_owned());
            }
        } else if !is_static {
            for symbol in &standard {
                if let Some(entry_point) = self.entry_point_for(symbol.function, symbol.is_cxx) {
                    found.insert(symbol.address, entry_point);
                }
            }
            if has_malloc {
                allocators.insert(REPLACED_MALLOC.to_owned());
            }
            self.unseen.extend(survey.families.keys());
        }
        if self.c_functions == Treatment::Observing {
            allocators.remove(REPLACED_MALLOC);
        }
        for custom in &selection.custom {
            for (address, symbol) in functions_within(module, range, module.object.all_functions()) {
                if custom.matches(symbol.name()) {
                    found.insert(address, EntryPoint::Observed(custom.signature.doubted()));
                    self.custom_found.insert(custom.name.clone());
                }
            }
            if custom.signature.size.is_some() && self.custom_found.contains(&custom.name) {
                allocators.insert(format!("{} (observed)", custom.name));
            }
        }
        let addresses = found.keys().copied().collect();
        self.functions.extend(found);
        addresses
    }

    /// An observed allocator has these standard functions. Stops replacing those that may forward to them.
    fn make_way_for(&mut self, standard: &[StandardSymbol]) {
        let has_c_functions = standard.iter().any(|symbol| !symbol.is_cxx);
        let has_cxx_operators = standard.iter().any(|symbol| symbol.is_cxx);
        // Once a call has been served, the names are bound, and a library that is loaded later takes none over.
        if has_c_functions && self.c_functions == Treatment::Open {
            self.c_functions = Treatment::Observing;
        }
        let reaches_it = has_cxx_operators || self.c_functions == Treatment::Observing;
        if reaches_it && self.cxx_operators == Treatment::Open {
            self.cxx_operators = Treatment::Observing;
        }
        for (address, entry_point) in std::mem::take(&mut self.functions) {
            let revised = match entry_point {
                EntryPoint::Replaced { function, is_cxx } => self.entry_point_for(function, is_cxx),
                other => Some(other),
            };
            if let Some(revised) = revised {
                self.functions.insert(address, revised);
            }
        }
    }

    /// What to do with a standard function in an object that holds no observed allocator.
    fn entry_point_for(&self, function: StandardFunction, is_cxx: bool) -> Option<EntryPoint> {
        let treatment = if is_cxx { self.cxx_operators } else { self.c_functions };
        if treatment == Treatment::Observing {
            function.signature().map(EntryPoint::Observed)
        } else {
            Some(EntryPoint::Replaced { function, is_cxx })
        }
    }

    /// Call this when a replaced function is served.
    #[inline]
    pub fn note_served(&mut self, is_cxx: bool) {
        if is_cxx {
            self.cxx_operators = Treatment::Replacing;
        } else {
            self.c_functions = Treatment::Replacing;
        }
    }

    pub fn remove(&mut self, range: &Range<Addr>) {
        self.functions.retain(|address, _| !range.contains(address));
    }

    pub fn at(&self, address: Addr) -> Option<EntryPoint> {
        self.functions.get(&address).copied()
    }
}

fn observe_object(survey: &Survey, standard: &[StandardSymbol], found: &mut BTreeMap<Addr, EntryPoint>) {
    // A static program may have mimalloc beside its libc's allocator, and then `malloc` is not mimalloc's.
    let is_mimallocs = survey.families.contains_key(&Family::Mimalloc) && !survey.is_runtime();
    let heap = if is_mimallocs { HeapChoice::Default } else { HeapChoice::Main };
    for symbol in standard {
        if let Some(signature) = symbol.function.signature() {
            // An allocator's own operators reach its heap by private ways.
            let forwards = signature.forwards && survey.families.is_empty();
            found.insert(symbol.address, EntryPoint::Observed(signature.on_heap(heap).forwarding(forwards)));
        }
    }
    for (&family, functions) in &survey.families {
        for &(address, role) in functions {
            match role {
                Role::Known(signature) => _ = found.insert(address, EntryPoint::Observed(signature)),
                Role::Heap(function) => _ = found.insert(address, EntryPoint::Heap(function)),
                Role::SlowPath => _ = found.insert(address, EntryPoint::SlowPath(family)),
                Role::Unknown => _ = found.entry(address).or_insert(EntryPoint::Unknown(family)),
            }
        }
    }
}
