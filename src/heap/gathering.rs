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
use crate::profile::{Block, ProgramTime, Settings, SiteId};
use crate::stacks::Frames;

pub struct Gathering {
    books: Books,
    now: ProgramTime,
    /// For each process, the site here of each of its own.
    sites: FxHashMap<SpaceId, Vec<SiteId>>,
    /// The blocks that are counted, of those that relatives may have in common.
    common: FxHashSet<BlockId>,
    histories: BTreeMap<usize, (SiteId, History)>,
}

impl Gathering {
    /// The oldest process must come first, so that an inherited block counts for the one that allocated it.
    pub fn new<'a>(
        processes: impl IntoIterator<Item = (&'a Profiler, JsonProcess)>,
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
        for (site, history) in std::mem::take(&mut gathering.histories).into_values() {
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

    fn add(&mut self, profiler: &Profiler, listing: JsonProcess, frames: &mut Frames) {
        let own = profiler.account.books.borrow();
        let process = &profiler.process;
        let program = program_frame(&listing, frames);
        if let Some(shares) = &mut self.books.processes {
            shares.add_process(process.space(), listing);
        }
        self.books.allocators.extend(own.allocators.iter().cloned());

        let mut sites = vec![SiteId::ROOT; own.profile.tree.node_count()];
        for (own_site, mut stack, _) in own.profile.stacks() {
            stack.push(program);
            let site = self.books.profile.tree.intern(&stack);
            sites[own_site.index()] = site;
            self.histories
                .entry(site.index())
                .or_insert((site, History::default()))
                .1
                .add(own.history_since_fork(own_site));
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
