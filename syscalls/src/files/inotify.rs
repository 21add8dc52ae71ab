//! The `inotify` calls and their descriptor, per inotify(7).
//!
//! The host does the watching. It queues an event before the call that causes it returns, so by collecting events
//! after every syscall we give the guest its own at the same point in every run. Any other event marks the run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::eventfds::anonymous_stat;
use super::{AtFlags, Edges, File, Node, PathPtr, shown};
use crate::abi::{Errno, Events, Fd, OpenFlags, Stat, WatchMask};
use crate::host::{self, FileKey, HostEvent, HostFd, HostPath, HostWait};
use crate::tasks::Probe;
use crate::{Kernel, Sys};

/// The default of /proc/sys/fs/inotify/max_queued_events.
const MOST_QUEUED: usize = 16384;
/// The default of /proc/sys/fs/inotify/max_user_instances. The host's own may be higher.
const MOST_INSTANCES: usize = 128;
/// The size of a `struct inotify_event` without its name, which is padded to a multiple of this.
const HEADER_SIZE: usize = 16;

const NAME_CHANGES: WatchMask =
    WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVED_FROM).union(WatchMask::MOVED_TO);
/// These are reported whether or not they were asked for.
const ENDINGS: WatchMask = WatchMask::IGNORED.union(WatchMask::UNMOUNT);

/// When events are collected.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// A guest has just made a syscall or ended, so they may be its doing.
    AfterGuest,
    Otherwise,
}

struct Watch {
    /// The guest's number for it.
    number: i32,
    mask: WatchMask,
    key: FileKey,
    /// The guest's and the host's paths to the file, when the watch began.
    path: Vec<u8>,
    host_path: Vec<u8>,
}

/// Who caused an event.
#[derive(PartialEq)]
enum Culprit {
    Guest,
    /// We wrote a profile, or stored a mapping's pages. Linux would have had nothing to report.
    Profiler,
    Outside,
}

#[derive(PartialEq)]
struct QueuedEvent {
    watch: i32,
    mask: WatchMask,
    cookie: u32,
    name: Vec<u8>,
}

impl QueuedEvent {
    fn plain(watch: i32, mask: WatchMask) -> Self {
        Self { watch, mask, cookie: 0, name: Vec::new() }
    }

    fn record(&self) -> Vec<u8> {
        let room = if self.name.is_empty() { 0 } else { (self.name.len() + 1).next_multiple_of(HEADER_SIZE) };
        let mut record =
            [self.watch as u32, self.mask.bits(), self.cookie, room as u32].map(u32::to_le_bytes).concat();
        record.extend(&self.name);
        record.resize(HEADER_SIZE + room, 0);
        record
    }
}

pub(super) struct Inotify {
    host: Rc<HostFd>,
    /// The watches, by the host's numbers for them.
    watches: RefCell<BTreeMap<i32, Watch>>,
    last_number: Cell<i32>,
    queue: RefCell<VecDeque<QueuedEvent>>,
    /// The host's cookie for the latest rename, and the guest's. The host's count other processes' renames too.
    last_cookies: Cell<(u32, u32)>,
    edges: Cell<Edges>,
}

impl Inotify {
    fn enqueue(&self, event: QueuedEvent) {
        const NO_WATCH: i32 = -1;
        let mut queue = self.queue.borrow_mut();
        let is_lost = queue.len() >= MOST_QUEUED || event.mask == WatchMask::Q_OVERFLOW;
        let event = if is_lost { QueuedEvent::plain(NO_WATCH, WatchMask::Q_OVERFLOW) } else { event };
        // An event that repeats the last unread one is merged with it.
        if queue.back() != Some(&event) {
            queue.push_back(event);
            self.edges.update(|edges| edges.after(true, false));
        }
    }

    fn end_watch(&self, host_number: i32) {
        let Some(watch) = self.watches.borrow_mut().remove(&host_number) else { return };
        self.host.remove_watch(host_number);
        self.enqueue(QueuedEvent::plain(watch.number, WatchMask::IGNORED));
    }

    fn guest_cookie(&self, cookie: u32) -> u32 {
        if cookie == 0 {
            return 0;
        }
        let (last, mut count) = self.last_cookies.get();
        if cookie != last {
            count = count.wrapping_add(1);
            self.last_cookies.set((cookie, count));
        }
        count
    }

