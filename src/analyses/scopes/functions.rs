//! Which scopes a piece of code lies in, and the functions whose entries `Scopes` must hear of.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::globs::ScopeGlobs;
use super::sets::{ScopeSet, ScopeSets};
use super::tail_calls::TailJump;
use crate::heap::survey::functions_within;
use crate::naming::names::without_copy_marks;
use crate::profile::FrameId;
use crate::stacks::Frames;
use crate::symbols::{Module, Object, Symbol, UNNUMBERED_CLOSURE, demangle};

/// These return to where a `longjmp`, an exception or a panic lands.
const LANDING_FUNCTIONS: [&str; 7] = [
    "setjmp",
    "_setjmp",
    "sigsetjmp",
    "__sigsetjmp",
    "__cxa_begin_catch",
    "std::panicking::try::cleanup",
    "std::panicking::catch_unwind::cleanup",
];
/// These take a thread to another stack, while its calls on this one stay open.
const SWITCHING_FUNCTIONS: [&str; 3] = ["swapcontext", "setcontext", "jump_fcontext"];
/// The code of Rust's `async fn` is in a function with this after its name.
const ASYNC_BODY: &str = "::{async_fn#";

/// A real function that is a scope, has some inlined into it, or is one of the [`LANDING_FUNCTIONS`] or
/// the [`SWITCHING_FUNCTIONS`].
#[derive(Clone)]
pub struct WatchedFunction {
    pub module: Module,
    pub symbol: Symbol,
    /// The scopes of its own names.
    pub own: ScopeSet,
    pub inlined: ScopeSet,
    pub is_landing: bool,
    pub is_switch: bool,
    /// The name of another function that has the very same code.
    pub merged_with: Option<Rc<str>>,
    /// These are found when it first runs.
    pub tail_jumps: Option<Rc<[TailJump]>>,
}

impl WatchedFunction {
    /// Whether it begins with a call and ends with a return, on one thread and one stack. A goroutine may change both.
    pub fn has_plain_calls(&self) -> bool {
        let tables = self.module.object.go_tables();
        tables.is_none_or(|tables| tables.function_at(self.symbol.address).is_none())
            && self.symbol.function_of_cold_part().is_none()
    }

    fn new(module: Module, symbol: Symbol) -> Self {
        let own = ScopeSet::EMPTY;
        Self {
            module,
            symbol,
            own,
            inlined: own,
            is_landing: false,
            is_switch: false,
            merged_with: None,
            tail_jumps: None,
        }
    }
}

/// Turns names into scopes.
#[derive(Clone)]
pub struct ScopeNames {
    pub globs: Rc<ScopeGlobs>,
    pub sets: ScopeSets,
    /// Each says why some figures may be wrong.
    pub warnings: BTreeSet<String>,
}

/// A function's name as a scope has it, which is the same for all the pieces that a compiler makes of it.
fn scope_name<'a>(name: &'a str, object: &Object) -> &'a str {
    // In Go a dot separates names, and starts no mark.
    if object.go_tables().is_some() {
        return name;
    }
    let name = without_copy_marks(name);
    match name.rsplit_once(ASYNC_BODY) {
        Some((function, rest)) if !rest.contains("::") => function,
        _ => name,
    }
}

/// Two units may reach one header by different ways.
fn without_detours(file: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for component in Path::new(file).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
            _ => path.push(component),
        }
    }
    path
}

fn demangled(symbol: &Symbol) -> String {
    demangle(&String::from_utf8_lossy(symbol.name()))
}

impl ScopeNames {
    /// The scope of the function with this whole name, if it is one. `file` finds the file that defines it.
    pub fn of_function(
        &mut self,
        name: &str,
        object: &Object,
        file: impl FnOnce() -> Option<Rc<str>>,
    ) -> ScopeSet {
        let name = scope_name(name, object);
        let is_go = object.go_tables().is_some();
        if !(if is_go { self.globs.matches_go(name) } else { self.globs.matches(name) }) {
            return ScopeSet::EMPTY;
        }
        let is_rusts = name.contains("::") && !name.contains('(');
        // A path in Go or Rust is unique. A system library's debug information is not read for its functions' entries.
        if (is_go && name.contains('.')) || is_rusts || object.is_system_library() {
            return self.sets.named(name, None);
        }
        let home = file().map_or_else(|| object.path().to_owned(), |file| without_detours(&file));
        self.sets.named(name, Some(home.to_string_lossy().into()))
    }

