//! The one interface between the profiler and the analyses. It names no analysis.
//!
//! An [`Analysis`] belongs to an account, and hears of every process in that. What it keeps for each process goes in a
//! [`PerProcess`]. It never changes the books.

use std::any::Any;
use std::ops::Range;

use emumassif_syscalls::{Addr, Interruption, Memory, PageChange, PageFrame, Pid, Registers, SpaceId};
use rustc_hash::FxHashMap;

use super::books::Books;
use super::duty::Duty;
use super::graph::{Graph, Roots, ThreadRoots};
use super::live_blocks::{BlockOwner, LiveBlock};
use super::process::Process;
pub use super::requests::{Answer, Request};
use super::scene::{Origin, Scene};
use super::tasks::{Starter, TaskId};
use super::trials::Trials;
use super::watches::Subscribers;
use crate::cpu::Trace;
use crate::profile::{CallTree, Draft, ProgramTime, SiteId};
use crate::stacks::{Cursor, Frames};
use crate::symbols::Module;

bitflags::bitflags! {
    /// The events that are frequent or costly, and so go only to those who ask.
    #[derive(Clone, Copy)]
    pub struct Interests: u8 {
        const BLOCKS = 1;
        const PAGES = 2;
        const OCCASIONS = 4;
        /// This also has new blocks cleared and freed ones kept aside, so that no stale pointer misleads a scan.
        const SCANS = 8;
        const TASKS = 16;
        const TURNS = 32;
        const TRACES = 64;
    }
}

/// Each method has a default that does nothing, but for the first two.
#[allow(unused_variables)]
pub trait Analysis: Any {
    fn interests(&self) -> Interests;

    /// A copy, for a forked child's own account.
    fn duplicate(&self) -> Box<dyn Analysis>;

    /// The books have the change already. Ignored blocks are reported too.
    fn block_changed(&mut self, change: &BlockChange, context: &Context) {}

    /// Whether an allocation from here is in the part of the program that the user has asked about. Only an analysis with an interest in blocks is asked.
    fn is_in_scope(&mut self, from: Cursor, memory: &Memory, context: &Context) -> bool {
        true
    }

    fn page_changed(
        &mut self,
        change: PageChange,
        origin: Origin,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
    }

    /// A runtime has put some whole pages of its heap's mappings to another use.
    fn pages_repurposed(&mut self, pages: &Range<Addr>, usage: PageUse, context: &Context) {}

    /// The process is about to give the contents of these pages back to the kernel, and to keep their addresses.
    fn giving_back(&mut self, pages: &Range<Addr>, memory: &Memory, context: &Context) {}

    /// No process holds a frame any more.
    fn frame_freed(&mut self, frame: PageFrame) {}

    /// The changes so far are all told, and `memory` shows their result.
    fn pages_settled(&mut self, memory: &Memory) {}

    fn code_mapped(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
    }

    fn code_unmapped(&mut self, range: &Range<Addr>, context: &Context) {}

    /// A thread is at an address that some analysis has given to [`Context::watch`].
    fn reached(&mut self, regs: &Registers, memory: &mut Memory, context: &Context) {}

    /// The instruction at RIP has passed the CPU's filter.
    fn traced(&mut self, trace: Trace, regs: &Registers, memory: &Memory, context: &Context) {}

    /// A thread has made a client request. Returns `None` if it is not one of this analysis's.
    fn requested(
        &mut self,
        request: &Request,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> Option<Answer> {
        None
    }

    /// The process is in a state that is worth keeping. `regs` are those of the scene's thread.
    fn occasion(
        &mut self,
        occasion: Occasion,
        regs: &Registers,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
    }

    /// An analysis with an interest in occasions is asked this before and after each of a process's turns.
    fn wants_threads(&self, space: SpaceId) -> bool {
        false
    }

    fn note_threads(
        &mut self,
        threads: &[ThreadRoots],
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
    }

    fn process_changed(&mut self, event: ProcessEvent, heap: &dyn ProcessHeap, context: &Context) {}

    /// What is running on the scene's thread, whose innermost frame is at `from`, has started a runtime's task.
    fn task_started(
        &mut self,
        task: TaskId,
        starter: Starter,
        from: Cursor,
        memory: &Memory,
        context: &Context,
    ) {
    }

    /// The scene's thread is about to run. Until its turn ends, the scene's instructions are all its own.
    fn turn_began(&mut self, context: &Context) {}

    fn turn_ended(&mut self, context: &Context) {}

    /// The process is ending, and its functions can be called in throwaway copies of it. This may come several times.
    fn run_trials(&mut self, trials: &mut dyn Trials, context: &Context) {}

    /// This comes first, for a look at the past that needs the memory itself.
    fn before_scan(&mut self, scan: Scan, memory: &mut Memory, heap: &dyn ProcessHeap, context: &Context) {}

    fn scan(&mut self, scan: Scan, graph: &Graph, heap: &dyn ProcessHeap, context: &Context) {}

    /// Adds its part to the JSON profile, from which the summary and the page are made too.
    fn store(&self, draft: &mut Draft, account: &AccountState) {}

    /// What must be said when the account's last process has ended.
    fn conclude(&self, books: &Books) -> Vec<Duty> {
        Vec::new()
    }
}

/// An allocation has a `new` block, a release an `old` one, and a resize both.
pub struct BlockChange<'a> {
    pub old: Option<LiveBlock>,
    pub new: Option<LiveBlock>,
    /// Another process still holds the old block, so it has left this process but not the account.
    pub is_old_kept: bool,
    /// The allocator's caller.
    pub from: Cursor,
    /// The entry of the function that was called, if that is the user's own allocator.
    pub custom_function: Option<Addr>,
    /// The new block comes from an observed allocator that we know, whose `free` would take it.
    pub is_from_known_allocator: bool,
    /// The call is part of one to an observed allocator, which is the one that counts.
    pub is_nested: bool,
    pub memory: &'a Memory,
}

