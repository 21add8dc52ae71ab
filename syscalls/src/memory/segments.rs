//! The syscalls on System V shared memory, per shmget(2). Segments belong to the run, so no host
//! process sees them. Their keys, ids and permissions are `ipc::registry`'s.

use std::rc::{Rc, Weak};

use super::calls::LOWEST_ADDRESS;
use super::{MEMORY_SIZE, Mapping, SharedPages, Source};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot, Ptr, guest_struct};
use crate::ipc::registry::{
    IPC_INFO, IPC_PRIVATE, IPC_RMID, IPC_SET, IPC_STAT, IpcCaller, IpcPermissions, Registry, Right,
};
use crate::{Kernel, Sys};

/// Linux's default limit on the number of segments.
const SHMMNI: usize = 4096;

// These are the commands that only `shmctl` has.
const SHM_LOCK: i32 = 11;
const SHM_UNLOCK: i32 = 12;
const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;

// These bits of a segment's mode say that it has been removed, or locked.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

pub struct SharedSegment {
    pages: Weak<SharedPages>,
    /// This keeps the pages until the segment is removed. After that they go with its last mapping.
    keeper: Option<Rc<SharedPages>>,
    size: u64,
    creator: i32,
    /// The process that last called `shmat` or `shmdt` on it, and the dates of those calls.
    last_user: i32,
    attached: u64,
    detached: u64,
}

pub type Segments = Registry<SharedSegment>;

guest_struct! {
    /// Linux's `shmid_ds`.
    struct SegmentStatus {
        permissions: IpcPermissions,
        size: u64,
        attached: u64,
        detached: u64,
        changed: u64,
        creator: i32,
        last_user: i32,
        attachments: u64,
        unused: [u64; 2],
    }

    /// Linux's `shminfo`, with its own names.
    struct SegmentLimits {
        shmmax: u64,
        shmmin: u64,
        shmmni: u64,
        shmseg: u64,
        shmall: u64,
        unused: [u64; 4],
    }

    /// Linux's `shm_info`.
    struct SegmentTotals {
        segments: u64,
        pages: u64,
        resident_pages: u64,
        swapping: [u64; 3],
    }
}

impl SharedSegment {
    fn new(caller: &IpcCaller, size: u64) -> Self {
        let pages = Rc::default();
        Self {
            pages: Rc::downgrade(&pages),
            keeper: Some(pages),
            size,
            creator: caller.pid.0,
            last_user: 0,
            attached: 0,
            detached: 0,
        }
    }

    fn attachments(&self) -> u64 {
        // Each mapping holds one reference.
        self.pages.strong_count() as u64 - u64::from(self.keeper.is_some())
    }
}

impl Kernel {
    /// Forgets the segments that were removed and have since been detached everywhere.
    fn forget_removed_segments(&mut self) {
        self.segments.by_id.retain(|_, entry| entry.object.pages.strong_count() > 0);
    }
}

pub fn shmget(k: &mut Kernel, key: i32, size: u64, flags: u32) -> Sys<u32> {
    const SHM_HUGETLB: u32 = 0o4000;
    k.forget_removed_segments();
    let caller = IpcCaller::of(k);
    let count = k.segments.by_id.len();
    let create = || {
        if !(1..=MEMORY_SIZE).contains(&size) {
            Err(Errno::EINVAL)
        } else if flags & SHM_HUGETLB != 0 {
            Err(Errno::ENOMEM)
        } else if count >= SHMMNI {
            Err(Errno::ENOSPC)
        } else {
            Ok(SharedSegment::new(&caller, size))
        }
    };
    Ok(k.segments.find_or_create(&caller, key, flags, |segment| size <= segment.size, create)?)
}

pub fn shmat(k: &mut Kernel, id: i32, wanted: Addr, flags: u32) -> Sys<Addr> {
    const SHM_RDONLY: u32 = 0o10000;
    const SHM_EXEC: u32 = 0o100000;
    k.forget_removed_segments();
    let caller = IpcCaller::of(k);
    let entry = k.segments.get(&caller, id, Right::Read)?;
    let may_write = flags & SHM_RDONLY == 0;
    let mut prot = Prot::READ;
    if may_write {
        entry.permissions.check(&caller, Right::Write)?;
        prot |= Prot::WRITE;
    }
    if flags & SHM_EXEC != 0 {
        entry.permissions.check(&caller, Right::Execute)?;
        prot |= Prot::EXEC;
    }
    let pages = entry.object.pages.upgrade().ok_or(Errno::EINVAL)?;
    let length = entry.object.size.next_multiple_of(PAGE_SIZE);

    let start = place(k, wanted, length, flags)?;
    k.admit(length, false)?;
    let source = Source { pages, origin: start, shared: true, may_write };
    k.map_new(start..start + length, Mapping::of(source, prot))?;
    let segment = &mut k.segments.get(&caller, id, Right::Nothing)?.object;
    segment.attached = caller.date;
    segment.last_user = caller.pid.0;
    Ok(start)
}

