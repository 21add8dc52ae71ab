//! Finds the path that keeps each block of one process's graph.
//!
//! Dominators would not do. We cannot tell a pointer from a stale one, and one stale iterator reaches all of a
//! `std::map`, which then has no dominator. So each block goes to the first root that reaches it, and the most
//! telling roots go first.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::globals::Globals;
use super::inventory::Inventory;
use super::owners::{Owners, Source};
use super::rows::{OwnedBlock, RowId, Rows};
use super::slots::Claim;
use super::threads::Threads;
use crate::analyses::pointers::plan::Plan;
use crate::heap::LiveBlock;
use crate::heap::events::Context;
use crate::heap::graph::Graph;
use crate::naming::FrameCache;
use crate::naming::names::shorten;
use crate::profile::pointers::RowMoment;
use crate::profile::retainers::{Retainer, StackBytes};
use crate::profile::{FrameId, LiveProfile, SiteId};
use crate::stacks::Frames;

const UNNAMED_MEMORY: &str = "(memory from mmap)";
const LEFT_BEHIND: &str = "(the parent's other threads)";
const UNSCANNED: &str = "(unknown, since the process went on to run another program)";

/// What the results say of the call stacks that allocated.
pub struct SiteNames<'a> {
    profile: &'a LiveProfile,
    frames: &'a RefCell<Frames>,
    cache: FrameCache,
    labels: RefCell<FxHashMap<SiteId, Rc<str>>>,
}

impl<'a> SiteNames<'a> {
    pub fn new(context: &Context<'a>) -> Self {
        Self {
            profile: &context.books.profile,
            frames: context.scene.frames,
            cache: FrameCache::default(),
            labels: RefCell::default(),
        }
    }

    pub fn with_stack<T>(&self, site: SiteId, look: impl FnOnce(&[FrameId], &Frames) -> T) -> T {
        look(&self.profile.stack_of(site), &self.frames.borrow())
    }

    /// Whether one line of the user's led both to a site's allocations and to the call with this stack.
    pub fn is_same_line(&self, site: SiteId, stack: &[FrameId]) -> bool {
        let [first, second] = [self.profile.stack_of(site), stack.to_vec()]
            .map(|stack| self.cache.holder(stack, &self.frames.borrow()).frame);
        first.name == second.name && first.place().to_string() == second.place().to_string()
    }

    /// The user's line that has led to a site's allocations.
    pub fn line(&self, site: SiteId) -> String {
        self.cache.holder(self.profile.stack_of(site), &self.frames.borrow()).with_line()
    }

    /// Whether a site's stack has none of the user's code.
    pub fn is_librarys(&self, site: SiteId) -> bool {
        self.cache.holder(self.profile.stack_of(site), &self.frames.borrow()).frame.is_library
    }

    /// Whether the C library allocates there for itself, as for a stream's buffer, and not as `strdup` does.
    pub fn is_c_librarys_own(&self, site: SiteId) -> bool {
        let frames = self.frames.borrow();
        let innermost = self.cache.stack(self.profile.stack_of(site), &frames).next();
        innermost.is_some_and(|frame| {
            let is_libc = frame.object().is_some_and(|path| path.contains("/libc.so"));
            is_libc && !frame.role.allocates_for_its_caller()
        })
    }

    /// What the profile counts for each block's header.
    pub fn admin_bytes(&self) -> u64 {
        self.profile.settings().admin_bytes
    }

    /// The name of a row for blocks of which we know nothing else.
    pub fn label(&self, site: SiteId) -> Rc<str> {
        let make = || {
            let holder = self.cache.holder(self.profile.stack_of(site), &self.frames.borrow());
            format!("(allocated by {})", shorten(&holder.frame.name)).into()
        };
        self.labels.borrow_mut().entry(site).or_insert_with(make).clone()
    }
}

/// The largest comes first. Each has its site's index, which `results` turns into a stack's number.
pub fn largest_stacks(bytes_by_site: FxHashMap<SiteId, u64>) -> Vec<StackBytes> {
    let mut stacks = Vec::from_iter(
        bytes_by_site.into_iter().map(|(site, bytes)| StackBytes { stack: site.index(), bytes }),
    );
    stacks.sort_by_key(|held| (Reverse(held.bytes), held.stack));
    stacks
}

/// The roots for blocks whose memory has gone, so that only their call stacks are known.
pub fn unscanned(blocks: &[LiveBlock], sites: &SiteNames) -> Vec<Retainer> {
    let mut rows = Rows::new();
    let root = rows.child(RowId::TOP, &UNSCANNED.into(), None);
    let counted = blocks.iter().filter(|live| !live.is_ignored());
    let owned = Vec::from_iter(counted.map(|live| OwnedBlock {
        row: rows.child(root, &sites.label(live.block.site), None),
        live,
        is_guess: false,
        cover: None,
    }));
    rows.into_retainers(owned.into_iter())
}

/// The program is about to free one block, and has just allocated another. A container may be growing.
#[derive(Clone, Copy)]
pub struct Growth {
    pub old: Addr,
    pub new: Addr,
}

pub struct Findings {
    /// The largest comes first. They add up to the counted blocks.
    pub roots: Vec<Retainer>,
    /// The bytes that lie outside the small slices that keep their blocks.
    pub unreferred: FxHashMap<SiteId, u64>,
    /// The blocks that `--track-pointers` should follow.
    pub planned: Plan,
    pub inventory: Inventory,
}

pub struct Search<'a> {
    pub graph: &'a Graph<'a>,
    pub sites: &'a SiteNames<'a>,
    pub growth: Option<Growth>,
    /// For each block, whether this process answers for it. Pointers are followed through the others too.
    pub is_counted: &'a [bool],
    /// Under `--track-pointers`, the moment that is searched.
    pub samples_for: Option<RowMoment>,
}

impl Search<'_> {
    /// The blocks that appear in the results, with their indices.
    pub fn counted_blocks(&self) -> impl Iterator<Item = (usize, &LiveBlock)> {
        self.graph
            .blocks
            .iter()
            .enumerate()
            .filter(|&(index, live)| self.is_counted[index] && !live.is_ignored())
    }

    pub fn run(&self) -> Findings {
        let graph = self.graph;
        let mut owners = Owners::new(self);
        let globals = Globals::new(graph);
        let threads = Threads::new(graph, self.sites.frames);

        owners.offer_runtimes();
        globals.offer(&mut owners, &threads, false);
        threads.offer_thread_locals(&mut owners);
        threads.offer_named_locals(&mut owners);
        globals.offer(&mut owners, &threads, true);
        owners.finish_growth();
        for weakest in [Claim::Borrowed, Claim::Untyped, Claim::Stray] {
            owners.settle(weakest);
        }

        threads.offer_unnamed_words(&mut owners);
        let row = owners.root(UNNAMED_MEMORY, None);
        let is_unnamed = |address| !globals.has(address) && !threads.has(address);
        for stretch in &graph.root_stretches {
            graph.for_each_root_word(stretch.clone(), |address, pointer| {
                if owners.is_unclaimed(pointer) && is_unnamed(address) {
                    owners.offer_word(Source::Unnamed(row), pointer);
                }
            });
        }
        let row = owners.root(LEFT_BEHIND, None);
        graph.roots.left_behind().for_each(|pointer| owners.offer_word(Source::Unnamed(row), pointer));
        owners.settle(Claim::Doubtful);
        owners.into_findings()
    }
}
