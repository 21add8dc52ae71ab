//! The profiler of one address space: the one type that the session tells of a process. `calls` has its hot path.

mod ending;
mod mappings;
mod threads;

use std::rc::Rc;

use emumassif_syscalls::{Addr, Errno, Memory, Pid, Program, Registers, SpaceId};

use super::account::Account;
use super::duty::Duty;
use super::entry_points::AllocatorChoice;
use super::events::{Analysis, Context, Fork, Interests, Occasion, ProcessEvent};
use super::failures::{FailurePlan, Failures};
use super::graph::{Pause, ThreadRoots};
use super::helpers::{Helper, Helpers};
use super::owners::BlockOwners;
use super::pages::Pages;
use super::process::{CountingSwitch, IdCounter, Process, program_frame};
use super::recorder::Recorder;
use super::requests::{Answer, Request};
use super::runtime::KnownRuntime;
use super::scene::{ActingThread, Scene};
use super::side_calls::SideCalls;
use super::stack_usage::StackUsage;
use crate::cpu::Trace;
use crate::profile::processes::JsonProcess;
use crate::profile::{FrameId, Measure};
use crate::stacks::Trimming;

/// What is the same for every process of a run.
pub struct ProfilerSettings {
    pub measure: Measure,
    pub trimming: Rc<Trimming>,
    pub allocators: AllocatorChoice,
    pub runtimes: Vec<KnownRuntime>,
    /// `--alignment`.
    pub alignment: u64,
    /// The heap is kept as for a scan even if no analysis makes one, so that a replay or another run can.
    pub prepares_for_scans: bool,
    /// `--realloc-zero-bytes-frees`.
    pub zero_size_realloc_frees: bool,
    pub run_libc_freeres: bool,
    pub run_cxx_freeres: bool,
    pub ids: IdCounter,
    pub failures: Option<Rc<FailurePlan>>,
    /// Without one, every block counts.
    pub switch: Option<CountingSwitch>,
}

pub struct Profiler {
    settings: Rc<ProfilerSettings>,
    pub(super) account: Rc<Account>,
    pub(super) process: Process,
    pub(super) owners: BlockOwners,
    pub(super) helpers: Helpers,
    pub(super) side_calls: SideCalls,
    pub(super) failures: Option<Failures>,
    /// The functions still to be called at exit, last first.
    cleanups: Vec<Helper>,
    pages: Pages,
    stack_usage: StackUsage,
    /// In a whole tree the books name the allocators of all processes, so they cannot tell.
    has_allocator: bool,
    /// How often the program has freed what was no live block.
    pub bad_frees: u64,
    pub first_bad_free: Option<Vec<FrameId>>,
    /// The threads as they were when the process began to end, before we had it run its cleanup.
    final_threads: Option<Vec<ThreadRoots>>,
    has_ended: bool,
}

impl Profiler {
    /// The profiler of a program that has just begun. Call [`Self::begin`] next.
    pub fn new(
        settings: Rc<ProfilerSettings>,
        account: Rc<Account>,
        space: SpaceId,
        program: &Program,
    ) -> Self {
        let mut cleanups = Vec::new();
        if settings.run_libc_freeres {
            cleanups.push(Helper::FreeLibcResources);
        }
        if settings.run_cxx_freeres {
            cleanups.push(Helper::FreeCxxResources);
        }
        Self {
            process: Process::new(
                space,
                program,
                settings.ids.clone(),
                settings.switch.clone(),
                settings.trimming.clone(),
                account.analyses.count(),
            ),
            owners: BlockOwners::new(
                program,
                &settings,
                settings.prepares_for_scans || account.wants(Interests::SCANS),
            ),
            helpers: Helpers::default(),
            side_calls: SideCalls::default(),
            cleanups,
            pages: Pages::new(space, account.is_shared()),
            stack_usage: StackUsage::default(),
            has_allocator: false,
            bad_frees: 0,
            first_bad_free: None,
            failures: settings.failures.clone().map(Failures::new),
            final_threads: None,
            has_ended: false,
            account,
            settings,
        }
    }

    /// The profiler of a process that this one has just forked. Call [`Self::begin`] on it next.
    pub fn fork(&mut self, child: SpaceId, forking_thread: Pid, memory: &Memory) -> Self {
        let mut owners = self.owners.clone();
        if self.account.wants(Interests::SCANS) {
            let others = self.owners.resting.values().filter(|other| other.thread.id != forking_thread);
            owners.root_watch.leave_behind(others, memory);
        }
        let is_shared = self.account.is_shared();
        Self {
            settings: self.settings.clone(),
            account: if is_shared { self.account.clone() } else { Rc::new(self.account.fork()) },
            process: self.process.fork(child, is_shared),
            owners,
            helpers: self.helpers.clone(),
            side_calls: self.side_calls.clone(),
            cleanups: self.cleanups.clone(),
            pages: self.pages.fork(child, &mut self.account.tree_pages.borrow_mut()),
            stack_usage: self.stack_usage.clone(),
            has_allocator: self.has_allocator,
            bad_frees: self.bad_frees,
            first_bad_free: self.first_bad_free.clone(),
            failures: self.failures.clone(),
            final_threads: self.final_threads.clone(),
            has_ended: false,
        }
    }

