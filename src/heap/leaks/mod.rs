//! `--leak-check`: sorts the blocks that are live at exit into Memcheck's kinds, by scanning memory for pointers.
//!
//! Memcheck skips words that were never initialised, and we do not know which those are. A stale pointer in one would
//! hide a leak, so while the check is on, new blocks and the dead part of the stack at `exit` are cleared.

mod interior;
mod roots;
mod scan;
mod suppressions;

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, RangeMap, Registers};
use rustc_hash::FxHashMap;

use super::profiler::Profiler;
use super::recorder::Scene;
use crate::profile::{Amount, LeakKind, Leaks, SiteId};
use roots::{Roots, ThreadRoots};
pub use suppressions::Suppressions;

const WORD_BYTES: u64 = 8;
/// An allocator's arena is at least this large. A smaller mapping with a block in it may hold other things too.
const SMALLEST_ARENA: u64 = 1 << 20;

/// What a profiler keeps for the check while its process runs.
#[derive(Clone)]
pub struct LeakChecker {
    suppressions: Rc<Suppressions>,
    /// Who each anonymous mapping may belong to. Each large one stays apart from its neighbours.
    mappings: RangeMap<Owner>,
    /// The threads as they were when the process began to end, before we had it run its cleanup.
    threads: Option<Vec<ThreadRoots>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// It was mapped during a call to an observed allocator.
    Allocator,
    /// The mapping that started at this address is the allocator's if it has a block in it.
    Unknown(Addr),
}

/// What a check has found.
#[derive(Clone, Default)]
pub struct LeakReport {
    pub totals: Leaks,
    pub by_site: FxHashMap<SiteId, Leaks>,
}

impl LeakChecker {
    pub fn new(suppressions: Rc<Suppressions>) -> Self {
        Self { suppressions, mappings: RangeMap::default(), threads: None }
    }

    /// A thread has made a mapping.
    pub fn mapped(&mut self, range: Range<Addr>, is_in_allocator: bool) {
        self.mappings.remove(range.clone());
        if is_in_allocator {
            self.mappings.insert(range, Owner::Allocator);
        } else if range.end - range.start >= SMALLEST_ARENA {
            self.mappings.insert(range.clone(), Owner::Unknown(range.start));
        }
    }

    pub fn unmapped(&mut self, range: Range<Addr>) {
        self.mappings.remove(range);
    }
}

/// A thread has entered `exit`. Its frames would otherwise lie over what `main` and its callees left behind.
pub fn clear_dead_stack(stack_pointer: Addr, memory: &mut Memory) {
    const DEEPER_THAN_EXIT_GOES: u64 = 4096;
    let dead = roots::dead_part_of_stack(stack_pointer, memory);
    let start = dead.start.max(Addr(dead.end.0.saturating_sub(DEEPER_THAN_EXIT_GOES)));
    let _ = memory.zero_anonymous(start, dead.end - start);
}

impl Profiler {
    /// The process has begun to end, in the thread with the registers `last`. Only the first call counts.
    pub fn note_final_threads(&mut self, last: &Registers, has_exited: bool, others: &[Registers]) {
        let Some(checker) = &mut self.leak_checker else { return };
        checker.threads.get_or_insert_with(|| {
            let last = if has_exited { ThreadRoots::exiting(last) } else { ThreadRoots::interrupted(last) };
            others.iter().map(ThreadRoots::interrupted).chain([last]).collect()
        });
    }

    /// Scans the process's memory, if the user asked for that, and enters the result in the books.
    pub fn check_leaks(&self, memory: &Memory, scene: Scene) {
        let Some(checker) = &self.leak_checker else { return };
        let blocks = self.live_blocks();
        let mut roots = Roots::new(checker.threads.as_deref().unwrap_or_default(), memory);
        roots.has_libc_allocator = self.entry_points.observes_libc;
        for region in self.replacement.regions() {
            roots.leave_out(region);
        }
        for (range, &owner) in checker.mappings.onwards_from(Addr::NULL) {
            if owner == Owner::Allocator || blocks.has_any_within(&range) {
                roots.leave_out(range);
            }
        }
        let kinds = scan::classify(&blocks, &roots, memory, scene.modules);

        let mut report = LeakReport::default();
        for (live, kind) in blocks.iter().zip(kinds) {
            if !live.is_ignored() {
                let leaks = report.by_site.entry(live.block.site).or_default();
                leaks.of_mut(kind).add(Amount { bytes: live.block.requested, blocks: 1 });
            }
        }
        let books = self.books.borrow();
        let frames = scene.frames.borrow();
        for (&site, leaks) in &mut report.by_site {
            let suppressed = checker.suppressions.kinds_for(&books.profile.stack_of(site), &frames);
            for kind in LeakKind::ALL.into_iter().filter(|kind| suppressed.contains(kind)) {
                let amount = std::mem::take(leaks.of_mut(kind));
                leaks.suppressed.add(amount);
            }
            report.totals.add(leaks);
        }
        drop(books);
        self.books.borrow_mut().leaks = Some(report);
    }
}
