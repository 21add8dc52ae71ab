//! Everything in one process that keeps live blocks. The analyses see it as a `ProcessHeap`.

use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, Memory, Pid, Program};

use super::entry_points::{EntryPoint, EntryPoints};
use super::events::ProcessHeap;
use super::graph::{RootWatch, Roots, ThreadRoots};
use super::live_blocks::{BlockOwner, LiveBlock};
use super::observe::Observer;
use super::profiler::ProfilerSettings;
use super::replace::Replacement;
use super::requests::Requests;
use super::runtime::Runtimes;
use crate::profile::HiddenLeaks;
use crate::stacks::Cursor;

#[derive(Clone)]
pub struct BlockOwners {
    pub entry_points: EntryPoints,
    pub replacement: Replacement,
    pub observer: Observer,
    pub requests: Requests,
    pub runtimes: Runtimes,
    pub root_watch: RootWatch,
    /// While scans are on, each living thread as it was when its last turn ended.
    pub resting: BTreeMap<Pid, ThreadRoots>,
}

pub fn with_resting(running: ThreadRoots, resting: &BTreeMap<Pid, ThreadRoots>) -> Vec<ThreadRoots> {
    let mut threads =
        Vec::from_iter(resting.values().filter(|other| other.thread.id != running.thread.id).cloned());
    threads.push(running);
    threads
}

impl BlockOwners {
    pub fn new(program: &Program, settings: &ProfilerSettings, clears_blocks: bool) -> Self {
        Self {
            entry_points: EntryPoints::new(program),
            replacement: Replacement::new(
                settings.alignment,
                settings.zero_size_realloc_frees,
                clears_blocks,
            ),
            observer: Observer::new(clears_blocks),
            requests: Requests::default(),
            runtimes: Runtimes::default(),
            root_watch: RootWatch::default(),
            resting: BTreeMap::new(),
        }
    }
}

impl BlockOwner for BlockOwners {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        self.replacement.visit_blocks(visit);
        self.observer.visit_blocks(visit);
        self.requests.visit_blocks(visit);
        self.runtimes.visit_blocks(visit);
    }
}

impl ProcessHeap for BlockOwners {
    fn block_at(&self, address: Addr) -> Option<LiveBlock> {
        self.replacement.block_at(address).or_else(|| self.observer.block_at(address))
    }

    fn roots(&self, threads: Vec<ThreadRoots>) -> Roots {
        let regions = self.replacement.regions().collect();
        let mut roots = Roots::new(&self.root_watch, regions, self.entry_points.observes_libc);
        if self.observer.has_blocks() {
            roots.hidden_leaks = Some(HiddenLeaks::ObservedAllocator);
        } else if !self.replacement.is_prepared_for_scans() {
            roots.hidden_leaks = Some(HiddenLeaks::UnpreparedRun);
        }
        roots.readers = self.runtimes.readers();
        roots.add_threads(threads);
        roots
    }

    fn roots_with_resting(&self, running: ThreadRoots) -> Roots {
        self.roots(with_resting(running, &self.resting))
    }

    fn has_objects(&self) -> bool {
        self.runtimes.is_any_followed()
    }

    fn is_tearing_down(&self, memory: &Memory) -> bool {
        self.runtimes.is_tearing_down(memory)
    }

    fn is_known_allocator(&self, entry: Addr) -> bool {
        match self.entry_points.at(entry) {
            Some(EntryPoint::Observed(signature)) => !signature.is_doubted,
            other => other.is_some(),
        }
    }

    fn open_calls(&self) -> Vec<(Pid, Cursor)> {
        self.observer.open_calls().collect()
    }
}
