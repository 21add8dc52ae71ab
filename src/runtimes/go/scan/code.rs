//! What Go's tables and debug information say of an address in a goroutine's stack. Many goroutines share each one.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::paths::Paths;
use super::roots::{Rank, Variable};
use super::types::step;
use crate::heap::graph::objects::Step;
use crate::profile::tasks::CodePlace;
use crate::runtimes::go::functions::function_at;
use crate::symbols::{GoFrame, GoLocal, GoStackMaps, GoTypeId, Module, Modules, SourceLine};

/// Whose a function is, from the most telling.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Author {
    User,
    Library,
    Runtime,
}

/// A call as the source has it, whether it was inlined or not.
pub struct Call {
    pub place: CodePlace,
    pub author: Author,
    /// This names the words of its frame that no variable has.
    pub unnamed: Step,
}

struct Local {
    rank: Rank,
    step: Step,
    type_id: GoTypeId,
    /// Each has its offsets in the variable, and its start's from the caller's stack pointer.
    parts: Vec<(Range<u64>, u64)>,
}

pub struct Code {
    /// This is the real function's.
    pub name: &'static [u8],
    is_entry: bool,
    pub frame: GoFrame,
    pub argument_bytes: Option<u64>,
    pub maps: GoStackMaps,
    /// The innermost comes first.
    pub calls: Vec<Call>,
    locals: Vec<Local>,
}

impl Code {
    pub fn variables(&self, callers_sp: Addr) -> impl Iterator<Item = Variable> {
        self.locals.iter().map(move |local| Variable {
            rank: local.rank,
            step: local.step.clone(),
            type_id: Some(local.type_id),
            parts: local.parts.iter().map(|(part, offset)| (part.clone(), callers_sp + *offset)).collect(),
        })
    }
}

pub struct CodeCache<'a> {
    modules: &'a Modules,
    paths: Paths<'a>,
    known: FxHashMap<Addr, Option<Rc<Code>>>,
}

fn call(function: &str, line: Option<SourceLine>, module: Module) -> Call {
    let is_library =
        line.as_ref().and_then(|line| module.object.go_tables()?.is_library_source(&line.path()));
    let author = match is_library {
        _ if function.starts_with("runtime.") => Author::Runtime,
        Some(false) => Author::User,
        _ => Author::Library,
    };
    let (file, line) = line.map(|line| (line.file, line.line)).unzip();
    Call {
        place: CodePlace { function: function.to_owned(), file, line },
        author,
        unnamed: step(format!("(unnamed local in {function})"), None),
    }
}

fn calls_at(address: Addr, real_name: &[u8], module: Module) -> Vec<Call> {
    let mut calls = Vec::new();
    let mut line = module.object.line_at(module.linked(address));
    for inlined in module.object.functions_at(module.linked(address)).inlined {
        calls.push(call(inlined.function.name.as_deref().unwrap_or_default(), line, module));
        line = inlined.called_from;
    }
    calls.push(call(&String::from_utf8_lossy(real_name), line, module));
    calls
}

impl<'a> CodeCache<'a> {
    pub fn new(modules: &'a Modules, paths: Paths<'a>) -> Self {
        Self { modules, paths, known: FxHashMap::default() }
    }

    pub fn at(&mut self, address: Addr) -> Option<Rc<Code>> {
        if !self.known.contains_key(&address) {
            self.known.insert(address, self.read(address).map(Rc::new));
        }
        self.known[&address].clone()
    }

    /// For the address at which a goroutine will go on. That follows a call, unless the goroutine has not begun.
    pub fn before(&mut self, address: Addr) -> Option<Rc<Code>> {
        self.at(address).filter(|code| code.is_entry).or_else(|| self.at(address - 1))
    }

    fn read(&self, address: Addr) -> Option<Code> {
        let module = self.modules.find(address)?;
        let function = function_at(module, address)?;
        let linked = module.linked(address);
        let calls = calls_at(address, function.name(), module);
        let debug_info = self.paths.types.debug_info.filter(|_| module == self.paths.image.module);
        let declared = debug_info.map(|info| info.locals_at(linked)).unwrap_or_default();
        Some(Code {
            name: function.name(),
            is_entry: linked == function.code.start,
            frame: function.frame_at(linked),
            argument_bytes: function.argument_bytes(),
            maps: function.stack_maps_at(linked),
            locals: declared.into_iter().filter_map(|local| self.local(local, &calls)).collect(),
            calls,
        })
    }

    fn local(&self, GoLocal { variable, function, mut parts }: GoLocal, calls: &[Call]) -> Option<Local> {
        // The compiler's own start so, as `~r0` and `.dict` do.
        if variable.name.starts_with(['~', '.']) {
            return None;
        }
        let rank = match calls.iter().find(|call| call.place.function == function).or(calls.last())?.author {
            Author::User => Rank::UsersLocal,
            Author::Library => Rank::LibrarysLocal,
            // What the runtime holds in a call, it holds for its caller.
            Author::Runtime => return None,
        };
        let size = self.paths.get(variable.type_id).size;
        for (part, _) in &mut parts {
            part.end = part.end.min(size);
        }
        let Step { name, type_name, .. } =
            self.paths.types.variable_step(&variable.name, variable.type_id, self.paths.image);
        Some(Local {
            rank,
            step: step(format!("{name} (local in {function})"), type_name),
            type_id: variable.type_id,
            parts,
        })
    }
}
