//! Finds the changes to a program that would make its peak smallest.
//!
//! Changes overlap: a smaller struct leaves less spare capacity to trim. So we keep a model of every block's size, make
//! the change that saves most, and price the others again. `batches` has the blocks, `resize` the types, and `habits`
//! finds what the values of a type have in common.

mod batches;
mod habits;
pub mod other_peaks;
mod resize;
pub mod wording;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use batches::{Allocator, Batch};
use emumassif_syscalls::Memory;
use habits::Witnesses;
use resize::{Edit, Resizer};
use rustc_hash::FxHashMap;

use super::aftermath::Aftermath;
use super::inventory::{Inventory, Place};
use super::search::{Search, largest_stacks};
use super::waste::Marks;
use crate::heap::BlockId;
use crate::heap::graph::values::{LayoutKind, LayoutRef};
use crate::profile::SiteId;
use crate::profile::types::{Saving, SavingKind, Sizes};

const MOST_SAVINGS: usize = 20;
/// A saving of less than one part in this many of the heap is left out.
const SMALL_PARTS: u64 = 1000;
/// Fewer tiny blocks than this are not worth an arena.
const FEWEST_TINY_BLOCKS: u64 = 100;
/// A longer path is shown by its root and its last steps.
const MOST_STEPS: usize = 4;

enum Change {
    Blocks(SavingKind),
    Type(LayoutRef, Edit),
}

struct Candidate {
    change: Change,
    /// The indices of the batches that it may make smaller.
    batches: Vec<usize>,
}

/// A model of the heap with the changes that have been made so far, and the changes that remain.
pub struct Prospects {
    places: Vec<Place>,
    allocator: Allocator,
    batches: Vec<Batch>,
    /// What each batch costs now.
    costs: Vec<u64>,
    edits: Vec<(LayoutRef, Edit)>,
    candidates: Vec<Candidate>,
    witnesses: Witnesses,
    /// No smaller saving is listed.
    least: u64,
}

/// Visits a type and each that lies within it.
fn for_each_part(layout: &LayoutRef, visit: &mut impl FnMut(&LayoutRef) -> bool) {
    if !visit(layout) {
        return;
    }
    match &layout.kind {
        LayoutKind::Opaque => {}
        LayoutKind::Struct { .. } => {
            layout.fields.iter().for_each(|field| for_each_part(&field.layout, visit))
        }
        LayoutKind::Array(element) => for_each_part(element, visit),
        LayoutKind::Enum { variants, .. } => {
            let fields = variants.iter().flat_map(|variant| &variant.fields);
            fields.for_each(|field| for_each_part(&field.layout, visit));
        }
    }
}

impl Prospects {
    pub fn new(search: &Search, inventory: Inventory, marks: &Marks, aftermath: &Aftermath) -> Self {
        let allocator = Allocator { admin_bytes: search.sites.admin_bytes() };
        let batches = batches::gather(search, &inventory, marks, aftermath);
        let mut resizer = Resizer::new(&[], allocator);
        let costs = Vec::from_iter(batches.iter().map(|batch| batch.cost(None, &mut resizer, allocator)));
        let least = (costs.iter().sum::<u64>() / SMALL_PARTS).max(1);
        let large = inventory.censuses.iter().filter(|census| census.bytes >= least);
        let (edits, witnesses) = habits::edits(large, search.graph);
        let places = inventory.places;
        let prospects = Self {
            places,
            allocator,
            batches,
            costs,
            edits: Vec::new(),
            candidates: Vec::new(),
            witnesses,
            least,
        };
        let mut candidates = prospects.changes_to_blocks(search);
        candidates.extend(prospects.changes_to_types(edits));
        candidates.retain(|candidate| prospects.cost_of(&candidate.batches) >= least);
        Self { candidates, ..prospects }
    }

    pub fn spare_by_site(&self) -> FxHashMap<SiteId, u64> {
        let mut spare: FxHashMap<SiteId, u64> = FxHashMap::default();
        for batch in self.batches.iter().filter(|batch| batch.spare_bytes() > 0) {
            *spare.entry(batch.site).or_default() += batch.spare_bytes();
        }
        spare
    }

    /// A field that the program has gone on to use must stay. `gone` are the blocks that it has freed since the peak.
    pub fn check_against_end(&mut self, gone: &[BlockId], memory: &Memory) {
        self.witnesses.dismiss(gone);
        for candidate in &mut self.candidates {
            if let Change::Type(layout, Edit::Remove(fields)) = &mut candidate.change {
                fields.retain(|removed| self.witnesses.is_still_idle(layout, removed.index, memory));
            }
        }
    }

