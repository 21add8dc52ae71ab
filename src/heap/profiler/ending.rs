//! A process's end: its cleanup, what its profile has missed, and its leaving of the account.

use emumassif_syscalls::{Addr, Context as ThreadContext, Pid};

use super::Profiler;
use crate::heap::blind_spots;
use crate::heap::events::{Interests, ProcessEvent};
use crate::heap::graph::{Pause, ThreadRoots, resting_threads};
use crate::heap::live_blocks::BlockOwner;
use crate::heap::scans::Scanner;
use crate::heap::scene::Scene;
use crate::heap::trials::Trials;

impl Profiler {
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
