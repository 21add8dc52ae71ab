//! One address space, and the changes that `mmap` and its relatives make to it.

use std::ops::Range;

use super::copies::KeptInstant;
use super::frozen::FrozenPages;
use super::mappings::Mappings;
use super::page_table::{PageEntry, PageTable};
use super::residency::Residency;
use super::{
    Lock, MEMORY_SIZE, Mapping, MappingKind, Memory, NewMapping, OnFork, PageChange, Source, SpaceId,
};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot};

/// The end of user space, and the top of the main stack.
pub const ADDRESS_LIMIT: Addr = Addr((1 << 47) - PAGE_SIZE);
/// Where mappings go when the guest leaves the choice to us: upwards from Valgrind's first address, so
/// that objects lie in its order.
const MAPPING_AREA: Range<Addr> = Addr(0x400_0000)..Layout::HEAP_START;
/// A space may have sixteen times Linux's default number of mappings, which some allocators exceed.
const MAPPING_LIMIT: usize = 1 << 20;

/// Landmarks that `execve` sets, for `brk` and /proc.
#[derive(Clone, Default)]
pub struct Layout {
    pub heap_end: Addr,
    pub arguments: Range<Addr>,
    pub environment: Range<Addr>,
    pub auxv: Vec<u8>,
    pub stack_pointer: Addr,
}

impl Layout {
    /// The heap starts far from both the mappings and the stack, so that `brk` always has room.
    pub const HEAP_START: Addr = Addr(0x7000_0000_0000);
}

#[derive(Clone)]
pub(super) struct AddressSpace {
    pub id: SpaceId,
    pub mappings: Mappings,
    pub table: PageTable,
    pub frozen: FrozenPages,
    pub kept: Option<KeptInstant>,
    pub layout: Layout,
    pub residency: Residency,
    /// What `mlockall` has asked of the mappings still to be made.
    pub future_lock: Lock,
    /// Some mapping has had `MADV_HUGEPAGE`. Without one, a page fault need not look.
    pub wants_huge_pages: bool,
}

impl AddressSpace {
    pub fn new(id: SpaceId) -> Self {
        Self {
            id,
            mappings: Mappings::new(),
            table: PageTable::default(),
            frozen: FrozenPages::default(),
            kept: None,
            layout: Layout::default(),
            residency: Residency::default(),
            future_lock: Lock::None,
            wants_huge_pages: false,
        }
    }
}

impl Memory {
    /// Maps fresh readable and writable memory wherever there is room, within the process's RLIMIT_AS.
    pub fn map_anonymous(&mut self, length: u64) -> Result<Addr, Errno> {
        if length > MEMORY_SIZE {
            return Err(Errno::ENOMEM);
        }
        let length = length.next_multiple_of(PAGE_SIZE);
        if self.mapped_bytes() + length > self.address_space_limit {
            return Err(Errno::ENOMEM);
        }
        let start = self.find_room(length, PAGE_SIZE)?;
        let lock = self.space.future_lock;
        self.map(start..start + length, Mapping { lock, ..Mapping::anonymous(Prot::READ_WRITE) })?;
        if lock == Lock::Resident {
            self.prefault_locked(start..start + length);
        }
        Ok(start)
    }

    pub(crate) fn find_room(&self, length: u64, alignment: u64) -> Result<Addr, Errno> {
        self.space.mappings.find_room(MAPPING_AREA, length, alignment).ok_or(Errno::ENOMEM)
    }

    /// Maps whole pages, in place of whatever was there.
    pub(crate) fn map(&mut self, range: Range<Addr>, mapping: Mapping) -> Result<(), Errno> {
        if range.is_empty() || range.end > ADDRESS_LIMIT || self.space.mappings.count() >= MAPPING_LIMIT {
            return Err(Errno::ENOMEM);
        }
        let new = NewMapping {
            start: range.start,
            end: range.end,
            kind: MappingKind::of(&mapping),
            replaces: !self.is_free(range.clone()),
        };
        self.unmap(range.clone());
        self.frames.changes.record(self.space.id, PageChange::Mapped(new));
        self.space.mappings.insert(range, mapping);
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<Addr>) {
        self.discard(range.clone());
        for (_, mapping) in self.space.mappings.remove(range) {
            if let Some(source) = mapping.source {
                self.release_pages(source.pages);
            }
        }
    }

    /// Drops the frames of a range, so that it reads as zeros or as its file again.
    pub fn discard(&mut self, range: Range<Addr>) {
        self.discard_where(range, |_| true);
    }

    pub(super) fn discard_where(&mut self, range: Range<Addr>, is_chosen: impl Fn(PageEntry) -> bool) {
        let owns_window = self.owns_window();
        self.space.table.update(range, |page, entry| {
            if !is_chosen(entry) {
                return Some(entry);
            }
            if entry.is_resident() {
                self.space.residency.remove_page(entry.sharing);
                self.frames.changes.record(self.space.id, PageChange::Released(page));
            }
            if owns_window {
                self.frames.storage.release_page(page);
            }
            self.frames.forget_page(page, entry.frame);
            self.frames.release(entry.frame);
            None
        });
        self.frames.trim();
    }

