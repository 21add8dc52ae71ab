//! Says what each block holds, as the search takes it, and adds the heap up by type. `savings` starts from this.

mod census;
mod native;
pub mod page;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

pub use census::{Census, is_zero};
pub use native::NativeLayouts;
use rustc_hash::FxHashMap;

use super::search::{Search, SiteNames, largest_stacks};
use crate::heap::graph::Graph;
use crate::heap::graph::values::{LayoutRef, Run, Storage};
use crate::heap::{BlockId, LiveBlock};
use crate::profile::SiteId;
use crate::profile::types::HeapType;

pub const GARBAGE: &str = "(garbage)";

/// A row of the retainers, as the variable or the field that a saving names.
pub struct Place {
    pub name: Rc<str>,
    pub type_name: Option<Rc<str>>,
    /// The struct that it is a field of, as far as that is known.
    pub within: Option<Rc<str>>,
    /// An index among the places. A root has none.
    pub parent: Option<usize>,
}

/// What is known of one block.
#[derive(Clone, Copy, Default)]
pub struct Stock {
    /// An index into [`Inventory::storages`].
    pub storage: Option<u32>,
    /// An index into [`Inventory::places`].
    pub place: u32,
    pub is_guess: bool,
    pub is_garbage: bool,
    pub is_lost: bool,
    /// The offset at which the furthest of a runtime's references to it ends.
    pub referred_end: u64,
}

#[derive(Default)]
pub struct Inventory {
    /// They are in the order of the graph's blocks.
    pub blocks: Vec<Stock>,
    /// Each has the index of its values' census.
    pub storages: Vec<(Storage, usize)>,
    pub censuses: Vec<Census>,
    pub places: Vec<Place>,
    /// For each block that only small slices keep, the bytes that they cover.
    pub covers: FxHashMap<usize, u64>,
    /// The old and the new block of a container that is growing.
    pub growing: Option<[usize; 2]>,
    storage_indices: FxHashMap<Storage, u32>,
    census_indices: FxHashMap<LayoutRef, usize>,
}

/// One holder's blocks of no known type.
#[derive(Default)]
struct Untyped {
    bytes_by_site: FxHashMap<SiteId, u64>,
    blocks_by_size: FxHashMap<u64, u64>,
}

impl Inventory {
    pub fn new(graph: &Graph) -> Self {
        let mut blocks = vec![Stock::default(); graph.blocks.count()];
        for &block in graph.garbage().iter().flat_map(|garbage| &garbage.blocks) {
            blocks[block].is_garbage = true;
        }
        Self { blocks, ..Self::default() }
    }

    /// `runs` are the block's live values.
    pub fn note(&mut self, block: usize, storage: Storage, runs: &[Run], graph: &Graph) {
        let index = *self.storage_indices.entry(storage).or_insert_with_key(|storage| {
            let census = *self.census_indices.entry(storage.value.clone()).or_insert_with(|| {
                self.censuses.push(Census::new(storage.value.clone()));
                self.censuses.len() - 1
            });
            self.storages.push((storage.clone(), census));
            self.storages.len() as u32 - 1
        });
        self.blocks[block].storage = Some(index);
        let census = &mut self.censuses[self.storages[index as usize].1];
        census.bytes += graph.blocks.get(block).block.requested;
        for &run in runs {
            census.add(run, graph.memory);
        }
    }

    /// A reference without a length may use all of its block.
    #[inline]
    pub fn note_reference(&mut self, block: usize, offset: u64, length: Option<u64>) {
        let end = &mut self.blocks[block].referred_end;
        *end = length.map_or(u64::MAX, |length| offset.saturating_add(length)).max(*end);
    }

