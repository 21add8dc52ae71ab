//! The mapped pages of a whole tree. Pages that show the same contents count once, however many mappings have them.

use std::ops::Range;

use emumassif_syscalls::{Addr, Backing, PAGE_SIZE, RangeMap, SpaceId};
use rustc_hash::FxHashMap;

use super::Charge;
use crate::profile::SiteId;

/// With an offset, this tells a page from every page that does not share its memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Contents {
    /// A file or shared memory, by the id of its [`Backing`].
    Backed(u64),
    /// The private pages that one space mapped or copied between two of its forks. Their offsets are their addresses.
    Private { space: SpaceId, earlier_forks: u64 },
}

/// What a process sees at some addresses.
#[derive(Clone, Copy, PartialEq)]
struct View {
    contents: Contents,
    /// The address at which offset 0 would lie.
    origin: Addr,
    is_shared: bool,
    /// The site that mapped them.
    site: SiteId,
}

impl View {
    fn offsets(&self, addresses: &Range<Addr>) -> Range<Addr> {
        Addr(addresses.start - self.origin)..Addr(addresses.end - self.origin)
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Holding {
    views: u64,
    charge: Charge,
}

/// The pages that any process has mapped, by their offsets.
#[derive(Default)]
pub(super) struct TreeMappings(FxHashMap<Contents, RangeMap<Holding>>);

impl TreeMappings {
    /// Counts one more view of the pages that have one already.
    fn share(&mut self, view: View, addresses: &Range<Addr>) {
        let held = self.0.entry(view.contents).or_default();
        for (part, holding) in held.remove(view.offsets(addresses)) {
            held.insert(part, Holding { views: holding.views + 1, ..holding });
        }
    }

    /// Counts one more view of some pages. Returns the bytes that had none, which `charge` now answers for.
    fn hold(&mut self, view: View, addresses: &Range<Addr>, charge: Charge) -> u64 {
        let offsets = view.offsets(addresses);
        let held = self.0.entry(view.contents).or_default();
        let earlier = held.remove(offsets.clone());
        let mut new_bytes = offsets.end - offsets.start;
        held.insert(offsets, Holding { views: 1, charge });
        for (part, holding) in earlier {
            new_bytes -= part.end - part.start;
            held.remove(part.clone());
            held.insert(part, Holding { views: holding.views + 1, ..holding });
        }
        new_bytes
    }

    /// Returns the charges and the bytes of the pages whose last view this was.
    fn let_go(&mut self, view: View, addresses: &Range<Addr>) -> Vec<(Charge, u64)> {
        let mut released = Vec::new();
        let held = self.0.entry(view.contents).or_default();
        for (part, holding) in held.remove(view.offsets(addresses)) {
            if holding.views == 1 {
                released.push((holding.charge, part.end - part.start));
            } else {
                held.insert(part, Holding { views: holding.views - 1, ..holding });
            }
        }
        if held.count() == 0 {
            self.0.remove(&view.contents);
        }
        released
    }
}

/// One process's mappings. Ignored ones are not on record.
pub struct Views {
    by_address: RangeMap<View>,
    pub(super) space: SpaceId,
    forks: u64,
}

impl Views {
    pub(super) fn new(space: SpaceId) -> Self {
        Self { by_address: RangeMap::default(), space, forks: 0 }
    }

    /// A view of pages that no other process has.
    fn private_view(&self, site: SiteId) -> View {
        let contents = Contents::Private { space: self.space, earlier_forks: self.forks };
        View { contents, origin: Addr::NULL, is_shared: false, site }
    }

    /// Returns the bytes that are new to the tree, which `charge` answers for.
    pub(super) fn map(
        &mut self,
        tree: &mut TreeMappings,
        range: Range<Addr>,
        backing: Option<Backing>,
        site: SiteId,
        charge: Charge,
    ) -> u64 {
        let view = match backing {
            Some(Backing { id, origin, is_shared }) => {
                View { contents: Contents::Backed(id), origin, is_shared, site }
            }
            None => self.private_view(site),
        };
        self.by_address.insert(range.clone(), view);
        tree.hold(view, &range, charge)
    }

    /// Returns the charges and the bytes of what the tree no longer has.
    pub(super) fn unmap(&mut self, tree: &mut TreeMappings, range: Range<Addr>) -> Vec<(Charge, u64)> {
        let parts = self.by_address.remove(range);
        parts.into_iter().flat_map(|(part, view)| tree.let_go(view, &part)).collect()
    }

    /// The site that mapped a page, if a write to that page makes a copy which the tree does not know of yet.
    pub(super) fn site_of_uncopied(&self, page: Addr) -> Option<SiteId> {
        let (_, &view) = self.by_address.get(page)?;
        (!view.is_shared && view != self.private_view(view.site)).then_some(view.site)
    }

    /// Makes a page the process's own. Returns whether another mapping keeps the original, so that `charge` now
    /// answers for one more page.
    pub(super) fn copy(&mut self, tree: &mut TreeMappings, page: Addr, site: SiteId, charge: Charge) -> bool {
        let range = page..page + PAGE_SIZE;
        let original = self.unmap(tree, range.clone()).pop();
        self.map(tree, range, None, site, original.map_or(charge, |(charge, _)| charge));
        original.is_none()
    }

    /// Gives a child that has just been forked the same pages.
    pub(super) fn bequeath(&mut self, tree: &mut TreeMappings, child: SpaceId) -> Self {
        self.forks += 1;
        for (range, &view) in self.by_address.onwards_from(Addr::NULL) {
            tree.share(view, &range);
        }
        Self { by_address: self.by_address.clone(), ..Self::new(child) }
    }
}
