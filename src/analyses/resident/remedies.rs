//! Finds what would give one instant's free memory back, by trying it in copies of the process: a trim alone, and
//! then a trim after the blocks of each suspected line have been freed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arenas::chunk_size;
use super::census::KnownBlock;
use super::mappers::{Mappers, PageSource, Purpose};
use super::pins::Explanation;
use super::trims::Allocator;
use crate::heap::events::Context;
use crate::heap::trials::{Call, CopyOf, Trials};
use crate::naming::FrameCache;
use crate::profile::SiteId;

/// Each trial frees all of a line's blocks, so only so many lines are tried.
const MOST_LINES: usize = 8;
/// Only so many call stacks are named, to find those lines.
const MOST_SITES: usize = 1000;
/// A line is not worth trying or naming for less than one part in this many of resident memory,
const NOTABLE_DIVISOR: u64 = 100;
/// nor for less than this,
const LEAST_NOTABLE: u64 = 64 << 10;
/// nor for less than one part in this many of what its blocks take themselves.
const OWN_SIZE_DIVISOR: u64 = 4;
/// Two results count as the same if they differ by no more than one part in this many.
const TOLERANCE_DIVISOR: u64 = 10;

/// What the trials of one instant have shown.
#[derive(Clone)]
pub(super) struct Remedies {
    pub trim: String,
    pub trimmable: u64,
    pub pins: Vec<TriedPin>,
    /// The call stacks whose blocks could not be freed in a copy. They are judged by their addresses alone.
    pub untried: FxHashSet<SiteId>,
}

/// Free memory, beyond the trimmable, that goes back once the blocks of all these call stacks have gone.
#[derive(Clone)]
pub(super) struct TriedPin {
    /// Each has a weight, which is the free memory that lies beside its blocks.
    pub sites: Vec<(SiteId, u64)>,
    pub bytes: u64,
    /// What goes back with no trim, whether or not it is trimmable.
    pub untrimmed_bytes: u64,
}

impl TriedPin {
    fn most(&self) -> u64 {
        self.bytes.max(self.untrimmed_bytes)
    }
}

/// The blocks of one line of the user's, whoever calls it.
#[derive(Default)]
struct Suspect {
    sites: Vec<(SiteId, u64)>,
    free_beside: u64,
    own_bytes: u64,
    frees: Vec<Call>,
}

/// One instant of one process. Its blocks and pages are in order of address.
pub(super) struct Subject<'a> {
    pub instant: CopyOf,
    pub blocks: &'a [KnownBlock],
    pub pages: &'a [(Addr, PageSource)],
    pub mappers: &'a Mappers,
    pub allocator: Allocator,
    /// The call stacks with blocks that `free` does not take, such as a pool's pieces.
    pub foreign_sites: &'a FxHashSet<SiteId>,
}

impl Subject<'_> {
    /// Returns `None` if not even a trim could be tried.
    pub fn try_remedies(&self, trials: &mut dyn Trials, context: &Context) -> Option<Remedies> {
        let trim = self.allocator.trim();
        let trimmable = trials.falls_after(self.instant, &[&[trim]])?[0];
        let mut untried = self.foreign_sites.clone();
        let its_pages = Purpose::Allocator(self.allocator.release());
        let is_elsewhere = |block: &&KnownBlock| {
            self.mappers.purpose(self.mappers.source_of(block.start).mapper) != its_pages
        };
        untried.extend(self.blocks.iter().filter(is_elsewhere).map(|block| block.site));

        let resident = self.pages.len() as u64 * PAGE_SIZE;
        let notable = (resident / NOTABLE_DIVISOR).max(LEAST_NOTABLE);
        let suspects = self.suspects(&untried, notable, context);
        let mut bench = Bench { trials, instant: self.instant, trim, trimmable, notable };
        let mut pins = Vec::new();
        let mut unexplained = Vec::new();
        for suspect in &suspects {
            match bench.pin_of(&[suspect]) {
                Some(pin) if pin.most() >= suspect.free_beside / 2 => pins.push(pin),
                Some(pin) => unexplained.push((suspect, pin)),
                None => untried.extend(suspect.sites.iter().map(|&(site, _)| site)),
            }
        }
        pins.extend(bench.together_or_alone(unexplained));
        pins.retain(|pin| pin.most() >= notable);
        pins.sort_by_key(|pin| Reverse(pin.bytes));
        Some(Remedies { trim: self.allocator.trim_in_c(), trimmable, pins, untried })
    }

    /// The likeliest comes first.
    fn suspects(&self, untried: &FxHashSet<SiteId>, notable: u64, context: &Context) -> Vec<Suspect> {
        let mut explanation = Explanation::default();
        explanation.add(self.blocks.iter(), self.pages, self.mappers, None);
        let mut sites = explanation.free_beside(self.blocks);
        sites.retain(|(site, _)| !untried.contains(site));
        if sites.iter().map(|&(_, bytes)| bytes).sum::<u64>() < notable {
            return Vec::new();
        }
        sites.truncate(MOST_SITES);

        let names = FrameCache::default();
        let frames = context.scene.frames.borrow();
        let mut lines: BTreeMap<String, Suspect> = BTreeMap::new();
        for (site, bytes) in sites {
            let holder = names.holder(context.books.profile.tree.stack_of(site), &frames);
            let suspect = lines.entry(holder.with_line()).or_default();
            suspect.sites.push((site, bytes));
            suspect.free_beside += bytes;
        }
        let mut suspects = Vec::from_iter(lines.into_values().filter(|line| line.free_beside >= notable));
        self.add_blocks(&mut suspects);
        suspects.retain(|suspect| suspect.free_beside >= suspect.own_bytes / OWN_SIZE_DIVISOR);
        suspects.sort_by_key(|suspect| Reverse(suspect.free_beside));
        suspects.truncate(MOST_LINES);
        suspects
    }

    fn add_blocks(&self, suspects: &mut [Suspect]) {
        let mut index_of_site = FxHashMap::default();
        for (index, suspect) in suspects.iter().enumerate() {
            index_of_site.extend(suspect.sites.iter().map(|&(site, _)| (site, index)));
        }
        for block in self.blocks {
            if let Some(&index) = index_of_site.get(&block.site) {
                let suspect = &mut suspects[index];
                suspect.own_bytes = suspect.own_bytes.saturating_add(chunk_size(block.size));
                suspect.frees.push(self.allocator.free(block.start));
            }
        }
    }
}

