//! Keeps the process as it was at its peak, which is known only after it has passed.
//!
//! Memory is frozen by copy-on-write whenever the heap has grown by a few percent, and the blocks that come and go
//! after that are logged. Only the last frozen moment is ever scanned.

use emumassif_syscalls::{Addr, Context, FreezeCost, Interruption, Memory, PAGE_SIZE, Pid, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::waste::unwritten_bytes;
use super::{Growth, Search, SiteNames};
use crate::heap::graph::{Graph, Pause, Roots, ThreadRoots};
use crate::heap::live_blocks::{LiveBlock, LiveBlocks};
use crate::heap::scans::resting_threads;
use crate::heap::{Profiler, Scene};
use crate::profile::SiteId;
use crate::profile::retainers::Retention;
use crate::symbols::Modules;

/// The heap may outgrow the frozen moment by one part in this many, which keeps that within 5% of the peak.
const GROWTH_PARTS: u64 = 22;
/// Freezing only to get a better moment may take one part in this many of the run, for each occasion.
const TIME_PARTS: u64 = 16;
/// Guesses at a freeze's cost, as so many of the guest's instructions.
const COST_PER_FREEZE: u64 = 5_000;
const COST_PER_COMPARED_PAGE: u64 = 2;
const COST_PER_COPIED_PAGE: u64 = 1_500;

/// A vector that grows makes its new element before it frees its old block, so its new one is only among the latest.
const LATEST_BLOCKS: usize = 16;

/// When the process can be frozen. The later ones show more of who holds a block.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Occasion {
    /// The new block is only in a register. This may be the last chance before `main` returns.
    AfterAllocation,
    /// A turn has ended, or a client request is about to be answered.
    Anywhere,
    BeforeRelease,
}

#[derive(Clone)]
struct FrozenMoment {
    bytes: u64,
    instructions: u64,
    occasion: Occasion,
    roots: Roots,
    /// Until the turn ends, the roots have only the thread that was running.
    has_all_threads: bool,
    modules: Modules,
    latest: LatestBlocks,
    /// The first block that was freed after it.
    first_released: Option<LiveBlock>,
}

/// The addresses and sizes of the blocks that were allocated last, in a ring.
#[derive(Clone, Copy, Default)]
struct LatestBlocks {
    ring: [(Addr, u64); LATEST_BLOCKS],
    next: usize,
}

impl LatestBlocks {
    fn push(&mut self, live: &LiveBlock) {
        self.ring[self.next] = (live.address, live.block.requested);
        self.next = (self.next + 1) % LATEST_BLOCKS;
    }

    /// The newest block that may be taking the place of `old`.
    fn growth_from(&self, old: &LiveBlock) -> Option<Growth> {
        let (newer, older) = self.ring.split_at(self.next);
        let &(new, _) = older.iter().chain(newer).rfind(|&&(_, size)| size > old.block.requested)?;
        Some(Growth { old: old.address, new })
    }
}

/// A pool's block may start where the pool does.
type BlockKey = (Addr, u64, SiteId);

fn key_of(live: &LiveBlock) -> BlockKey {
    (live.address, live.block.requested, live.block.site)
}

#[derive(Clone, Default)]
pub struct PeakWatch {
    frozen: Option<FrozenMoment>,
    /// The live blocks that the frozen moment did not have.
    born: FxHashSet<BlockKey>,
    /// The frozen moment's blocks that have been freed.
    gone: Vec<LiveBlock>,
    latest: LatestBlocks,
    /// What each large one of those had left unwritten when it was freed.
    left_unwritten: FxHashMap<Addr, u64>,
    /// For each occasion, the count of instructions from which a better moment can be afforded.
    next_affordable: [u64; 3],
    /// `main` has returned, so its variables would be missing from a later moment.
    is_exiting: bool,
}

#[derive(PartialEq)]
enum Need {
    None,
    Better,
    Required,
}

impl PeakWatch {
    pub fn note_change(&mut self, old: Option<LiveBlock>, new: Option<LiveBlock>) {
        if let Some(old) = old
            && !self.born.remove(&key_of(&old))
            && let Some(frozen) = &mut self.frozen
        {
            self.gone.push(old);
            frozen.first_released.get_or_insert(old);
        }
        if let Some(new) = new {
            self.born.insert(key_of(&new));
            self.latest.push(&new);
        }
    }

    fn need(&self, heap: u64, instructions: u64, occasion: Occasion) -> Need {
        let Some(frozen) = &self.frozen else { return if heap > 0 { Need::Required } else { Need::None } };
        if heap > frozen.bytes + frozen.bytes / GROWTH_PARTS {
            return Need::Required;
        }
        if heap < frozen.bytes || self.is_exiting {
            return Need::None;
        }
        if occasion > frozen.occasion {
            return Need::Required;
        }
        let is_better = match occasion {
            Occasion::AfterAllocation => false,
            // The program has had more time to fill its newest blocks, and to store their addresses.
            Occasion::Anywhere => self.born.is_empty() && self.gone.is_empty(),
            Occasion::BeforeRelease => heap > frozen.bytes,
        };
        if is_better && instructions >= self.next_affordable[occasion as usize] {
            Need::Better
        } else {
            Need::None
        }
    }
}

