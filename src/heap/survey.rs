//! What one object's symbols say of the allocator in it. The entry points are chosen from this.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::Addr;

use super::families::{self, Family, FrontEnds, Role};
use super::signature::Returns;
use super::standard::StandardFunction;
use crate::symbols::{Module, Symbol};

/// The starts of the sonames of the C and C++ libraries.
const RUNTIME_SONAMES: [&[u8]; 3] = [b"libc.", b"libstdc++", b"libc++"];
/// What Massif calls the soname of an object that has none, such as an executable.
pub const NO_SONAME: &[u8] = b"NONE";

pub struct StandardSymbol {
    pub address: Addr,
    pub function: StandardFunction,
    pub is_exported: bool,
    pub is_cxx: bool,
}

#[derive(Default)]
pub struct Survey {
    pub soname: &'static [u8],
    pub standard: Vec<StandardSymbol>,
    /// The functions of each allocator that is there.
    pub families: BTreeMap<Family, Vec<(Addr, Role)>>,
    front_ends: FrontEnds,
    has_local_symbols: bool,
    /// It has a function such as `dlmalloc` or `scalable_malloc`.
    has_other_malloc: bool,
    /// It has the start-up code of a C library.
    is_libc: bool,
}

/// Those of a module's `symbols` that lie within `range`, with their addresses there.
pub fn functions_within(
    module: Module,
    range: &Range<Addr>,
    symbols: impl Iterator<Item = Symbol>,
) -> impl Iterator<Item = (Addr, Symbol)> {
    let placed = symbols.map(move |symbol| (module.loaded(symbol.address), symbol));
    placed.filter(|(address, symbol)| !symbol.is_resolver && range.contains(address))
}

impl Survey {
    pub fn of(module: Module, range: &Range<Addr>) -> Option<Self> {
        let elf = module.object.elf()?;
        let soname = elf.soname().unwrap_or(NO_SONAME);
        // glibc's dynamic linker has a bootstrap allocator under the same names. musl's is libc itself.
        if soname.starts_with(b"ld-linux") {
            return None;
        }
        let survey = Self::from_symbols(soname, functions_within(module, range, elf.functions()));
        // Looking for a debug file takes time, so the system's ordinary libraries are spared it.
        let may_hide_an_allocator = survey.exports_own_malloc() || !module.object.is_system_library();
        if survey.is_stripped() && may_hide_an_allocator {
            return Some(Self::from_symbols(
                soname,
                functions_within(module, range, module.object.all_functions()),
            ));
        }
        Some(survey)
    }

    fn from_symbols(soname: &'static [u8], symbols: impl Iterator<Item = (Addr, Symbol)>) -> Self {
        let mut survey = Self { soname, ..Self::default() };
        for (address, symbol) in symbols {
            survey.add(address, &symbol);
        }
        // One stray function named `tc_free` or `mi_new` makes no allocator.
        survey.families.retain(|_, functions| allocates_and_frees(functions));
        for (&family, functions) in &mut survey.families {
            let front_ends = survey.front_ends.of(family).iter();
            functions.extend(front_ends.map(|&(address, signature)| (address, Role::Known(signature))));
        }
        survey
    }

    fn add(&mut self, address: Addr, symbol: &Symbol) {
        let name = symbol.name();
        self.has_local_symbols |= !symbol.is_exported;
        self.is_libc |= name == b"__libc_start_main";
        if let Some(function) = StandardFunction::named(name) {
            let is_cxx = name.starts_with(b"_Z");
            self.standard.push(StandardSymbol { address, function, is_exported: symbol.is_exported, is_cxx });
        } else if let Some((family, role)) = families::classify(name) {
            // The others' private functions share their prefix, and only mimalloc is linked with its public ones hidden.
            if role != Role::Unknown || symbol.is_exported || family == Family::Mimalloc {
                self.families.entry(family).or_default().push((address, role));
            }
        } else {
            self.front_ends.consider(address, name);
        }
        self.has_other_malloc |= is_other_malloc(name);
    }

    pub fn is_stripped(&self) -> bool {
        !self.has_local_symbols
    }

    /// Whether it is the C or the C++ library.
    pub fn is_runtime(&self) -> bool {
        self.is_libc || RUNTIME_SONAMES.iter().any(|prefix| self.soname.starts_with(prefix))
    }

    /// Whether it offers a `malloc` in place of the C library's.
    pub fn exports_own_malloc(&self) -> bool {
        let is_malloc =
            |symbol: &StandardSymbol| symbol.function == StandardFunction::Malloc && symbol.is_exported;
        !self.is_runtime() && self.standard.iter().any(is_malloc)
    }

    /// Whether its `malloc` may share a heap with entry points that we cannot see, or do not know.
    pub fn is_doubtful(&self) -> bool {
        self.exports_own_malloc() && (self.is_stripped() || self.has_other_malloc)
    }
}

/// Whether a name is that of an allocator's own `malloc`, and not of a wrapper around the standard one.
fn is_other_malloc(name: &[u8]) -> bool {
    const WRAPPER_PREFIXES: [&[u8]; 5] = [b"", b"x", b"e", b"g_", b"safe_"];
    name.strip_suffix(b"malloc")
        .is_some_and(|prefix| !WRAPPER_PREFIXES.contains(&prefix) && !prefix.ends_with(b"_x"))
}

fn allocates_and_frees(functions: &[(Addr, Role)]) -> bool {
    let has = |wanted: Returns| {
        functions
            .iter()
            .any(|(_, role)| matches!(role, Role::Known(signature) if signature.returns == wanted))
    };
    has(Returns::Block) && has(Returns::Nothing)
}
