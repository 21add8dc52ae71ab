//! Gathers the blocks that every change would treat alike, and says what they cost after some changes.

use emumassif_syscalls::PAGE_SIZE;
use rustc_hash::{FxHashMap, FxHashSet};

use super::resize::Resizer;
use crate::analyses::retainers::aftermath::Aftermath;
use crate::analyses::retainers::inventory::{Inventory, Stock, is_zero};
use crate::analyses::retainers::search::Search;
use crate::analyses::retainers::waste::{Marks, Unwritten};
use crate::heap::graph::Graph;
use crate::heap::graph::values::{LayoutRef, Need, SizeClasses};
use crate::heap::{LiveBlock, MINIMUM_ALIGNMENT};
use crate::profile::SiteId;
use crate::profile::types::{SavingKind, Sizes};

const LARGEST_TINY_BLOCK: u64 = 64;

/// Prices a block as the profile counts it.
#[derive(Clone, Copy)]
pub struct Allocator {
    pub admin_bytes: u64,
}

impl Allocator {
    /// A block of a runtime's may have size classes, and then it has no header.
    pub fn cost(self, bytes: u64, classes: Option<SizeClasses>) -> u64 {
        match classes {
            _ if bytes == 0 => 0,
            Some(classes) => classes.slot_for(bytes),
            None => bytes.next_multiple_of(MINIMUM_ALIGNMENT) + self.admin_bytes,
        }
    }
}

/// What is the matter with a block, besides its type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Excess {
    None,
    /// A container could do with this many slots.
    Spare(u64),
    /// A growing container will need this many bytes of it: none, if this is its old block.
    Growing(u64),
    /// Slices cover this many bytes.
    Sliced(u64),
    /// This many bytes lie in pages that were never written.
    Unwritten(u64),
}

/// All but `count` are of one block.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Batch {
    pub count: u64,
    pub site: SiteId,
    pub place: usize,
    pub is_guess: bool,
    pub slot: Option<LayoutRef>,
    pub remedies_made: Vec<SavingKind>,
    requested: u64,
    slots: u64,
    bytes_beside_slot: u64,
    /// The bytes that do not depend on the slots.
    other_bytes: u64,
    classes: Option<SizeClasses>,
    excess: Excess,
    is_copy: bool,
    pub is_lost: bool,
}

/// Garbage is left out, since no change to it would last.
pub fn gather(search: &Search, inventory: &Inventory, marks: &Marks, aftermath: &Aftermath) -> Vec<Batch> {
    let copies = copies(search.graph, inventory, marks);
    let mut batches: Vec<Batch> = Vec::new();
    let mut indices: FxHashMap<Batch, usize> = FxHashMap::default();
    for (block, live) in search.counted_blocks().filter(|&(block, _)| !inventory.blocks[block].is_garbage) {
        let unwritten =
            if live.block.requested < PAGE_SIZE { None } else { marks.unwritten.get(&block).copied() };
        let batch = Batch::of(block, live, unwritten.unwrap_or_default(), aftermath, inventory, search);
        let is_copy = copies[block] && aftermath.later_end(live, search.graph.memory).is_none();
        let index = *indices.entry(Batch { is_copy, ..batch }).or_insert_with_key(|batch| {
            batches.push(batch.clone());
            batches.len() - 1
        });
        batches[index].count += 1;
    }
    batches
}

/// Of each set of equal blocks, the oldest that is neither garbage nor lost stays.
fn copies(graph: &Graph, inventory: &Inventory, marks: &Marks) -> Vec<bool> {
    let mut is_copy = vec![false; graph.blocks.count()];
    let mut keepers: FxHashMap<u32, usize> = FxHashMap::default();
    let mut seen = FxHashSet::default();
    for &(first, copy) in &marks.copies {
        let members =
            [copy].into_iter().chain(seen.insert(first).then_some(first)).map(|block| block as usize);
        let stays = |&block: &usize| !inventory.blocks[block].is_garbage && !inventory.blocks[block].is_lost;
        for block in members.filter(stays) {
            let keeper = keepers.entry(first).or_insert(block);
            if graph.blocks.get(block).id < graph.blocks.get(*keeper).id {
                is_copy[std::mem::replace(keeper, block)] = true;
            } else {
                is_copy[block] = block != *keeper;
            }
        }
    }
    is_copy
}

