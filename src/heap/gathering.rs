//! One instant of several processes that each have an account of their own, in books like a whole tree's.
//!
//! Their pasts cannot be merged, so these books know only the present and the counts of allocations.

use std::collections::BTreeMap;

use emumassif_syscalls::SpaceId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::books::{Books, History};
use super::live_blocks::{BlockId, BlockOwner};
use super::process::program_frame;
use super::profiler::Profiler;
use super::scans::Scanner;
use crate::profile::processes::{JsonProcess, ProcessShares};
use crate::profile::{Block, FrameId, ProgramTime, Settings, SiteId};
use crate::stacks::Frames;

/// What the processes that have gone had allocated, by program and call stack.
#[derive(Default)]
pub struct PastAllocations(BTreeMap<(String, Vec<FrameId>), History>);

impl PastAllocations {
    pub fn add(&mut self, profiler: &Profiler, program: &str) {
        let books = profiler.account.books.borrow();
        for site in books.profile.allocating_sites() {
            let history = books.history_since_fork(site);
            if !history.is_empty() {
                self.0.entry((program.to_owned(), books.profile.stack_of(site))).or_default().add(history);
            }
        }
    }
}

pub struct Gathering {
    books: Books,
    now: ProgramTime,
    /// For each process, the site here of each of its own.
    sites: FxHashMap<SpaceId, Vec<SiteId>>,
    /// The blocks that are counted, of those that relatives may have in common.
    common: FxHashSet<BlockId>,
    histories: BTreeMap<SiteId, History>,
}

impl Gathering {
    /// The oldest process must come first, so that an inherited block counts for its oldest holder.
    pub fn new<'a>(
        processes: impl IntoIterator<Item = (&'a Profiler, JsonProcess)>,
        past: &PastAllocations,
        settings: Settings,
        now: ProgramTime,
        frames: &mut Frames,
    ) -> Self {
        let mut gathering = Self {
            books: Books::new(settings, Some(ProcessShares::default())),
            now,
            sites: FxHashMap::default(),
            common: FxHashSet::default(),
            histories: BTreeMap::new(),
        };
        for (profiler, listing) in processes {
            gathering.add(profiler, listing, frames);
        }
        for ((program, stack), &history) in &past.0 {
            gathering.add_history([stack, &[program_frame(program, frames)][..]].concat(), history);
        }
        for (site, history) in std::mem::take(&mut gathering.histories) {
            gathering.books.set_history(site, history);
        }
        gathering
    }

    pub fn books(&self) -> &Books {
        &self.books
    }

    /// The process must be one of those gathered.
    pub fn scanner<'a>(&'a self, profiler: &'a Profiler) -> Scanner<'a> {
        let mut scanner = profiler.scanner();
        scanner.sites = Some(&self.sites[&profiler.process.space()]);
        scanner
    }

    fn add_history(&mut self, stack: Vec<FrameId>, history: History) -> SiteId {
        let site = self.books.profile.tree.intern(&stack);
        self.histories.entry(site).or_default().add(history);
        site
    }

    fn add(&mut self, profiler: &Profiler, listing: JsonProcess, frames: &mut Frames) {
        let own = profiler.account.books.borrow();
        let process = &profiler.process;
        let program = program_frame(&listing.program, frames);
        if let Some(shares) = &mut self.books.processes {
            shares.add_process(process.space(), listing);
        }
        self.books.allocators.extend(own.allocators.iter().cloned());

        let mut sites = vec![SiteId::ROOT; own.profile.tree.node_count()];
        for (own_site, mut stack, _) in own.profile.stacks() {
            stack.push(program);
            sites[own_site.index()] = self.add_history(stack, own.history_since_fork(own_site));
        }
        profiler.owners.visit_blocks(&mut |live| {
            if !live.is_ignored() && (!process.may_share(live.id) || self.common.insert(live.id)) {
                let block = Block { site: sites[live.block.site.index()], ..live.block };
                self.books.allocate_quietly(self.now, (process.space(), block));
            }
        });
        self.sites.insert(process.space(), sites);
    }
}
