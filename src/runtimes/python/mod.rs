//! `--python`: CPython's functions as frames, and each of its objects as a block.
//!
//! This file follows an interpreter's life. When one starts, it gets a part in every stack
//! (`threads`), and before it makes an object, it is told to take them from `malloc` (`allocators`) and to
//! keep none that has died (`free_lists`). A scan reads them through `objects`.

mod allocators;
mod build;
mod free_lists;
mod functions;
mod launchers;
mod layout;
mod libraries;
mod lines;
mod objects;
mod reader;
mod threads;

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};

use crate::cpu::Reaction;
use crate::heap::graph::objects::ObjectReader;
use crate::heap::{BlockOwner, LiveBlock, NewCode, Outcome, Recorder, Runtime, Scene, Sighting};
use crate::profile::Measure;
use crate::stacks::{Cursor, NativeCode};
use allocators::{Progress, Switch};
use build::{Build, RUNTIME_SECTION};
use free_lists::FreeLists;
use layout::TYPE_DEALLOCATOR;
use objects::PythonReader;
use reader::Reader;
use threads::PythonThreads;

const HINT: &str =
    "This program runs Python: --python=yes shows its functions and lines, and counts its small objects too";

pub(super) fn recognise(code: &NewCode) -> Option<Sighting> {
    let module = code.module;
    let elf = module.object.elf()?;
    if !code.is_wanted {
        elf.section_address(RUNTIME_SECTION)?;
        return Build::of(module, elf)?.ok().map(|_| Sighting::Off(HINT.to_owned()));
    }
    match Build::of(module, elf)? {
        // An object may have several mappings of code.
        Ok(build) if !code.range.contains(&build.set_allocator) => None,
        Ok(build) => Some(Sighting::Followed(Box::new(Python {
            build: Rc::new(build),
            counts_blocks: code.measure == Measure::Blocks,
            code_deallocator: Addr::NULL,
            objects: Objects::Settled,
            free_lists: FreeLists::default(),
            has_missed_objects: false,
        }))),
        Err(what) => Some(Sighting::Unreadable(format!(
            "{} is {what}, so its stacks have only native frames and its small objects are not counted; \
             --python=yes reads the usual builds of CPython 3.10 to 3.15",
            module.object.path().display()
        ))),
    }
}

/// How far we are with having objects come from `malloc`.
#[derive(Clone)]
enum Objects {
    /// An interpreter is starting, and may still choose its allocators.
    Awaited,
    Switching(Box<Switch>),
    /// There is nothing to do, unless an interpreter starts.
    Settled,
}

#[derive(Clone)]
struct Python {
    build: Rc<Build>,
    /// A profile of pages should show the arenas as they really are.
    counts_blocks: bool,
    /// The function that frees code objects, or null before an interpreter starts.
    code_deallocator: Addr,
    objects: Objects,
    free_lists: FreeLists,
    has_missed_objects: bool,
}

impl Python {
    /// A thread has called a function that starts an interpreter. It may start another after that has ended.
    #[cold]
    fn start(&mut self, memory: &Memory, recorder: &Recorder) {
        if Reader::new(memory, &self.build).has_interpreter() {
            return;
        }
        // The function has no exported symbol, and only now is the pointer to it sure to have been relocated.
        let slot = self.build.code_type + TYPE_DEALLOCATOR;
        let Some(deallocator) = Reader::new(memory, &self.build).link(slot) else { return };
        self.code_deallocator = deallocator;
        recorder
            .process
            .for_each_cache(|sites| sites.set_interpreter(Box::new(PythonThreads::new(self.build.clone()))));
        if self.counts_blocks {
            self.objects = Objects::Awaited;
            self.free_lists = FreeLists::new(&self.build, memory);
            self.free_lists.watched().for_each(|address| recorder.watch_for_runtime(address));
        }
        recorder.watch_for_runtime(deallocator);
    }

    /// An interpreter's state is made once its allocators are chosen. Its configuration is then copied into it,
    /// with `malloc`, before it makes any object. That call is the one at which we borrow the thread.
    #[cold]
    fn switch_allocators(&mut self, regs: &mut Registers, memory: &mut Memory, scene: Scene) -> Reaction {
        let is_pythons = |address: Addr| {
            let mut frames = scene.frames.borrow_mut();
            let frame = frames.intern(scene.modules, address);
            libraries::classify(&self.build, &frames, frame) == NativeCode::Interpreter
        };
        let is_due = match &self.objects {
            Objects::Switching(switch) => switch.has_returned(regs),
            _ => {
                Reader::new(memory, &self.build).has_interpreter()
                    && Cursor::caller_at_entry(regs, memory).is_some_and(|caller| is_pythons(caller.at))
            }
        };
        if !is_due {
            return Reaction::Proceed;
        }
        let mut switch = match std::mem::replace(&mut self.objects, Objects::Settled) {
            Objects::Switching(switch) => switch,
            _ => Box::new(Switch::new(regs)),
        };
        match switch.advance(&self.build, regs, memory, &is_pythons) {
            Progress::Calling => self.objects = Objects::Switching(switch),
            Progress::Done { has_switched_all } => self.has_missed_objects |= !has_switched_all,
        }
        Reaction::Replaced
    }
}

impl Runtime for Python {
    fn watched(&self) -> Vec<Addr> {
        self.build.start_functions.clone()
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, recorder: &Recorder) -> Outcome {
        let address = Addr(regs.rip);
        if address == self.code_deallocator {
            recorder.process.for_each_cache(|sites| sites.forget_function(Addr(regs.rdi)));
        } else if self.build.start_functions.contains(&address) {
            self.start(memory, recorder);
        } else {
            self.free_lists.reached(address, Addr(regs.rdi), &self.build, memory);
        }
        Outcome::Nothing
    }

    fn reader(&self) -> Option<Rc<dyn ObjectReader>> {
        Some(Rc::new(PythonReader(self.build.clone())))
    }

    fn is_tearing_down(&self, memory: &Memory) -> bool {
        Reader::new(memory, &self.build).has_begun_shutdown()
    }

    fn before_allocator_call(&mut self, regs: &mut Registers, memory: &mut Memory, scene: Scene) -> Reaction {
        if matches!(self.objects, Objects::Settled) {
            self.free_lists.keep_full(&self.build, memory);
            return Reaction::Proceed;
        }
        self.switch_allocators(regs, memory, scene)
    }

    fn blind_spots(&self) -> Vec<String> {
        if !self.has_missed_objects {
            return Vec::new();
        }
        vec![
            "the program gave Python an allocator of its own, so objects are counted only as far as that calls \
             malloc; describe it with --custom-alloc, --custom-realloc and --custom-free"
                .to_owned(),
        ]
    }

    fn fork(&self) -> Box<dyn Runtime> {
        Box::new(self.clone())
    }
}

impl BlockOwner for Python {
    /// Its objects are `malloc`'s blocks.
    fn visit_blocks(&self, _: &mut dyn FnMut(LiveBlock)) {}
}
