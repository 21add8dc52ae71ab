//! The calls of the `poll` and `select` families, and the timeouts and masks that `epoll` shares with them.

use std::rc::Rc;

use zerocopy::{Immutable, IntoBytes};

use super::OpenFile;
use crate::abi::{Addr, Errno, Events, Fd, Nanos, Ptr, SigSet, Timespec, Timeval, guest_struct};
use crate::signals::calls::check_set_size;
use crate::tasks::{Resource, Wait};
use crate::{Kernel, Sys};

/// A negative number of milliseconds means no timeout.
pub(super) fn from_milliseconds(timeout: i32) -> Option<Nanos> {
    const MILLISECOND: Nanos = 1_000_000;
    u64::try_from(timeout).ok().map(|timeout| timeout * MILLISECOND)
}

pub(super) fn read_timeout(k: &mut Kernel, timeout: Ptr<Timespec>) -> Result<Option<Nanos>, Errno> {
    k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose()
}

pub(super) fn apply_mask(k: &mut Kernel, mask: Ptr<SigSet>, set_size: usize) -> Result<(), Errno> {
    if let Some(mask) = k.memory.read_optional(mask)? {
        check_set_size(set_size)?;
        k.wait_with_mask(mask);
    }
    Ok(())
}

/// What each file is ready for, once one is ready for something that counts or the time is up.
fn wait_for_any(
    k: &mut Kernel,
    files: Vec<(Rc<OpenFile>, Events)>,
    timeout: Option<Nanos>,
) -> Sys<Vec<Events>> {
    let deadline = k.deadline_after(timeout);
    let ready: Vec<Events> =
        k.probe(|probe| files.iter().map(|(file, wanted)| file.ready(k, *wanted, probe) & *wanted).collect());
    if ready.iter().any(|events| !events.is_empty()) || (k.has_passed(deadline) && !k.has_signal()) {
        return Ok(ready);
    }
    let wait = if files.is_empty() {
        Wait::for_signal()
    } else {
        Wait::until(move |k, probe| {
            files.iter().any(|(file, wanted)| file.ready(k, *wanted, probe).intersects(*wanted))
        })
    };
    Err(wait.or_until(deadline).into())
}

/// Tells the guest how much of the current call's timeout is left.
fn report_time_left<T: From<Nanos> + IntoBytes + Immutable>(k: &mut Kernel, out: Ptr<T>) {
    let left = k.call().deadline.unwrap_or(0).saturating_sub(k.clock.now());
    // Linux does not mind a timeout in read-only memory.
    let _ = k.memory.write_optional(out, left.into());
}

guest_struct! {
    pub struct PollFd {
        fd: i32,
        wanted: u16,
        ready: u16,
    }
}

pub fn poll(k: &mut Kernel, list: Ptr<PollFd>, count: u32, timeout: i32) -> Sys<usize> {
    poll_list(k, list, count, from_milliseconds(timeout))
}

pub fn ppoll(
    k: &mut Kernel,
    list: Ptr<PollFd>,
    count: u32,
    time: Ptr<Timespec>,
    mask: Ptr<SigSet>,
    set_size: usize,
) -> Sys<usize> {
    let timeout = read_timeout(k, time)?;
    apply_mask(k, mask, set_size)?;
    let result = poll_list(k, list, count, timeout);
    report_time_left(k, time);
    result
}

