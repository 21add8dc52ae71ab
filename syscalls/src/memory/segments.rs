//! System V shared memory, per shmget(2). Segments belong to the run, so no host process sees them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{MEMORY_SIZE, Mapping, SharedPages, Source};
use crate::abi::{Addr, Errno, PAGE_SIZE, Prot, Ptr, guest_struct};
use crate::{Kernel, Sys};

const PRIVATE_KEY: i32 = 0;

struct Segment {
    pages: Rc<SharedPages>,
    description: Description,
    /// It goes once the last mapping of it has.
    is_removed: bool,
}

#[derive(Default)]
pub struct Segments {
    by_id: BTreeMap<i32, Segment>,
    made: i32,
}

guest_struct! {
    /// `shmid_ds`.
    pub struct Description {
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

impl Kernel {
    /// The segments, less those that were removed and have since been detached everywhere.
    fn segments(&mut self) -> &mut BTreeMap<i32, Segment> {
        let is_gone =
            |_: &i32, segment: &mut Segment| segment.is_removed && Rc::strong_count(&segment.pages) == 1;
        for (_, segment) in self.segments.by_id.extract_if(.., is_gone) {
            self.memory.release_pages(segment.pages);
        }
        &mut self.segments.by_id
    }
}

pub fn shmget(k: &mut Kernel, key: i32, size: u64, flags: u32) -> Sys<u32> {
    const CREATE: u32 = 0o1000;
    const EXCLUSIVE: u32 = 0o2000;
    const HUGE_PAGES: u32 = 0o4000;
    let existing =
        k.segments().iter().find(|(_, segment)| key != PRIVATE_KEY && segment.description.key == key);
    let refusal = match existing {
        Some(_) if flags & (CREATE | EXCLUSIVE) == CREATE | EXCLUSIVE => Errno::EEXIST,
        Some((_, segment)) if size > segment.description.size => Errno::EINVAL,
        Some((&id, _)) => return Ok(id as u32),
        None if key != PRIVATE_KEY && flags & CREATE == 0 => Errno::ENOENT,
        None if size == 0 => Errno::EINVAL,
        None if size > MEMORY_SIZE || flags & HUGE_PAGES != 0 => Errno::ENOMEM,
        None => {
            let credentials = &k.process().inherited.credentials;
            let (user, group, creator) =
                (credentials.user.effective, credentials.group.effective, k.task().process.0);
            let description = Description {
                key,
                ids: [user, group, user, group],
                mode: flags & 0o777,
                size,
                creator,
                ..Description::default()
            };
            k.segments.made += 1;
            k.segments
                .by_id
                .insert(k.segments.made, Segment { pages: Rc::default(), description, is_removed: false });
            return Ok(k.segments.made as u32);
        }
    };
    Err(refusal.into())
}

pub fn shmat(k: &mut Kernel, id: i32, wanted: Addr, flags: u32) -> Sys<Addr> {
    const READ_ONLY: u32 = 0o10000;
    const ROUND: u32 = 0o20000;
    let segment = k.segments().get(&id).ok_or(Errno::EINVAL)?;
    let (pages, length) = (segment.pages.clone(), segment.description.size.next_multiple_of(PAGE_SIZE));
    let start = if wanted.is_null() { k.memory.find_room(length, PAGE_SIZE)? } else { wanted.page_start() };
    if (wanted.page_offset() != 0 && flags & ROUND == 0) || !k.memory.is_free(start..start + length) {
        return Err(Errno::EINVAL.into());
    }
    let may_write = flags & READ_ONLY == 0;
    let prot = if may_write { Prot::READ_WRITE } else { Prot::READ };
    k.map(
        start..start + length,
        Mapping::of(Source { pages, origin: start, shared: true, may_write }, prot),
    )?;
    Ok(start)
}

pub fn shmdt(k: &mut Kernel, start: Addr) -> Sys<()> {
    let source = k
        .memory
        .mapping_at(start)
        .and_then(|(_, mapping)| mapping.source.as_ref())
        .filter(|source| source.origin == start);
    let segment = source.and_then(|source| {
        k.segments.by_id.values().find(|segment| Rc::ptr_eq(&segment.pages, &source.pages))
    });
    k.unmap(start..(start + segment.ok_or(Errno::EINVAL)?.description.size).page_up());
    k.segments();
    Ok(())
}

pub fn shmctl(k: &mut Kernel, id: i32, command: i32, out: Ptr<Description>) -> Sys<()> {
    const REMOVE: i32 = 0;
    const STAT: i32 = 2;
    let segment = k.segments().get_mut(&id).ok_or(Errno::EINVAL)?;
    match command {
        REMOVE => (segment.is_removed, segment.description.key) = (true, PRIVATE_KEY),
        STAT => {
            let description = Description {
                attachments: Rc::strong_count(&segment.pages) as u64 - 1,
                ..segment.description
            };
            k.memory.write(out, description)?;
        }
        _ => return Err(k.unsupported(format!("shmctl command {command}"), Errno::EINVAL).into()),
    }
    k.segments();
    Ok(())
}
