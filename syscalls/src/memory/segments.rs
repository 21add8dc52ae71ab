//! The syscalls on System V shared memory, per shmget(2). Segments belong to the run, so no host
//! process sees them.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::{MEMORY_SIZE, Mapping, SharedPages, Source};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot, Ptr, guest_struct};
use crate::{Kernel, Sys};

const IPC_PRIVATE: i32 = 0;

// These are the flags of `shmget`.
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const SHM_HUGETLB: u32 = 0o4000;
const PERMISSION_BITS: u32 = 0o777;

struct SharedSegment {
    pages: Weak<SharedPages>,
    /// This keeps the pages until the segment is removed. After that they go with its last mapping.
    keeper: Option<Rc<SharedPages>>,
    status: SegmentStatus,
}

#[derive(Default)]
pub struct Segments {
    by_id: BTreeMap<i32, SharedSegment>,
    last_id: i32,
}

guest_struct! {
    /// Linux's `shmid_ds`.
    pub struct SegmentStatus {
        key: i32,
        /// The owner's and the creator's user and group.
        ids: [u32; 4],
        mode: u32,
        unused: [u64; 3],
        size: u64,
        times: [u64; 3],
        creator: i32,
        last_user: i32,
        attachments: u64,
        spare: [u64; 2],
    }
}

impl SharedSegment {
    fn attachments(&self) -> u64 {
        // Each mapping holds one reference.
        self.pages.strong_count() as u64 - u64::from(self.keeper.is_some())
    }
}

impl Kernel {
    /// Forgets the segments that were removed and have since been detached everywhere.
    fn forget_removed_segments(&mut self) {
        self.segments.by_id.retain(|_, segment| segment.pages.strong_count() > 0);
    }
}

pub fn shmget(k: &mut Kernel, key: i32, size: u64, flags: u32) -> Sys<u32> {
    k.forget_removed_segments();
    if key == IPC_PRIVATE {
        return create(k, key, size, flags);
    }
    let Some((&id, segment)) = k.segments.by_id.iter().find(|(_, segment)| segment.status.key == key) else {
        return if flags & IPC_CREAT == 0 { Err(Errno::ENOENT.into()) } else { create(k, key, size, flags) };
    };
    if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 {
        return Err(Errno::EEXIST.into());
    }
    if size > segment.status.size {
        return Err(Errno::EINVAL.into());
    }
    Ok(id as u32)
}

/// Makes a segment, and returns its id.
fn create(k: &mut Kernel, key: i32, size: u64, flags: u32) -> Sys<u32> {
    if size == 0 {
        return Err(Errno::EINVAL.into());
    }
    if size > MEMORY_SIZE || flags & SHM_HUGETLB != 0 {
        return Err(Errno::ENOMEM.into());
    }
    let credentials = &k.process().inherited.credentials;
    let user = credentials.user.effective;
    let group = credentials.group.effective;
    let status = SegmentStatus {
        key,
        ids: [user, group, user, group],
        mode: flags & PERMISSION_BITS,
        size,
        creator: k.task().process.0,
        ..SegmentStatus::default()
    };
    k.segments.last_id += 1;
    let id = k.segments.last_id;
    let pages = Rc::default();
    k.segments.by_id.insert(id, SharedSegment { pages: Rc::downgrade(&pages), keeper: Some(pages), status });
    Ok(id as u32)
}

pub fn shmat(k: &mut Kernel, id: i32, wanted: Addr, flags: u32) -> Sys<Addr> {
    const SHM_RDONLY: u32 = 0o10000;
    const SHM_RND: u32 = 0o20000;
    k.forget_removed_segments();
    let segment = k.segments.by_id.get(&id).ok_or(Errno::EINVAL)?;
    let length = segment.status.size.next_multiple_of(PAGE_SIZE);
    let start = if wanted.is_null() { k.memory.find_room(length, PAGE_SIZE)? } else { wanted.page_start() };
    let is_misaligned = wanted.page_offset() != 0 && flags & SHM_RND == 0;
    if is_misaligned || !k.memory.is_free(start..start + length) {
        return Err(Errno::EINVAL.into());
    }
    let may_write = flags & SHM_RDONLY == 0;
    let prot = if may_write { Prot::READ_WRITE } else { Prot::READ };
    let pages = segment.pages.upgrade().ok_or(Errno::EINVAL)?;
    let source = Source { pages, origin: start, shared: true, may_write };
    k.admit(length, false)?;
    k.map_new(start..start + length, Mapping::of(source, prot))?;
    Ok(start)
}

pub fn shmdt(k: &mut Kernel, start: Addr) -> Sys<()> {
    let source = k.memory.source_at(start).filter(|source| source.origin == start).ok_or(Errno::EINVAL)?;
    let mut segments = k.segments.by_id.values();
    let segment =
        segments.find(|segment| segment.pages.as_ptr() == Rc::as_ptr(&source.pages)).ok_or(Errno::EINVAL)?;
    let end = (start + segment.status.size).page_up();
    k.unmap(start..end);
    Ok(())
}

pub fn shmctl(k: &mut Kernel, id: i32, command: i32, out: Ptr<SegmentStatus>) -> Sys<()> {
    const IPC_RMID: i32 = 0;
    const IPC_STAT: i32 = 2;
    k.forget_removed_segments();
    let segment = k.segments.by_id.get_mut(&id).ok_or(Errno::EINVAL)?;
    match command {
        IPC_RMID => {
            segment.status.key = IPC_PRIVATE;
            if let Some(pages) = segment.keeper.take() {
                k.memory.release_pages(pages);
            }
        }
        IPC_STAT => {
            let status = SegmentStatus { attachments: segment.attachments(), ..segment.status };
            k.memory.write(out, status)?;
        }
        _ => return Err(k.unsupported(format!("shmctl command {command}"), Errno::EINVAL).into()),
    }
    Ok(())
}