/// Where `shmat` puts `length` bytes.
fn place(k: &mut Kernel, wanted: Addr, length: u64, flags: u32) -> Result<Addr, Errno> {
    const SHM_RND: u32 = 0o20000;
    const SHM_REMAP: u32 = 0o40000;
    let may_replace = flags & SHM_REMAP != 0;
    if wanted.is_null() && !may_replace {
        return k.memory.find_room(length, PAGE_SIZE);
    }
    let start = wanted.page_start();
    let is_misaligned = start != wanted && flags & SHM_RND == 0;
    let range = start..start + length;
    let fits = start >= LOWEST_ADDRESS && (may_replace || k.memory.is_free(range));
    if is_misaligned || !fits { Err(Errno::EINVAL) } else { Ok(start) }
}

pub fn shmdt(k: &mut Kernel, start: Addr) -> Sys<()> {
    let caller = IpcCaller::of(k);
    let source = k.memory.source_at(start).filter(|source| source.origin == start).ok_or(Errno::EINVAL)?;
    let mut segments = k.segments.by_id.values_mut().map(|entry| &mut entry.object);
    let segment =
        segments.find(|segment| segment.pages.as_ptr() == Rc::as_ptr(&source.pages)).ok_or(Errno::EINVAL)?;
    segment.detached = caller.date;
    segment.last_user = caller.pid.0;
    let end = (start + segment.size).page_up();
    k.unmap(start..end);
    Ok(())
}

pub fn shmctl(k: &mut Kernel, id: i32, command: i32, argument: Addr) -> Sys<u32> {
    if id < 0 {
        return Err(Errno::EINVAL.into());
    }
    k.forget_removed_segments();
    let caller = IpcCaller::of(k);
    match command {
        IPC_INFO => return Ok(report_limits(k, argument.into())?),
        SHM_INFO => return Ok(report_totals(k, argument.into())?),
        SHM_STAT | SHM_STAT_ANY => {
            let right = if command == SHM_STAT { Right::Read } else { Right::Nothing };
            describe(k, &caller, id, right, argument.into())?;
            return Ok(id as u32);
        }
        IPC_STAT => describe(k, &caller, id, Right::Read, argument.into())?,
        IPC_SET => {
            let new: SegmentStatus = k.memory.read(argument.into())?;
            k.segments.get(&caller, id, Right::Control)?.set_permissions(&caller, new.permissions)?;
        }
        IPC_RMID => {
            let entry = k.segments.get(&caller, id, Right::Control)?;
            entry.permissions.key = IPC_PRIVATE;
            entry.permissions.mode |= SHM_DEST;
            if let Some(pages) = entry.object.keeper.take() {
                k.memory.release_pages(pages);
            }
        }
        // Locking only keeps pages from swap, and the machine has none.
        SHM_LOCK => k.segments.get(&caller, id, Right::Control)?.permissions.mode |= SHM_LOCKED,
        SHM_UNLOCK => k.segments.get(&caller, id, Right::Control)?.permissions.mode &= !SHM_LOCKED,
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(0)
}

fn describe(
    k: &mut Kernel,
    caller: &IpcCaller,
    id: i32,
    right: Right,
    out: Ptr<SegmentStatus>,
) -> Result<(), Errno> {
    let entry = k.segments.get(caller, id, right)?;
    let segment = &entry.object;
    let status = SegmentStatus {
        permissions: entry.permissions,
        size: segment.size,
        attached: segment.attached,
        detached: segment.detached,
        changed: entry.changed,
        creator: segment.creator,
        last_user: segment.last_user,
        attachments: segment.attachments(),
        unused: [0; 2],
    };
    k.memory.write(out, status)
}

fn report_limits(k: &mut Kernel, out: Ptr<SegmentLimits>) -> Result<u32, Errno> {
    let limits = SegmentLimits {
        shmmax: MEMORY_SIZE,
        shmmin: 1,
        shmmni: SHMMNI as u64,
        shmseg: SHMMNI as u64,
        shmall: MEMORY_SIZE / PAGE_SIZE,
        unused: [0; 4],
    };
    k.memory.write(out, limits)?;
    Ok(k.segments.highest_id())
}

fn report_totals(k: &mut Kernel, out: Ptr<SegmentTotals>) -> Result<u32, Errno> {
    let mut totals = SegmentTotals::default();
    for segment in k.segments.objects() {
        totals.segments += 1;
        totals.pages += segment.size.div_ceil(PAGE_SIZE);
        totals.resident_pages += segment.pages.upgrade().map_or(0, |pages| pages.frame_count());
    }
    k.memory.write(out, totals)?;
    Ok(k.segments.highest_id())
}
