//! The `epoll` calls and their descriptor, per epoll(7).

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};

use super::poll::{apply_mask, from_milliseconds, read_timeout};
use super::{Edges, File, OpenFile};
use crate::abi::{Errno, Events, Fd, Nanos, OpenFlags, Ptr, SigSet, Stat, Timespec, guest_struct};
use crate::tasks::{Probe, Wait};
use crate::{Kernel, Sys};

/// With this flag Linux may wake only one of several epolls. It may also wake all, as we do.
const EPOLLEXCLUSIVE: u32 = 1 << 28;
const EPOLLWAKEUP: u32 = 1 << 29;
const EPOLLONESHOT: u32 = 1 << 30;
const EPOLLET: u32 = 1 << 31;
/// Linux's limit on epolls that watch epolls.
const NESTING_LIMIT: usize = 4;

guest_struct! {
    /// Linux's `struct epoll_event`, which is packed on x86-64.
    pub struct EpollEvent {
        events: u32,
        data: [u32; 2],
    }
}

impl EpollEvent {
    fn is_exclusive(self) -> bool {
        self.events & EPOLLEXCLUSIVE != 0
    }

    fn may_be_exclusive(self) -> bool {
        let allowed =
            (Events::IN | Events::OUT | Events::ALWAYS).bits() | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE;
        self.events & !allowed == 0
    }
}

struct Interest {
    /// The interest ends with the open file, not with the descriptor.
    file: Weak<OpenFile>,
    request: EpollEvent,
    /// A one-shot interest is spent once it has been reported.
    is_spent: bool,
    /// The edges that were last reported, in each direction.
    seen_input: Option<u64>,
    seen_output: Option<u64>,
    sleeper: Rc<Sleeper>,
}

/// What a file needs to have its epoll look at an interest again.
pub(super) struct Sleeper {
    key: InterestKey,
    awake: Rc<RefCell<BTreeSet<InterestKey>>>,
}

impl Sleeper {
    pub fn wake(&self) {
        self.awake.borrow_mut().insert(self.key);
    }
}

impl Interest {
    /// What to report now, if anything, and the edges that a report uses up.
    fn ready(&self, k: &Kernel, probe: &mut Probe) -> Option<(Events, Edges)> {
        if self.is_spent {
            return None;
        }
        let file = self.file.upgrade()?;
        let edges = file.edges(k)?;
        let wanted = Events::from_bits_truncate(self.request.events);
        let mut fresh = Events::all();
        if self.request.events & EPOLLET != 0 {
            let has_new_input = self.seen_input != Some(edges.input);
            let has_new_output = self.seen_output != Some(edges.output);
            if !has_new_input && !has_new_output {
                return None;
            }
            fresh = (!Events::WRITABLE).when(has_new_input)
                | Events::WRITABLE.when(has_new_output)
                | Events::ALWAYS;
        }
        let ready = file.ready(k, wanted & fresh, probe);
        if ready.is_empty() {
            return None;
        }
        // An edge in one direction reports everything that holds.
        Some((ready | file.ready(k, wanted, probe), edges))
    }

    /// Call this when there is nothing to report. Says whether that stays so until the interest is woken.
    fn fall_asleep(&self) -> bool {
        let Some(file) = self.file.upgrade() else { return true };
        let Some(bell) = file.bell() else { return self.is_spent };
        bell.wake_at_next_ring(&self.sleeper);
        true
    }
}

/// A descriptor, and the order in which open files were added under that number.
type InterestKey = (Fd, u64);

pub struct Epoll {
    inode: u64,
    interests: RefCell<BTreeMap<InterestKey, Interest>>,
    /// The interests that may have something to report.
    awake: Rc<RefCell<BTreeSet<InterestKey>>>,
    added: Cell<u64>,
    /// Where the next report starts, so that a small buffer starves nobody.
    resume_at: Cell<InterestKey>,
}

