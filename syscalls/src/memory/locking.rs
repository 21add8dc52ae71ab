//! Making pages resident ahead of their use: the `mlock` syscalls, and the filling that `mmap` and `madvise`
//! ask for.
//!
//! Nothing is locked on the host. As far as the guest can tell, its memory is never paged out anyway.

use std::ops::Range;

use super::calls::page_range;
use super::{ADDRESS_LIMIT, Label, Lock, MEMORY_SIZE, Mapping, Memory, PageFault};
use crate::abi::{Access, Addr, Errno, PAGE_SIZE, Prot};
use crate::tasks::Resource;
use crate::tasks::capabilities::Capability;
use crate::tasks::limits::UNLIMITED;
use crate::{Kernel, Sys};

/// Linux starts a program with this much stack below its arguments, whereas we map all that it may grow to.
const INITIAL_STACK: u64 = 128 << 10;

impl Memory {
    /// Makes the pages of part of one mapping ready for `access`, as far as the memory limit allows.
    pub(super) fn fill(&mut self, part: Range<Addr>, access: Access) -> Result<(), PageFault> {
        let (_, mapping) = self.mapping_at(part.start).ok_or(PageFault::Unmapped)?;
        let copies = access == Access::Write && !mapping.is_shared();
        let is_in_memory = mapping.source.as_ref().is_some_and(|source| source.pages.is_in_memory());
        let is_on_disk = mapping.source.is_some() && !is_in_memory;
        if !copies && !is_in_memory && (is_on_disk || part.end - part.start > MEMORY_SIZE) {
            // These pages would count for nothing, so it is enough to know that the last one exists.
            self.resolve(part.end - 1, Access::Read)?;
            return Ok(());
        }
        for page in (part.start.0..part.end.0).step_by(PAGE_SIZE as usize) {
            if self.is_over_limit() {
                return Err(PageFault::OutOfMemory);
            }
            self.resolve(Addr(page), if copies { Access::Write } else { Access::Read })?;
        }
        Ok(())
    }

    /// Fills the mapped parts of a range as `mlock` does: a private page that may be written gets its own
    /// frame, and any other is read.
    pub(super) fn prefault(&mut self, range: Range<Addr>) -> Result<(), PageFault> {
        let parts: Vec<_> = self.mappings_within(range).map(|(part, mapping)| (part, mapping.prot)).collect();
        for (part, prot) in parts {
            if prot.is_empty() {
                return Err(PageFault::Forbidden);
            }
            self.fill(part, if prot.contains(Prot::WRITE) { Access::Write } else { Access::Read })?;
        }
        Ok(())
    }

    /// The mapped parts of a range, less the room for the main stack to grow, which Linux would not have mapped.
    fn lockable_parts(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, Lock)> {
        let stack_bottom = (self.space.layout.stack_pointer - INITIAL_STACK).page_start();
        self.mappings_within(range).filter_map(move |(mut part, mapping)| {
            if mapping.label == Label::Stack {
                part.start = part.start.max(stack_bottom);
            }
            if part.is_empty() { None } else { Some((part, mapping.lock)) }
        })
    }

    /// Fills the parts of a range that are locked. Pages that cannot be filled are left, as on Linux.
    pub(super) fn prefault_locked(&mut self, range: Range<Addr>) {
        let locked: Vec<_> = self.lockable_parts(range).filter(|&(_, lock)| lock == Lock::Resident).collect();
        for (part, _) in locked {
            let _ = self.prefault(part);
        }
    }

    fn lockable_bytes(&self) -> u64 {
        self.lockable_parts(Addr::NULL..ADDRESS_LIMIT).map(|(part, _)| part.end - part.start).sum()
    }

    fn locked_bytes_within(&self, range: Range<Addr>) -> u64 {
        let locked = self.lockable_parts(range).filter(|&(_, lock)| lock != Lock::None);
        locked.map(|(part, _)| part.end - part.start).sum()
    }

    pub(crate) fn locked_bytes(&self) -> u64 {
        self.locked_bytes_within(Addr::NULL..ADDRESS_LIMIT)
    }

    pub(super) fn unlock_all(&mut self) {
        self.space.future_lock = Lock::None;
        if self.mappings().any(|(_, mapping)| mapping.is_locked()) {
            self.change_mappings(Addr::NULL..ADDRESS_LIMIT, |mapping| mapping.lock = Lock::None);
        }
    }
}