impl BlockChange<'_> {
    /// The block that has left the account.
    pub fn released(&self) -> Option<LiveBlock> {
        self.old.filter(|_| !self.is_old_kept)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum PageUse {
    Heap,
    Stacks,
}

/// When a process can be looked at.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The new block is only in a register. This may be the last chance before `main` returns.
    AfterAllocation,
    /// A turn has ended, or a client request is about to be answered.
    Anywhere,
    /// A thread has called a function that may free the block at this address.
    BeforeRelease(Addr),
    /// A thread has entered `exit`, perhaps because `main` has returned.
    Exit,
}

#[derive(Clone, Copy)]
pub enum ProcessEvent<'a> {
    /// The process has begun a program.
    Started,
    /// The process is a new copy of another.
    Forked(Fork),
    /// The scene's thread, whose innermost frame is at the cursor, has started another.
    ThreadStarted(Pid, Cursor, &'a Memory),
    /// A thread has exited, and the process goes on.
    ThreadEnded(Pid),
    /// `main` has returned, or the process has begun to end.
    Exiting,
    /// Its memory has gone, and other processes of its account go on. These blocks have left the account with it.
    Gone(&'a [LiveBlock]),
}

#[derive(Clone, Copy)]
pub struct Fork {
    pub parent: SpaceId,
    pub forking_thread: Pid,
    /// That thread goes on alone in the child, under this id.
    pub child: Pid,
    /// If not, the analysis is a duplicate of the parent's.
    pub shares_account: bool,
}

/// One look at all of a process's memory. A snapshot scans each process of an account, oldest first.
#[derive(Clone, Copy)]
pub struct Scan {
    pub is_snapshot: bool,
    pub interruption: Interruption,
}

impl Scan {
    pub(super) fn new(is_snapshot: bool) -> Self {
        Self { is_snapshot, interruption: Interruption::watch() }
    }
}

/// A process's heap between two calls to its allocator.
pub trait ProcessHeap: BlockOwner {
    /// The block that starts at `address`, if an allocator has one.
    fn block_at(&self, address: Addr) -> Option<LiveBlock>;

    fn roots(&self, threads: Vec<ThreadRoots>) -> Roots;

    /// The same during a turn, with every other thread as it last was.
    fn roots_with_resting(&self, running: ThreadRoots) -> Roots;

    /// Whether a language runtime reads its objects.
    fn has_objects(&self) -> bool;

    /// Whether a runtime has begun to clear the program's variables.
    fn is_tearing_down(&self, memory: &Memory) -> bool;

    /// Whether a function is one of an allocator that we know.
    fn is_known_allocator(&self, entry: Addr) -> bool;

    /// The calls to an observed allocator that are under way, by their threads and callers.
    fn open_calls(&self) -> Vec<(Pid, Cursor)>;
}

/// Where an event happens.
pub struct Context<'a> {
    pub scene: Scene<'a>,
    pub books: &'a Books,
    pub process: &'a Process,
    /// The analysis's index in its account.
    pub(super) index: usize,
}

impl Context<'_> {
    #[inline]
    pub fn space(&self) -> SpaceId {
        self.process.space()
    }

    /// Has [`Analysis::reached`] called whenever one of the process's threads gets to `address`.
    pub fn watch(&self, address: Addr) {
        self.process.watch(address, Subscribers::ANALYSIS);
    }

    /// The stack at `from` with nothing trimmed. An analysis must always give the same tree, or a fork's copy of it.
    pub fn long_site(&self, from: Cursor, memory: &Memory, tree: &mut CallTree) -> Option<SiteId> {
        self.process.long_site(self.index, from, memory, self.scene, tree)
    }

    /// The same, with an interpreter's own frames in place of its functions.
    pub fn native_site(&self, from: Cursor, memory: &Memory, tree: &mut CallTree) -> Option<SiteId> {
        self.process.native_site(self.index, from, memory, self.scene, tree)
    }
}

/// An account at the instant that a profile is made of.
pub struct AccountState<'a> {
    pub books: &'a Books,
    pub frames: &'a Frames,
    pub now: ProgramTime,
    /// The time of the profile's last snapshot, in its own unit.
    pub end_time: u64,
}

/// What an analysis keeps for each process of its account.
#[derive(Clone, Default)]
pub struct PerProcess<T>(FxHashMap<SpaceId, T>);

impl<T: Clone + Default> PerProcess<T> {
    #[inline]
    pub fn of(&mut self, space: SpaceId) -> &mut T {
        self.0.entry(space).or_default()
    }

    pub fn get(&self, space: SpaceId) -> Option<&T> {
        self.0.get(&space)
    }

    /// Gives a child its parent's state, and returns that.
    pub fn fork(&mut self, fork: Fork, child: SpaceId) -> &mut T {
        let state =
            if fork.shares_account { self.get(fork.parent).cloned() } else { self.remove(fork.parent) };
        self.0.entry(child).insert_entry(state.unwrap_or_default()).into_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub fn remove(&mut self, space: SpaceId) -> Option<T> {
        self.0.remove(&space)
    }

    /// The oldest comes first.
    pub fn spaces(&self) -> Vec<SpaceId> {
        let mut spaces = Vec::from_iter(self.0.keys().copied());
        spaces.sort_unstable();
        spaces
    }
}
