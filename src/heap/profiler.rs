//! The profiler of one address space: the one type that the session tells of a process. `calls` has its hot path.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{
    Addr, Backing, Context as ThreadContext, Errno, Memory, PageChange, Pid, Program, Registers, SpaceId,
};

use super::account::Account;
use super::blind_spots;
use super::duty::Duty;
use super::entry_points::AllocatorChoice;
use super::events::{Analysis, Context, Fork, Interests, Occasion, ProcessEvent};
use super::failures::{FailurePlan, Failures};
use super::graph::{Pause, ThreadRoots, resting_threads};
use super::helpers::{Helper, Helpers};
use super::live_blocks::BlockOwner;
use super::owners::BlockOwners;
use super::pages::{PageEntry, Pages};
use super::process::{CountingSwitch, IdCounter, Process, program_frame};
use super::recorder::Recorder;
use super::requests::{Answer, Request};
use super::runtime::KnownRuntime;
use super::scans::Scanner;
use super::scene::{ActingThread, Origin, Scene};
use super::side_calls::SideCalls;
use super::stack_usage::StackUsage;
use super::trials::Trials;
use super::watches::Subscribers;
use crate::cpu::{StackMovement, Trace};
use crate::profile::processes::JsonProcess;
use crate::profile::{FrameId, Measure, ProgramTime, SiteId};
use crate::stacks::{Cursor, Frames, Trimming};
use crate::symbols::Module;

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

    /// Ask this before and after each turn. If so, call [`Self::note_threads`].
    #[inline]
    pub fn wants_threads(&self) -> bool {
        self.account.wants(Interests::OCCASIONS)
            && self.account.analyses.any(|analysis| analysis.wants_threads(self.process.space()))
    }

    pub fn note_threads(&self, threads: &[(Pid, ThreadContext)], memory: &mut Memory, scene: Scene) {
        let threads = resting_threads(threads);
        self.tell(Interests::OCCASIONS, scene, |analysis, context| {
            analysis.note_threads(&threads, memory, &self.owners, context);
        });
    }

    /// The scene's thread has started another. The child of a `vfork` has no `context`, since it soon leaves.
    pub fn thread_started(
        &mut self,
        thread: Pid,
        context: Option<&ThreadContext>,
        origin: Origin,
        scene: Scene,
    ) {
        let Origin::Thread(_, from, memory) = origin else { return };
        if let Some(context) = context {
            let roots = ThreadRoots::resting(thread, context, Pause::Anywhere);
            self.owners.root_watch.thread_started(&roots, memory);
            self.owners.resting.insert(thread, roots);
        }
        self.announce(ProcessEvent::ThreadStarted(thread, from, memory), scene);
    }

    pub fn thread_ended(&mut self, thread: Pid, scene: Scene) {
        self.owners.root_watch.stacks.pass_on(thread, None);
        self.owners.resting.remove(&thread);
        self.announce(ProcessEvent::ThreadEnded(thread), scene);
        self.process.pools.thread_ended(thread);
        self.process.running.get_mut().remove(&thread);
    }

    pub fn thread_yielded(&mut self, thread: Pid) {
        self.process.pools.thread_yielded(thread);
    }

    /// `waker` has started `thread`, or woken it at a futex. If there is none, the thread has woken by itself.
    pub fn thread_woken(&mut self, thread: Pid, waker: Option<(Pid, Addr)>, memory: &Memory, scene: Scene) {
        self.process.thread_woken(thread, waker, memory, scene);
    }

    /// Call this before each of the process's turns, so that a pool's stacks end in the line that waits for it.
    pub fn find_client(&mut self, memory: &Memory, scene: Scene) {
        self.process.find_client(memory, scene);
    }

    /// The stack of the scene's thread for people to read, with its interpreted functions.
    pub fn backtrace(&self, innermost: Cursor, memory: &Memory, scene: Scene) -> Vec<FrameId> {
        self.process.backtrace(innermost, memory, scene)
    }

    pub fn name_thread(&mut self, thread: Pid, name: &[u8], is_unnamed: bool, frames: &mut Frames) {
        self.process.name_thread(thread, name, is_unnamed, frames);
    }

    fn counts_blocks(&self) -> bool {
        self.settings.measure == Measure::Blocks
    }

    /// The process has mapped a module's code. Returns the addresses that the CPU must now watch.
    pub fn code_mapped(&mut self, module: Module, range: &Range<Addr>, scene: Scene) -> Vec<Addr> {
        self.helpers.add(module, range);
        self.owners.root_watch.code_mapped(module);
        for address in
            self.owners.runtimes.code_mapped(module, range, self.settings.measure, &self.settings.runtimes)
        {
            self.process.watch(address, Subscribers::RUNTIME);
        }
        let mut watched =
            if self.counts_blocks() { self.find_entry_points(module, range) } else { Vec::new() };
        self.tell(Interests::empty(), scene, |analysis, context| {
            analysis.code_mapped(module, range, &self.owners, context)
        });
        if self.account.wants(Interests::SCANS)
            && let Some(exit) = self.helpers.address_of(Helper::Exit).filter(|exit| range.contains(exit))
        {
            self.process.watch(exit, Subscribers::EXIT);
        }
        self.process.watches.get_mut().take_new(&mut watched);
        watched
    }

    fn find_entry_points(&mut self, module: Module, range: &Range<Addr>) -> Vec<Addr> {
        let mut books = self.account.books.borrow_mut();
        // A name may be withdrawn, but not one that another process of the account has given.
        let mut names =
            if books.processes.is_some() { BTreeSet::new() } else { std::mem::take(&mut books.allocators) };
        let entries = self.owners.entry_points.add(module, range, &self.settings.allocators, &mut names);
        self.has_allocator |= !names.is_empty();
        books.allocators.extend(names);
        entries
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>, scene: Scene) {
        self.owners.entry_points.remove(range);
        self.owners.root_watch.code_unmapped(range);
        self.owners.runtimes.code_unmapped(range);
        self.helpers.remove(range);
        self.process.watches.get_mut().remove(range);
        self.process.for_each_cache(|sites| *sites = sites.fresh());
        self.tell(Interests::empty(), scene, |analysis, context| analysis.code_unmapped(range, context));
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

    fn enter_pages(&mut self, now: ProgramTime, change: impl FnOnce(&mut Pages, PageEntry)) {
        let books = &mut *self.account.books.borrow_mut();
        change(&mut self.pages, PageEntry { books, tree: &mut self.account.tree_pages.borrow_mut(), now });
    }

    pub fn pages_mapped(
        &mut self,
        range: Range<Addr>,
        backing: Option<Backing>,
        origin: Origin,
        scene: Scene,
    ) {
        if let Origin::Thread(thread, _, memory) = origin {
            self.owners.root_watch.mapped(
                range.clone(),
                self.owners.observer.is_in_known_call(thread),
                memory,
            );
        }
        if self.settings.measure == Measure::MappedPages {
            let site = self.site_of(origin, scene);
            self.enter_pages(scene.now, |pages, entry| pages.map(entry, range, backing, site));
        }
    }

    pub fn pages_unmapped(&mut self, range: &Range<Addr>, now: ProgramTime) {
        self.owners.root_watch.unmapped(range.clone());
        self.enter_pages(now, |pages, entry| pages.unmap(entry, range.clone()));
    }

    pub fn giving_back(&self, pages: &Range<Addr>, memory: &Memory, scene: Scene) {
        self.tell(Interests::empty(), scene, |analysis, context| {
            analysis.giving_back(pages, memory, context)
        });
    }

    pub fn page_changed(&mut self, change: PageChange, origin: Origin, scene: Scene) {
        if let PageChange::FrameFreed(frame) = change {
            self.account.free_frame(frame, scene.now);
        } else if self.account.wants(Interests::PAGES) {
            self.tell(Interests::PAGES, scene, |analysis, context| {
                analysis.page_changed(change, origin, &self.owners, context);
            });
        } else if self.pages.is_first_write(change, self.settings.measure) {
            let site = self.site_of(origin, scene);
            self.enter_pages(scene.now, |pages, entry| pages.write_first(entry, change, site));
        } else {
            self.enter_pages(scene.now, |pages, entry| pages.change(entry, change));
        }
    }

    fn site_of(&self, origin: Origin, scene: Scene) -> SiteId {
        match origin {
            Origin::Thread(_, from, memory) => {
                Recorder::new(&self.account, &self.process, scene, from).site(memory)
            }
            Origin::Kernel => {
                let nowhere = scene.frames.borrow_mut().intern(scene.modules, Addr::NULL);
                let tree = &mut self.account.books.borrow_mut().profile.tree;
                self.process.in_program(tree.intern(&[nowhere]), tree)
            }
        }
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

    pub fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, scene: Scene) {
        let before = self.stack_usage.total;
        if let Some(at_high_water) =
            self.stack_usage.update(scene.thread.id, Addr(regs.rsp), movement, scene.now, memory)
        {
            at_high_water.deepest = scene.backtrace(memory, Cursor::new(regs));
        }
        self.account.books.borrow_mut().change_stacks(
            scene.now,
            before,
            self.stack_usage.total,
            movement.travel,
        );
    }

    /// How low a thread's stack pointer can go before the profiler must hear of it.
    pub fn stack_floor(&self, thread: Pid) -> Addr {
        self.stack_usage.floor(thread, self.account.books.borrow().profile.headroom())
    }

    /// Call this before each of the process's turns. Returns how many instructions of its `budget` may run.
    pub fn begin_turn(&mut self, budget: u64, regs: &Registers, scene: Scene) -> u64 {
        if self.owners.resting.is_empty() {
            self.owners.root_watch.stacks.add_first(scene.thread.id, Addr(regs.rsp));
            self.owners
                .resting
                .insert(scene.thread.id, ThreadRoots::new(scene.thread, regs, Pause::Anywhere));
        }
        if self.account.wants(Interests::TURNS) {
            self.tell(Interests::TURNS, scene, |analysis, context| analysis.turn_began(context));
        }
        let mut books = self.account.books.borrow_mut();
        books.temporaries.switch_to(scene.thread.id);
        if !books.profile.settings().stacks {
            return budget;
        }
        // Stacks move all the time, and are looked at when a turn ends. So one ends when a snapshot is due.
        self.stack_usage.turn_length(books.profile.instructions_until_due(scene.now), scene.now, budget)
    }

    pub fn end_turn(&mut self, regs: &Registers, scene: Scene) {
        if self.account.wants(Interests::TURNS) {
            self.tell(Interests::TURNS, scene, |analysis, context| analysis.turn_ended(context));
        }
        if self.process.has_interpreter() {
            self.process.pools.turn_ended(scene.thread.id, scene.thread.pointer, regs);
        }
        if self.owners.replacement.is_prepared_for_scans()
            && let Some(resting) = self.owners.resting.get_mut(&scene.thread.id)
        {
            *resting = ThreadRoots::new(scene.thread, regs, Pause::Anywhere);
        }
    }

    /// The process has begun to end, in the scene's thread. Only the first call counts, which comes before its cleanup.
    pub fn note_final_threads(
        &mut self,
        context: &ThreadContext,
        pause: Pause,
        others: &[(Pid, ThreadContext)],
        scene: Scene,
    ) {
        if self.final_threads.is_some() || !self.account.wants(Interests::SCANS) {
            return;
        }
        let mut threads = resting_threads(others);
        threads.push(ThreadRoots::resting(scene.thread.id, context, pause));
        self.final_threads = Some(threads);
        self.announce(ProcessEvent::Exiting, scene);
    }

    /// Only a process that is to be scanned knows this.
    pub fn has_begun_to_end(&self) -> bool {
        self.final_threads.is_some()
    }

    /// The process has begun to end. This comes again after each function of its cleanup.
    pub fn offer_trials(&self, trials: &mut dyn Trials, scene: Scene) {
        self.tell(Interests::empty(), scene, |analysis, context| analysis.run_trials(trials, context));
    }

    /// The process is exiting. Returns the next function to call that frees a library's own blocks.
    pub fn next_cleanup(&mut self) -> Option<Addr> {
        while let Some(helper) = self.cleanups.pop() {
            if let Some(address) = self.helpers.address_of(helper) {
                return Some(address);
            }
        }
        None
    }

    /// Whether the live blocks add up to the profile's heap, as they always should.
    fn is_balanced(&self) -> bool {
        let books = self.account.books.borrow();
        let counted = self.owners.list_blocks().into_iter().filter(|live| !live.is_ignored());
        !self.counts_blocks()
            || !books.is_last(self.process.space())
            || counted.map(|live| live.block.requested).sum::<u64>() == books.profile.totals().heap
    }

    /// The process has run its last instruction. Returns its threads, if it is now to be scanned.
    pub fn ended(&mut self, title: Option<String>) -> Option<Vec<ThreadRoots>> {
        debug_assert!(self.is_balanced(), "the live blocks do not add up to the heap");
        let mut books = self.account.books.borrow_mut();
        if let (Some(shares), Some(title)) = (&mut books.processes, title) {
            shares.set_last_title(self.process.space(), title);
        }
        for hint in self.owners.runtimes.hints() {
            if !books.hints.contains(hint) {
                books.hints.push(hint.clone());
            }
        }
        books.thread_stacks.extend(std::mem::take(&mut self.stack_usage.threads));
        self.has_ended = true;
        self.final_threads.take()
    }

    pub fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.process, &self.owners)
    }

    fn has_seen_nothing(&self) -> bool {
        if self.owners.runtimes.is_any_followed() {
            return false;
        }
        let books = self.account.books.borrow();
        match &books.processes {
            Some(shares) => !self.has_allocator && shares.process(self.process.space()).own_peak_bytes == 0,
            None => books.allocators.is_empty() && books.profile.peak().totals.heap == 0,
        }
    }

    /// Writes down why the books cannot have seen the heap of `program`, which has ended, if they cannot.
    pub fn note_blindness(&self, program: &str) {
        if self.counts_blocks() {
            let policy = self.settings.allocators.policy;
            let cause = blind_spots::blindness(&self.owners, policy, program, self.has_seen_nothing());
            let known = &mut self.account.books.borrow_mut().blindness;
            *known = known.take().or(cause);
        }
    }

    /// A warning for each thing that the finished profile of `program` has missed.
    pub fn blind_spots(&self, program: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.counts_blocks() {
            warnings = blind_spots::of_allocators(
                &self.owners,
                &self.settings.allocators,
                program,
                self.has_seen_nothing(),
            );
        }
        warnings.extend(self.owners.runtimes.blind_spots());
        warnings
    }

    /// The process's memory has gone, at its end or by `exec`.
    ///
    /// What the last process of an account holds as it ends stays in the books, and is what the profile holds at its end.
    pub fn leave(mut self, scene: Scene) {
        let space = self.process.space();
        let is_last = self.account.books.borrow().is_last(space);
        if !is_last || (!self.has_ended && self.counts_blocks()) {
            self.release_everything(scene);
        }
        self.process.leave_family();
        if let Some(shares) = &mut self.account.books.borrow_mut().processes {
            shares.remove_process(space);
        }
    }

    fn release_everything(&mut self, scene: Scene) {
        self.pages_unmapped(&(Addr::NULL..Addr(u64::MAX)), scene.now);
        let unkept = self.process.unkept();
        let mut released = Vec::new();
        self.owners.visit_blocks(&mut |live| {
            if unkept.may_include(live.id) && !self.process.shares(live.id) {
                released.push(live);
            }
        });
        for live in &released {
            self.process.give_up(live.id);
        }
        let mut books = self.account.books.borrow_mut();
        if self.counts_blocks() {
            let counted = released.iter().filter(|live| !live.is_ignored());
            books.release_together(
                scene.now,
                counted.map(|live| (self.process.lineage.allocator_of(live.id), live.block)),
            );
        }
        books.change_stacks(scene.now, self.stack_usage.total, 0, 0);
        drop(books);
        self.announce(ProcessEvent::Gone(&released), scene);
    }
}