impl Kernel {
    /// RLIMIT_MEMLOCK, which does not bind a privileged process.
    fn lock_limit(&self) -> u64 {
        if self.is_capable(Capability::IPC_LOCK) { UNLIMITED } else { self.limit(Resource::LOCKED_MEMORY) }
    }

    pub(super) fn require_right_to_lock(&self) -> Result<(), Errno> {
        if self.lock_limit() == 0 { Err(Errno::EPERM) } else { Ok(()) }
    }

    pub(super) fn may_lock_more(&self, bytes: u64) -> bool {
        let limit = self.lock_limit();
        limit == UNLIMITED || self.memory.locked_bytes() + bytes <= limit
    }

    /// Makes a mapping that the guest has asked for, which `mlockall` may have locked in advance.
    pub(super) fn map_new(&mut self, range: Range<Addr>, mut mapping: Mapping) -> Result<(), Errno> {
        if self.memory.space.future_lock != Lock::None {
            mapping.lock = self.memory.space.future_lock;
        }
        if !mapping.is_locked() {
            return self.map(range, mapping);
        }
        if !self.may_lock_more(range.end - range.start) {
            return Err(Errno::EAGAIN);
        }
        self.map(range.clone(), mapping)?;
        self.memory.prefault_locked(range);
        Ok(())
    }
}

/// The whole pages that hold any of `length` bytes from `start`.
fn pages_holding(start: Addr, length: u64) -> Result<Range<Addr>, Errno> {
    let length =
        length.wrapping_add(start.page_offset() as u64).wrapping_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1);
    if start.page_start().0.checked_add(length).is_none() {
        return Err(Errno::EINVAL);
    }
    if length == 0 {
        return Ok(Addr::NULL..Addr::NULL);
    }
    page_range(start.page_start(), length)
}

/// Sets the lock of a range up to its first hole, which is ENOMEM.
fn set_lock(k: &mut Kernel, range: Range<Addr>, lock: Lock) -> Result<(), Errno> {
    let mut end = range.start;
    for (part, _) in k.memory.mappings_within(range.clone()) {
        if part.start != end {
            break;
        }
        end = part.end;
    }
    if end > range.start {
        k.memory.change_mappings(range.start..end, |mapping| mapping.lock = lock);
    }
    if end == range.end { Ok(()) } else { Err(Errno::ENOMEM) }
}

pub fn mlock(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    mlock2(k, start, length, 0)
}

pub fn mlock2(k: &mut Kernel, start: Addr, length: u64, flags: u32) -> Sys<()> {
    const MLOCK_ONFAULT: u32 = 1;
    let lock = match flags {
        0 => Lock::Resident,
        MLOCK_ONFAULT => Lock::OnFault,
        _ => return Err(Errno::EINVAL.into()),
    };
    k.require_right_to_lock()?;
    let range = pages_holding(start, length)?;
    if !k.may_lock_more((range.end - range.start) - k.memory.locked_bytes_within(range.clone())) {
        return Err(Errno::ENOMEM.into());
    }
    set_lock(k, range.clone(), lock)?;
    if lock == Lock::Resident && !range.is_empty() {
        k.memory.prefault(range).or(Err(Errno::ENOMEM))?;
    }
    Ok(())
}

pub fn munlock(k: &mut Kernel, start: Addr, length: u64) -> Sys<()> {
    Ok(set_lock(k, pages_holding(start, length)?, Lock::None)?)
}

pub fn mlockall(k: &mut Kernel, flags: u32) -> Sys<()> {
    const MCL_CURRENT: u32 = 1;
    const MCL_FUTURE: u32 = 2;
    const MCL_ONFAULT: u32 = 4;
    if flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0 || flags & (MCL_CURRENT | MCL_FUTURE) == 0 {
        return Err(Errno::EINVAL.into());
    }
    k.require_right_to_lock()?;
    let lock = if flags & MCL_ONFAULT == 0 { Lock::Resident } else { Lock::OnFault };
    if flags & MCL_CURRENT != 0 {
        if k.memory.lockable_bytes() > k.lock_limit() {
            return Err(Errno::ENOMEM.into());
        }
        k.memory.change_mappings(Addr::NULL..ADDRESS_LIMIT, |mapping| mapping.lock = lock);
        k.memory.prefault_locked(Addr::NULL..ADDRESS_LIMIT);
    }
    k.memory.space.future_lock = if flags & MCL_FUTURE == 0 { Lock::None } else { lock };
    Ok(())
}

pub fn munlockall(k: &mut Kernel) -> Sys<()> {
    k.memory.unlock_all();
    Ok(())
}
