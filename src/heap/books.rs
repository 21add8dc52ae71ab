//! What is written down about one address space. The profiler keeps it, and the session writes files from it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::leaks::LeakReport;
use crate::profile::{LiveProfile, XTree, XTreeKind};
use crate::stacks::{Sites, Trimming};

pub struct Books {
    pub profile: LiveProfile,
    pub(super) sites: Sites,
    pub(super) xtree: Option<XTreeBook>,
    /// Each allocator that was found, with what we do to it, as in `jemalloc (observed)`.
    pub allocators: BTreeSet<String>,
    /// The result of `--leak-check`, once the process has ended.
    pub leaks: Option<LeakReport>,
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
        Self { profile, sites: Sites::new(trimming), xtree, allocators: BTreeSet::new(), leaks: None }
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
    }

    /// A forked child's copy. The sites are only a cache, and most children exec before they need one.
    pub(super) fn fork(&self) -> Self {
        let copy = |book: &XTreeBook| XTreeBook { xtree: book.xtree.clone(), sites: book.sites.fresh() };
        Self {
            profile: self.profile.clone(),
            sites: self.sites.fresh(),
            xtree: self.xtree.as_ref().map(copy),
            allocators: self.allocators.clone(),
            leaks: None,
        }
    }
}