fn poll_list(k: &mut Kernel, list: Ptr<PollFd>, count: u32, mut timeout: Option<Nanos>) -> Sys<usize> {
    if u64::from(count) > k.limit(Resource::OPEN_FILES) {
        return Err(Errno::EINVAL.into());
    }
    let mut entries = k.memory.read_array(list, count as usize)?;
    let mut files = Vec::new();
    let mut open = Vec::new();
    for entry in &mut entries {
        entry.ready = 0;
        if let Ok(file) = k.file(Fd(entry.fd)) {
            files.push((file, Events::from_bits_truncate(entry.wanted.into()) | Events::ALWAYS));
            open.push(entry);
        } else if entry.fd >= 0 {
            // A closed descriptor is an answer, so the call does not wait.
            entry.ready = Events::NVAL.bits() as u16;
            timeout = Some(0);
            k.call().deadline = None;
        }
    }
    for (entry, ready) in open.into_iter().zip(wait_for_any(k, files, timeout)?) {
        entry.ready = ready.bits() as u16;
    }
    k.memory.write_bytes(list.addr, entries.as_bytes())?;
    Ok(entries.iter().filter(|entry| entry.ready != 0).count())
}

pub fn select(
    k: &mut Kernel,
    count: i32,
    read: Ptr<u64>,
    write: Ptr<u64>,
    except: Ptr<u64>,
    time: Ptr<Timeval>,
) -> Sys<usize> {
    // Unlike a `timespec`, this timeout may hold more than a second's worth of microseconds.
    let carry = |time: Timeval| Timeval {
        seconds: time.seconds.saturating_add(time.micros / 1_000_000),
        micros: time.micros % 1_000_000,
    };
    let timeout =
        k.memory.read_optional(time)?.map(|time| Timespec::from(carry(time)).to_nanos()).transpose()?;
    let result = select_sets(k, count, [read, write, except], timeout);
    report_time_left(k, time);
    result
}

pub fn pselect6(
    k: &mut Kernel,
    count: i32,
    read: Ptr<u64>,
    write: Ptr<u64>,
    except: Ptr<u64>,
    time: Ptr<Timespec>,
    mask: Ptr<[u64; 2]>,
) -> Sys<usize> {
    let timeout = read_timeout(k, time)?;
    let [mask, set_size] = k.memory.read_optional(mask)?.unwrap_or_default();
    apply_mask(k, Addr(mask).into(), set_size as usize)?;
    let result = select_sets(k, count, [read, write, except], timeout);
    report_time_left(k, time);
    result
}

/// The descriptors in one word of an `fd_set`.
const NFDBITS: usize = 64;

/// How many descriptors Linux's table would have room for. `select` looks no further.
fn table_size(k: &Kernel) -> usize {
    let used = k.process().descriptors.numbers().last().map_or(0, |fd| fd.0 as usize + 1);
    used.next_power_of_two().max(NFDBITS)
}

fn select_sets(k: &mut Kernel, count: i32, sets: [Ptr<u64>; 3], timeout: Option<Nanos>) -> Sys<usize> {
    let meanings = [Events::IN | Events::HUP | Events::ERR, Events::OUT | Events::ERR, Events::PRI];
    let count = usize::try_from(count).or(Err(Errno::EINVAL))?.min(table_size(k));
    let word_count = count.div_ceil(NFDBITS);

    let mut files = Vec::new();
    let mut bits = Vec::new();
    for (set, pointer) in sets.into_iter().enumerate() {
        if pointer.is_null() {
            continue;
        }
        let words = k.memory.read_array(pointer, word_count)?;
        for number in 0..count {
            if words[number / NFDBITS] & 1 << (number % NFDBITS) != 0 {
                files.push((k.file(Fd(number as i32))?, meanings[set]));
                bits.push((set, number));
            }
        }
    }

    let ready = wait_for_any(k, files, timeout)?;
    let mut results = sets.map(|_| vec![0_u64; word_count]);
    let mut ready_count = 0;
    for ((set, number), events) in bits.into_iter().zip(ready) {
        if !events.is_empty() {
            results[set][number / NFDBITS] |= 1 << (number % NFDBITS);
            ready_count += 1;
        }
    }
    for (pointer, words) in sets.into_iter().zip(results) {
        if !pointer.is_null() {
            k.memory.write_bytes(pointer.addr, words.as_bytes())?;
        }
    }
    Ok(ready_count)
}
