//! `--go`: the objects on Go's heap, each a block from its allocation until the collector frees it.
//!
//! We only watch. Three of the runtime's calls tell us everything: one makes a *span*, which is a run of pages cut
//! into slots of one size; one hands out a slot; and one sweeps a span, which frees its unmarked slots. Stacks move and
//! goroutines change threads, so a return is never matched with its call: what it returns speaks for itself.
//!
//! `scan` reads the objects and the goroutines, for `--retainers` and `--leak-check`.

mod functions;
mod layout;
mod scan;
mod spans;
mod tasks;

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};
use rustc_hash::FxHashMap;

use crate::heap::events::PageUse;
use crate::heap::graph::objects::ObjectReader;
use crate::heap::{BlockOwner, LiveBlock, NewCode, Outcome, Recorder, Runtime, Sighting};
use crate::profile::Measure;
use crate::stacks::Cursor;
use crate::symbols::{GoBuild, GoDebugInfo, Module};
use functions::{HeapCall, HeapFunctions};
use layout::SpanLayout;
use scan::{Landmarks, Release, TestPins};
use spans::Spans;
use tasks::GoTasks;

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
    /// A call returns here, and needs no watching.
    IdleReturn,
}

#[derive(Clone)]
struct GoHeap {
    module: Module,
    version: String,
    tasks: Option<GoTasks>,
    functions: HeapFunctions,
    hooks: FxHashMap<Addr, Hook>,
    spans: Spans,
    layout: SpanLayout,
    /// The pages of the spans that hold stacks, by the addresses of their records.
    stack_spans: FxHashMap<Addr, Range<Addr>>,
    /// The size that each caller that makes a queue asks for.
    queue_sizes: FxHashMap<Addr, u64>,
    /// This is the runtime's `mheap`, once it has been asked for a span.
    heap_record: Addr,
    /// A frozen moment shares these until they change.
    landmarks: Rc<Landmarks>,
    has_begun: bool,
    pins: Option<TestPins>,
}

impl GoHeap {
    /// The error continues a sentence that starts with the program's name.
    fn new(module: Module, build: Option<GoBuild>) -> Result<Self, String> {
        let build = build.ok_or("does not say which Go built it")?;
        let (oldest, newest) = GoBuild::KNOWN_RELEASES.into_inner();
        let known = build.release().and_then(|release| match release {
            _ if release < oldest => None,
            _ if release <= newest => Some((release, SpanLayout::of(release))),
            _ => Some((release, SpanLayout::declared(GoDebugInfo::of(module.object)?)?)),
        });
        let Some((release, layout)) = known else {
            return Err(format!(
                "was built with {}, and we can read Go 1.{oldest} to 1.{newest}, or a later one's debug information",
                build.version
            ));
        };
        if let Some(experiment) = build.experiments().find(|name| UNREADABLE_EXPERIMENTS.contains(name)) {
            return Err(format!("was built with GOEXPERIMENT={experiment}, which we cannot follow"));
        }
        let functions = HeapFunctions::find(module)?;
        Ok(Self {
            module,
            landmarks: Rc::new(Landmarks::new(module, Release::new(release, &build), layout)),
            version: build.version,
            hooks: functions.entries().map(|(address, call)| (address, Hook::Entry(call))).collect(),
            functions,
            tasks: GoTasks::find(module),
            spans: Spans::new(layout),
            layout,
            stack_spans: FxHashMap::default(),
            queue_sizes: FxHashMap::default(),
            heap_record: Addr::NULL,
            has_begun: false,
            pins: TestPins::find(module),
        })
    }

    /// Has the CPU watch the return of the call that has just begun, unless it does already.
    fn watch_return(&mut self, call: HeapCall, regs: &Registers, memory: &Memory, recorder: &Recorder) {
        let Some(address) = layout::word(memory, Addr(regs.rsp)).map(Addr) else { return };
        if self.hooks.contains_key(&address) {
            return;
        }
        if !self.functions.is_return_wanted(call, address) {
            self.hooks.insert(address, Hook::IdleReturn);
            return;
        }
        if call == HeapCall::MakeQueue {
            self.queue_sizes.insert(address, regs.rax);
        }
        self.hooks.insert(address, Hook::Return(call));
        recorder.watch_for_runtime(address);
    }

