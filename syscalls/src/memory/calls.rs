//! `mmap` and its relatives.

use std::ops::Range;
use std::rc::Rc;

use super::{ADDRESS_LIMIT, Label, Layout, MEMORY_SIZE, Mapping, OnFork, Source};
use crate::abi::{Addr, Errno, Fd, PAGE_SIZE, Prot};
use crate::tasks::Resource;
use crate::{Event, Kernel, Sys};

/// Linux's default `vm.mmap_min_addr`.
const LOWEST_ADDRESS: Addr = Addr(0x10000);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct MapFlags: u32 {
        const SHARED = 0x1;
        const PRIVATE = 0x2;
        const FIXED = 0x10;
        const ANONYMOUS = 0x20;
        const LOW_32BIT = 0x40;
        const GROWSDOWN = 0x100;
        const DENYWRITE = 0x800;
        const NORESERVE = 0x4000;
        const POPULATE = 0x8000;
        const STACK = 0x20000;
        const HUGETLB = 0x40000;
        const FIXED_NOREPLACE = 0x100000;
    }
}

/// The whole pages that `length` bytes from an aligned `start` cover.
fn pages(start: Addr, length: u64) -> Result<Range<Addr>, Errno> {
    if start.page_offset() != 0 {
        return Err(Errno::EINVAL);
    }
    let end = start.0.checked_add(length).filter(|&end| end <= ADDRESS_LIMIT.0).ok_or(Errno::ENOMEM)?;
    Ok(start..Addr(end).page_up())
}

impl Kernel {
    /// Maps a range for the guest, and reports it.
    pub(crate) fn map(&mut self, range: Range<Addr>, mapping: Mapping) -> Result<(), Errno> {
        let source = mapping.source.as_ref().filter(|_| mapping.prot.contains(Prot::EXEC));
        let code = source.and_then(|source| Some((source.pages.file()?, range.start - source.origin)));
        let replaces = !self.memory.is_free(range.clone());
        self.memory.map(range.clone(), mapping)?;
        let space = self.memory.current();
        if replaces {
            self.report(Event::Unmapped { space, range: range.clone() });
        }
        self.report(Event::Mapped { space, range, code });
        Ok(())
    }

    pub(super) fn unmap(&mut self, range: Range<Addr>) {
        self.memory.unmap(range.clone());
        self.report(Event::Unmapped { space: self.memory.current(), range });
    }

    /// Applies RLIMIT_AS, and refuses what could never be backed, as Linux's default heuristic does.
    fn admit(&mut self, length: u64, needs_backing: bool) -> Result<(), Errno> {
        if needs_backing && length > MEMORY_SIZE {
            self.warn(format!(
                "refused to map more than the guest's {} GiB of memory at once",
                MEMORY_SIZE >> 30
            ));
            return Err(Errno::ENOMEM);
        }
        let limit = self.limit(Resource::ADDRESS_SPACE);
        if self.memory.mapped_bytes().saturating_add(length) > limit { Err(Errno::ENOMEM) } else { Ok(()) }
    }

    fn require_mapped(&self, range: &Range<Addr>) -> Result<(), Errno> {
        let parts = self.memory.space.mappings.within(range.clone());
        let mapped: u64 = parts.map(|(part, _)| part.end - part.start).sum();
        if mapped == range.end - range.start { Ok(()) } else { Err(Errno::ENOMEM) }
    }
}

pub fn mmap(
    k: &mut Kernel,
    hint: Addr,
    length: u64,
    prot: Prot,
    flags: MapFlags,
    fd: Fd,
    offset: u64,
) -> Sys<Addr> {
    let shared = flags.contains(MapFlags::SHARED);
    if length == 0 || !offset.is_multiple_of(PAGE_SIZE) || !(shared || flags.contains(MapFlags::PRIVATE)) {
        return Err(Errno::EINVAL.into());
    }
    // As on a machine with no huge pages set aside.
    if flags.contains(MapFlags::HUGETLB) {
        return Err(Errno::ENOMEM.into());
    }
    if flags.contains(MapFlags::GROWSDOWN) {
        k.warn("MAP_GROWSDOWN is not supported: the mapping keeps its size");
    }
    let (prot, length) = (prot & Prot::all(), pages(Addr::NULL, length)?.end.0);
    if offset.checked_add(length).is_none_or(|end| end > i64::MAX as u64) {
        return Err(Errno::EOVERFLOW.into());
    }
    let file = if flags.contains(MapFlags::ANONYMOUS) { None } else { Some(k.file(fd)?) };
    let may_write = !shared || file.as_ref().is_none_or(|file| file.flags().writable());
    if file.as_ref().is_some_and(|file| !file.flags().readable())
        || (prot.contains(Prot::WRITE) && !may_write)
    {
        return Err(Errno::EACCES.into());
    }
    let needs_backing = prot.contains(Prot::WRITE) && !shared && !flags.contains(MapFlags::NORESERVE);
    k.admit(length, needs_backing)?;
    let start = place(k, hint, length, flags)?;

    let file_pages = file.map(|file| file.pages(k, shared && may_write)).transpose()?.flatten();
    let mapping = match file_pages.or_else(|| shared.then(Rc::default)) {
        Some(pages) => Mapping::of(Source { pages, origin: start - offset, shared, may_write }, prot),
        None => Mapping::anonymous(prot),
    };
    k.map(start..start + length, mapping)?;
    Ok(start)
}