impl Epoll {
    fn ready(&self, k: &Kernel, probe: &mut Probe, most: usize) -> Vec<(InterestKey, Events, Edges)> {
        let interests = self.interests.borrow();
        let mut awake = self.awake.borrow_mut();
        let mut ready = Vec::new();
        let mut asleep = Vec::new();
        for &key in awake.range(self.resume_at.get()..).chain(awake.range(..self.resume_at.get())) {
            let interest = &interests[&key];
            if let Some((events, edges)) = interest.ready(k, probe) {
                ready.push((key, events, edges));
            } else if interest.fall_asleep() {
                asleep.push(key);
            }
            if ready.len() == most {
                break;
            }
        }
        for key in asleep {
            awake.remove(&key);
        }
        ready
    }

    /// Whether `other` is this epoll, or lies below it, or the nesting is too deep to tell.
    fn reaches(&self, other: &Self, depth: usize) -> bool {
        let interests = self.interests.borrow();
        let mut nested =
            interests.values().filter_map(|interest| interest.file.upgrade()?.downcast::<Self>());
        std::ptr::eq(self, other)
            || depth > NESTING_LIMIT
            || nested.any(|nested| nested.reaches(other, depth + 1))
    }
}

impl File for Epoll {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(k.synthetic_stat(self.inode, 0o600))
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[eventpoll]".to_vec()
    }

    fn poll(&self, k: &Kernel, _: Events, probe: &mut Probe) -> Events {
        Events::READABLE.when(!self.ready(k, probe, 1).is_empty())
    }

    fn edges(&self, k: &Kernel) -> Option<Edges> {
        // Any edge of a watched file, and any new interest, may make this one readable.
        let mut input = self.added.get();
        for interest in self.interests.borrow().values() {
            if let Some(edges) = interest.file.upgrade().and_then(|file| file.edges(k)) {
                input = input.wrapping_add(edges.input).wrapping_add(edges.output);
            }
        }
        Some(Edges { input, output: 0 })
    }
}

pub fn epoll_create(k: &mut Kernel, size: i32) -> Sys<Fd> {
    if size <= 0 { Err(Errno::EINVAL.into()) } else { epoll_create1(k, OpenFlags::empty()) }
}

pub fn epoll_create1(k: &mut Kernel, flags: OpenFlags) -> Sys<Fd> {
    if !OpenFlags::CLOEXEC.contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let epoll = Epoll {
        inode: k.new_inode(),
        interests: RefCell::default(),
        awake: Rc::default(),
        added: Cell::new(0),
        resume_at: Cell::new((Fd(0), 0)),
    };
    Ok(k.install_new(Rc::new(epoll), flags | OpenFlags::RDWR)?)
}

