//! The syscalls that make, protect and remove mappings: `mmap`, `munmap`, `mprotect` and `brk`.

use std::ops::Range;
use std::rc::Rc;

use super::{
    ADDRESS_LIMIT, FileUse, HugeAdvice, HugePages, Label, Layout, Lock, MEMORY_SIZE, Mapping, Source,
};
use crate::abi::{Addr, Errno, Fd, PAGE_SIZE, Prot};
use crate::tasks::Resource;
use crate::{Event, Kernel, Sys};

/// Linux's default `vm.mmap_min_addr`.
pub(super) const LOWEST_ADDRESS: Addr = Addr(0x10000);
/// Where `MAP_32BIT` puts a mapping.
const LOW_AREA: Range<Addr> = Addr(1 << 30)..Addr(1 << 31);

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
        const LOCKED = 0x2000;
        const NORESERVE = 0x4000;
        const POPULATE = 0x8000;
        const NONBLOCK = 0x10000;
        const STACK = 0x20000;
        const HUGETLB = 0x40000;
        const SYNC = 0x80000;
        const FIXED_NOREPLACE = 0x100000;
    }
}

/// The whole pages that `length` bytes from an aligned `start` cover.
pub(super) fn page_range(start: Addr, length: u64) -> Result<Range<Addr>, Errno> {
    if start.page_offset() != 0 {
        return Err(Errno::EINVAL);
    }
    match start.0.checked_add(length) {
        Some(end) if end <= ADDRESS_LIMIT.0 => Ok(start..Addr(end).page_up()),
        _ => Err(Errno::ENOMEM),
    }
}

/// Rounds a length up to whole pages. One that no address space could hold is ENOMEM.
pub(super) fn page_length(length: u64) -> Result<u64, Errno> {
    let range = page_range(Addr::NULL, length)?;
    Ok(range.end - range.start)
}

impl Kernel {
    /// Maps a range for the guest, and reports it.
    pub(crate) fn map(&mut self, range: Range<Addr>, mapping: Mapping) -> Result<(), Errno> {
        let code = match &mapping.source {
            Some(source) if mapping.prot.contains(Prot::EXEC) => {
                source.pages.file().map(|file| (file, source.offset_of(range.start)))
            }
            _ => None,
        };
        let backing = self.memory.backing_of(&mapping);
        let replaces = !self.memory.is_free(range.clone());
        self.memory.map(range.clone(), mapping)?;
        let space = self.memory.current();
        if replaces {
            self.report(Event::Unmapped { space, range: range.clone() });
        }
        self.report(Event::Mapped { space, range, backing, code });
        Ok(())
    }

    /// Unmaps a range for the guest, and reports it.
    pub(super) fn unmap(&mut self, range: Range<Addr>) {
        self.memory.unmap(range.clone());
        self.report(Event::Unmapped { space: self.memory.current(), range });
    }