    fn entered(&mut self, call: HeapCall, regs: &Registers, memory: &Memory, recorder: &Recorder) {
        // Go's first two arguments are in RAX and RBX.
        let argument = Addr(regs.rax);
        match call {
            HeapCall::Sweep => {
                self.spans.finish_sweeps(memory, recorder);
                self.spans.begin_sweep(argument, memory);
            }
            HeapCall::MakeSpan => self.heap_record = argument,
            HeapCall::AddGoroutine => Rc::make_mut(&mut self.landmarks).goroutines.push(argument),
            HeapCall::FreeManualSpan => {
                if let Some(pages) = self.stack_spans.remove(&Addr(regs.rbx)) {
                    recorder.repurposed(pages, PageUse::Heap);
                }
            }
            HeapCall::Allocate | HeapCall::MakeStackSpan | HeapCall::MakeQueue => {}
        }
        self.watch_return(call, regs, memory, recorder);
    }

    fn returned(
        &mut self,
        call: HeapCall,
        regs: &Registers,
        memory: &Memory,
        recorder: &Recorder,
    ) -> Outcome {
        let result = Addr(regs.rax);
        let returned = Cursor { at: Addr(regs.rip) - 1, ..Cursor::new(regs) };
        // A sweeper makes its span available before it returns, so another thread may get here first.
        self.spans.finish_sweeps(memory, &recorder.at(returned));
        match call {
            HeapCall::Allocate => {
                if self.enter_object(result, returned, memory, recorder) || self.hand_over(result) {
                    return Outcome::Allocation;
                }
            }
            HeapCall::MakeSpan => {
                if !std::mem::replace(&mut self.has_begun, true) {
                    recorder.note_allocator(format!("{} (observed)", self.version));
                    Rc::make_mut(&mut self.landmarks).find_arenas(self.heap_record, result, memory);
                }
                if let Some(object) = self.spans.add(result, memory) {
                    self.enter_object(object, returned, memory, recorder);
                    Rc::make_mut(&mut self.landmarks).unfinished.push(object);
                }
            }
            HeapCall::MakeStackSpan => {
                if let Some(pages) = self.layout.extent(result, memory) {
                    self.stack_spans.insert(result, pages.clone());
                    recorder.repurposed(pages, PageUse::Stacks);
                }
            }
            HeapCall::MakeQueue => {
                let size = self.queue_sizes.get(&Addr(regs.rip)).copied().unwrap_or(0);
                Rc::make_mut(&mut self.landmarks).queues.push(result..result + size);
            }
            HeapCall::Sweep | HeapCall::AddGoroutine | HeapCall::FreeManualSpan => {}
        }
        Outcome::Nothing
    }

    /// Returns whether the object has a slot that was not counted yet.
    fn enter_object(&mut self, object: Addr, from: Cursor, memory: &Memory, recorder: &Recorder) -> bool {
        let Some(slot) = self.spans.vacant_slot(object) else { return false };
        let caller = self.functions.beyond_allocator(from, memory);
        slot.fill(memory, &recorder.at(caller));
        true
    }

    /// Returns whether the object is a large one, which has counted since its span was made.
    fn hand_over(&mut self, object: Addr) -> bool {
        let Some(position) = self.landmarks.unfinished.iter().position(|&large| large == object) else {
            return false;
        };
        Rc::make_mut(&mut self.landmarks).unfinished.remove(position);
        true
    }
}

impl Runtime for GoHeap {
    fn watched(&self) -> Vec<Addr> {
        let entries = self.functions.entries().map(|(address, _)| address);
        entries
            .chain(self.tasks.as_ref().map(GoTasks::first_watched))
            .chain(self.pins.iter().flat_map(TestPins::watched))
            .collect()
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, recorder: &Recorder) -> Outcome {
        if let Some(tasks) = &mut self.tasks {
            tasks.reached(regs, memory, recorder);
        }
        let hook = self.hooks.get(&Addr(regs.rip));
        if let Some(pins) = self.pins.as_mut().filter(|_| recorder.process.is_in_suite()) {
            pins.reached(matches!(hook, Some(Hook::Return(HeapCall::Allocate))), regs, memory, recorder);
        }
        match hook {
            Some(&Hook::Return(call)) => return self.returned(call, regs, memory, recorder),
            Some(&Hook::Entry(call)) => self.entered(call, regs, memory, recorder),
            None | Some(Hook::IdleReturn) => {}
        }
        Outcome::Nothing
    }

    fn reader(&self) -> Option<Rc<dyn ObjectReader>> {
        self.has_begun.then(|| self.landmarks.clone() as _)
    }

    /// With `-tags valgrind`, the runtime announces the objects that we count already.
    fn is_own_request(&self, address: Addr) -> bool {
        self.functions.is_in_request_maker(address)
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
