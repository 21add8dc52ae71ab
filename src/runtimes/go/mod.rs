//! `--go`: the objects on Go's heap, each a block from its allocation until the collector frees it.
//!
//! We only watch. Three of the runtime's calls tell us everything: one makes a *span*, which is a run of pages cut
//! into slots of one size; one hands out a slot; and one sweeps a span, which frees its unmarked slots. Stacks move and
//! goroutines change threads, so a return is never matched with its call: what it returns speaks for itself.

mod functions;
mod layout;
mod spans;

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};
use rustc_hash::FxHashMap;

use crate::heap::graph::objects::ObjectReader;
use crate::heap::{BlockOwner, LiveBlock, NewCode, Outcome, Recorder, Runtime, Sighting};
use crate::profile::Measure;
use crate::stacks::Cursor;
use crate::symbols::{GoBuild, Module};
use functions::{HeapCall, HeapFunctions};
use layout::SpanLayout;
use spans::Spans;

const HINT: &str = "This is a Go program: --go=yes shows the objects on Go's heap";
/// These free objects without the sweeper.
const UNREADABLE_EXPERIMENTS: [&str; 2] = ["arenas", "runtimefreegc"];

pub(super) fn recognise(code: &NewCode) -> Option<Sighting> {
    let module = code.module;
    let object = module.object;
    let build = GoBuild::of(object.elf()?);
    // A plugin has tables but no version, and uses the runtime of the program that loads it.
    if build.is_none() && !object.go_tables()?.is_program {
        return None;
    }
    if code.measure == Measure::Nothing {
        return None;
    }
    if !code.is_wanted {
        return Some(Sighting::Off(HINT.to_owned()));
    }
    match GoHeap::new(module, build) {
        // An object may have several mappings of code, and only one has the runtime.
        Ok(heap) => heap
            .hooks
            .keys()
            .any(|entry| code.range.contains(entry))
            .then(|| Sighting::Followed(Box::new(heap))),
        Err(cause) => Some(Sighting::Unreadable(format!(
            "{} {cause}, so the profile has none of Go's objects; \
             build it otherwise, or use --pages-as-heap=resident in place of --go=yes",
            object.path().display()
        ))),
    }
}

/// What a watched address is.
#[derive(Clone, Copy)]
enum Hook {
    Entry(HeapCall),
    Return(HeapCall),
    /// One part of the allocator returns to another here. It needs no watching, since that one returns the same.
    InnerReturn,
}

#[derive(Clone)]
struct GoHeap {
    module: Module,
    version: String,
    functions: HeapFunctions,
    hooks: FxHashMap<Addr, Hook>,
    spans: Spans,
    has_begun: bool,
}

impl GoHeap {
    /// The error continues a sentence that starts with the program's name.
    fn new(module: Module, build: Option<GoBuild>) -> Result<Self, String> {
        let build = build.ok_or("does not say which Go built it")?;
        let Some(release) = build.known_release() else {
            let (oldest, newest) = GoBuild::KNOWN_RELEASES.into_inner();
            return Err(format!(
                "was built with {}, and we can read Go 1.{oldest} to 1.{newest}",
                build.version
            ));
        };
        if let Some(experiment) = build.experiments().find(|name| UNREADABLE_EXPERIMENTS.contains(name)) {
            return Err(format!("was built with GOEXPERIMENT={experiment}, which we cannot follow"));
        }
        let functions = HeapFunctions::find(module)?;
        Ok(Self {
            module,
            version: build.version,
            hooks: functions.entries().map(|(address, call)| (address, Hook::Entry(call))).collect(),
            functions,
            spans: Spans::new(SpanLayout::of(release)),
            has_begun: false,
        })
    }

    /// Has the CPU watch the return of the call that has just begun, unless it does already.
    fn watch_return(&mut self, call: HeapCall, regs: &Registers, memory: &Memory, recorder: &Recorder) {
        let Some(address) = layout::word(memory, Addr(regs.rsp)).map(Addr) else { return };
        if self.hooks.contains_key(&address) {
            return;
        }
        if call == HeapCall::Allocate && self.functions.is_in_allocator(address) {
            self.hooks.insert(address, Hook::InnerReturn);
            return;
        }
        self.hooks.insert(address, Hook::Return(call));
        recorder.watch_for_runtime(address);
    }
}

impl Runtime for GoHeap {
    fn watched(&self) -> Vec<Addr> {
        self.functions.entries().map(|(address, _)| address).collect()
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, recorder: &Recorder) -> Outcome {
        // Go's first argument and its first result are both in RAX.
        let value = Addr(regs.rax);
        let call = match self.hooks.get(&Addr(regs.rip)) {
            None | Some(Hook::InnerReturn) => return Outcome::Nothing,
            Some(&Hook::Return(call)) => call,
            Some(&Hook::Entry(call)) => {
                if call == HeapCall::Sweep {
                    self.spans.finish_sweeps(memory, recorder);
                    self.spans.begin_sweep(value, memory);
                }
                self.watch_return(call, regs, memory, recorder);
                return Outcome::Nothing;
            }
        };
        let returned = Cursor { at: Addr(regs.rip) - 1, ..Cursor::new(regs) };
        // A sweeper makes its span available before it returns, so another thread may get here first.
        self.spans.finish_sweeps(memory, &recorder.at(returned));
        let object = match call {
            HeapCall::Allocate => Some(value),
            HeapCall::MakeSpan => {
                if !std::mem::replace(&mut self.has_begun, true) {
                    recorder.note_allocator(format!("{} (observed)", self.version));
                }
                self.spans.add(value, memory)
            }
            HeapCall::Sweep => None,
        };
        if let Some(slot) = object.and_then(|object| self.spans.vacant_slot(object)) {
            let caller = self.functions.beyond_allocator(returned, memory);
            slot.fill(memory, &recorder.at(caller));
        }
        Outcome::Nothing
    }

    fn reader(&self) -> Option<Rc<dyn ObjectReader>> {
        None
    }

    fn blind_spots(&self) -> Vec<String> {
        let program = self.module.object.path().display();
        let missed = self.spans.missed_bytes();
        let cure = "use --pages-as-heap=resident in place of --go=yes";
        if self.spans.has_met_nonsense() {
            vec![format!(
                "{program}'s runtime is not that of {}, so its profile is wrong; {cure}",
                self.version
            )]
        } else if missed > 0 {
            vec![format!(
                "Go's collector freed {missed} B that {program} allocated in a way that we cannot see, \
                 so the profile is too small; {cure}"
            )]
        } else {
            Vec::new()
        }
    }

    fn fork(&self) -> Box<dyn Runtime> {
        Box::new(self.clone())
    }
}

impl BlockOwner for GoHeap {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        self.spans.blocks().for_each(visit);
    }
}
