//! Language runtimes whose programs we can show in their own terms. Each is a module behind [`Runtime`].
//!
//! A process's profiler keeps one [`Runtimes`], and tells it of mapped code and of watched addresses. A runtime
//! that manages memory enters its blocks through a `Recorder`, as an allocator does. One that interprets
//! functions gives the books a `stacks::Interpreter`, which then has a part in every stack.

mod go;
mod python;

use std::cell::RefCell;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, Registers};

use crate::cpu::Reaction;
use crate::heap::{BlockOwner, Books, LiveBlock, ProfilerSettings, Scene};
use crate::stacks::GREATEST_DEPTH;
use crate::symbols::Module;

const MASSIFS_DEPTH: usize = 30;

/// Looks for one runtime in the part of a module's code that has just been mapped.
type Recogniser = fn(Module, &Range<Addr>, &ProfilerSettings) -> Option<Sighting>;

const RECOGNISERS: [Recogniser; 2] = [python::recognise, go::recognise];

/// `--python` and `--go`.
#[derive(Clone, Copy, Default)]
pub struct RuntimeChoice {
    pub python: bool,
    pub go: bool,
}

impl RuntimeChoice {
    /// The `--depth` of a run that gives none. Massif's would often end within a Python library, short of the
    /// user's own line.
    pub fn default_depth(self) -> usize {
        if self.python { GREATEST_DEPTH } else { MASSIFS_DEPTH }
    }
}

/// What becomes of a runtime that has been recognised.
enum Sighting {
    Followed(Box<dyn Runtime>),
    /// Its option is off. This is the line by which the summary names the option.
    Off(String),
    /// Its option is on, but we cannot read this build. This is the warning.
    Unreadable(String),
}

/// One runtime in one process.
trait Runtime: BlockOwner {
    /// The addresses that the CPU must watch for it from the start.
    fn watched(&self) -> Vec<Addr>;

    /// A thread is at a watched address, which need not be one of this runtime's. The profiler goes on to look
    /// for an allocator's entry point there only after [`Reaction::Proceed`].
    fn reached(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        books: &RefCell<Books>,
        scene: Scene,
    ) -> Reaction;

    /// A warning for each thing that the finished profile has missed.
    fn blind_spots(&self) -> Vec<String>;

    /// A forked child's copy.
    fn fork(&self) -> Box<dyn Runtime>;
}

struct FollowedRuntime {
    /// The mapping in which it was recognised.
    code: Range<Addr>,
    runtime: Box<dyn Runtime>,
}

impl Clone for FollowedRuntime {
    fn clone(&self) -> Self {
        Self { code: self.code.clone(), runtime: self.runtime.fork() }
    }
}

/// The runtimes that one process has loaded.
#[derive(Clone, Default)]
pub struct Runtimes {
    followed: Vec<FollowedRuntime>,
    hints: Vec<String>,
    warnings: Vec<String>,
}

impl Runtimes {
    /// The process has mapped a module's code. Returns the addresses that the CPU must now watch.
    pub fn code_mapped(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        settings: &ProfilerSettings,
    ) -> Vec<Addr> {
        let mut watched = Vec::new();
        for recognise in RECOGNISERS {
            match recognise(module, range, settings) {
                Some(Sighting::Followed(runtime)) => {
                    watched.extend(runtime.watched());
                    self.followed.push(FollowedRuntime { code: range.clone(), runtime });
                }
                Some(Sighting::Off(hint)) if !self.hints.contains(&hint) => self.hints.push(hint),
                Some(Sighting::Unreadable(warning)) => self.warnings.push(warning),
                Some(Sighting::Off(_)) | None => {}
            }
        }
        watched
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>) {
        self.followed.retain(|followed| !range.contains(&followed.code.start));
    }

    /// Every `malloc` comes through here, so a process without a followed runtime pays for one comparison.
    #[inline]
    pub fn reached(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        books: &RefCell<Books>,
        scene: Scene,
    ) -> Reaction {
        for followed in &mut self.followed {
            match followed.runtime.reached(regs, memory, books, scene) {
                Reaction::Proceed => {}
                reaction => return reaction,
            }
        }
        Reaction::Proceed
    }

    /// The summary's lines for the runtimes whose options are off.
    pub fn hints(&self) -> &[String] {
        &self.hints
    }

    pub fn blind_spots(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.followed.iter().flat_map(|followed| followed.runtime.blind_spots()));
        warnings
    }
}

impl BlockOwner for Runtimes {
    fn list_blocks(&self, all: &mut Vec<LiveBlock>) {
        for followed in &self.followed {
            followed.runtime.list_blocks(all);
        }
    }
}
