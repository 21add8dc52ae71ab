//! Every frame that any process's stacks have held: code addresses, with their unwind rules and their names,
//! and frames that are only a name.
//!
//! `Sites` asks for the rules. The writers of profiles and messages ask for the names.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::cfi::Cfi;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::{FrameId, FrameKind, FrameNames, FramePosition};
use crate::symbols::{Module, Modules, Object, SourceLine, UNNUMBERED_CLOSURE, demangle, is_library_source};

/// `mov $15, %rax; syscall`: how every libc returns from a signal handler.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
const STARTUP_FUNCTIONS: [&str; 3] = ["__libc_start_call_main", "__libc_start_main", "_start"];
pub(super) const BELOW_MAIN: &str = "(below main)";
pub(super) const LONGEST_BACKTRACE: usize = 24;

/// The options that decide how frames are named.
#[derive(Clone)]
pub struct Naming {
    pub inlined_calls: bool,
    pub demangles: bool,
    pub shows_below_main: bool,
    /// If there are any, source files are shown with their directories, after the first of these in each.
    pub path_cuts: Vec<String>,
}

impl Default for Naming {
    fn default() -> Self {
        Self { inlined_calls: true, demangles: true, shows_below_main: false, path_cuts: Vec::new() }
    }
}

impl Naming {
    fn function(&self, symbol: String) -> String {
        let without_version = symbol.split('@').next().unwrap_or_default();
        if STARTUP_FUNCTIONS.contains(&without_version) && !self.shows_below_main {
            BELOW_MAIN.to_owned()
        } else if self.demangles {
            demangle(&symbol)
        } else {
            symbol
        }
    }

    fn file(&self, source: &SourceLine) -> String {
        if self.path_cuts.is_empty() {
            return source.file.clone();
        }
        let path = source.path();
        for cut in &self.path_cuts {
            if let Some((_, rest)) = path.split_once(cut) {
                return rest.to_owned();
            }
        }
        path
    }
}

/// A frame that is no code address. Equal ones are one frame, in whichever process they are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NamedFrame {
    pub kind: FrameKind,
    pub name: String,
    /// The name with its path, where that says more: `Cache.load`.
    pub whole_name: Option<String>,
    /// The file is named as labels show it, and its whole path starts with `directory`.
    pub file_and_line: Option<(String, u64)>,
    pub directory: String,
    pub is_library: bool,
}

impl NamedFrame {
    /// A process or a thread. It has no source, and is no code of the user's.
    pub fn new(kind: FrameKind, name: String) -> Self {
        Self { kind, name, whole_name: None, file_and_line: None, directory: String::new(), is_library: true }
    }

    fn call(&self) -> SourceFrame {
        let directory = self.directory.clone();
        let source = self.file_and_line.clone().map(|(file, line)| SourceLine { file, directory, line });
        SourceFrame {
            function: Some(self.name.clone()),
            whole_name: self.whole_name.as_deref().map(Rc::from),
            declared_in: source.as_ref().map(|source| source.path().into()),
            source,
        }
    }
}

/// What a [`FrameId`] stands for. For code, each cell is filled when it is first needed.
struct KnownFrame {
    kind: FrameKind,
    /// Whoever named it, or an interpreter that knows its code, has said that it is not the user's own.
    is_library: bool,
    /// This is null for a frame that is not code.
    address: Addr,
    module: Option<Module>,
    rule: OnceCell<Rule>,
    saved_registers: OnceCell<Option<Vec<(gimli::Register, i64)>>>,
    function: OnceCell<Option<String>>,
    calls: OnceCell<Vec<SourceFrame>>,
}

impl KnownFrame {
    /// Its object, and its address as that object was linked.
    fn linked(&self) -> Option<(&'static Object, u64)> {
        let module = self.module?;
        Some((module.object, module.linked(self.address)))
    }

    /// Whether it is the byte before the code that returns from a signal handler.
    fn precedes_signal_return(&self, memory: &Memory) -> bool {
        let next = self.address + 1;
        memory.peek_in_page(next) == Some(SIGNAL_RETURN)
    }
}

/// One function that an address lies in: an inlined one, or the real one.
#[derive(Default)]
pub struct SourceFrame {
    /// The name as Massif shows it, which for an inlined function has no path.
    pub function: Option<String>,
    /// The name with its path, where that says more: `app::Cache::new`, or `app::main::{closure#1}`.
    pub whole_name: Option<Rc<str>>,
    /// The whole path of the file that defines the function. Without inlined calls, `source` may be a header's.
    pub declared_in: Option<Rc<str>>,
    pub source: Option<SourceLine>,
}

pub struct Frames {
    naming: Naming,
    frames: Vec<KnownFrame>,
    /// The module is part of the key, since processes may have different code at one address.
    ids: FxHashMap<(Addr, Option<Module>), FrameId>,
    named: FxHashMap<NamedFrame, FrameId>,
    cfi: FxHashMap<*const Object, Cfi>,
}

