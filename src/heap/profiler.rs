//! The profiler of one address space: the one type that the session talks to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Backing, Memory, PageChange, Pid, Program, Registers};

use super::books::Books;
use super::entry_points::{AllocatorChoice, EntryPoints};
use super::graph::{RootWatch, ThreadRoots};
use super::helpers::{Helper, Helpers};
use super::leaks::Suppressions;
use super::live_blocks::{BlockOwner, LiveBlock, LiveBlocks};
use super::monitor::MonitorCommand;
use super::observe::Observer;
use super::pages::Pages;
use super::recorder::{Recorder, Scene};
use super::replace::Replacement;
use super::requests::{Answer, Requests};
use super::retainers::Occasion;
use super::scopes::ScopeGlobs;
use super::side_calls::SideCalls;
use super::stack_usage::{StackUsage, ThreadStack};
use crate::cpu::StackMovement;
use crate::profile::{self, FrameId, LiveProfile, Measure, ProgramTime, SiteId, XTreeKind};
use crate::runtimes::{RuntimeChoice, Runtimes};
use crate::stacks::{Cursor, Trimming};
use crate::symbols::Module;

/// What the user asked for, which is the same for every process of a run.
pub struct ProfilerSettings {
    pub profile: profile::Settings,
    pub trimming: Rc<Trimming>,
    pub xtree: Option<XTreeKind>,
    pub allocators: AllocatorChoice,
    pub runtimes: RuntimeChoice,
    pub scopes: Option<Rc<ScopeGlobs>>,
    /// `--alignment`.
    pub alignment: u64,
    /// `--realloc-zero-bytes-frees`.
    pub zero_size_realloc_frees: bool,
    pub run_libc_freeres: bool,
    pub run_cxx_freeres: bool,
    /// With `None`, there is no leak check.
    pub leak_suppressions: Option<Rc<Suppressions>>,
    /// `--retainers`, which always comes with a leak check.
    pub finds_retainers: bool,
}

/// Something that the session must do for the profiler, which has neither a log nor files.
pub enum Duty {
    /// Warn, unless the same has been said before.
    WarnOnce(String),
    /// Warn, however often it has been said.
    Warn(String),
    /// Warn with a backtrace, once for each place in the program.
    WarnAt { text: String, stack: Vec<FrameId> },
    /// Print the guest's text, and then the stack, which may be empty.
    Print { text: String, stack: Vec<FrameId> },
    /// Write a file that the guest asked for.
    Write(MonitorCommand),
}

/// Where a page was mapped or touched from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The kernel did it unasked, as when it loads a program.
    Kernel,
    Thread(Pid, Cursor, &'a Memory),
}

#[derive(Clone)]
pub struct Profiler {
    pub(super) settings: Rc<ProfilerSettings>,
    pub(super) books: Rc<RefCell<Books>>,
    pub(super) entry_points: EntryPoints,
    pub(super) helpers: Helpers,
    /// The functions still to be called at exit, last first.
    cleanups: Vec<Helper>,
    pub(super) replacement: Replacement,
    pub(super) observer: Observer,
    pub(super) side_calls: SideCalls,
    pub runtimes: Runtimes,
    requests: Requests,
    pages: Pages,
    stack_usage: StackUsage,
    pub(super) root_watch: RootWatch,
    /// How often the program has freed what was no live block.
    pub bad_frees: u64,
    /// The threads as they were when the process began to end, before we had it run its cleanup.
    pub(super) final_threads: Vec<ThreadRoots>,
}

impl Profiler {
    pub fn new(settings: Rc<ProfilerSettings>, program: &Program) -> Self {
        let profile = LiveProfile::new(settings.profile.clone());
        let mut books =
            Books::new(profile, settings.trimming.clone(), settings.xtree).with_scopes(&settings.scopes);
        books.peak_watch = settings.finds_retainers.then(Box::default);
        let mut cleanups = Vec::new();
        if settings.run_libc_freeres {
            cleanups.push(Helper::FreeLibcResources);
        }
        if settings.run_cxx_freeres {
            cleanups.push(Helper::FreeCxxResources);
        }
        let checks_leaks = settings.leak_suppressions.is_some();
        Self {
            books: Rc::new(RefCell::new(books)),
            entry_points: EntryPoints::new(program),
            helpers: Helpers::default(),
            cleanups,
            replacement: Replacement::new(settings.alignment, settings.zero_size_realloc_frees, checks_leaks),
            observer: Observer::new(checks_leaks),
            side_calls: SideCalls::default(),
            runtimes: Runtimes::default(),
            requests: Requests::default(),
            pages: Pages::default(),
            stack_usage: StackUsage::default(),
            root_watch: RootWatch::default(),
            bad_frees: 0,
            final_threads: Vec::new(),
            settings,
        }
    }

