//! `--retainers`: charges each block to the one path of variables and fields that keeps it.
//!
//! Dominators would not do. We cannot tell a pointer from a stale one, and one stale iterator reaches all of a
//! `std::map`, which then has no dominator. So each block goes to the first root that reaches it, and the most
//! telling roots go first.

mod classes;
mod containers;
mod globals;
mod owners;
mod peak;
mod rows;
mod slots;
mod threads;
mod views;
mod waste;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::graph::Graph;
use crate::profile::retainers::{GraphMoment, Retainer, Retention, StackBytes};
use crate::profile::{LiveProfile, SiteId};
use crate::report::summary::HolderNames;
use crate::stacks::Frames;
use globals::Globals;
use owners::{Owners, Source};
pub use peak::{Occasion, PeakWatch};
use slots::Claim;
use threads::Threads;

const UNNAMED_MEMORY: &str = "(memory from mmap)";

/// What the results say of the call stacks that allocated.
pub struct SiteNames<'a> {
    profile: &'a LiveProfile,
    frames: &'a RefCell<Frames>,
    /// Each site's index among the JSON profile's stacks.
    indices: FxHashMap<SiteId, usize>,
    holders: RefCell<HolderNames>,
    labels: RefCell<FxHashMap<SiteId, Rc<str>>>,
}

impl<'a> SiteNames<'a> {
    pub fn new(profile: &'a LiveProfile, frames: &'a RefCell<Frames>) -> Self {
        let indices = profile.allocating_sites().zip(0..).collect();
        Self { profile, frames, indices, holders: RefCell::default(), labels: RefCell::default() }
    }

    /// The name of a row for blocks of which we know nothing else.
    fn label(&self, site: SiteId) -> Rc<str> {
        let make = || {
            let holder = self.holders.borrow_mut().of(&self.profile.stack_of(site), &self.frames.borrow());
            format!("(allocated by {holder})").into()
        };
        self.labels.borrow_mut().entry(site).or_insert_with(make).clone()
    }

    /// The largest comes first. Ignored blocks have no stack, and are left out.
    fn stacks(&self, bytes_by_site: impl IntoIterator<Item = (SiteId, u64)>) -> Vec<StackBytes> {
        let indexed = |(site, bytes)| Some(StackBytes { stack: *self.indices.get(&site)?, bytes });
        let mut stacks = Vec::from_iter(bytes_by_site.into_iter().filter_map(indexed));
        stacks.sort_by_key(|held| (Reverse(held.bytes), held.stack));
        stacks
    }
}

/// The program is about to free one block, and has just allocated another. A container may be growing.
#[derive(Clone, Copy)]
pub struct Growth {
    old: Addr,
    new: Addr,
}

pub struct Search<'a> {
    pub graph: &'a Graph<'a>,
    pub sites: &'a SiteNames<'a>,
    pub growth: Option<Growth>,
}

impl Search<'_> {
    /// The roots, largest first. They add up to the heap.
    pub fn retainers(&self) -> Vec<Retainer> {
        let graph = self.graph;
        let mut owners = Owners::new(self);
        let globals = Globals::new(graph);
        let threads = Threads::new(graph, self.sites.frames);

        globals.offer(&mut owners, &threads, false);
        threads.offer_thread_locals(&mut owners);
        threads.offer_named_locals(&mut owners);
        globals.offer(&mut owners, &threads, true);
        owners.finish_growth();
        owners.settle(Claim::Borrowed);

        threads.offer_unnamed_words(&mut owners);
        let row = owners.root(UNNAMED_MEMORY, None);
        let is_unnamed = |address| !globals.has(address) && !threads.has(address);
        for stretch in &graph.root_stretches {
            graph.for_each_root_word(stretch.clone(), |address, pointer| {
                if owners.is_free(pointer) && is_unnamed(address) {
                    owners.offer_word(Source::Unnamed(row), pointer);
                }
            });
        }
        owners.settle(Claim::Doubtful);
        owners.into_retainers()
    }

    /// The peak's part of the results, given that this graph is the peak's. `left_unwritten` has the bytes of
    /// some blocks that have stayed unwritten since.
    pub fn as_peak(
        &self,
        retainers: Vec<Retainer>,
        instructions: u64,
        left_unwritten: &FxHashMap<Addr, u64>,
    ) -> Retention {
        let bytes = retainers.iter().map(|root| root.bytes).sum();
        let blocks = retainers.iter().map(|root| root.blocks).sum();
        Retention {
            retainers: Some(retainers),
            retainers_moment: Some(GraphMoment { bytes, blocks, instructions }),
            retainers_at_exit: None,
            waste: Some(waste::find(self.graph, self.sites, left_unwritten)),
        }
    }
}