    /// Applies `change` to the mapped parts of `range`.
    pub(crate) fn change_mappings(&mut self, range: Range<Addr>, change: impl Fn(&mut Mapping)) {
        for (part, mut mapping) in self.space.mappings.remove(range) {
            change(&mut mapping);
            self.space.table.update(part.clone(), |page, entry| {
                if entry.prot() != mapping.prot {
                    self.frames.forget_page(page, entry.frame);
                    // The CPU translates code with more care if it can rewrite itself.
                    if mapping.prot.contains(Prot::WRITE | Prot::EXEC) {
                        self.frames.before_change(entry.frame);
                    }
                }
                Some(PageEntry::new(entry.frame, mapping.prot, entry.sharing))
            });
            self.space.mappings.insert(part, mapping);
        }
    }

    /// Moves the frames of `from` to the same offsets from `to`, where there are none.
    pub(crate) fn move_frames(&mut self, from: Range<Addr>, to: Addr) {
        let mut moved = Vec::new();
        self.space.table.update(from.clone(), |page, entry| {
            self.frames.forget_page(page, entry.frame);
            let new_page = to + (page - from.start);
            self.frames.changes.record(self.space.id, PageChange::Moved { from: page, to: new_page });
            moved.push((new_page, entry));
            None
        });
        for (page, entry) in moved {
            self.space.table.set(page, entry);
        }
    }

    /// Makes a copy-on-write copy of the current space.
    pub(crate) fn fork(&mut self) -> SpaceId {
        let id = self.create_space();
        for entry in self.space.table.entries() {
            self.frames.retain(entry.frame);
        }
        // The parent may no longer write to its frames, nor run from writable ones without copying them.
        self.frames.stale.forget_space(self.space.id);
        self.frames.stale.code_has_moved = true;
        self.other_spaces.insert(id, AddressSpace { id, ..self.space.clone() });
        self.within(id, Self::drop_uninherited);
        id
    }

    /// Takes from a fresh copy of a space what Linux does not give to a child.
    fn drop_uninherited(&mut self) {
        let mut omitted = Vec::new();
        let mut emptied = Vec::new();
        for (range, mapping) in self.mappings() {
            if mapping.on_fork == OnFork::Omit {
                omitted.push(range);
            } else if mapping.on_fork == OnFork::Wipe || mapping.is_shared_memory() {
                // Shared memory keeps its contents, but counts for the child only as it touches it.
                emptied.push(range);
            }
        }
        for range in omitted {
            self.frames
                .changes
                .record(self.space.id, PageChange::Omitted { start: range.start, end: range.end });
            self.unmap(range);
        }
        for range in emptied {
            self.discard(range);
        }
        self.unlock_all();
        self.space.residency.start_own_peak();
        self.space.mappings.peak_bytes = self.mapped_bytes();
    }

    /// The whole mapping that holds `address`.
    pub fn extent_of(&self, address: Addr) -> Option<Range<Addr>> {
        self.mapping_at(address).map(|(range, _)| range)
    }

    pub(crate) fn mapping_at(&self, address: Addr) -> Option<(Range<Addr>, &Mapping)> {
        self.space.mappings.get(address)
    }

    /// Where the page at `address` comes from, unless it is private anonymous memory or unmapped.
    pub(crate) fn source_at(&self, address: Addr) -> Option<&Source> {
        let (_, mapping) = self.mapping_at(address)?;
        mapping.source.as_ref()
    }

    pub(crate) fn mappings(&self) -> impl Iterator<Item = (Range<Addr>, &Mapping)> {
        self.mappings_within(Addr::NULL..ADDRESS_LIMIT)
    }

    /// The parts of mappings that lie in `range`.
    pub(crate) fn mappings_within(
        &self,
        range: Range<Addr>,
    ) -> impl Iterator<Item = (Range<Addr>, &Mapping)> {
        self.space.mappings.within(range)
    }

    /// Fails with ENOMEM if `range` has a hole.
    pub(super) fn require_mapped(&self, range: Range<Addr>) -> Result<(), Errno> {
        let length = range.end - range.start;
        let mapped: u64 = self.mappings_within(range).map(|(part, _)| part.end - part.start).sum();
        if mapped == length { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    pub(crate) fn is_free(&self, range: Range<Addr>) -> bool {
        self.space.mappings.is_free(range)
    }

    pub(crate) fn mapped_bytes(&self) -> u64 {
        self.space.mappings.total_bytes()
    }

    /// The highest that [`Self::mapped_bytes`] has been.
    pub(crate) fn peak_mapped_bytes(&self) -> u64 {
        self.space.mappings.peak_bytes
    }

    pub(crate) fn layout(&mut self) -> &mut Layout {
        &mut self.space.layout
    }
}
