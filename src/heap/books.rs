//! What is written down in one account. The recorder keeps it, and the session writes files from it.

use std::collections::BTreeSet;

use emumassif_syscalls::{Pid, SpaceId};

use super::stack_usage::ThreadStack;
use super::temporaries::Temporaries;
use crate::profile::processes::ProcessShares;
use crate::profile::{Block, LiveProfile, ProgramTime, Settings, SiteId};

/// A block, and the process that answers for it: the one that allocated it.
pub(super) type Charged = (SpaceId, Block);

/// What one call stack has allocated so far.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    allocations: u64,
    bytes: u64,
    temporaries: u64,
}

impl History {
    pub fn is_empty(self) -> bool {
        self.allocations == 0 && self.temporaries == 0
    }

    pub fn add(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.temporaries += other.temporaries;
    }
}

pub struct Books {
    pub profile: LiveProfile,
    pub temporaries: Temporaries,
    /// Only the books of several processes have these.
    pub processes: Option<ProcessShares>,
    /// Each allocator that was found, with what we do to it, as in `jemalloc (observed)`.
    pub allocators: BTreeSet<String>,
    /// The summary's lines for the runtimes whose options are off.
    pub hints: Vec<String>,
    /// Why they cannot have seen the heap of a process that has ended.
    pub blindness: Option<String>,
    /// Under `--stacks=yes`, the threads of the processes that have ended.
    pub thread_stacks: Vec<(Pid, ThreadStack)>,
    /// A forked child's books go on from its parent's. This is what each site had done by then.
    history_at_fork: Vec<History>,
}

impl Books {
    pub fn new(settings: Settings, processes: Option<ProcessShares>) -> Self {
        Self::continuing(LiveProfile::new(settings), processes)
    }

    fn continuing(profile: LiveProfile, processes: Option<ProcessShares>) -> Self {
        Self {
            profile,
            temporaries: Temporaries::default(),
            processes,
            allocators: BTreeSet::new(),
            hints: Vec::new(),
            blindness: None,
            thread_stacks: Vec::new(),
            history_at_fork: Vec::new(),
        }
    }

    /// The copy for a forked child that has an account of its own.
    pub(super) fn fork(&self) -> Self {
        Self {
            temporaries: self.temporaries.clone(),
            allocators: self.allocators.clone(),
            history_at_fork: self.profile.tree.sites().map(|site| self.history(site)).collect(),
            ..Self::continuing(self.profile.clone(), None)
        }
    }

    fn history(&self, site: SiteId) -> History {
        let figures = self.profile.figures(site);
        History {
            allocations: figures.allocations,
            bytes: figures.allocated_bytes,
            temporaries: self.temporaries.at(site),
        }
    }

    pub(super) fn history_since_fork(&self, site: SiteId) -> History {
        let all = self.history(site);
        let inherited = self.history_at_fork.get(site.index()).copied().unwrap_or_default();
        History {
            allocations: all.allocations - inherited.allocations,
            bytes: all.bytes - inherited.bytes,
            temporaries: all.temporaries - inherited.temporaries,
        }
    }

    pub(super) fn set_history(&mut self, site: SiteId, history: History) {
        self.profile.set_history(site, history.allocations, history.bytes);
        self.temporaries.add(site, history.temporaries);
    }

    /// Whether no process but this one is left.
    pub fn is_last(&self, space: SpaceId) -> bool {
        self.processes.as_ref().is_none_or(|shares| shares.present().iter().all(|&other| other == space))
    }

    #[inline(always)]
    fn add_to_share(&mut self, (space, block): Charged) {
        if let Some(shares) = &mut self.processes {
            shares.add(space, block.requested, self.profile.peak().totals.heap);
        }
    }

    #[inline(always)]
    fn take_from_share(&mut self, (space, block): Charged) {
        if let Some(shares) = &mut self.processes {
            shares.remove(space, block.requested, self.profile.peak().totals.heap);
        }
    }

    #[inline(always)]
    pub(super) fn allocate(&mut self, now: ProgramTime, new: Charged) {
        self.add_to_share(new);
        self.profile.allocate(now, new.1);
    }

    pub(super) fn allocate_quietly(&mut self, now: ProgramTime, new: Charged) {
        self.add_to_share(new);
        self.profile.allocate_quietly(now, new.1);
    }

    #[inline(always)]
    pub(super) fn release(&mut self, now: ProgramTime, old: Charged) {
        self.take_from_share(old);
        self.profile.release(now, old.1);
    }

    pub(super) fn resize(&mut self, now: ProgramTime, old: Charged, new: Charged) {
        self.take_from_share(old);
        self.add_to_share(new);
        self.profile.resize(now, old.1, new.1);
    }

    /// Releases blocks that go at one instant, as a process's do at its end. No snapshot falls between them.
    pub(super) fn release_together(&mut self, now: ProgramTime, blocks: impl IntoIterator<Item = Charged>) {
        self.profile.before_shrinking(now);
        for old in blocks {
            self.take_from_share(old);
            self.profile.release_quietly(old.1);
        }
        self.profile.snapshot_if_due(now);
    }

    /// One process's stacks have gone from `before` to `after` bytes.
    pub(super) fn change_stacks(&mut self, now: ProgramTime, before: u64, after: u64, travel: u64) {
        self.profile.set_stacks(now, self.profile.totals().stacks - before + after, travel);
    }
}
