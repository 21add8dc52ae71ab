//! The syscalls on the pages of mappings that already exist: `madvise`, `msync` and `mincore`.

use std::ops::Range;

use super::calls::page_range;
use super::{HugeAdvice, Mapping, Memory, OnFork, PageFault};
use crate::abi::{Access, Addr, Errno, PAGE_SIZE, Prot};
use crate::{Kernel, Sys};

const MADV_NORMAL: i32 = 0;
const MADV_RANDOM: i32 = 1;
const MADV_SEQUENTIAL: i32 = 2;
const MADV_WILLNEED: i32 = 3;
const MADV_DONTNEED: i32 = 4;
const MADV_FREE: i32 = 8;
const MADV_REMOVE: i32 = 9;
const MADV_DONTFORK: i32 = 10;
const MADV_DOFORK: i32 = 11;
const MADV_MERGEABLE: i32 = 12;
const MADV_UNMERGEABLE: i32 = 13;
const MADV_HUGEPAGE: i32 = 14;
const MADV_NOHUGEPAGE: i32 = 15;
const MADV_DONTDUMP: i32 = 16;
const MADV_DODUMP: i32 = 17;
const MADV_WIPEONFORK: i32 = 18;
const MADV_KEEPONFORK: i32 = 19;
const MADV_COLD: i32 = 20;
const MADV_PAGEOUT: i32 = 21;
const MADV_POPULATE_READ: i32 = 22;
const MADV_POPULATE_WRITE: i32 = 23;
const MADV_DONTNEED_LOCKED: i32 = 24;
const MADV_COLLAPSE: i32 = 25;
const MADV_HWPOISON: i32 = 100;
const MADV_SOFT_OFFLINE: i32 = 101;

/// Advice on access order, merging, joining pages, core dumps and paging, which changes no contents.
const HINTS: &[i32] = &[
    MADV_NORMAL,
    MADV_RANDOM,
    MADV_SEQUENTIAL,
    MADV_WILLNEED,
    MADV_MERGEABLE,
    MADV_UNMERGEABLE,
    MADV_DONTDUMP,
    MADV_DODUMP,
    MADV_COLD,
    MADV_PAGEOUT,
    MADV_COLLAPSE,
];

/// Advice that changes a mapping or its pages.
const REQUESTS: &[i32] = &[
    MADV_DONTNEED,
    MADV_DONTNEED_LOCKED,
    MADV_FREE,
    MADV_REMOVE,
    MADV_DONTFORK,
    MADV_DOFORK,
    MADV_WIPEONFORK,
    MADV_KEEPONFORK,
    MADV_HUGEPAGE,
    MADV_NOHUGEPAGE,
    MADV_POPULATE_READ,
    MADV_POPULATE_WRITE,
];

pub fn madvise(k: &mut Kernel, start: Addr, length: u64, advice: i32) -> Sys<()> {
    match advice {
        MADV_HWPOISON => return Err(k.unsupported("MADV_HWPOISON", Errno::EINVAL).into()),
        MADV_SOFT_OFFLINE => return Err(k.unsupported("MADV_SOFT_OFFLINE", Errno::EINVAL).into()),
        _ if HINTS.contains(&advice) || REQUESTS.contains(&advice) => {}
        _ => return Err(Errno::EINVAL.into()),
    }
    if start.0.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE_SIZE)).is_none() {
        return Err(Errno::EINVAL.into());
    }
    let range = page_range(start, length)?;
    if range.is_empty() {
        return Ok(());
    }
    // Linux applies the advice to the mapped parts of the range before it reports a hole.
    for (part, mapping) in parts_of(&k.memory, range.clone()) {
        advise(&mut k.memory, part, &mapping, advice)?;
    }
    Ok(k.memory.require_mapped(range)?)
}

fn parts_of(memory: &Memory, range: Range<Addr>) -> Vec<(Range<Addr>, Mapping)> {
    memory.mappings_within(range).map(|(part, mapping)| (part, mapping.clone())).collect()
}