impl Frames {
    pub fn new(naming: Naming) -> Self {
        Self {
            naming,
            frames: Vec::new(),
            ids: FxHashMap::default(),
            named: FxHashMap::default(),
            cfi: FxHashMap::default(),
        }
    }

    pub fn intern(&mut self, modules: &Modules, address: Addr) -> FrameId {
        let module = modules.find(address);
        *self.ids.entry((address, module)).or_insert_with(|| {
            self.frames.push(KnownFrame {
                kind: FrameKind::Code,
                is_library: false,
                address,
                module,
                rule: OnceCell::new(),
                saved_registers: OnceCell::new(),
                function: OnceCell::new(),
                calls: OnceCell::new(),
            });
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    pub fn intern_named(&mut self, frame: NamedFrame) -> FrameId {
        *self.named.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(KnownFrame {
                kind: frame.kind,
                is_library: frame.is_library,
                address: Addr::NULL,
                module: None,
                rule: Rule::Outermost.into(),
                saved_registers: OnceCell::new(),
                function: Some(frame.name.clone()).into(),
                calls: vec![frame.call()].into(),
            });
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    /// A number that is the same for this stack in another run of the program, without reading any names.
    pub fn fingerprint(&self, stack: &[FrameId]) -> u64 {
        let mut hasher = DefaultHasher::new();
        for id in stack {
            self.frames[id.index()]
                .linked()
                .map(|(object, address)| (object.path(), address))
                .hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn kind(&self, id: FrameId) -> FrameKind {
        self.frames[id.index()].kind
    }

    pub(super) fn mark_as_library(&mut self, id: FrameId) {
        self.frames[id.index()].is_library = true;
    }

    /// The frame at a cursor's address, and the rule for its caller. `inner` is the rule that led here.
    pub(super) fn step(
        &mut self,
        modules: &Modules,
        memory: &Memory,
        address: Addr,
        inner: Rule,
    ) -> (FrameId, Rule) {
        // A signal interrupts before an instruction, rather than returning after one.
        let executing = if inner == Rule::Signal { address + 1 } else { address };
        let executing = self.intern(modules, executing);
        let rule = self.rule(executing, memory);
        (self.intern(modules, address), rule)
    }

    fn rule(&mut self, id: FrameId, memory: &Memory) -> Rule {
        let frame = &self.frames[id.index()];
        *frame.rule.get_or_init(|| {
            if frame.precedes_signal_return(memory) {
                return Rule::Signal;
            }
            let Some((object, address)) = frame.linked() else { return Rule::Guess };
            let Some(elf) = object.elf() else { return Rule::Guess };
            let cfi = self.cfi.entry(object).or_insert_with(|| Cfi::new(object, elf));
            cfi.rule_at(address).unwrap_or(Rule::Guess)
        })
    }

    /// The registers that a frame has pushed, if its object's tables say. Call this after [`Self::step`].
    pub(super) fn saved_registers(&self, id: FrameId) -> Option<&[(gimli::Register, i64)]> {
        let frame = &self.frames[id.index()];
        let (object, address) = frame.linked()?;
        let cfi = self.cfi.get(&std::ptr::from_ref(object))?;
        frame.saved_registers.get_or_init(|| cfi.saved_registers(address)).as_deref()
    }

    /// A thread's stack for people to read: its innermost frames, and none below `main`.
    pub fn backtrace(&mut self, modules: &Modules, memory: &Memory, mut cursor: Cursor) -> Vec<FrameId> {
        let mut stack = StackReader::new(memory);
        let mut frames = Vec::new();
        let mut rule = Rule::Outermost;
        loop {
            let frame;
            (frame, rule) = self.step(modules, memory, cursor.at, rule);
            // A call through a wild pointer has pushed its return address and nothing else.
            if frames.is_empty() && memory.peek_page(cursor.at).is_none() {
                rule = Rule::AT_ENTRY;
            }
            frames.push(frame);
            if frames.len() == LONGEST_BACKTRACE || self.is_main_or_below(frame) {
                return frames;
            }
            let Some(caller) = cursor.caller(rule, &mut stack) else { return frames };
            cursor = caller;
        }
    }

    /// The caller of a thread's innermost frame. Unlike a backtrace, this reads no names.
    pub fn caller_of(&mut self, modules: &Modules, memory: &Memory, innermost: Cursor) -> Option<Cursor> {
        let (_, rule) = self.step(modules, memory, innermost.at, Rule::Outermost);
        innermost.caller(rule, &mut StackReader::new(memory))
    }

    /// Whether the stack at `inner` certainly no longer holds the frame at `outer`.
    pub fn has_left(&mut self, modules: &Modules, memory: &Memory, mut inner: Cursor, outer: Cursor) -> bool {
        let mut stack = StackReader::new(memory);
        let mut rule = Rule::AT_ENTRY;
        while inner.sp < outer.sp {
            (_, rule) = self.step(modules, memory, inner.at, rule);
            // A guess proves nothing, and a signal handler may run on another stack.
            if matches!(rule, Rule::Guess | Rule::Signal) {
                return false;
            }
            let Some(caller) = inner.caller(rule, &mut stack) else { return false };
            inner = caller;
        }
        inner.at != outer.at || inner.sp != outer.sp
    }

    pub fn object(&self, id: FrameId) -> Option<&'static Object> {
        self.frames[id.index()].module.map(|module| module.object)
    }

    /// Whether one of a frame's calls is in code that is not the user's own.
    pub fn is_library(&self, id: FrameId, call: &SourceFrame) -> bool {
        let frame = &self.frames[id.index()];
        if frame.is_library || !frame.kind.is_code() {
            return frame.is_library;
        }
        if self.object(id).is_some_and(Object::is_system_library) {
            return true;
        }
        let go_tables = self.object(id).and_then(Object::go_tables);
        let judge = |path: &str| {
            let by_go = go_tables.and_then(|tables| tables.is_library_source(path));
            by_go.unwrap_or_else(|| is_library_source(path))
        };
        match (&call.declared_in, &call.source) {
            (Some(file), _) => judge(file),
            (None, Some(source)) => judge(&source.path()),
            (None, None) => false,
        }
    }

    /// Every frame that any stack has held.
    pub(super) fn all(&self) -> impl Iterator<Item = FrameId> + use<> {
        (0..self.frames.len() as u32).map(FrameId)
    }

    /// A line's file as `--fullpath-after` shows it.
    pub fn shown_file(&self, source: &SourceLine) -> String {
        self.naming.file(source)
    }

    pub(super) fn trims_at_main(&self) -> bool {
        !self.naming.shows_below_main
    }

    pub(super) fn is_main_or_below(&self, id: FrameId) -> bool {
        matches!(self.native_function(id), Some("main" | BELOW_MAIN))
    }

    /// The real function, if the frame is code. A Python function or a thread may be called `main` too.
    pub(super) fn native_function(&self, id: FrameId) -> Option<&str> {
        if self.kind(id).is_code() { self.function(id) } else { None }
    }

    /// The real function, as it is printed.
    pub fn function(&self, id: FrameId) -> Option<&str> {
        let frame = &self.frames[id.index()];
        let name = frame.function.get_or_init(|| {
            let (object, address) = frame.linked()?;
            Some(self.naming.function(object.function_at(address)?))
        });
        name.as_deref()
    }

    /// The real function's symbol, still mangled, and without its version.
    pub fn symbol(&self, id: FrameId) -> Option<String> {
        let (object, address) = self.frames[id.index()].linked()?;
        let symbol = object.function_at(address)?;
        Some(symbol.split('@').next()?.to_owned())
    }

    /// The inlined functions from the innermost outwards, and then the real one.
    pub fn calls(&self, id: FrameId) -> &[SourceFrame] {
        self.frames[id.index()].calls.get_or_init(|| self.find_calls(id))
    }

    fn find_calls(&self, id: FrameId) -> Vec<SourceFrame> {
        let Some((object, address)) = self.frames[id.index()].linked() else {
            return vec![SourceFrame::default()];
        };
        let functions = object.functions_at(address);
        let mut calls = Vec::new();
        let mut source = object.line_at(address);
        if self.naming.inlined_calls {
            // The line of each function further out is the one that calls the function before it.
            for call in functions.inlined {
                let declared = call.function;
                calls.push(SourceFrame {
                    function: declared.name.as_deref().map(String::from),
                    whole_name: declared.whole_name.filter(|whole| Some(whole) != declared.name.as_ref()),
                    declared_in: declared.file,
                    source,
                });
                source = call.called_from;
            }
        }
        let function = self.function(id);
        // A symbol is a whole name already, except that Rust's older ones do not tell closures apart.
        let is_ambiguous = function.is_some_and(|name| name.contains(UNNUMBERED_CLOSURE));
        calls.push(SourceFrame {
            function: function.map(String::from),
            whole_name: if is_ambiguous { functions.real.whole_name } else { None },
            declared_in: functions.real.file,
            source,
        });
        calls
    }

    fn label(&self, id: FrameId, call: &SourceFrame) -> String {
        let function = call.function.as_deref().unwrap_or("???");
        if let Some(source) = &call.source {
            format!("{function} ({}:{})", self.shown_file(source), source.line)
        } else if let Some(object) = self.object(id) {
            format!("{function} (in {})", object.path().display())
        } else {
            format!("{}{function}", self.kind(id).label_prefix())
        }
    }
}

impl FrameNames for Frames {
    fn address(&self, id: FrameId) -> u64 {
        self.frames[id.index()].address.0
    }

    fn position(&self, id: FrameId) -> FramePosition {
        let source = self.calls(id).first().and_then(|call| call.source.as_ref());
        FramePosition {
            function: self.function(id).map(String::from),
            file_and_line: source.map(|source| (source.path(), source.line)),
        }
    }

    fn labels(&self, id: FrameId) -> Vec<String> {
        self.calls(id).iter().map(|call| self.label(id, call)).collect()
    }
}
