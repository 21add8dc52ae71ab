//! The syscalls that copy between the memories of two processes, per process_vm_readv(2).

use super::{Memory, SpaceId};
use crate::abi::{Addr, Errno, IoVec, PAGE_SIZE, Pid, Ptr};
use crate::tasks::capabilities::Capability;
use crate::{Kernel, Sys};

const IOV_MAX: usize = 1024;
/// Linux's `MAX_RW_COUNT`, the most that one call moves.
const MOST_BYTES: u64 = 0x7fff_f000;

/// What is left of a list of buffers in one address space.
struct BufferList {
    space: SpaceId,
    /// The next buffer is the last one, and none is empty.
    remaining: Vec<IoVec>,
}

impl BufferList {
    fn read(memory: &mut Memory, space: SpaceId, list: Ptr<IoVec>, count: usize) -> Result<Self, Errno> {
        if count > IOV_MAX {
            return Err(Errno::EINVAL);
        }
        let mut remaining = memory.read_array(list, count)?;
        if remaining.iter().any(|buffer| buffer.length > i64::MAX as u64) {
            return Err(Errno::EINVAL);
        }
        remaining.retain(|buffer| buffer.length > 0);
        remaining.reverse();
        Ok(Self { space, remaining })
    }

    /// The next address, and how many bytes follow it in its buffer and its page.
    fn next_piece(&self) -> Option<(Addr, u64)> {
        let buffer = self.remaining.last()?;
        Some((buffer.base, buffer.length.min(PAGE_SIZE - buffer.base.page_offset() as u64)))
    }

    fn advance(&mut self, bytes: u64) {
        if let Some(buffer) = self.remaining.pop()
            && buffer.length > bytes
        {
            self.remaining.push(IoVec { base: buffer.base + bytes, length: buffer.length - bytes });
        }
    }
}

/// Copies until either list ends or a page cannot be reached, and returns the count.
fn copy(memory: &mut Memory, mut from: BufferList, mut to: BufferList) -> Result<u64, Errno> {
    let mut page = [0; PAGE_SIZE as usize];
    let mut done = 0;
    while done < MOST_BYTES
        && !memory.is_over_limit()
        && let Some((source, available)) = from.next_piece()
        && let Some((target, room)) = to.next_piece()
    {
        let size = available.min(room).min(MOST_BYTES - done);
        let bytes = &mut page[..size as usize];
        let copied = memory.within(from.space, |memory| memory.read_bytes(source, bytes)).is_ok()
            && memory.within(to.space, |memory| memory.write_bytes(target, bytes)).is_ok();
        if !copied {
            return if done == 0 { Err(Errno::EFAULT) } else { Ok(done) };
        }
        from.advance(size);
        to.advance(size);
        done += size;
    }
    Ok(done)
}

/// The memory of a process that the caller may inspect.
fn space_of(k: &mut Kernel, pid: Pid, flags: u64) -> Result<SpaceId, Errno> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    let caller = k.process().inherited.credentials.user.real;
    let is_privileged = k.is_capable(Capability::SYS_PTRACE);
    let process = k.process_or_self(pid)?;
    if pid == Pid(0) || !process.is_alive() {
        return Err(Errno::ESRCH);
    }
    let owner = process.inherited.credentials.user;
    if !is_privileged && [owner.real, owner.effective, owner.saved] != [caller; 3] {
        return Err(Errno::EPERM);
    }
    Ok(process.space)
}

pub fn process_vm_readv(
    k: &mut Kernel,
    pid: Pid,
    local: Ptr<IoVec>,
    local_count: usize,
    remote: Ptr<IoVec>,
    remote_count: usize,
    flags: u64,
) -> Sys<u64> {
    let own_space = k.memory.current();
    let other_space = space_of(k, pid, flags)?;
    let local = BufferList::read(&mut k.memory, own_space, local, local_count)?;
    let remote = BufferList::read(&mut k.memory, other_space, remote, remote_count)?;
    Ok(copy(&mut k.memory, remote, local)?)
}

pub fn process_vm_writev(
    k: &mut Kernel,
    pid: Pid,
    local: Ptr<IoVec>,
    local_count: usize,
    remote: Ptr<IoVec>,
    remote_count: usize,
    flags: u64,
) -> Sys<u64> {
    let own_space = k.memory.current();
    let other_space = space_of(k, pid, flags)?;
    let local = BufferList::read(&mut k.memory, own_space, local, local_count)?;
    let remote = BufferList::read(&mut k.memory, other_space, remote, remote_count)?;
    Ok(copy(&mut k.memory, local, remote)?)
}