fn place(k: &Kernel, hint: Addr, length: u64, flags: MapFlags) -> Result<Addr, Errno> {
    if flags.intersects(MapFlags::FIXED | MapFlags::FIXED_NOREPLACE) {
        let range = pages(hint, length)?;
        return match () {
            () if hint < LOWEST_ADDRESS => Err(Errno::EPERM),
            () if flags.contains(MapFlags::FIXED_NOREPLACE) && !k.memory.is_free(range) => Err(Errno::EEXIST),
            () => Ok(hint),
        };
    }
    let hint = hint.page_start();
    if hint >= LOWEST_ADDRESS && k.memory.is_free(hint..hint + length) {
        Ok(hint)
    } else if flags.contains(MapFlags::LOW_32BIT) {
        k.memory
            .space
            .mappings
            .find_room(Addr(1 << 30)..Addr(1 << 31), length, PAGE_SIZE)
            .ok_or(Errno::ENOMEM)
    } else {
        k.memory.find_room(length, PAGE_SIZE)
    }
}

pub fn munmap(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    let range = pages(start, length).ok().filter(|range| !range.is_empty()).ok_or(Errno::EINVAL)?;
    k.unmap(range);
    Ok(())
}

pub fn mprotect(k: &mut Kernel, start: Addr, length: u64, prot: Prot) -> Sys<()> {
    const GROWS_DOWN: u32 = 0x0100_0000;
    let mut range = pages(start, length)?;
    if prot.bits() & !(Prot::all().bits() | GROWS_DOWN) != 0 {
        return Err(Errno::EINVAL.into());
    }
    k.require_mapped(&range)?;
    if prot.bits() & GROWS_DOWN != 0 {
        let stack = k.memory.mapping_at(start).filter(|(_, mapping)| mapping.label == Label::Stack);
        range.start = stack.ok_or(Errno::EINVAL)?.0.start;
    }
    let read_only = |mapping: &Mapping| mapping.source.as_ref().is_some_and(|source| !source.may_write);
    if prot.contains(Prot::WRITE)
        && k.memory.space.mappings.within(range.clone()).any(|part| read_only(part.1))
    {
        return Err(Errno::EACCES.into());
    }
    k.memory.change_mappings(range, |mapping| mapping.prot = prot & Prot::all());
    Ok(())
}

/// Never fails: the guest learns of a refusal by getting the old break back.
pub fn brk(k: &mut Kernel, wanted: Addr) -> Sys<Addr> {
    let current = k.memory.layout().heap_end;
    if !(Layout::HEAP_START..ADDRESS_LIMIT).contains(&wanted) {
        return Ok(current);
    }
    let (old_end, new_end) = (current.page_up(), wanted.page_up());
    if new_end < old_end {
        k.unmap(new_end..old_end);
    } else if new_end > old_end {
        if !k.memory.is_free(old_end..new_end) || k.admit(new_end - old_end, true).is_err() {
            return Ok(current);
        }
        k.map(old_end..new_end, Mapping::anonymous(Prot::READ_WRITE).labelled(Label::Heap))?;
    }
    k.memory.layout().heap_end = wanted;
    Ok(wanted)
}