    /// The profiler of the process `child`, which `forking_thread` has just made.
    pub fn fork(&self, forking_thread: Pid, child: Pid) -> Self {
        let books = Rc::new(RefCell::new(self.books.borrow().fork()));
        let mut forked = Self { books, ..self.clone() };
        forked.stack_usage.rename(forking_thread, child);
        forked.rename_in_scopes(forking_thread, child);
        forked
    }

    pub fn books(&self) -> &Rc<RefCell<Books>> {
        &self.books
    }

    pub fn live_blocks(&self) -> LiveBlocks {
        let mut blocks = Vec::new();
        self.list_blocks(&mut blocks);
        LiveBlocks::new(blocks)
    }

    pub(super) fn list_blocks(&self, all: &mut Vec<LiveBlock>) {
        self.replacement.list_blocks(all);
        self.observer.list_blocks(all);
        self.requests.list_blocks(all);
        self.runtimes.list_blocks(all);
    }

    pub fn checks_leaks(&self) -> bool {
        self.settings.leak_suppressions.is_some()
    }

    /// Whether the live blocks add up to the profile's heap, as they always should.
    pub fn is_balanced(&self) -> bool {
        let live_blocks = self.live_blocks();
        let counted = live_blocks.iter().filter(|live| !live.is_ignored());
        let live_bytes: u64 = counted.map(|live| live.block.requested).sum();
        !self.counts_blocks() || live_bytes == self.books.borrow().profile.totals().heap
    }

    /// Each thread's stack, which is only followed under `--stacks=yes`.
    pub fn thread_stacks(&self) -> &BTreeMap<Pid, ThreadStack> {
        &self.stack_usage.threads
    }

    pub(super) fn counts_blocks(&self) -> bool {
        self.settings.profile.measure == Measure::Blocks
    }

    /// The process has mapped a module's code. Returns the addresses that the CPU must now watch.
    pub fn code_mapped(&mut self, module: Module, range: &Range<Addr>) -> Vec<Addr> {
        self.helpers.add(module, range);
        self.root_watch.code_mapped(module);
        let mut watched = self.runtimes.code_mapped(module, range, &self.settings);
        if !self.counts_blocks() {
            return watched;
        }
        watched.extend(self.scope_entries(module, range));
        let Books { allocators, member, .. } = &mut *self.books.borrow_mut();
        watched.extend(self.entry_points.add(module, range, &self.settings.allocators, allocators));
        if let Some(member) = member {
            member.note_allocators(allocators);
        }
        if self.checks_leaks() {
            watched.extend(self.helpers.address_of(Helper::Exit).filter(|exit| range.contains(exit)));
        }
        watched
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>) {
        self.entry_points.remove(range);
        self.helpers.remove(range);
        self.root_watch.code_unmapped(range);
        self.runtimes.code_unmapped(range);
        self.observer.forget_returns();
        self.forget_scope_code(range);
        self.books.borrow_mut().forget_stacks();
    }