    fn take(&self, k: &mut Kernel, event: HostEvent, occasion: Occasion) {
        let watches = self.watches.borrow();
        if event.mask == WatchMask::Q_OVERFLOW {
            if let Some(watch) = watches.values().next() {
                k.note_outside(format_args!("the host lost events while it watched {}", shown(&watch.path)));
            }
            return self.enqueue(QueuedEvent::plain(event.watch, event.mask));
        }
        let Some(watch) = watches.get(&event.watch) else { return };
        let culprit = watch.culprit(k, &event, occasion);
        let is_wanted = (event.mask - WatchMask::ISDIR).intersects(watch.mask | ENDINGS);
        // Nothing tells whose a close is, so an outside writer must be known by its writes.
        if culprit == Culprit::Outside && (is_wanted || watch.mask.contains(WatchMask::CLOSE_WRITE)) {
            let path = if event.name.is_empty() {
                watch.path.clone()
            } else {
                [&watch.path[..], b"/", &event.name].concat()
            };
            k.note_outside(format_args!("a process outside used {}, which it was watching", shown(&path)));
        }
        if culprit == Culprit::Profiler || !is_wanted {
            return;
        }
        let ends_watch = event.mask == WatchMask::IGNORED || watch.mask.contains(WatchMask::ONESHOT);
        if event.mask != WatchMask::IGNORED {
            let cookie = self.guest_cookie(event.cookie);
            self.enqueue(QueuedEvent { watch: watch.number, mask: event.mask, cookie, name: event.name });
        }
        drop(watches);
        if ends_watch {
            self.end_watch(event.watch);
        }
    }
}

impl Watch {
    /// The file that an event is about, if it can still be found.
    fn subject(&self, name: &[u8]) -> Option<FileKey> {
        if name.is_empty() {
            return Some(self.key);
        }
        Some(HostPath::absolute([&self.host_path[..], b"/", name].concat()).metadata().ok()?.key)
    }

    fn culprit(&self, k: &Kernel, event: &HostEvent, occasion: Occasion) -> Culprit {
        let inodes = &k.files.inodes;
        if !event.name.is_empty() && inodes.is_own_file(self.key, &event.name) {
            return Culprit::Profiler;
        }
        let now = k.clock.date();
        let mut is_mapped = false;
        let is_explained = if event.mask.intersects(NAME_CHANGES) {
            inodes.times.was_changed_at(self.key, now)
        } else if event.name.is_empty() && event.mask.intersects(WatchMask::ATTRIB | WatchMask::MOVE_SELF) {
            // Linking, unlinking and renaming a file are recorded as changes to its directory.
            inodes.times.was_any_changed_at(now)
        } else if event.mask.intersects(WatchMask::MODIFY | WatchMask::ATTRIB) {
            let subject = self.subject(&event.name);
            is_mapped = event.mask == WatchMask::MODIFY
                && subject.is_some_and(|key| k.memory.is_mapped_for_writing(key));
            subject.map_or(inodes.times.was_any_changed_at(now), |key| inodes.times.was_changed_at(key, now))
        } else {
            !event.mask.contains(WatchMask::UNMOUNT)
        };
        if is_explained && occasion == Occasion::AfterGuest {
            Culprit::Guest
        } else if is_mapped {
            Culprit::Profiler
        } else {
            Culprit::Outside
        }
    }
}

impl Kernel {
    /// Moves the host's events into the guest's queues.
    pub(super) fn collect_file_events(&mut self, occasion: Occasion) {
        if self.files.inotifies.is_empty() {
            return;
        }
        self.files.inotifies.retain(|inotify| inotify.strong_count() > 0);
        let open = self.files.inotifies.iter().filter_map(Weak::upgrade);
        let watching: Vec<_> = open.filter(|inotify| !inotify.watches.borrow().is_empty()).collect();
        if watching.is_empty() {
            return;
        }
        // This runs after every syscall, so one question to the host must do for all of them.
        let mut questions: Vec<_> =
            watching.iter().map(|inotify| HostWait::new(&inotify.host, Events::IN)).collect();
        host::wait(&mut questions, Some(Duration::ZERO));
        for (inotify, answer) in watching.iter().zip(questions) {
            if answer.ready.is_empty() {
                continue;
            }
            for event in inotify.host.take_events() {
                inotify.take(self, event, occasion);
            }
        }
    }
}

