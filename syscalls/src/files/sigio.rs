//! Signal-driven I/O: the owner of an open file, and the SIGIO that it gets when the file becomes ready.
//!
//! `fcntl` and `ioctl` set it up. As with edge-triggered `epoll`, the files themselves only count their edges,
//! and we compare the counts after each syscall and whenever the scheduler looks at the outside.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use super::inotify::Inotify;
use super::stream::Stream;
use super::{OpenFile, shown};
use crate::Kernel;
use crate::abi::{Errno, Events, Fd, FileKind, OpenFlags, Pid, Ptr, SigInfo, Signal, guest_struct};
use crate::tasks::Probe;

/// Whom an open file signals, and with what.
#[derive(Default)]
pub(super) struct Notice {
    owner: Cell<FileOwner>,
    /// The signal that `F_SETSIG` chose. Unlike plain SIGIO, it says what happened to which descriptor.
    signal: Cell<Option<Signal>>,
    /// This is set while `O_ASYNC` is in effect.
    watch: Cell<Option<EdgeWatch>>,
}

#[derive(Clone, Copy)]
struct EdgeWatch {
    /// The descriptor through which `O_ASYNC` was turned on.
    fd: Fd,
    /// The edges that need no signal any more, in each direction.
    seen_input: Option<u64>,
    seen_output: Option<u64>,
    has_told_of_end: bool,
}

guest_struct! {
    /// Linux's `struct f_owner_ex`. An id of 0 means that the file has no owner.
    pub struct FileOwner {
        kind: i32,
        id: i32,
    }
}

const F_OWNER_TID: i32 = 0;
const F_OWNER_PID: i32 = 1;
const F_OWNER_PGRP: i32 = 2;

impl FileOwner {
    fn exists(self, k: &Kernel) -> bool {
        let id = Pid(self.id);
        match self.kind {
            F_OWNER_PGRP => !k.group_members(id).is_empty(),
            _ => k.processes.contains_key(&id) || k.tasks.contains_key(&id),
        }
    }

    fn send(self, k: &mut Kernel, info: SigInfo) {
        let id = Pid(self.id);
        match self.kind {
            F_OWNER_TID => k.send_to_thread(id, info),
            F_OWNER_PID => k.send_to_process(id, info),
            _ => k.send_to_group(id, info),
        }
    }
}

impl OpenFile {
    /// Serves `F_SETOWN`, where a negative id names a process group.
    pub(super) fn set_owner(&self, k: &Kernel, id: i32) -> Result<(), Errno> {
        let kind = if id < 0 { F_OWNER_PGRP } else { F_OWNER_PID };
        self.replace_owner(k, FileOwner { kind, id: id.checked_abs().ok_or(Errno::EINVAL)? })
    }

    /// Serves `F_GETOWN`.
    pub(super) fn owner(&self, k: &Kernel) -> i32 {
        let owner = self.living_owner(k);
        if owner.kind == F_OWNER_PGRP { -owner.id } else { owner.id }
    }

    /// Serves `F_SETOWN_EX`.
    pub(super) fn set_owner_from(&self, k: &mut Kernel, pointer: Ptr<FileOwner>) -> Result<(), Errno> {
        let owner = k.memory.read(pointer)?;
        if !matches!(owner.kind, F_OWNER_TID | F_OWNER_PID | F_OWNER_PGRP) {
            return Err(Errno::EINVAL);
        }
        self.replace_owner(k, owner)
    }

    /// Serves `F_GETOWN_EX`.
    pub(super) fn living_owner(&self, k: &Kernel) -> FileOwner {
        let owner = self.notice.owner.get();
        if owner.exists(k) { owner } else { FileOwner { id: 0, ..owner } }
    }

    fn replace_owner(&self, k: &Kernel, owner: FileOwner) -> Result<(), Errno> {
        if owner.id != 0 && !owner.exists(k) {
            return Err(Errno::ESRCH);
        }
        self.notice.owner.set(owner);
        Ok(())
    }

    /// Serves `F_SETSIG`, where 0 goes back to plain SIGIO.
    pub(super) fn set_signal(&self, number: i32) -> Result<(), Errno> {
        self.notice.signal.set(if number == 0 { None } else { Some(Signal::new(number)?) });
        Ok(())
    }

    pub(super) fn signal(&self) -> i32 {
        self.notice.signal.get().map_or(0, Signal::number)
    }