/// Applies advice to part of one mapping.
fn advise(memory: &mut Memory, part: Range<Addr>, mapping: &Mapping, advice: i32) -> Result<(), Errno> {
    let takes_pages_away =
        matches!(advice, MADV_DONTNEED | MADV_FREE | MADV_REMOVE | MADV_COLD | MADV_PAGEOUT);
    let is_for_private_memory = matches!(advice, MADV_FREE | MADV_WIPEONFORK);
    if (takes_pages_away && mapping.is_locked()) || (is_for_private_memory && mapping.source.is_some()) {
        return Err(Errno::EINVAL);
    }
    match advice {
        MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE => memory.discard(part),
        MADV_DONTFORK => memory.change_mappings(part, |mapping| mapping.on_fork = OnFork::Omit),
        MADV_WIPEONFORK => memory.change_mappings(part, |mapping| mapping.on_fork = OnFork::Wipe),
        MADV_DOFORK | MADV_KEEPONFORK => {
            memory.change_mappings(part, |mapping| mapping.on_fork = OnFork::Copy)
        }
        MADV_HUGEPAGE => memory.advise_huge_pages(part, HugeAdvice::Wanted),
        MADV_NOHUGEPAGE => memory.advise_huge_pages(part, HugeAdvice::Refused),
        MADV_POPULATE_READ => populate(memory, part, mapping.prot.contains(Prot::READ), Access::Read)?,
        MADV_POPULATE_WRITE => populate(memory, part, mapping.prot.contains(Prot::WRITE), Access::Write)?,
        MADV_REMOVE => {
            let source = mapping.source.as_ref().ok_or(Errno::EINVAL)?;
            if !source.shared || !source.may_write {
                return Err(Errno::EACCES);
            }
            memory.punch_hole(&source.pages, source.page_of(part.start)..source.page_of(part.end))?;
        }
        _ => {}
    }
    Ok(())
}

fn populate(memory: &mut Memory, part: Range<Addr>, is_allowed: bool, access: Access) -> Result<(), Errno> {
    if !is_allowed {
        return Err(Errno::EINVAL);
    }
    match memory.fill(part, access) {
        Ok(()) => Ok(()),
        Err(PageFault::BeyondFile) => Err(Errno::EFAULT),
        Err(_) => Err(Errno::ENOMEM),
    }
}

pub fn msync(k: &mut Kernel, start: Addr, length: u64, flags: u32) -> Sys<()> {
    const MS_ASYNC: u32 = 1;
    const MS_INVALIDATE: u32 = 2;
    const MS_SYNC: u32 = 4;
    let range = page_range(start, length)?;
    let has_unknown_flags = flags & !(MS_ASYNC | MS_INVALIDATE | MS_SYNC) != 0;
    if has_unknown_flags || (flags & MS_ASYNC != 0 && flags & MS_SYNC != 0) {
        return Err(Errno::EINVAL.into());
    }
    k.memory.require_mapped(range.clone())?;
    for (_, mapping) in parts_of(&k.memory, range) {
        if flags & MS_INVALIDATE != 0 && mapping.is_locked() {
            return Err(Errno::EBUSY.into());
        }
        if let Some(source) = &mapping.source
            && flags & MS_SYNC != 0
            && source.shared
            && source.may_write
        {
            source.pages.sync()?;
        }
    }
    Ok(())
}

pub fn mincore(k: &mut Kernel, start: Addr, length: u64, out: Addr) -> Sys<()> {
    let range = page_range(start, length)?;
    k.memory.require_mapped(range.clone())?;
    for index in 0..(range.end - range.start) / PAGE_SIZE {
        let is_present = is_in_core(&k.memory, start + index * PAGE_SIZE);
        k.memory.write((out + index).into(), u8::from(is_present))?;
    }
    Ok(())
}

/// Whether a page could be used without reading a disk or taking more memory.
fn is_in_core(memory: &Memory, page: Addr) -> bool {
    match memory.source_at(page) {
        None => memory.space.table.get(page).is_some(),
        Some(source) if source.pages.is_in_memory() => {
            let number = source.page_of(page);
            source.pages.has_frames(number..number + 1) || memory.space.table.get(page).is_some()
        }
        // The guest's disk is all in its page cache, so that the answer is the same on every run.
        Some(_) => true,
    }
}