impl File for Inotify {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        anonymous_stat(k)
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:inotify".to_vec()
    }

    fn read(&self, _: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let mut queue = self.queue.borrow_mut();
        if queue.is_empty() {
            return Err(Errno::EAGAIN);
        }
        let mut filled = 0;
        while let Some(record) = queue.front().map(QueuedEvent::record)
            && let Some(out) = buffer.get_mut(filled..filled + record.len())
        {
            out.copy_from_slice(&record);
            filled += record.len();
            queue.pop_front();
        }
        if filled == 0 { Err(Errno::EINVAL) } else { Ok(filled) }
    }

    fn poll(&self, _: &Kernel, _: Events, probe: &mut Probe) -> Events {
        let has_events = !self.queue.borrow().is_empty();
        if !has_events && !self.watches.borrow().is_empty() {
            // The question makes the scheduler wait for the host too. What it finds arrives by collection.
            probe.host(&self.host, Events::IN);
        }
        Events::READABLE.when(has_events)
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.edges.get())
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        Ok(self.queue.borrow().iter().map(|event| event.record().len() as u64).sum())
    }
}

pub fn inotify_init(k: &mut Kernel) -> Sys<Fd> {
    inotify_init1(k, OpenFlags::empty())
}

pub fn inotify_init1(k: &mut Kernel, flags: OpenFlags) -> Sys<Fd> {
    if !(OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    if k.files.inotifies.iter().filter(|inotify| inotify.strong_count() > 0).count() >= MOST_INSTANCES {
        return Err(Errno::EMFILE.into());
    }
    let host = match HostFd::watcher() {
        Err(Errno::ENOSYS) => Err(k.unsupported("inotify on a host that lacks it", Errno::ENOSYS)),
        result => result,
    }?;
    let inotify = Rc::new(Inotify {
        host: Rc::new(host),
        watches: RefCell::default(),
        last_number: Cell::new(0),
        queue: RefCell::default(),
        last_cookies: Cell::default(),
        edges: Cell::default(),
    });
    k.files.inotifies.push(Rc::downgrade(&inotify));
    Ok(k.install_new(inotify, flags)?)
}

pub fn inotify_add_watch(k: &mut Kernel, fd: Fd, path: PathPtr, mask: u32) -> Sys<u32> {
    let mask = WatchMask::from_bits(mask).ok_or(Errno::EINVAL)?;
    let inotify = k.file(fd)?.downcast::<Inotify>().ok_or(Errno::EINVAL)?;
    if mask.is_empty() || mask.contains(WatchMask::MASK_ADD | WatchMask::MASK_CREATE) {
        return Err(Errno::EINVAL.into());
    }
    let flags =
        if mask.contains(WatchMask::DONT_FOLLOW) { AtFlags::SYMLINK_NOFOLLOW } else { AtFlags::empty() };
    let location = k.locate_guest(Fd::CWD, path, flags)?;
    let (Some(host_path), Some(target)) = (location.host_path(), location.target()) else {
        let what = format!("watching {} with inotify", shown(&location.path));
        return Err(k.unsupported(what, Errno::EACCES).into());
    };
    k.fill_for_watch(&host_path)?;
    let key = target.metadata()?.key;

    // The host's watch only ever widens and never ends by itself, since we pick the guest's events from it.
    let mut host_mask = (mask - WatchMask::ONESHOT - WatchMask::MASK_CREATE) | WatchMask::MASK_ADD;
    host_mask |= WatchMask::MODIFY | WatchMask::ATTRIB;
    host_mask.set(WatchMask::DONT_FOLLOW, matches!(location.node, Node::Host(_)));
    let host_number = inotify.host.add_watch(&host_path, host_mask)?;

    let mut watches = inotify.watches.borrow_mut();
    if let Some(watch) = watches.get_mut(&host_number) {
        if mask.contains(WatchMask::MASK_CREATE) {
            return Err(Errno::EEXIST.into());
        }
        watch.mask = if mask.contains(WatchMask::MASK_ADD) { watch.mask | mask } else { mask };
        return Ok(watch.number as u32);
    }
    let number = inotify.last_number.get().checked_add(1).ok_or(Errno::ENOSPC)?;
    inotify.last_number.set(number);
    let host_path = host_path.whole()?;
    watches.insert(host_number, Watch { number, mask, key, path: location.path, host_path });
    Ok(number as u32)
}

pub fn inotify_rm_watch(k: &mut Kernel, fd: Fd, number: i32) -> Sys<()> {
    let inotify = k.file(fd)?.downcast::<Inotify>().ok_or(Errno::EINVAL)?;
    let found =
        inotify.watches.borrow().iter().find(|(_, watch)| watch.number == number).map(|(&host, _)| host);
    inotify.end_watch(found.ok_or(Errno::EINVAL)?);
    Ok(())
}
