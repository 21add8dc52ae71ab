//! The syscalls on the pages of mappings that already exist: `madvise`, `msync`, `mincore` and `mlock`.

use super::OnFork;
use super::calls::page_range;
use crate::abi::{Addr, Errno, PAGE_SIZE};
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
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;

/// Advice on access order, merging, huge pages, core dumps and paging, which changes no contents.
const HINTS: &[i32] = &[
    MADV_NORMAL,
    MADV_RANDOM,
    MADV_SEQUENTIAL,
    MADV_WILLNEED,
    MADV_MERGEABLE,
    MADV_UNMERGEABLE,
    MADV_HUGEPAGE,
    MADV_NOHUGEPAGE,
    MADV_DONTDUMP,
    MADV_DODUMP,
    MADV_COLD,
    MADV_PAGEOUT,
    MADV_POPULATE_READ,
    MADV_POPULATE_WRITE,
    MADV_COLLAPSE,
];

pub fn madvise(k: &mut Kernel, start: Addr, length: u64, advice: i32) -> Sys<()> {
    let range = page_range(start, length)?;
    let mut set_on_fork =
        |on_fork| k.memory.change_mappings(range.clone(), |mapping| mapping.on_fork = on_fork);
    match advice {
        MADV_DONTFORK => set_on_fork(OnFork::Omit),
        MADV_WIPEONFORK => set_on_fork(OnFork::Wipe),
        MADV_DOFORK | MADV_KEEPONFORK => set_on_fork(OnFork::Copy),
        MADV_DONTNEED | MADV_FREE => k.memory.discard(range.clone()),
        MADV_REMOVE | MADV_DONTNEED_LOCKED | MADV_HWPOISON | MADV_SOFT_OFFLINE | MADV_GUARD_INSTALL
        | MADV_GUARD_REMOVE => {
            return Err(k.unsupported(format!("madvise advice {advice}"), Errno::EINVAL).into());
        }
        _ if HINTS.contains(&advice) => {}
        _ => return Err(Errno::EINVAL.into()),
    }
    // Linux applies the advice to the mapped parts of the range before it reports a hole.
    Ok(k.memory.require_mapped(range)?)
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
    let sources: Vec<_> =
        k.memory.mappings_within(range).filter_map(|(_, mapping)| mapping.source.clone()).collect();
    for source in sources {
        k.memory.write_back(&source.pages);
    }
    Ok(())
}

pub fn mincore(k: &mut Kernel, start: Addr, length: u64, out: Addr) -> Sys<()> {
    let range = page_range(start, length)?;
    k.memory.require_mapped(range.clone())?;
    for index in 0..(range.end - range.start) / PAGE_SIZE {
        let present = k.memory.space.table.get(start + index * PAGE_SIZE).is_some();
        k.memory.write((out + index).into(), u8::from(present))?;
    }
    Ok(())
}

/// The guest's memory is never paged out as far as it can tell, so only the range is checked.
pub fn mlock(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    let range = page_range(start.page_start(), length.saturating_add(start.page_offset() as u64))?;
    Ok(k.memory.require_mapped(range)?)
}