    /// Turns `O_ASYNC` on or off. A kind of file that sends no signals gives ENOTTY.
    pub(super) fn set_async(self: &Rc<Self>, k: &mut Kernel, fd: Fd, is_on: bool) -> Result<(), Errno> {
        if is_on == self.flags().contains(OpenFlags::ASYNC) {
            return Ok(());
        }
        let this = Rc::downgrade(self);
        k.files.signalling.retain(|file| !file.ptr_eq(&this));
        self.notice.watch.set(None);
        if is_on {
            self.start_watching(k, fd)?;
            k.files.signalling.push(this);
        }
        self.flags.set(self.flags() ^ OpenFlags::ASYNC);
        Ok(())
    }

    fn start_watching(&self, k: &mut Kernel, fd: Fd) -> Result<(), Errno> {
        let edges = self.edges(k).ok_or(Errno::ENOTTY)?;
        match self.stat(k)?.kind() {
            FileKind::Fifo | FileKind::Socket => {}
            // A terminal that has no owner takes the process that asks.
            FileKind::CharDevice if self.owner(k) == 0 => self.set_owner(k, k.task().process.0)?,
            FileKind::CharDevice => {}
            _ if self.downcast::<Inotify>().is_some() => {}
            _ => return Err(Errno::ENOTTY),
        }
        if let Some(stream) = self.downcast::<Stream>() {
            stream.follow_writer();
        }
        // What is ready already is no news.
        let ready = k.probe(|probe| self.ready(k, Events::IN | Events::OUT, probe));
        self.notice.watch.set(Some(EdgeWatch {
            fd,
            seen_input: ready.intersects(Events::IN | Events::ALWAYS).then_some(edges.input),
            seen_output: ready.intersects(Events::OUT | Events::ALWAYS).then_some(edges.output),
            has_told_of_end: false,
        }));
        Ok(())
    }

    /// What has become ready since the last signal.
    fn take_news(&self, k: &Kernel, probe: &mut Probe) -> Option<(Fd, Events)> {
        let mut watch = self.notice.watch.get()?;
        let edges = self.edges(k)?;
        let has_new_input = self.flags().readable() && watch.seen_input != Some(edges.input);
        let has_new_output = self.flags().writable() && watch.seen_output != Some(edges.output);
        if !has_new_input && !has_new_output {
            return None;
        }
        let wanted = (Events::IN | Events::RDHUP).when(has_new_input) | Events::OUT.when(has_new_output);
        let ready = self.ready(k, wanted, probe);
        if ready.intersects(!Events::OUT) {
            watch.seen_input = Some(edges.input);
        }
        if ready.intersects(Events::OUT | Events::ALWAYS) {
            watch.seen_output = Some(edges.output);
        }
        // Each read of a host file is an edge, so a handler that read the end would be called for ever.
        let is_end = ready.intersects(Events::HUP | Events::RDHUP);
        let is_old = is_end && watch.has_told_of_end;
        watch.has_told_of_end = is_end || (ready.is_empty() && watch.has_told_of_end);
        self.notice.watch.set(Some(watch));
        if ready.is_empty() || is_old { None } else { Some((watch.fd, ready)) }
    }

    fn describe(&self, fd: Fd, ready: Events) -> SigInfo {
        const POLL_IN: i32 = 1;
        const POLL_OUT: i32 = 2;
        const POLL_HUP: i32 = 6;
        const POLLWRBAND: u32 = 0x200;
        let Some(signal) = self.notice.signal.get() else { return SigInfo::new(Signal::IO, SigInfo::KERNEL) };
        let (code, band) = if self.name().starts_with(b"socket:") && ready.contains(Events::HUP) {
            (POLL_HUP, Events::ALWAYS.bits())
        } else if self.flags().readable() && ready.intersects(!Events::OUT) {
            (POLL_IN, Events::READABLE.bits())
        } else {
            (POLL_OUT, Events::WRITABLE.bits() | POLLWRBAND)
        };
        SigInfo::new(signal, code).with(0, band.into()).with(1, fd.0 as u64)
    }
}

impl Kernel {
    /// Signals the owner of each file that has become ready.
    pub(super) fn signal_owners(&mut self, probe: &mut Probe) {
        self.files.signalling.retain(|file| file.strong_count() > 0);
        let files: Vec<_> = self.files.signalling.iter().filter_map(Weak::upgrade).collect();
        for file in files {
            let Some((fd, ready)) = file.take_news(self, probe) else { continue };
            // A probe that has not asked the host shows what the guests alone have made ready.
            if file.ready(self, ready, &mut Probe::new(probe.task)) != ready {
                let title = match file.downcast::<Stream>() {
                    Some(stream) => stream.title(),
                    None => shown(&file.name()).into_owned(),
                };
                self.note_talk(format_args!("{title} sent it SIGIO"));
            }
            let info = file.describe(fd, ready);
            file.notice.owner.get().send(self, info);
        }
    }
}
