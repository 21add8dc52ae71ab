//! Enters allocations in the profile and the xtree, under the call stack that made them.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};

use crate::profile::{Block, LiveProfile, ProgramTime, SiteId, XTree, XTreeKind};
use crate::stacks::{Cursor, Frames, Sites, Trimming};
use crate::symbols::Modules;

/// Everything that is written down about one address space.
pub struct Books {
    pub profile: LiveProfile,
    sites: Sites,
    /// Its stacks are trimmed differently.
    pub xtree: Option<(XTree, Sites)>,
}

impl Books {
    pub fn new(profile: LiveProfile, trimming: Rc<Trimming>, xtree: Option<XTreeKind>) -> Self {
        let xtree = xtree.map(|kind| (XTree::new(kind), Sites::new(Rc::new(Trimming::least()))));
        Self { profile, sites: Sites::new(trimming), xtree }
    }

    /// Call when code is unmapped, since an address may then come to mean something else.
    pub fn forget_stacks(&mut self) {
        for sites in [&mut self.sites].into_iter().chain(self.xtree.as_mut().map(|xtree| &mut xtree.1)) {
            *sites = sites.fresh();
        }
    }
}

impl Clone for Books {
    fn clone(&self) -> Self {
        let xtree = self.xtree.as_ref().map(|(xtree, sites)| (xtree.clone(), sites.fresh()));
        Self { profile: self.profile.clone(), sites: self.sites.fresh(), xtree }
    }
}

/// The books, open at one moment and one call stack.
///
/// An ignored block is filed under the root, and never reaches the profile.
pub struct Recorder<'a> {
    pub books: &'a mut Books,
    pub frames: &'a mut Frames,
    pub modules: &'a Modules,
    pub now: ProgramTime,
    /// The innermost frame.
    pub from: Cursor,
    /// The call is part of one to an observed allocator, which is the one that counts.
    pub is_nested: bool,
}

impl Recorder<'_> {
    #[inline]
    pub fn site(&mut self, memory: &Memory) -> SiteId {
        let Books { sites, profile, .. } = self.books;
        let site = (!self.is_nested)
            .then(|| sites.find(self.from, memory, self.modules, self.frames, &mut profile.tree));
        site.flatten().unwrap_or(SiteId::ROOT)
    }

    /// The site that takes `old` over when it is resized. An ignored block stays ignored.
    pub fn site_after_resize(&mut self, memory: &Memory, old: Block, size: u64) -> SiteId {
        if old.site == SiteId::ROOT {
            return SiteId::ROOT;
        }
        if size < old.requested {
            self.books.profile.before_shrinking(self.now);
        }
        self.site(memory)
    }

    #[inline]
    pub fn allocated(&mut self, memory: &Memory, address: Addr, block: Block) {
        if block.site != SiteId::ROOT {
            self.books.profile.allocate(self.now, block);
        }
        self.update_xtree(memory, None, Some((address, block.requested)));
    }

    #[inline]
    pub fn released(&mut self, memory: &Memory, address: Addr, block: Block) {
        if block.site != SiteId::ROOT {
            self.books.profile.release(self.now, block);
        }
        self.update_xtree(memory, Some(address), None);
    }

    pub fn resized(&mut self, memory: &Memory, (from, old): (Addr, Block), (to, new): (Addr, Block)) {
        match (old.site, new.site) {
            (SiteId::ROOT, _) => {}
            (_, SiteId::ROOT) => self.books.profile.release(self.now, old),
            _ => self.books.profile.resize(self.now, old, new),
        }
        self.update_xtree(memory, Some(from), Some((to, new.requested)));
    }

    #[inline]
    fn update_xtree(&mut self, memory: &Memory, released: Option<Addr>, allocated: Option<(Addr, u64)>) {
        let Some((xtree, sites)) = self.books.xtree.as_mut().filter(|_| !self.is_nested) else { return };
        let needs_site = allocated.is_some() || xtree.kind == XTreeKind::Full;
        let site = needs_site
            .then(|| sites.find(self.from, memory, self.modules, self.frames, &mut xtree.tree))
            .flatten();
        released.into_iter().for_each(|address| xtree.release(address.0, site));
        allocated
            .zip(site)
            .into_iter()
            .for_each(|((address, size), site)| xtree.allocate(address.0, size, site));
    }
}