pub fn mremap(
    k: &mut Kernel,
    start: Addr,
    old_length: u64,
    new_length: u64,
    flags: u32,
    target: Addr,
) -> Sys<Addr> {
    const MAY_MOVE: u32 = 1;
    const FIXED: u32 = 2;
    if flags > 3 || old_length == 0 {
        return Err(k.unsupported("mremap that keeps the old mapping", Errno::EINVAL).into());
    }
    if new_length == 0 || flags == FIXED {
        return Err(Errno::EINVAL.into());
    }
    let old = pages(start, old_length)?;
    let (old_length, new_length) = (old.end - old.start, pages(Addr::NULL, new_length)?.end.0);
    let kept = start..start + old_length.min(new_length);
    let found = k.memory.mapping_at(start).filter(|(whole, _)| kept.end <= whole.end);
    let mut mapping = found.ok_or(Errno::EFAULT)?.1.clone();
    let needs_backing = mapping.prot.contains(Prot::WRITE) && !mapping.is_shared();
    k.admit(new_length.saturating_sub(old_length), needs_backing)?;

    let target = if flags & FIXED != 0 {
        let range = pages(target, new_length)?;
        if target < LOWEST_ADDRESS || (range.start < old.end && old.start < range.end) {
            return Err(Errno::EINVAL.into());
        }
        target
    } else if new_length <= old_length {
        k.unmap(kept.end..old.end);
        return Ok(start);
    } else if k.memory.is_free(old.end..start + new_length) {
        k.map(old.end..start + new_length, mapping)?;
        return Ok(start);
    } else if flags & MAY_MOVE != 0 {
        k.memory.find_room(new_length, PAGE_SIZE)?
    } else {
        return Err(Errno::ENOMEM.into());
    };
    if let Some(source) = &mut mapping.source {
        source.origin = source.origin + (target - start);
    }
    let first_event = k.events.len();
    k.map(target..target + new_length, mapping)?;
    k.memory.move_frames(kept, target);
    k.unmap(old);
    // The old and the new pages never exist together, so the release is reported first.
    k.events[first_event..].rotate_right(1);
    Ok(target)
}

pub fn madvise(k: &mut Kernel, start: Addr, length: u64, advice: i32) -> Sys<()> {
    const DONTNEED: i32 = 4;
    const FREE: i32 = 8;
    const DONTFORK: i32 = 10;
    const DOFORK: i32 = 11;
    const WIPEONFORK: i32 = 18;
    const KEEPONFORK: i32 = 19;
    let range = pages(start, length)?;
    let mapped = k.require_mapped(&range);
    match advice {
        DONTNEED | FREE => k.memory.discard(range),
        DONTFORK => k.memory.change_mappings(range, |mapping| mapping.on_fork = OnFork::Omit),
        WIPEONFORK => k.memory.change_mappings(range, |mapping| mapping.on_fork = OnFork::Wipe),
        DOFORK | KEEPONFORK => k.memory.change_mappings(range, |mapping| mapping.on_fork = OnFork::Copy),
        // Hints on access order, merging, huge pages, core dumps and paging, which change no contents.
        0..=3 | 12..=17 | 20..=23 | 25 => {}
        9 | 24 | 100..=103 => {
            return Err(k.unsupported(format!("madvise advice {advice}"), Errno::EINVAL).into());
        }
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(mapped?)
}

pub fn msync(k: &mut Kernel, start: Addr, length: u64, flags: u32) -> Sys<()> {
    const ASYNC_AND_SYNC: u32 = 5;
    let range = pages(start, length)?;
    if flags > 7 || flags & ASYNC_AND_SYNC == ASYNC_AND_SYNC {
        return Err(Errno::EINVAL.into());
    }
    k.require_mapped(&range)?;
    let sources = k.memory.space.mappings.within(range).filter_map(|(_, mapping)| mapping.source.clone());
    for source in sources.collect::<Vec<_>>() {
        k.memory.write_back(&source.pages);
    }
    Ok(())
}

pub fn mincore(k: &mut Kernel, start: Addr, length: u64, out: Addr) -> Sys<()> {
    let range = pages(start, length)?;
    k.require_mapped(&range)?;
    for index in 0..(range.end - range.start) / PAGE_SIZE {
        let present = k.memory.space.table.get(start + index * PAGE_SIZE).is_some();
        k.memory.write((out + index).into(), u8::from(present))?;
    }
    Ok(())
}

/// The guest's memory is never paged out as far as it can tell, so only the range is checked.
pub fn mlock(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    let range = pages(start.page_start(), length.saturating_add(start.page_offset() as u64))?;
    Ok(k.require_mapped(&range)?)
}

/// One task runs at a time, so every barrier is already in place.
pub fn membarrier(_: &mut Kernel, command: u32) -> Sys<u32> {
    const SUPPORTED: u32 = 0x7f;
    match command {
        0 => Ok(SUPPORTED),
        _ if command.is_power_of_two() && command & SUPPORTED != 0 => Ok(0),
        _ => Err(Errno::EINVAL.into()),
    }
}
