//! What a language runtime must do to have its programs shown in their own terms. `runtimes` has those that we know.
//!
//! A process's profiler keeps one [`Runtimes`], and tells it of mapped code and of watched addresses. A runtime
//! that manages memory enters its blocks through a `Recorder`, as an allocator does. One that interprets
//! functions gives the caches of stacks a `stacks::Interpreter`, which then has a part in every stack. Each gives
//! a scan an `ObjectReader`.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};

use super::graph::objects::ObjectReader;
use super::live_blocks::{BlockOwner, LiveBlock};
use super::recorder::Recorder;
use super::scene::Scene;
use crate::cpu::Reaction;
use crate::profile::Measure;
use crate::symbols::Module;

pub struct KnownRuntime {
    pub recognise: fn(&NewCode) -> Option<Sighting>,
    /// Its option is on.
    pub is_wanted: bool,
    /// None of its objects comes from `malloc`, so without its option a profile has none of them.
    pub has_own_heap: bool,
}

/// The part of a module's code that has just been mapped, in which one runtime is to look for itself.
pub struct NewCode<'a> {
    pub module: Module,
    pub range: &'a Range<Addr>,
    pub measure: Measure,
    pub is_wanted: bool,
}

/// What becomes of a runtime that has been recognised.
pub enum Sighting {
    Followed(Box<dyn Runtime>),
    /// Its option is off. This is the line by which the summary names the option.
    Off(String),
    /// Its option is on, but we cannot read this build. This is the warning.
    Unreadable(String),
}

/// What a runtime has seen at a watched address.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Nothing,
    /// It has entered a new block, and its objects can be read at this instant.
    Allocation,
}

/// One runtime in one process.
pub trait Runtime: BlockOwner {
    /// The addresses that the CPU must watch for it from the start.
    fn watched(&self) -> Vec<Addr>;

    /// A thread is at an address that some runtime watches. The recorder is at that thread's innermost frame.
    fn reached(&mut self, regs: &Registers, memory: &mut Memory, recorder: &Recorder) -> Outcome;

    /// What a scan of this moment needs.
    fn reader(&self) -> Option<Rc<dyn ObjectReader>>;

    /// Whether it has begun to clear the program's variables.
    fn is_tearing_down(&self, _: &Memory) -> bool {
        false
    }

    /// Whether a client request from this address only repeats what the runtime is seen to do.
    fn is_own_request(&self, _: Addr) -> bool {
        false
    }

    /// A thread has called an allocator. The call is served only after [`Reaction::Proceed`].
    fn before_allocator_call(&mut self, _: &mut Registers, _: &mut Memory, _: Scene) -> Reaction {
        Reaction::Proceed
    }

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
    /// The hint of a runtime with a heap of its own.
    unseen_heap: Option<String>,
}

impl Runtimes {
    /// The process has mapped a module's code. Returns the addresses that the CPU must now watch.
    pub fn code_mapped(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        measure: Measure,
        known: &[KnownRuntime],
    ) -> Vec<Addr> {
        let mut watched = Vec::new();
        for &KnownRuntime { recognise, is_wanted, has_own_heap } in known {
            match recognise(&NewCode { module, range, measure, is_wanted }) {
                Some(Sighting::Followed(runtime)) => {
                    watched.extend(runtime.watched());
                    self.followed.push(FollowedRuntime { code: range.clone(), runtime });
                }
                Some(Sighting::Off(hint)) if !self.hints.contains(&hint) => {
                    if has_own_heap {
                        self.unseen_heap = Some(hint.clone());
                    }
                    self.hints.push(hint);
                }
                Some(Sighting::Unreadable(warning)) => self.warnings.push(warning),
                Some(Sighting::Off(_)) | None => {}
            }
        }
        watched
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>) {
        self.followed.retain(|followed| !range.contains(&followed.code.start));
    }

    pub fn reached(&mut self, regs: &Registers, memory: &mut Memory, recorder: &Recorder) -> Outcome {
        let mut outcome = Outcome::Nothing;
        for followed in &mut self.followed {
            if followed.runtime.reached(regs, memory, recorder) == Outcome::Allocation {
                outcome = Outcome::Allocation;
            }
        }
        outcome
    }

    #[inline]
    pub fn is_any_followed(&self) -> bool {
        !self.followed.is_empty()
    }

    pub fn readers(&self) -> Vec<Rc<dyn ObjectReader>> {
        self.followed.iter().filter_map(|followed| followed.runtime.reader()).collect()
    }

    pub fn is_tearing_down(&self, memory: &Memory) -> bool {
        self.followed.iter().any(|followed| followed.runtime.is_tearing_down(memory))
    }

    pub fn is_own_request(&self, address: Addr) -> bool {
        self.followed.iter().any(|followed| followed.runtime.is_own_request(address))
    }

    /// Every `malloc` comes through here, so a process without a followed runtime pays for one comparison.
    #[inline]
    pub fn before_allocator_call(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        scene: Scene,
    ) -> Reaction {
        for followed in &mut self.followed {
            if followed.runtime.before_allocator_call(regs, memory, scene) == Reaction::Replaced {
                return Reaction::Replaced;
            }
        }
        Reaction::Proceed
    }

    /// The summary's lines for the runtimes whose options are off.
    pub fn hints(&self) -> &[String] {
        &self.hints
    }

    /// Why a profile of blocks lacks a runtime's objects, if it does.
    pub fn blindness(&self) -> Option<&String> {
        self.warnings.first().or(self.unseen_heap.as_ref())
    }

    pub fn blind_spots(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.followed.iter().flat_map(|followed| followed.runtime.blind_spots()));
        warnings
    }
}

impl BlockOwner for Runtimes {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        for followed in &self.followed {
            followed.runtime.visit_blocks(visit);
        }
    }
}
