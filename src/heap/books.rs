//! What is written down about one address space. The profiler keeps it, and the session writes files from it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::live_blocks::LiveBlock;
use super::resident::ResidentBooks;
use super::retainers::PeakWatch;
use super::scans::Findings;
use super::scopes::Scopes;
use super::temporaries::Temporaries;
use super::thread_frames::ThreadFrames;
use super::whole_tree::Member;
use crate::profile::processes::ProcessShares;
use crate::profile::{LiveProfile, ProgramTime, SiteId, XTree, XTreeKind};
use crate::stacks::{Sites, Trimming};

pub struct Books {
    pub profile: LiveProfile,
    pub temporaries: Temporaries,
    /// Only the books of a whole tree have any.
    pub processes: ProcessShares,
    /// Under `--whole-tree`, this repeats each change in the tree's books.
    pub(super) member: Option<Member>,
    pub(super) threads: ThreadFrames,
    pub(super) sites: Sites,
    pub(super) xtree: Option<XTreeBook>,
    pub(super) scopes: Option<Box<Scopes>>,
    /// Each allocator that was found, with what we do to it, as in `jemalloc (observed)`.
    pub allocators: BTreeSet<String>,
    /// The results of `--leak-check` and `--retainers`, once the process has ended.
    pub findings: Findings,
    pub(super) peak_watch: Option<Box<PeakWatch>>,
    pub(super) resident: Option<Box<ResidentBooks>>,
}

/// The xtree has sites of its own, since its stacks are trimmed differently.
pub(super) struct XTreeBook {
    pub xtree: XTree,
    pub sites: Sites,
}

impl Books {
    pub(super) fn new(profile: LiveProfile, trimming: Rc<Trimming>, xtree: Option<XTreeKind>) -> Self {
        let xtree = xtree
            .map(|kind| XTreeBook { xtree: XTree::new(kind), sites: Sites::new(Rc::new(Trimming::least())) });
        Self {
            resident: ResidentBooks::if_asked(profile.settings()),
            profile,
            temporaries: Temporaries::default(),
            processes: ProcessShares::default(),
            member: None,
            threads: ThreadFrames::default(),
            sites: Sites::new(trimming),
            xtree,
            scopes: None,
            allocators: BTreeSet::new(),
            findings: Findings::default(),
            peak_watch: None,
        }
    }

    /// The site as the running thread has it, which differs only under `--separate-threads`.
    #[inline(always)]
    pub(super) fn in_thread(&mut self, site: SiteId) -> SiteId {
        match self.threads.current {
            Some(thread) if site != SiteId::ROOT => self.profile.tree.called_from(site, thread),
            _ => site,
        }
    }

    /// Every block that counts comes through here, and goes through the next two.
    #[inline(always)]
    pub(super) fn allocate(&mut self, now: ProgramTime, new: LiveBlock) {
        self.profile.allocate(now, new.block);
        self.temporaries.allocated(new.address);
        if let Some(member) = &mut self.member {
            member.allocate(&self.profile, now, new);
        }
    }

    #[inline(always)]
    pub(super) fn release(&mut self, now: ProgramTime, old: LiveBlock) {
        self.profile.release(now, old.block);
        let is_temporary = self.temporaries.released(old.address, old.block.site);
        if let Some(member) = &mut self.member {
            member.release(&self.profile, now, old, is_temporary);
        }
        self.take_from_scopes(old);
    }

    pub(super) fn resize(&mut self, now: ProgramTime, old: LiveBlock, new: LiveBlock) {
        self.profile.resize(now, old.block, new.block);
        self.take_from_scopes(old);
        self.temporaries.resized(old.address, new.address);
        if let Some(member) = &mut self.member {
            member.resize(&self.profile, now, old, new);
        }
    }

    pub fn xtree(&self) -> Option<&XTree> {
        self.xtree.as_ref().map(|book| &book.xtree)
    }

    /// Call this when code is unmapped, since an address may then come to mean something else.
    pub(super) fn forget_stacks(&mut self) {
        self.sites = self.sites.fresh();
        if let Some(book) = &mut self.xtree {
            book.sites = book.sites.fresh();
        }
        if let Some(resident) = &mut self.resident {
            resident.forget_stacks();
        }
    }

    /// A forked child's copy. The sites are only a cache, and most children exec before they need one.
    pub(super) fn fork(&self) -> Self {
        let copy = |book: &XTreeBook| XTreeBook { xtree: book.xtree.clone(), sites: book.sites.fresh() };
        Self {
            profile: self.profile.clone(),
            temporaries: self.temporaries.clone(),
            processes: ProcessShares::default(),
            member: None,
            threads: ThreadFrames::default(),
            sites: self.sites.fresh(),
            xtree: self.xtree.as_ref().map(copy),
            resident: self.resident.as_deref().map(ResidentBooks::fork),
            scopes: self.scopes.clone(),
            allocators: self.allocators.clone(),
            findings: Findings::default(),
            peak_watch: self.peak_watch.clone(),
        }
    }
}