    /// The scopes among a frame's real and inlined functions.
    pub fn of_frame(&mut self, frame: FrameId, frames: &Frames) -> ScopeSet {
        let mut scopes = ScopeSet::EMPTY;
        for call in frames.calls(frame) {
            let Some(name) = call.whole_name.as_deref().or(call.function.as_deref()) else { continue };
            let own = match frames.object(frame) {
                Some(object) => self.of_function(name, object, || call.declared_in.clone()),
                // Python's names leave out their modules, and test files often use the same ones.
                None if self.globs.matches(name) => self.sets.named(name, call.declared_in.clone()),
                None => ScopeSet::EMPTY,
            };
            scopes = self.sets.union(scopes, own);
        }
        scopes
    }

    /// The functions to watch in some code that has just been mapped, by their entries.
    pub fn survey(&mut self, module: Module, range: &Range<Addr>) -> FxHashMap<Addr, WatchedFunction> {
        let object = module.object;
        let Some(elf) = object.elf() else { return FxHashMap::default() };
        // Reading debug files takes time, so the system's libraries are spared it.
        if object.is_system_library() {
            return self
                .survey_symbols(module, &Vec::from_iter(functions_within(module, range, elf.functions())));
        }
        let symbols = Vec::from_iter(functions_within(module, range, object.all_functions()));
        let mut functions = self.survey_symbols(module, &symbols);
        note_merged(&mut functions, &symbols);
        let inlined_calls = object.inlined_calls(&mut |name, file| {
            let scope = self.of_function(name, object, || file.map(Rc::from));
            (scope != ScopeSet::EMPTY).then_some(scope)
        });
        for (address, scope) in inlined_calls {
            let Some(&symbol) = object.symbol_at(address) else { continue };
            let entry = module.loaded(symbol.address);
            if range.contains(&entry) {
                let function = functions.entry(entry).or_insert_with(|| WatchedFunction::new(module, symbol));
                function.inlined = self.sets.union(function.inlined, scope);
            }
        }
        functions
    }

    fn survey_symbols(
        &mut self,
        module: Module,
        symbols: &[(Addr, Symbol)],
    ) -> FxHashMap<Addr, WatchedFunction> {
        let object = module.object;
        let mut functions = FxHashMap::default();
        let mut first_entries = FxHashMap::default();
        for &(entry, symbol) in symbols {
            let mut name = demangled(&symbol);
            if name.contains(UNNUMBERED_CLOSURE)
                && let Some(numbered) = object.functions_at(symbol.address).real.whole_name
            {
                name = numbered.to_string();
            }
            let own = self.of_function(&name, object, || object.functions_at(symbol.address).real.file);
            if own != ScopeSet::EMPTY
                && *first_entries.entry((own, symbol.name())).or_insert(entry) != entry
                && !object.is_system_library()
                && object.functions_at(symbol.address).real.file.is_none()
                && !name.contains("::")
            {
                self.warnings.insert(format!(
                    "several functions are called {name}, and --scope measures them as one; build with -g to tell them apart"
                ));
            }
            let is_switch = SWITCHING_FUNCTIONS.contains(&scope_name(&name, object));
            let is_landing = LANDING_FUNCTIONS.contains(&scope_name(&name, object));
            if own == ScopeSet::EMPTY && !is_landing && !is_switch {
                continue;
            }
            let function = functions.entry(entry).or_insert_with(|| WatchedFunction::new(module, symbol));
            function.own = self.sets.union(function.own, own);
            function.is_landing |= is_landing;
            function.is_switch |= is_switch;
        }
        functions
    }
}

/// Compilers and linkers give one body to functions whose code is the same.
fn note_merged(functions: &mut FxHashMap<Addr, WatchedFunction>, symbols: &[(Addr, Symbol)]) {
    for (entry, symbol) in symbols {
        if let Some(function) = functions.get_mut(entry)
            && function.symbol.name() != symbol.name()
        {
            let name = name_of(symbol, function.module);
            let own_name = name_of(&function.symbol, function.module);
            // A C library's aliases differ only in a prefix, as `strdup` and `__strdup` do.
            if !name.ends_with(&own_name) && !own_name.ends_with(&name) {
                function.merged_with = Some(name.into());
            }
        }
    }
}

/// The name of the function that a symbol is all or part of.
pub fn name_of(symbol: &Symbol, module: Module) -> String {
    scope_name(&demangled(symbol), module.object).to_owned()
}