    /// A thread has made a client request. RAX points to it, and the answer goes in RDX.
    pub fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, scene: Scene) -> Option<Duty> {
        self.offer_moment(Occasion::Anywhere, regs, memory, scene);
        let from = Cursor::new(regs);
        let recorder = Recorder::new(&self.books, scene, from);
        let counts_blocks = self.counts_blocks();
        match self.requests.answer(Addr(regs.rax), memory, &recorder, counts_blocks) {
            Ok(Answer { value, duty }) => {
                regs.rdx = value.unwrap_or(regs.rdx);
                duty
            }
            Err(_) => {
                let text = format!("the client request at {} has a bad pointer; it is ignored", from.at);
                Some(Duty::WarnOnce(text))
            }
        }
    }

    pub fn pages_mapped(
        &mut self,
        range: Range<Addr>,
        backing: Option<Backing>,
        origin: Origin,
        scene: Scene,
    ) {
        if let Origin::Thread(thread, ..) = origin {
            self.root_watch.mapped(range.clone(), self.observer.is_in_call(thread));
        }
        if self.settings.profile.measure == Measure::MappedPages {
            let site = self.site_of(origin, scene);
            let Books { profile, member, .. } = &mut *self.books.borrow_mut();
            match member {
                Some(member) => member.map(profile, scene.now, range, backing, site),
                None => self.pages.map(profile, scene.now, range, site),
            }
        }
    }

    pub fn pages_unmapped(&mut self, range: &Range<Addr>, now: ProgramTime) {
        self.root_watch.unmapped(range.clone());
        let Books { profile, member, .. } = &mut *self.books.borrow_mut();
        match member {
            Some(member) => member.unmap(now, range.clone()),
            None => self.pages.unmap(profile, now, range),
        }
    }

    pub fn page_changed(&mut self, change: PageChange, origin: Origin, scene: Scene) {
        if self.settings.profile.explains_resident {
            return self.explain_page_change(change, origin, scene);
        }
        if self.books.borrow().member.is_some() {
            return self.change_tree_pages(change, origin, scene);
        }
        match change {
            PageChange::Touched(page) => {
                let site = self.site_of(origin, scene);
                self.pages.touch(&mut self.books.borrow_mut().profile, scene.now, page, site);
            }
            PageChange::Released(page) => {
                self.pages.release(&mut self.books.borrow_mut().profile, scene.now, page)
            }
            PageChange::Moved { from, to } => self.pages.relocate(from, to),
            PageChange::Mapped(_)
            | PageChange::Omitted { .. }
            | PageChange::FrameTaken { .. }
            | PageChange::FrameFreed(_) => {}
        }
    }

    pub(super) fn site_of(&self, origin: Origin, scene: Scene) -> SiteId {
        match origin {
            Origin::Thread(_, from, memory) => Recorder::new(&self.books, scene, from).site(memory),
            Origin::Kernel => {
                let nowhere = scene.frames.borrow_mut().intern(scene.modules, Addr::NULL);
                self.books.borrow_mut().profile.tree.intern(&[nowhere])
            }
        }
    }

    pub fn stack_moved(
        &mut self,
        thread: Pid,
        movement: StackMovement,
        regs: &Registers,
        memory: &Memory,
        scene: Scene,
    ) {
        if let Some(at_high_water) = self.stack_usage.update(thread, Addr(regs.rsp), movement, memory) {
            at_high_water.deepest = scene.backtrace(memory, Cursor::new(regs));
        }
        self.books.borrow_mut().profile.set_stacks(scene.now, self.stack_usage.total, movement.travel);
    }

    /// How low a thread's stack pointer can go before the profiler must hear of it.
    pub fn stack_floor(&self, thread: Pid) -> Addr {
        self.stack_usage.floor(thread, self.books.borrow().profile.headroom())
    }

    /// Call this before each of the process's turns.
    pub fn begin_turn(&mut self, thread: Pid) {
        self.books.borrow_mut().temporaries.switch_to(thread);
    }

    /// How many instructions of a turn's `budget` may run.
    pub fn limit_turn(&self, budget: u64, now: ProgramTime) -> u64 {
        if !self.settings.profile.stacks {
            return budget;
        }
        // Stacks move all the time, and are looked at when a turn ends. So one ends when a snapshot is due.
        self.books.borrow().profile.instructions_until_due(now).clamp(1, budget)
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

    /// The process has ended, perhaps because it reached the memory limit.
    pub fn ended(&mut self, now: ProgramTime, is_out_of_memory: bool) {
        debug_assert!(self.is_balanced(), "the live blocks do not add up to the heap");
        self.books.borrow_mut().close_resident(now);
        // Few programs give pages back before they exit, so without a last snapshot most would have no peak.
        if is_out_of_memory || self.settings.profile.measure == Measure::ResidentPages {
            self.books.borrow_mut().profile.mark_moment(now);
        }
        if is_out_of_memory && let Some(member) = &self.books.borrow().member {
            member.mark_moment(now);
        }
    }
}