    /// Applies RLIMIT_AS, and refuses what could never be backed, as Linux's default heuristic does.
    pub(super) fn admit(&mut self, length: u64, needs_backing: bool) -> Result<(), Errno> {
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
    let length = check_mmap_arguments(k, length, flags, offset)?;
    let prot = prot & Prot::all();
    let shared = flags.contains(MapFlags::SHARED);

    let file = if flags.contains(MapFlags::ANONYMOUS) { None } else { Some(k.file(fd)?) };
    let mut may_write = true;
    if let Some(file) = &file {
        may_write = !shared || file.flags().writable();
        if !file.flags().readable() || (prot.contains(Prot::WRITE) && !may_write) {
            return Err(Errno::EACCES.into());
        }
        if shared && file.is_write_sealed(k) {
            if prot.contains(Prot::WRITE) {
                return Err(Errno::EPERM.into());
            }
            may_write = false;
        }
    }
    if flags.contains(MapFlags::LOCKED) {
        k.require_right_to_lock()?;
    }
    let is_own_memory = if shared { file.is_none() } else { prot.contains(Prot::WRITE) };
    k.admit(length, is_own_memory && !flags.contains(MapFlags::NORESERVE))?;
    let start = place(k, hint, length, flags)?;

    let usage = match (shared, may_write) {
        (false, _) => FileUse::Private,
        (true, false) => FileUse::SharedReadOnly,
        (true, true) => FileUse::SharedWritable,
    };
    // /dev/zero is a file with no pages, and maps as anonymous memory does.
    let mut pages = match file {
        Some(file) => file.pages(k, usage)?,
        None => None,
    };
    if shared && pages.is_none() {
        pages = Some(Rc::default());
    }
    let mut mapping = match pages {
        Some(pages) => Mapping::of(Source { pages, origin: start - offset, shared, may_write }, prot),
        None => Mapping::anonymous(prot),
    };
    if flags.contains(MapFlags::LOCKED) {
        mapping.lock = Lock::Resident;
    }
    if flags.contains(MapFlags::STACK) && k.config.huge_pages == HugePages::Always {
        mapping.huge_advice = HugeAdvice::Refused;
    }
    k.map_new(start..start + length, mapping)?;
    if flags.contains(MapFlags::STACK) && !shared {
        k.memory.note_stack(start..start + length);
    }
    if flags.contains(MapFlags::POPULATE) && !flags.contains(MapFlags::NONBLOCK) {
        // The mapping stands even if not all of it can be filled.
        let _ = k.memory.prefault(start..start + length);
    }
    Ok(start)
}

/// Returns the length in whole pages.
fn check_mmap_arguments(k: &mut Kernel, length: u64, flags: MapFlags, offset: u64) -> Result<u64, Errno> {
    let has_type = flags.intersects(MapFlags::SHARED | MapFlags::PRIVATE);
    if length == 0 || !offset.is_multiple_of(PAGE_SIZE) || !has_type {
        return Err(Errno::EINVAL);
    }
    // Both types together are MAP_SHARED_VALIDATE, by which a program asks whether a file is persistent memory.
    if flags.contains(MapFlags::SHARED | MapFlags::PRIVATE) && flags.contains(MapFlags::ANONYMOUS) {
        return Err(Errno::EINVAL);
    }
    if flags.contains(MapFlags::SHARED | MapFlags::PRIVATE | MapFlags::SYNC) {
        return Err(Errno::EOPNOTSUPP);
    }
    // The guest's machine has no huge pages set aside.
    if flags.contains(MapFlags::HUGETLB) {
        return Err(Errno::ENOMEM);
    }
    if flags.contains(MapFlags::GROWSDOWN) {
        k.warn("MAP_GROWSDOWN is not supported: the mapping keeps its size");
    }
    let length = page_length(length)?;
    if offset.saturating_add(length) > i64::MAX as u64 {
        return Err(Errno::EOVERFLOW);
    }
    Ok(length)
}

/// Chooses the address of a new mapping.
fn place(k: &Kernel, hint: Addr, length: u64, flags: MapFlags) -> Result<Addr, Errno> {
    if flags.intersects(MapFlags::FIXED | MapFlags::FIXED_NOREPLACE) {
        let range = page_range(hint, length)?;
        if hint < LOWEST_ADDRESS {
            return Err(Errno::EPERM);
        }
        if flags.contains(MapFlags::FIXED_NOREPLACE) && !k.memory.is_free(range) {
            return Err(Errno::EEXIST);
        }
        return Ok(hint);
    }
    let hint = hint.page_start();
    if hint >= LOWEST_ADDRESS && k.memory.is_free(hint..hint + length) {
        Ok(hint)
    } else if flags.contains(MapFlags::LOW_32BIT) {
        k.memory.space.mappings.find_room(LOW_AREA, length, PAGE_SIZE).ok_or(Errno::ENOMEM)
    } else {
        k.memory.find_room(length, PAGE_SIZE)
    }
}

pub fn munmap(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    let range = page_range(start, length).or(Err(Errno::EINVAL))?;
    if range.is_empty() {
        return Err(Errno::EINVAL.into());
    }
    k.unmap(range);
    Ok(())
}

pub fn mprotect(k: &mut Kernel, start: Addr, length: u64, prot: Prot) -> Sys<()> {
    const PROT_GROWSDOWN: u32 = 0x0100_0000;
    let mut range = page_range(start, length)?;
    if prot.bits() & !(Prot::all().bits() | PROT_GROWSDOWN) != 0 {
        return Err(Errno::EINVAL.into());
    }
    k.memory.require_mapped(range.clone())?;
    if prot.bits() & PROT_GROWSDOWN != 0 {
        match k.memory.mapping_at(start) {
            Some((stack, mapping)) if mapping.label == Label::Stack => range.start = stack.start,
            _ => return Err(Errno::EINVAL.into()),
        }
    }
    if prot.contains(Prot::WRITE)
        && k.memory.mappings_within(range.clone()).any(|(_, mapping)| !mapping.may_write())
    {
        return Err(Errno::EACCES.into());
    }
    k.memory.change_mappings(range.clone(), |mapping| mapping.prot = prot & Prot::all());
    if prot.contains(Prot::WRITE) {
        k.memory.prefault_locked(range);
    }
    Ok(())
}

/// The CPU has no protection keys, so only the key -1, which asks for none, is valid.
pub fn pkey_mprotect(k: &mut Kernel, start: Addr, length: u64, prot: Prot, key: i32) -> Sys<()> {
    if key == -1 { mprotect(k, start, length, prot) } else { Err(Errno::EINVAL.into()) }
}

/// This never fails: the guest learns of a refusal by getting the old break back.
pub fn brk(k: &mut Kernel, wanted: Addr) -> Sys<Addr> {
    let current = k.memory.layout().heap_end;
    if !(Layout::HEAP_START..ADDRESS_LIMIT).contains(&wanted) {
        return Ok(current);
    }
    let old_end = current.page_up();
    let new_end = wanted.page_up();
    if new_end < old_end {
        k.unmap(new_end..old_end);
    } else if new_end > old_end {
        let growth = Mapping::anonymous(Prot::READ_WRITE).labelled(Label::Heap);
        let has_room = k.memory.is_free(old_end..new_end) && k.admit(new_end - old_end, true).is_ok();
        if !has_room || k.map_new(old_end..new_end, growth).is_err() {
            return Ok(current);
        }
    }
    k.memory.layout().heap_end = wanted;
    Ok(wanted)
}

/// One task runs at a time, so every barrier is already in place.
pub fn membarrier(_: &mut Kernel, command: u32) -> Sys<u32> {
    const MEMBARRIER_CMD_QUERY: u32 = 0;
    /// Each command is one bit, from `GLOBAL` to `REGISTER_PRIVATE_EXPEDITED_SYNC_CORE`.
    const SUPPORTED: u32 = 0x7f;
    match command {
        MEMBARRIER_CMD_QUERY => Ok(SUPPORTED),
        _ if command.is_power_of_two() && command & SUPPORTED != 0 => Ok(0),
        _ => Err(Errno::EINVAL.into()),
    }
}