/// Runs the trials that free blocks.
struct Bench<'a> {
    trials: &'a mut dyn Trials,
    instant: CopyOf,
    trim: Call,
    trimmable: u64,
    notable: u64,
}

pub(super) fn is_nearly(bytes: u64, whole: u64) -> bool {
    bytes >= whole - whole / TOLERANCE_DIVISOR
}

impl Bench<'_> {
    fn pin_of(&mut self, suspects: &[&Suspect]) -> Option<TriedPin> {
        let frees = Vec::from_iter(suspects.iter().flat_map(|suspect| &suspect.frees).copied());
        let falls = self.trials.falls_after(self.instant, &[&frees, &[self.trim]])?;
        let own_bytes = suspects.iter().map(|suspect| suspect.own_bytes).fold(0, u64::saturating_add);
        let untrimmed_bytes = falls[0].saturating_sub(own_bytes);
        let bytes = falls[1].saturating_sub(own_bytes).saturating_sub(self.trimmable);
        let sites = suspects.iter().flat_map(|suspect| &suspect.sites).copied().collect();
        Some(TriedPin { sites, bytes, untrimmed_bytes })
    }

    /// Lines whose blocks share their pages give little back one by one. Each comes with what it gives alone.
    fn together_or_alone(&mut self, mut lines: Vec<(&Suspect, TriedPin)>) -> Vec<TriedPin> {
        let mut pins = Vec::new();
        if let Some((group, pin)) =
            self.smallest_group(Vec::from_iter(lines.iter().map(|&(suspect, _)| suspect)))
        {
            let is_member = |suspect: &Suspect| group.iter().any(|&member| std::ptr::eq(member, suspect));
            let alone: u64 =
                lines.iter().filter(|(suspect, _)| is_member(suspect)).map(|(_, pin)| pin.bytes).sum();
            if !is_nearly(alone, pin.bytes) {
                lines.retain(|(suspect, _)| !is_member(suspect));
                pins.push(pin);
            }
        }
        pins.extend(lines.into_iter().map(|(_, pin)| pin));
        pins
    }

    /// Leaves out each line without which nearly as much goes back, the least likely first.
    fn smallest_group<'s>(&mut self, mut group: Vec<&'s Suspect>) -> Option<(Vec<&'s Suspect>, TriedPin)> {
        if group.len() < 2 {
            return None;
        }
        let mut pin = self.pin_of(&group).filter(|pin| pin.bytes >= self.notable)?;
        let most = pin.bytes;
        for index in (0..group.len()).rev() {
            let mut smaller = group.clone();
            smaller.remove(index);
            if smaller.len() > 1
                && let Some(smaller_pin) = self.pin_of(&smaller).filter(|pin| is_nearly(pin.bytes, most))
            {
                group = smaller;
                pin = smaller_pin;
            }
        }
        Some((group, pin))
    }
}
