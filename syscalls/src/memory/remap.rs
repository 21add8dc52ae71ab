//! The syscall `mremap`, which shrinks, grows or moves a mapping.

use std::ops::Range;

use super::calls::{LOWEST_ADDRESS, page_length, page_range};
use super::{Lock, Mapping};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot};
use crate::{Kernel, Sys};

const MREMAP_MAYMOVE: u32 = 1;
const MREMAP_FIXED: u32 = 2;
const MREMAP_DONTUNMAP: u32 = 4;

pub fn mremap(
    k: &mut Kernel,
    start: Addr,
    old_length: u64,
    new_length: u64,
    flags: u32,
    target: Addr,
) -> Sys<Addr> {
    let may_move = flags & MREMAP_MAYMOVE != 0;
    let is_fixed = flags & MREMAP_FIXED != 0;
    let keeps_old = flags & MREMAP_DONTUNMAP != 0;
    let has_unknown_flags = flags & !(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) != 0;
    if has_unknown_flags || new_length == 0 || ((is_fixed || keeps_old) && !may_move) {
        return Err(Errno::EINVAL.into());
    }
    if keeps_old && old_length != new_length {
        return Err(Errno::EINVAL.into());
    }
    let old = page_range(start, old_length)?;
    let old_length = old.end - old.start;
    let new_length = page_length(new_length)?;
    let mapping = match k.memory.mapping_at(start) {
        Some((whole, mapping)) if start + old_length.min(new_length) <= whole.end => mapping.clone(),
        _ => return Err(Errno::EFAULT.into()),
    };
    // An old length of 0 asks for a second mapping of the same pages.
    if old.is_empty() && !mapping.is_shared() {
        return Err(Errno::EINVAL.into());
    }
    let growth = new_length.saturating_sub(old_length);
    admit_growth(k, &mapping, start + old_length, if keeps_old { new_length } else { growth })?;

    let new_end = start + new_length;
    if !is_fixed && !keeps_old {
        if new_length <= old_length {
            k.unmap(new_end..old.end);
            return Ok(start);
        }
        if k.memory.is_free(old.end..new_end) {
            k.map(old.end..new_end, mapping)?;
            k.memory.prefault_locked(old.end..new_end);
            return Ok(start);
        }
        if !may_move {
            return Err(Errno::ENOMEM.into());
        }
    }
    let target = if is_fixed { target } else { k.memory.find_room(new_length, PAGE_SIZE)? };
    let new = page_range(target, new_length)?;
    if target < LOWEST_ADDRESS || (new.start < old.end && old.start < new.end) {
        return Err(Errno::EINVAL.into());
    }
    if keeps_old {
        map_elsewhere(k, old.clone(), new.clone(), mapping)?;
        k.memory.change_mappings(old, |mapping| mapping.lock = Lock::None);
    } else {
        relocate(k, old, new.clone(), mapping)?;
    }
    k.memory.prefault_locked(new.end - growth..new.end);
    Ok(target)
}

/// Checks that a mapping which ends at `end` may take `growth` more bytes.
fn admit_growth(k: &mut Kernel, mapping: &Mapping, end: Addr, growth: u64) -> Result<(), Errno> {
    if growth == 0 {
        return Ok(());
    }
    if let Some(source) = &mapping.source
        && source.offset_of(end).saturating_add(growth) > i64::MAX as u64
    {
        return Err(Errno::EINVAL);
    }
    if mapping.is_locked() && !k.may_lock_more(growth) {
        return Err(Errno::EAGAIN);
    }
    k.admit(growth, mapping.prot.contains(Prot::WRITE) && !mapping.is_shared())
}

/// Maps `new` as `old` is mapped, and moves over as much of its contents as fits.
fn map_elsewhere(
    k: &mut Kernel,
    old: Range<Addr>,
    new: Range<Addr>,
    mut mapping: Mapping,
) -> Result<(), Errno> {
    if let Some(source) = &mut mapping.source {
        source.origin = source.origin + (new.start - old.start);
    }
    let kept_length = (old.end - old.start).min(new.end - new.start);
    k.map(new.clone(), mapping)?;
    k.memory.move_frames(old.start..old.start + kept_length, new.start);
    Ok(())
}

/// Moves a mapping. The old and the new range never count together, in the profile or in the peak size.
fn relocate(k: &mut Kernel, old: Range<Addr>, new: Range<Addr>, mapping: Mapping) -> Result<(), Errno> {
    let first_event = k.events.len();
    let peak = k.memory.peak_mapped_bytes();
    map_elsewhere(k, old.clone(), new, mapping)?;
    k.unmap(old);
    k.events[first_event..].rotate_right(1);
    k.memory.space.mappings.peak_bytes = peak.max(k.memory.mapped_bytes());
    Ok(())
}