    /// Each holds once those before it have been made.
    pub fn into_savings(mut self) -> Vec<Saving> {
        let mut savings = Vec::new();
        while savings.len() < MOST_SAVINGS {
            let gains = self.candidates.iter().map(|candidate| self.gain(candidate)).enumerate();
            let large = gains.filter(|&(_, gain)| gain >= self.least);
            let Some((best, _)) = large.min_by_key(|&(_, gain)| Reverse(gain)) else { break };
            let candidate = self.candidates.remove(best);
            savings.push(self.make(candidate));
        }
        savings
    }

    fn cost_of(&self, batches: &[usize]) -> u64 {
        batches.iter().map(|&batch| self.costs[batch]).sum()
    }

    /// One field may lie at the end of many paths, and one change to it serves them all.
    fn changes_to_blocks(&self, search: &Search) -> Vec<Candidate> {
        let mut by_place: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, batch) in self.batches.iter().enumerate() {
            let Place { name, type_name, within, .. } = &self.places[batch.place];
            for kind in batch.remedies(search) {
                by_place.entry((kind, name, type_name, within)).or_default().push(index);
            }
        }
        by_place.retain(|&(kind, ..), batches| {
            let blocks = batches.iter().map(|&batch| self.batches[batch].count);
            kind != SavingKind::TinyBlocks || blocks.sum::<u64>() >= FEWEST_TINY_BLOCKS
        });
        let candidate =
            |((kind, ..), batches): ((_, _, _, _), _)| Candidate { change: Change::Blocks(kind), batches };
        by_place.into_iter().map(candidate).collect()
    }

    fn changes_to_types(&self, mut edits: Vec<(LayoutRef, Edit)>) -> Vec<Candidate> {
        let mut slots: Vec<(&LayoutRef, Vec<usize>)> = Vec::new();
        let mut slot_indices = FxHashMap::default();
        for (index, batch) in self.batches.iter().enumerate() {
            let Some(slot) = batch.slot.as_ref().filter(|_| !batch.is_lost) else { continue };
            let known = *slot_indices.entry(slot).or_insert_with(|| {
                slots.push((slot, Vec::new()));
                slots.len() - 1
            });
            slots[known].1.push(index);
        }
        let mut hosts: FxHashMap<LayoutRef, Vec<usize>> = FxHashMap::default();
        for (index, (slot, _)) in slots.iter().enumerate() {
            for_each_part(slot, &mut |part| {
                let hosts = hosts.entry(part.clone()).or_default();
                if hosts.is_empty() && part.is_users && part.padding() > 0 {
                    edits.push((part.clone(), Edit::Reorder));
                }
                let is_new = hosts.last() != Some(&index);
                hosts.extend(is_new.then_some(index));
                is_new
            });
        }
        let candidates = edits.into_iter().filter_map(|(layout, edit)| {
            let batches = hosts.get(&layout)?.iter().flat_map(|&slot| &slots[slot].1).copied().collect();
            Some(Candidate { change: Change::Type(layout, edit), batches })
        });
        candidates.collect()
    }

    /// What each of its batches would cost after a change.
    fn costs_after(&self, change: &Change, batches: &[usize]) -> Vec<u64> {
        let mut edits = self.edits.clone();
        let remedy = match change {
            Change::Blocks(kind) => Some(*kind),
            Change::Type(layout, edit) => {
                edits.push((layout.clone(), edit.clone()));
                None
            }
        };
        let mut resizer = Resizer::new(&edits, self.allocator);
        batches.iter().map(|&batch| self.batches[batch].cost(remedy, &mut resizer, self.allocator)).collect()
    }

    fn gain_of(&self, change: &Change, batches: &[usize]) -> u64 {
        let before = self.cost_of(batches);
        before.saturating_sub(self.costs_after(change, batches).into_iter().fold(0, u64::saturating_add))
    }

    fn gain(&self, candidate: &Candidate) -> u64 {
        self.gain_of(&candidate.change, &candidate.batches)
    }

    /// Leaves out the fields whose removal alignment or rounding would swallow.
    fn without_needless_parts(&self, mut candidate: Candidate) -> Candidate {
        let Change::Type(layout, Edit::Remove(fields)) = &candidate.change else { return candidate };
        let (layout, mut fields) = (layout.clone(), fields.clone());
        let mut best = self.gain(&candidate);
        fields.sort_by_key(|removed| Reverse(layout.fields[removed.index].size()));
        for position in (0..fields.len()).rev() {
            let mut fewer = fields.clone();
            fewer.remove(position);
            let gain =
                self.gain_of(&Change::Type(layout.clone(), Edit::Remove(fewer.clone())), &candidate.batches);
            if gain >= best {
                (best, fields) = (gain, fewer);
            }
        }
        candidate.change = Change::Type(layout, Edit::Remove(fields));
        candidate
    }

    fn make(&mut self, candidate: Candidate) -> Saving {
        let candidate = self.without_needless_parts(candidate);
        let bytes = self.gain(&candidate);
        let Candidate { change, batches } = candidate;
        let mut by_site: FxHashMap<SiteId, u64> = FxHashMap::default();
        let mut by_place: BTreeMap<usize, u64> = BTreeMap::new();
        let mut blocks = 0;
        let mut guessed = 0;
        let mut capacity = Sizes::default();
        for (&index, cost) in batches.iter().zip(self.costs_after(&change, &batches)) {
            let saved = std::mem::replace(&mut self.costs[index], cost).saturating_sub(cost);
            let batch = &mut self.batches[index];
            if let Change::Blocks(kind) = change {
                batch.remedies_made.push(kind);
            }
            if saved > 0 {
                *by_site.entry(batch.site).or_default() += saved;
                *by_place.entry(batch.place).or_default() += saved;
                blocks += batch.count;
                capacity = capacity.plus(batch.capacity().unwrap_or_default());
                guessed += if batch.is_guess { saved } else { 0 };
            }
        }
        let other_paths = match change {
            Change::Blocks(_) => by_place.len().saturating_sub(1) as u64,
            Change::Type(..) => 0,
        };
        let (kind, name, sizes, parts) = match change {
            Change::Blocks(kind) => {
                let largest = by_place.into_iter().max_by_key(|&(_, saved)| saved);
                (kind, largest.map(|(place, _)| self.path_to(place)).unwrap_or_default(), None, Vec::new())
            }
            Change::Type(layout, edit) => {
                let old = Resizer::new(&self.edits, self.allocator).resized(&layout).size;
                self.edits.push((layout.clone(), edit.clone()));
                let mut resizer = Resizer::new(&self.edits, self.allocator);
                let sizes = Sizes { old, new: resizer.resized(&layout).size };
                (edit.kind(), layout.name.to_string(), Some(sizes), resizer.parts(&layout, &edit))
            }
        };
        let stacks = largest_stacks(by_site);
        Saving {
            kind,
            name,
            other_paths,
            bytes,
            peak_falls_by: None,
            blocks,
            guess: guessed > bytes / 2,
            sizes,
            capacity: (kind == SavingKind::Spare).then_some(capacity),
            parts,
            stacks,
        }
    }

    fn path_to(&self, place: usize) -> String {
        let places = &self.places;
        let upwards = std::iter::successors(Some(place), |&place| places[place].parent);
        let mut steps: Vec<Rc<str>> = upwards.map(|place| places[place].name.clone()).collect();
        steps.reverse();
        if steps.len() > MOST_STEPS {
            steps.splice(1..=steps.len() - (MOST_STEPS - 1), ["…".into()]);
        }
        steps.join(" -> ")
    }
}

/// Makes one list of those of several processes. The largest comes first, but none before one that it may owe its gain to.
pub fn merged(lists: &[Vec<Saving>]) -> Vec<Saving> {
    let mut ranked: Vec<(u64, Saving)> = Vec::new();
    for list in lists {
        let mut rank = u64::MAX;
        for next in list {
            rank = rank.min(next.bytes);
            let is_same = |(_, known): &&mut (u64, Saving)| {
                (known.kind, &known.name, known.sizes, &known.parts)
                    == (next.kind, &next.name, next.sizes, &next.parts)
            };
            let Some((known_rank, known)) = ranked.iter_mut().find(is_same) else {
                ranked.push((rank, next.clone()));
                continue;
            };
            *known_rank += rank;
            known.bytes += next.bytes;
            known.blocks += next.blocks;
            known.other_paths = known.other_paths.max(next.other_paths);
            known.capacity = known.capacity.zip(next.capacity).map(|(own, other)| own.plus(other));
            known.guess |= next.guess;
            known.stacks.extend(&next.stacks);
        }
    }
    ranked.sort_by_key(|&(rank, _)| Reverse(rank));
    ranked.into_iter().map(|(_, saving)| saving).take(MOST_SAVINGS).collect()
}