    /// Enters the process in its account. `listing` is its row in a whole tree's profile.
    pub fn begin(&mut self, listing: JsonProcess, fork: Option<Fork>, scene: Scene) {
        let mut books = self.account.books.borrow_mut();
        if let Some(shares) = &mut books.processes {
            self.process.program_frame =
                Some(program_frame(&listing.program, &mut scene.frames.borrow_mut()));
            shares.add_process(self.process.space(), listing);
            books.change_stacks(scene.now, 0, self.stack_usage.total, 0);
        }
        drop(books);
        if let Some(fork) = fork {
            self.stack_usage.rename(fork.forking_thread, fork.child);
            self.owners.root_watch.stacks.pass_on(fork.forking_thread, Some(fork.child));
            let thread = ActingThread { id: fork.child, ..scene.thread };
            self.owners.resting =
                [(fork.child, ThreadRoots::new(thread, &Registers::default(), Pause::Anywhere))].into();
        }
        self.announce(fork.map_or(ProcessEvent::Started, ProcessEvent::Forked), scene);
    }

    pub fn account(&self) -> &Rc<Account> {
        &self.account
    }

    /// What the process holds now, or in a whole tree what it has allocated of that.
    pub fn held_bytes(&self) -> u64 {
        let books = self.account.books.borrow();
        let share = books.processes.as_ref().map(|shares| shares.process(self.process.space()).at_exit_bytes);
        share.unwrap_or(books.profile.totals().heap)
    }

    /// Gives an event to the analyses that have all these interests.
    #[inline(never)]
    pub(super) fn tell(
        &self,
        wanted: Interests,
        scene: Scene,
        event: impl FnMut(&mut dyn Analysis, &Context),
    ) {
        self.account.analyses.tell(wanted, (&self.account.books.borrow(), &self.process, scene), event);
    }

    pub(super) fn announce(&self, event: ProcessEvent, scene: Scene) {
        self.tell(Interests::empty(), scene, |analysis, context| {
            analysis.process_changed(event, &self.owners, context)
        });
    }

    /// `regs` are those of the scene's thread.
    #[inline(always)]
    pub fn offer(&self, occasion: Occasion, regs: &Registers, memory: &mut Memory, scene: Scene) {
        if self.account.wants(Interests::OCCASIONS) {
            self.tell(Interests::OCCASIONS, scene, |analysis, context| {
                analysis.occasion(occasion, regs, memory, &self.owners, context);
            });
        }
    }

    fn counts_blocks(&self) -> bool {
        self.settings.measure == Measure::Blocks
    }

    /// A thread has made a client request. RAX points to it, and the answer goes in RDX.
    pub fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, scene: Scene) -> Vec<Duty> {
        if self.owners.runtimes.is_own_request(Addr(regs.rip)) {
            return Vec::new();
        }
        self.offer(Occasion::Anywhere, regs, memory, scene);
        match Request::read(regs, memory).and_then(|request| self.answer(&request, memory, scene)) {
            Ok(Answer { value, duties }) => {
                regs.rdx = value.unwrap_or(regs.rdx);
                duties
            }
            Err(_) => vec![Duty::WarnOnce(format!(
                "the client request at {} has a bad pointer; it is ignored",
                Addr(regs.rip)
            ))],
        }
    }

    fn answer(&mut self, request: &Request, memory: &mut Memory, scene: Scene) -> Result<Answer, Errno> {
        let mut answer = None;
        self.tell(Interests::empty(), scene, |analysis, context| {
            answer = analysis.requested(request, memory, &self.owners, context).or(answer.take());
        });
        let recorder = Recorder::new(&self.account, &self.process, scene, request.from());
        let counts_blocks = self.counts_blocks();
        answer.map_or_else(|| self.owners.requests.answer(request, memory, &recorder, counts_blocks), Ok)
    }

    pub fn traced(&self, trace: Trace, regs: &Registers, memory: &Memory, scene: Scene) {
        // What `realloc` copies and what an allocator notes in its free blocks are not the program's pointers.
        if self.owners.observer.is_in_known_call(scene.thread.id) {
            return;
        }
        self.tell(Interests::TRACES, scene, |analysis, context| {
            analysis.traced(trace, regs, memory, context)
        });
    }
}
