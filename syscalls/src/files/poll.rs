//! `poll` and `select`.

use std::rc::Rc;

use zerocopy::IntoBytes;

use super::OpenFile;
use crate::abi::{Addr, Errno, Events, Fd, Nanos, Ptr, SigSet, Timespec, Timeval, guest_struct};
use crate::signals::calls::check_set_size;
use crate::tasks::{Resource, Wait};
use crate::{Kernel, Sys};

/// A negative number of milliseconds means no timeout.
pub(super) fn from_milliseconds(timeout: i32) -> Option<Nanos> {
    u64::try_from(timeout).ok().map(|timeout| timeout * 1_000_000)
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

/// The time that the current call's timeout has left.
fn time_left(k: &mut Kernel) -> Nanos {
    k.call().deadline.unwrap_or(0).saturating_sub(k.clock.now())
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
    let (result, left) = (poll_list(k, list, count, timeout), time_left(k));
    // Linux does not mind a timeout in read-only memory.
    let _ = k.memory.write_optional(time, left.into());
    result
}

fn poll_list(k: &mut Kernel, list: Ptr<PollFd>, count: u32, mut timeout: Option<Nanos>) -> Sys<usize> {
    if u64::from(count) > k.limit(Resource::OPEN_FILES) {
        return Err(Errno::EINVAL.into());
    }
    let mut entries = k.memory.read_array(list, count as usize)?;
    let (mut files, mut open) = (Vec::new(), Vec::new());
    for entry in &mut entries {
        entry.ready = 0;
        if let Ok(file) = k.file(Fd(entry.fd)) {
            files.push((file, Events::from_bits_truncate(entry.wanted.into()) | Events::ALWAYS));
            open.push(entry);
        } else if entry.fd >= 0 {
            (entry.ready, timeout, k.call().deadline) = (Events::NVAL.bits() as u16, Some(0), None);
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
    let (result, left) = (select_sets(k, count, [read, write, except], timeout), time_left(k));
    let _ = k.memory.write_optional(time, left.into());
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
    let (result, left) = (select_sets(k, count, [read, write, except], timeout), time_left(k));
    let _ = k.memory.write_optional(time, left.into());
    result
}

fn select_sets(k: &mut Kernel, count: i32, sets: [Ptr<u64>; 3], timeout: Option<Nanos>) -> Sys<usize> {
    let meanings = [Events::IN | Events::HUP | Events::ERR, Events::OUT | Events::ERR, Events::PRI];
    // Like Linux, look no further than the descriptor table reaches.
    let table_size = k
        .process()
        .descriptors
        .numbers()
        .last()
        .map_or(0, |fd| fd.0 as usize + 1)
        .next_power_of_two()
        .max(64);
    let count = usize::try_from(count).or(Err(Errno::EINVAL))?.min(table_size);
    let (mut files, mut bits) = (Vec::new(), Vec::new());
    for (set, pointer) in sets.iter().enumerate().filter(|(_, pointer)| !pointer.is_null()) {
        let words = k.memory.read_array(*pointer, count.div_ceil(64))?;
        for number in (0..count).filter(|number| words[number / 64] >> (number % 64) & 1 != 0) {
            files.push((k.file(Fd(number as i32))?, meanings[set]));
            bits.push((set, number));
        }
    }
    let ready = wait_for_any(k, files, timeout)?;
    let mut results = [(); 3].map(|()| vec![0_u64; count.div_ceil(64)]);
    for ((set, number), _) in bits.into_iter().zip(&ready).filter(|(_, ready)| !ready.is_empty()) {
        results[set][number / 64] |= 1 << (number % 64);
    }
    for (pointer, words) in sets.iter().zip(results).filter(|(pointer, _)| !pointer.is_null()) {
        k.memory.write_bytes(pointer.addr, words.as_bytes())?;
    }
    Ok(ready.iter().filter(|ready| !ready.is_empty()).count())
}
