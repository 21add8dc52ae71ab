//! The syscall `mremap`, which shrinks, grows or moves a mapping.

use std::ops::Range;

use super::Mapping;
use super::calls::{LOWEST_ADDRESS, page_length, page_range};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot};
use crate::{Kernel, Sys};

const MREMAP_MAYMOVE: u32 = 1;
const MREMAP_FIXED: u32 = 2;

pub fn mremap(
    k: &mut Kernel,
    start: Addr,
    old_length: u64,
    new_length: u64,
    flags: u32,
    target: Addr,
) -> Sys<Addr> {
    if flags & !(MREMAP_MAYMOVE | MREMAP_FIXED) != 0 || old_length == 0 {
        return Err(k.unsupported("mremap that keeps the old mapping", Errno::EINVAL).into());
    }
    let may_move = flags & MREMAP_MAYMOVE != 0;
    let is_fixed = flags & MREMAP_FIXED != 0;
    if new_length == 0 || (is_fixed && !may_move) {
        return Err(Errno::EINVAL.into());
    }
    let old = page_range(start, old_length)?;
    let old_length = old.end - old.start;
    let new_length = page_length(new_length)?;
    let mapping = match k.memory.mapping_at(start) {
        Some((whole, mapping)) if start + old_length.min(new_length) <= whole.end => mapping.clone(),
        _ => return Err(Errno::EFAULT.into()),
    };
    let needs_backing = mapping.prot.contains(Prot::WRITE) && !mapping.is_shared();
    k.admit(new_length.saturating_sub(old_length), needs_backing)?;

    if is_fixed {
        let new = page_range(target, new_length)?;
        let overlaps = new.start < old.end && old.start < new.end;
        if target < LOWEST_ADDRESS || overlaps {
            return Err(Errno::EINVAL.into());
        }
        relocate(k, old, new, mapping)?;
        return Ok(target);
    }
    let new_end = start + new_length;
    if new_length <= old_length {
        k.unmap(new_end..old.end);
        Ok(start)
    } else if k.memory.is_free(old.end..new_end) {
        k.map(old.end..new_end, mapping)?;
        Ok(start)
    } else if may_move {
        let target = k.memory.find_room(new_length, PAGE_SIZE)?;
        relocate(k, old, target..target + new_length, mapping)?;
        Ok(target)
    } else {
        Err(Errno::ENOMEM.into())
    }
}

/// Moves a mapping, with as much of its contents as fits.
fn relocate(k: &mut Kernel, old: Range<Addr>, new: Range<Addr>, mut mapping: Mapping) -> Result<(), Errno> {
    if let Some(source) = &mut mapping.source {
        source.origin = source.origin + (new.start - old.start);
    }
    let kept_length = (old.end - old.start).min(new.end - new.start);
    let first_event = k.events.len();
    k.map(new.clone(), mapping)?;
    k.memory.move_frames(old.start..old.start + kept_length, new.start);
    k.unmap(old);
    // The old and the new pages never exist together, so the release is reported first.
    k.events[first_event..].rotate_right(1);
    Ok(())
}
