//! Builds the graph of a process's memory, at its end or for a snapshot, and shows it to the analyses.

use emumassif_syscalls::{Interruption, Memory};

use super::account::{Account, Analyses};
use super::books::Books;
use super::events::{Interests, ProcessHeap, Scan};
use super::graph::{Graph, ThreadRoots};
use super::live_blocks::{BlockOwner, LiveBlocks};
use super::owners::BlockOwners;
use super::process::Process;
use super::scene::Scene;
use crate::profile::SiteId;

/// A signal has asked the run to end, so a scan was given up.
pub struct Interrupted;

pub struct Scanner<'a> {
    process: &'a Process,
    owners: &'a BlockOwners,
    /// For books that are not the process's own, their site for each of its sites.
    pub(super) sites: Option<&'a [SiteId]>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(process: &'a Process, owners: &'a BlockOwners) -> Self {
        Self { process, owners, sites: None }
    }

    /// The process has ended, and the results count for its account.
    pub fn scan_at_end(
        &self,
        account: &Account,
        threads: Vec<ThreadRoots>,
        memory: &mut Memory,
        scene: Scene,
    ) -> Result<(), Interrupted> {
        let result =
            self.scan(Scan::new(false), (&account.analyses, &account.books.borrow()), threads, memory, scene);
        account.has_broken_scan.set(account.has_broken_scan.get() || result.is_err());
        result
    }

    /// The analyses are a snapshot's own, so nothing changes that the final profile shows.
    pub fn scan_now(
        &self,
        snapshot: (&Analyses, &Books),
        threads: Vec<ThreadRoots>,
        memory: &mut Memory,
        scene: Scene,
    ) -> Result<(), Interrupted> {
        self.scan(Scan::new(true), snapshot, threads, memory, scene)
    }

    fn scan(
        &self,
        scan: Scan,
        (analyses, books): (&Analyses, &Books),
        threads: Vec<ThreadRoots>,
        memory: &mut Memory,
        scene: Scene,
    ) -> Result<(), Interrupted> {
        let unless_interrupted = || if scan.interruption.is_due() { Err(Interrupted) } else { Ok(()) };
        let place = (books, self.process, scene);
        analyses.tell(Interests::SCANS, place, |analysis, context| {
            analysis.before_scan(scan, memory, self.owners, context)
        });
        unless_interrupted()?;

        self.with_graph(threads, memory, scene, scan.interruption, |graph| {
            analyses.tell(Interests::SCANS, place, |analysis, context| {
                analysis.scan(scan, graph, self.owners, context)
            });
        });
        unless_interrupted()
    }

    pub fn with_graph<T>(
        &self,
        threads: Vec<ThreadRoots>,
        memory: &Memory,
        scene: Scene,
        interruption: Interruption,
        look: impl FnOnce(&Graph) -> T,
    ) -> T {
        let mut blocks = self.owners.list_blocks();
        if let Some(sites) = self.sites {
            for live in &mut blocks {
                live.block.site = sites[live.block.site.index()];
            }
        }
        let roots = self.owners.roots(threads);
        look(&Graph::new(LiveBlocks::new(blocks), &roots, memory, scene.modules, scene.frames, interruption))
    }
}