fn in_instructions(cost: &FreezeCost) -> u64 {
    COST_PER_FREEZE + cost.pages_compared * COST_PER_COMPARED_PAGE + cost.pages_copied * COST_PER_COPIED_PAGE
}

impl Profiler {
    /// Freezes the process if this may be its peak. `regs` are those of the scene's thread.
    #[inline]
    pub fn offer_moment(&self, occasion: Occasion, regs: &Registers, memory: &mut Memory, scene: Scene) {
        if self.settings.finds_retainers {
            self.consider_moment(occasion, regs, memory, scene);
        }
    }

    #[inline(never)]
    fn consider_moment(&self, occasion: Occasion, regs: &Registers, memory: &mut Memory, scene: Scene) {
        let books = &mut *self.books.borrow_mut();
        let Some(watch) = &mut books.peak_watch else { return };
        let bytes = books.profile.totals().heap;
        let instructions = scene.now.instructions;
        let need = watch.need(bytes, instructions, occasion);
        if need == Need::None {
            return;
        }
        let cost = memory.freeze();
        if need == Need::Better {
            watch.next_affordable[occasion as usize] = instructions + TIME_PARTS * in_instructions(&cost);
        }
        let pause = if occasion == Occasion::Anywhere { Pause::Anywhere } else { Pause::AtCall };
        watch.born.clear();
        watch.gone.clear();
        watch.left_unwritten.clear();
        watch.frozen = Some(FrozenMoment {
            bytes,
            instructions,
            occasion,
            roots: self.roots(vec![ThreadRoots::new(scene.thread, regs, pause, memory)]),
            has_all_threads: false,
            modules: scene.modules.clone(),
            latest: watch.latest,
            first_released: None,
        });
    }

    /// A thread has called a function that may free the block at `address`.
    pub(in crate::heap) fn before_release(
        &self,
        address: Addr,
        regs: &Registers,
        memory: &mut Memory,
        scene: Scene,
    ) {
        self.consider_moment(Occasion::BeforeRelease, regs, memory, scene);
        let Some(live) = self.replacement.block_at(address).or_else(|| self.observer.block_at(address))
        else {
            return;
        };
        if live.block.requested >= PAGE_SIZE
            && let Some(watch) = &mut self.books.borrow_mut().peak_watch
            && !watch.born.contains(&key_of(&live))
        {
            watch.left_unwritten.insert(address, unwritten_bytes(&live, memory));
        }
    }

    /// Whether the turn that has just ended froze the process. The session then calls [`Self::note_threads`].
    pub fn lacks_threads(&self) -> bool {
        let books = self.books.borrow();
        let frozen = books.peak_watch.as_ref().and_then(|watch| watch.frozen.as_ref());
        frozen.is_some_and(|frozen| !frozen.has_all_threads)
    }

    /// The other threads have not run since the freeze, so they are still as they were then.
    pub fn note_threads(&self, threads: &[(Pid, Context)], memory: &Memory) {
        if let Some(watch) = &mut self.books.borrow_mut().peak_watch
            && let Some(frozen) = &mut watch.frozen
        {
            frozen.roots.add_threads(resting_threads(threads, memory));
            frozen.has_all_threads = true;
        }
    }

    pub(in crate::heap) fn note_exit(&self) {
        if let Some(watch) = &mut self.books.borrow_mut().peak_watch {
            watch.is_exiting = true;
        }
    }

    /// Scans the frozen moment. The result is empty if there is none.
    pub(in crate::heap) fn retention_at_peak(
        &self,
        watch: PeakWatch,
        memory: &mut Memory,
        scene: Scene,
        interruption: Interruption,
    ) -> Retention {
        let PeakWatch { frozen, born, gone: mut blocks, mut left_unwritten, .. } = watch;
        let Some(frozen) = frozen else { return Retention::default() };
        let gone_count = blocks.len();
        self.list_blocks(&mut blocks);
        blocks.extract_if(gone_count.., |live| born.contains(&key_of(live))).for_each(drop);
        for live in blocks[gone_count..].iter().filter(|live| live.block.requested >= PAGE_SIZE) {
            left_unwritten.insert(live.address, unwritten_bytes(live, memory));
        }
        drop(born);
        let released = frozen.first_released.filter(|_| frozen.occasion == Occasion::BeforeRelease);
        let growth = released.and_then(|old| frozen.latest.growth_from(&old));
        let profile = &self.books.borrow().profile;
        memory.with_frozen(|memory| {
            let graph =
                Graph::new(LiveBlocks::new(blocks), &frozen.roots, memory, &frozen.modules, interruption);
            let search = Search { graph: &graph, sites: &SiteNames::new(profile, scene.frames), growth };
            let retention = search.as_peak(search.retainers(), frozen.instructions, &left_unwritten);
            debug_assert_eq!(retention.retainers_moment.map(|moment| moment.bytes), Some(frozen.bytes));
            retention
        })
    }
}