pub fn epoll_ctl(k: &mut Kernel, epoll: Fd, operation: i32, fd: Fd, request: Ptr<EpollEvent>) -> Sys<()> {
    const EPOLL_CTL_ADD: i32 = 1;
    const EPOLL_CTL_DEL: i32 = 2;
    const EPOLL_CTL_MOD: i32 = 3;
    let request = if operation == EPOLL_CTL_DEL { EpollEvent::default() } else { k.memory.read(request)? };
    let epoll = k.file(epoll)?;
    let file = k.file(fd)?;
    if file.edges(k).is_none() {
        return Err(Errno::EPERM.into());
    }
    let epoll = epoll.downcast::<Epoll>().ok_or(Errno::EINVAL)?;
    let is_nested = file.downcast::<Epoll>().is_some();
    if request.is_exclusive() && (operation == EPOLL_CTL_MOD || is_nested || !request.may_be_exclusive()) {
        return Err(Errno::EINVAL.into());
    }
    if operation == EPOLL_CTL_ADD
        && let Some(nested) = file.downcast::<Epoll>()
        && nested.reaches(&epoll, 1)
    {
        return Err(if Rc::ptr_eq(&nested, &epoll) { Errno::EINVAL } else { Errno::ELOOP }.into());
    }
    let mut interests = epoll.interests.borrow_mut();
    let file = Rc::downgrade(&file);
    let same_number = (fd, 0)..=(fd, u64::MAX);
    // Forget the files that had this number and have since been closed.
    for (key, _) in interests.extract_if(same_number.clone(), |_, interest| interest.file.strong_count() == 0)
    {
        epoll.awake.borrow_mut().remove(&key);
    }
    let existing =
        interests.range(same_number).find(|(_, interest)| interest.file.ptr_eq(&file)).map(|(&key, _)| key);
    let key = match (operation, existing) {
        (EPOLL_CTL_ADD, None) => (fd, epoll.added.replace(epoll.added.get() + 1)),
        (EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST.into()),
        (EPOLL_CTL_DEL | EPOLL_CTL_MOD, _) => existing.ok_or(Errno::ENOENT)?,
        _ => return Err(Errno::EINVAL.into()),
    };
    if operation == EPOLL_CTL_DEL {
        interests.remove(&key);
        epoll.awake.borrow_mut().remove(&key);
    } else if interests.get(&key).is_some_and(|interest| interest.request.is_exclusive()) {
        return Err(Errno::EINVAL.into());
    } else {
        let sleeper = Rc::new(Sleeper { key, awake: epoll.awake.clone() });
        sleeper.wake();
        interests.insert(
            key,
            Interest { file, request, is_spent: false, seen_input: None, seen_output: None, sleeper },
        );
    }
    Ok(())
}

pub fn epoll_wait(k: &mut Kernel, fd: Fd, out: Ptr<EpollEvent>, room: i32, timeout: i32) -> Sys<usize> {
    wait(k, fd, out, room, from_milliseconds(timeout))
}

pub fn epoll_pwait(
    k: &mut Kernel,
    fd: Fd,
    out: Ptr<EpollEvent>,
    room: i32,
    timeout: i32,
    mask: Ptr<SigSet>,
    set_size: usize,
) -> Sys<usize> {
    apply_mask(k, mask, set_size)?;
    epoll_wait(k, fd, out, room, timeout)
}

pub fn epoll_pwait2(
    k: &mut Kernel,
    fd: Fd,
    out: Ptr<EpollEvent>,
    room: i32,
    timeout: Ptr<Timespec>,
    mask: Ptr<SigSet>,
    set_size: usize,
) -> Sys<usize> {
    let timeout = read_timeout(k, timeout)?;
    apply_mask(k, mask, set_size)?;
    wait(k, fd, out, room, timeout)
}

fn wait(k: &mut Kernel, fd: Fd, out: Ptr<EpollEvent>, room: i32, timeout: Option<Nanos>) -> Sys<usize> {
    let epoll = k.file_of_call(fd)?.downcast::<Epoll>().ok_or(Errno::EINVAL)?;
    if room <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let deadline = k.deadline_after(timeout);
    let ready = k.probe(|probe| epoll.ready(k, probe, room as usize));
    if ready.is_empty() && !k.has_passed(deadline) {
        let wait = Wait::until(move |k, probe| !epoll.ready(k, probe, 1).is_empty());
        return Err(wait.or_until(deadline).into());
    }
    let mut interests = epoll.interests.borrow_mut();
    for (index, &(key, events, edges)) in ready.iter().enumerate() {
        let Some(interest) = interests.get_mut(&key) else { continue };
        k.memory.write(out.at(index), EpollEvent { events: events.bits(), ..interest.request })?;
        interest.is_spent = interest.request.events & EPOLLONESHOT != 0;
        if events.intersects(!Events::WRITABLE) {
            interest.seen_input = Some(edges.input);
        }
        if events.intersects(Events::WRITABLE | Events::ALWAYS) {
            interest.seen_output = Some(edges.output);
        }
        if ready.len() == room as usize {
            let (fd, order) = key;
            epoll.resume_at.set((fd, order + 1));
        }
    }
    Ok(ready.len())
}