    /// The program had a pointer to such a block, even if the scan could not see it.
    pub fn note_freed_later(&mut self, freed: &[BlockId], graph: &Graph) {
        let lost = (0..self.blocks.len()).filter(|&block| self.blocks[block].is_lost);
        let lost = FxHashMap::from_iter(lost.map(|block| (graph.blocks.get(block).id, block)));
        for &block in freed.iter().filter_map(|id| lost.get(id)) {
            self.blocks[block].is_lost = false;
        }
    }

    /// They add up to the counted blocks.
    pub fn types(&self, search: &Search) -> Vec<HeapType> {
        let mut typed = vec![FxHashMap::<SiteId, u64>::default(); self.censuses.len()];
        let others = search.counted_blocks().filter_map(|(index, live)| {
            let Stock { storage, is_garbage, .. } = self.blocks[index];
            let Some(storage) = storage else { return Some((live, is_garbage)) };
            let (_, census) = self.storages[storage as usize];
            *typed[census].entry(live.block.site).or_default() += live.block.requested;
            None
        });
        let others = untyped(others, search.sites);
        let known =
            self.censuses.iter().zip(typed).map(|(census, sites)| census.to_type(largest_stacks(sites)));
        known.chain(others).collect()
    }
}

/// Groups blocks of no known type by their holders. Each comes with whether it is garbage.
pub fn untyped<'a>(blocks: impl Iterator<Item = (&'a LiveBlock, bool)>, sites: &SiteNames) -> Vec<HeapType> {
    let mut counts: FxHashMap<(SiteId, u64, bool), u64> = FxHashMap::default();
    for (live, is_garbage) in blocks.filter(|(live, _)| !live.is_ignored()) {
        *counts.entry((live.block.site, live.block.requested, is_garbage)).or_default() += 1;
    }
    let mut by_holder: BTreeMap<Rc<str>, Untyped> = BTreeMap::new();
    for ((site, size, is_garbage), count) in counts {
        let name = if is_garbage { GARBAGE.into() } else { sites.label(site) };
        let untyped = by_holder.entry(name).or_default();
        *untyped.bytes_by_site.entry(site).or_default() += size * count;
        *untyped.blocks_by_size.entry(size).or_default() += count;
    }
    by_holder.into_iter().map(|(name, untyped)| untyped.into_type(&name)).collect()
}

impl Untyped {
    fn into_type(self, name: &str) -> HeapType {
        let usual = self.blocks_by_size.iter().max_by_key(|&(&size, &count)| (count, size));
        HeapType {
            name: name.to_owned(),
            unknown: true,
            size: usual.map_or(0, |(&size, _)| size),
            count: self.blocks_by_size.values().sum(),
            bytes: self.bytes_by_site.values().sum(),
            stacks: largest_stacks(self.bytes_by_site),
            ..HeapType::default()
        }
    }
}

/// Makes one of the types that several processes, or several sources of layouts, have in common. The largest comes first.
pub fn merged(types: &[HeapType]) -> Vec<HeapType> {
    let mut by_layout: BTreeMap<_, HeapType> = BTreeMap::new();
    for next in types {
        let fields = Vec::from_iter(next.fields.iter().map(|field| (&field.name, field.offset)));
        let key = (&next.name, (!next.unknown).then_some(next.size), fields);
        let Some(sum) = by_layout.get_mut(&key) else {
            by_layout.insert(key, next.clone());
            continue;
        };
        if next.count > sum.count {
            sum.size = next.size;
        }
        for (field, other) in sum.fields.iter_mut().zip(&next.fields) {
            field.always_zero = match (sum.count, next.count) {
                (0, _) => other.always_zero,
                (_, 0) => field.always_zero,
                _ => field.always_zero && other.always_zero,
            };
        }
        sum.count += next.count;
        sum.bytes += next.bytes;
        sum.padding_bytes += next.padding_bytes;
        sum.stacks.extend(&next.stacks);
    }
    let mut types = Vec::from_iter(by_layout.into_values().filter(|merged| merged.bytes > 0));
    types.sort_by_key(|merged| Reverse(merged.bytes));
    types
}