impl Batch {
    /// Its count is zero.
    fn of(
        block: usize,
        live: &LiveBlock,
        unwritten: Unwritten,
        aftermath: &Aftermath,
        inventory: &Inventory,
        search: &Search,
    ) -> Self {
        let Stock { storage, place, is_guess, is_lost, referred_end, .. } = inventory.blocks[block];
        let requested = live.block.requested;
        let storage = storage.map(|index| &inventory.storages[index as usize].0);
        let runtime = search.graph.manager_of(block).map(|(_, runtime)| runtime);
        let mut batch = Self {
            count: 0,
            site: live.block.site,
            place: place as usize,
            is_guess,
            slot: storage.map(|storage| storage.slot.clone()),
            remedies_made: Vec::new(),
            requested,
            slots: storage.map_or(0, |storage| storage.slots),
            bytes_beside_slot: storage.map_or(0, |storage| storage.bytes_beside_slot),
            other_bytes: 0,
            classes: runtime.and_then(|runtime| runtime.size_classes()),
            excess: Excess::None,
            is_copy: false,
            is_lost,
        };
        let stride = batch.stride();
        batch.other_bytes = requested.saturating_sub(batch.slots * stride);
        let needed = storage.map_or(0, |storage| match storage.need {
            Need::Slots(needed) => needed,
            Need::Referred { start } => referred_end.saturating_sub(start).div_ceil(stride),
        });
        // What the program has gone on to write was no spare capacity.
        let mut needed =
            needed.saturating_add((unwritten.then - unwritten.for_good).div_ceil(stride)).min(batch.slots);
        if needed < batch.slots
            && let Some(end) = aftermath.later_end(live, search.graph.memory)
        {
            needed = end.saturating_sub(batch.other_bytes).div_ceil(stride).clamp(needed, batch.slots);
        }
        if let (Some(classes), Some(runtime), Some(storage)) = (batch.classes, runtime, storage) {
            // The rest of a size class is the allocator's rounding.
            batch.other_bytes = if batch.slots == 0 { requested } else { runtime.header_bytes(block) };
            if classes.slot_for(batch.other_bytes + needed * storage.slot.size) == requested {
                batch.slots = needed;
            }
        }
        let is_rest_blank = || {
            let end = live.address + requested;
            needed < batch.slots
                && is_zero(live.address + referred_end.min(requested)..end, search.graph.memory)
        };
        let cover = if requested < PAGE_SIZE { None } else { inventory.covers.get(&block) };
        batch.excess = match (inventory.growing, cover) {
            (Some([old, _]), _) if block == old => Excess::Growing(0),
            (Some([_, new]), _) if block == new => Excess::Growing(requested - unwritten.for_good),
            (_, Some(&cover)) if runtime.is_none() || !is_rest_blank() => Excess::Sliced(cover),
            _ if needed < batch.slots => Excess::Spare(needed),
            _ if unwritten.for_good > 0 => Excess::Unwritten(unwritten.for_good),
            _ => Excess::None,
        };
        batch
    }

    fn stride(&self) -> u64 {
        self.slot.as_ref().map_or(1, |slot| slot.size + self.bytes_beside_slot).max(1)
    }

    /// The containers' spare capacity, in all of its blocks.
    pub fn spare_bytes(&self) -> u64 {
        self.count
            * match self.excess {
                Excess::Spare(needed) => (self.slots - needed) * self.stride(),
                Excess::Growing(needed) if needed > 0 => self.requested - needed,
                _ => 0,
            }
    }

    /// The slots that all its blocks have and need, if those differ.
    pub fn capacity(&self) -> Option<Sizes> {
        let Excess::Spare(needed) = self.excess else { return None };
        Some(Sizes { old: self.slots * self.count, new: needed * self.count })
    }

    /// The changes to its variable that would make it smaller.
    pub fn remedies(&self, search: &Search) -> Vec<SavingKind> {
        if self.is_lost {
            return vec![SavingKind::Lost];
        }
        if search.sites.is_c_librarys_own(self.site) {
            return Vec::new();
        }
        let of_excess = match self.excess {
            Excess::None => None,
            Excess::Spare(_) => Some(SavingKind::Spare),
            Excess::Growing(_) => Some(SavingKind::Growth),
            Excess::Sliced(_) => Some(SavingKind::Slices),
            // The user cannot change a library's own buffer, such as libstdc++'s pool for exceptions.
            Excess::Unwritten(_) => (!search.sites.is_librarys(self.site)).then_some(SavingKind::Unwritten),
        };
        // A runtime's allocator has no header for each block.
        let is_tiny = self.requested <= LARGEST_TINY_BLOCK && search.graph.runtimes.is_empty();
        let others = [(self.is_copy, SavingKind::Copies), (is_tiny, SavingKind::TinyBlocks)];
        let others = others.into_iter().filter_map(|(applies, kind)| applies.then_some(kind));
        of_excess.into_iter().chain(others).collect()
    }

    /// The bytes and the overhead of all its blocks, with the remedies that have been made and perhaps one more.
    pub fn cost(&self, remedy: Option<SavingKind>, resizer: &mut Resizer, allocator: Allocator) -> u64 {
        let is_made = |kind| remedy == Some(kind) || self.remedies_made.contains(&kind);
        if is_made(SavingKind::Copies) || is_made(SavingKind::Lost) {
            return 0;
        }
        let resized = self.slot.as_ref().map(|slot| resizer.resized(slot)).unwrap_or_default();
        let size_with = |slots: u64| self.other_bytes + slots * (resized.size + self.bytes_beside_slot);
        let part = |bytes: u64| {
            (u128::from(size_with(self.slots)) * u128::from(bytes) / u128::from(self.requested.max(1))) as u64
        };
        let size = match self.excess {
            Excess::Spare(0) if is_made(SavingKind::Spare) => 0,
            Excess::Spare(needed) if is_made(SavingKind::Spare) => size_with(needed),
            Excess::Growing(needed) if is_made(SavingKind::Growth) => part(needed),
            Excess::Sliced(cover) if is_made(SavingKind::Slices) => part(cover),
            Excess::Unwritten(bytes) if is_made(SavingKind::Unwritten) => part(self.requested - bytes),
            _ => size_with(self.slots),
        };
        let used_slots = match self.excess {
            Excess::Spare(needed) => needed,
            Excess::Growing(0) => 0,
            _ => self.slots,
        };
        let moved_out = resized.moved_out * (used_slots * self.count) as f64;
        let each = if is_made(SavingKind::TinyBlocks) { size } else { allocator.cost(size, self.classes) };
        (each * self.count).saturating_add(moved_out as u64)
    }
}
