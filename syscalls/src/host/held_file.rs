//! Keeps a mapped file within reach after the guest has closed it, and perhaps renamed or deleted it.
//!
//! A program may map far more files than it may have open. So once our own descriptors run short, a file is
//! held by a view of all of it instead.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use memmap2::{Mmap, MmapMut};
use rustix::process::{Resource, getrlimit};

use super::stand_in::StandIn;
use super::tape::{self, facts};
use super::view::{VIEW_ALIGNMENT, View};
use super::{FileBytes, FileKey, FileVersion, HostFd, HostPage, HostPath, Metadata, address_space_limit};
use crate::abi::{Errno, PAGE_SIZE};

/// A file is viewed in pieces of this size, so that the views that we may have cover terabytes.
const LARGEST_PIECE: u64 = 256 << 20;
/// Under `ulimit -v`, a piece takes about this fraction of the address space.
const PIECES_IN_LIMIT: u64 = 1 << 14;

pub struct HeldFile {
    key: FileKey,
    is_writable: bool,
    /// A replay has none.
    hold: Option<Hold>,
    stand_in: OnceCell<StandIn>,
}

enum Hold {
    Descriptor(Descriptor),
    View(WholeView),
}

/// Whether a descriptor is among the first quarter of those that we may have. The rest are for open files.
fn is_affordable(fd: &HostFd) -> bool {
    // The host hands out the lowest free number, so the number says how many are in use.
    getrlimit(Resource::Nofile).current.is_none_or(|limit| (fd.number() as u64) < limit / 4)
}

impl HeldFile {
    pub fn new(fd: &HostFd, key: FileKey, is_writable: bool) -> Result<Self, Errno> {
        let mut hold = None;
        tape::attempt(("hold", fd), || Hold::new(fd, is_writable).map(|held| hold = Some(held)))?;
        Ok(Self { key, is_writable, hold, stand_in: OnceCell::new() })
    }

    fn hold(&self) -> Result<&Hold, Errno> {
        self.hold.as_ref().ok_or(Errno::EIO)
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// A file that is held by a view shows no more changes once it has lost its name.
    pub fn version(&self) -> Option<FileVersion> {
        facts::version(self.key, || self.hold().and_then(Hold::metadata).ok().map(FileVersion::from))
    }

    /// Where the host has the file.
    pub fn path(&self) -> Option<Vec<u8>> {
        facts::path(self.key, || self.hold().ok()?.path())
    }

    /// Makes a first view, so that the host's refusal of it comes now and not at a page fault.
    pub fn prepare_to_share(&self) -> Result<(), Errno> {
        tape::attempt(("share", self.key), || self.hold()?.prepare_to_share())
    }

    /// One of the guest's pages in a view, unless the file is known to end before it. Before the guest gets it, call
    /// [`Self::settle_host_page`].
    pub fn host_page(&self, page: u64) -> Result<Option<HostPage>, Errno> {
        let Some(hold) = &self.hold else {
            let is_there = facts::has_page(self.key, page, || false);
            return is_there.then(|| tape::aside(|| self.stand_in()?.page(page))).transpose();
        };
        let host = tape::aside(|| hold.host_page(page))?;
        if tape::is_on() {
            facts::has_page(self.key, page, || {
                host.as_ref().is_some_and(|host| host.read(0, &mut [0]).is_ok())
            });
        }
        Ok(host)
    }

    /// Gives a replay's page the bytes that the file had here. Call it whenever those are not the guest's own stores.
    pub fn settle_host_page(&self, page: u64) -> Result<(), Errno> {
        if !tape::is_on() {
            return Ok(());
        }
        let mut bytes = [0; PAGE_SIZE as usize];
        self.read_page(page, &mut bytes)?;
        if self.hold.is_none() {
            tape::aside(|| self.stand_in()?.set_page(page, &bytes))?;
        }
        Ok(())
    }

    fn stand_in(&self) -> Result<&StandIn, Errno> {
        if let Some(made) = self.stand_in.get() {
            return Ok(made);
        }
        let new = StandIn::of(self.key, self.is_writable)?;
        Ok(self.stand_in.get_or_init(|| new))
    }

    /// Reads one of the guest's pages, and returns how much of it the file has.
    pub fn read_page(&self, page: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
        facts::page(self.key, page, buffer, |buffer| self.hold()?.read_page(page, buffer))
    }

    /// Waits until the file's changes are on the disk.
    pub fn sync(&self) -> Result<(), Errno> {
        tape::attempt(("sync mapped", self.key), || self.hold()?.sync())
    }

    /// The whole file, under the rule of [`HostFd::map`].
    pub fn map(&self) -> Result<FileBytes, Errno> {
        facts::whole(self.key, || Ok((self.hold()?.map()?, self.hold()?.metadata()?.into())))
    }
}

impl Hold {
    fn new(fd: &HostFd, is_writable: bool) -> Result<Self, Errno> {
        let duplicate = fd.duplicate();
        if !duplicate.as_ref().is_ok_and(is_affordable)
            && let Ok(whole) = WholeView::new(fd, is_writable)
        {
            return Ok(Self::View(whole));
        }
        Ok(Self::Descriptor(Descriptor::new(Rc::new(duplicate?), is_writable)))
    }

    fn metadata(&self) -> Result<Metadata, Errno> {
        match self {
            Self::Descriptor(held) => held.fd.metadata(),
            Self::View(whole) => Ok(whole.current_metadata().unwrap_or(whole.last_seen.get())),
        }
    }

    fn path(&self) -> Option<Vec<u8>> {
        match self {
            Self::Descriptor(held) => held.fd.path().ok(),
            Self::View(whole) => whole.path.borrow().clone(),
        }
    }

    fn prepare_to_share(&self) -> Result<(), Errno> {
        if let Self::Descriptor(held) = self {
            held.page(0, held.fd.metadata()?.size)?;
        }
        Ok(())
    }

    /// The size decides, because a host with larger pages shows zeros up to the end of its own page.
    fn host_page(&self, page: u64) -> Result<Option<HostPage>, Errno> {
        let offset = page * PAGE_SIZE;
        match self {
            Self::Descriptor(held) => {
                let size = held.fd.metadata()?.size;
                if size <= offset { Ok(None) } else { held.page(offset, size).map(Some) }
            }
            Self::View(whole) => {
                let is_too_short = whole.current_metadata().is_some_and(|metadata| metadata.size <= offset);
                if is_too_short { Ok(None) } else { whole.page(offset).map(Some) }
            }
        }
    }

    fn read_page(&self, page: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
        if let Self::Descriptor(held) = self {
            return held.fd.read_at(buffer, page * PAGE_SIZE);
        }
        let was_read = self.host_page(page)?.is_some_and(|page| page.read(0, buffer).is_ok());
        Ok(if was_read { buffer.len() } else { 0 })
    }

    fn sync(&self) -> Result<(), Errno> {
        match self {
            Self::Descriptor(held) => held.fd.sync(),
            Self::View(whole) => whole.view.borrow().sync(),
        }
    }

    fn map(&self) -> Result<Mmap, Errno> {
        if let Self::Descriptor(held) = self {
            return held.fd.map_really();
        }
        let mut copy = MmapMut::map_anon(self.metadata()?.size as usize)?;
        for (page, bytes) in (0..).zip(copy.chunks_mut(PAGE_SIZE as usize)) {
            self.read_page(page, bytes)?;
        }
        Ok(copy.make_read_only()?)
    }
}

/// The length of a view for so many bytes. Rounding up lets a growing file get by with a few views.
fn view_length(bytes: u64) -> u64 {
    bytes.max(PAGE_SIZE).next_power_of_two()
}

pub(super) struct Descriptor {
    fd: Rc<HostFd>,
    is_writable: bool,
    /// The latest view of each piece, by its offset. Pages that are in use keep any shorter one before it.
    pieces: RefCell<BTreeMap<u64, Rc<View>>>,
}

impl Descriptor {
    pub fn new(fd: Rc<HostFd>, is_writable: bool) -> Self {
        Self { fd, is_writable, pieces: RefCell::default() }
    }

    pub fn page(&self, offset: u64, file_size: u64) -> Result<HostPage, Errno> {
        let mut pieces = self.pieces.borrow_mut();
        if let Some((&start, view)) = pieces.range(..=offset).next_back()
            && offset - start < view.len()
        {
            return Ok(HostPage::new(view.clone(), offset - start));
        }
        let affordable = address_space_limit().map_or(LARGEST_PIECE, |limit| limit / PIECES_IN_LIMIT);
        let piece_size = affordable.clamp(VIEW_ALIGNMENT, LARGEST_PIECE).next_power_of_two();
        let start = offset / piece_size * piece_size;
        let length = view_length(file_size - start).min(piece_size);
        let view = Rc::new(View::new(&self.fd, start, length, self.is_writable)?);
        pieces.insert(start, view.clone());
        Ok(HostPage::new(view, offset - start))
    }
}

struct WholeView {
    /// This shows the file from its start, and gives way to a longer one when the file outgrows it.
    view: RefCell<Rc<View>>,
    /// The path is forgotten once it stops leading to the file.
    path: RefCell<Option<Vec<u8>>>,
    last_seen: Cell<Metadata>,
}

impl WholeView {
    fn new(fd: &HostFd, is_writable: bool) -> Result<Self, Errno> {
        let metadata = fd.metadata()?;
        let view = View::new(fd, 0, metadata.size.max(1).next_multiple_of(PAGE_SIZE), is_writable)?;
        Ok(Self { view: Rc::new(view).into(), path: fd.path().ok().into(), last_seen: metadata.into() })
    }

    fn current_metadata(&self) -> Option<Metadata> {
        let path = self.path.take()?;
        let metadata = HostPath::absolute(path.clone()).metadata().ok()?;
        if metadata.key != self.last_seen.get().key {
            return None;
        }
        self.path.replace(Some(path));
        self.last_seen.set(metadata);
        Some(metadata)
    }

    fn page(&self, offset: u64) -> Result<HostPage, Errno> {
        let mut view = self.view.borrow_mut();
        if offset >= view.len() {
            *view = Rc::new(view.with_length(view_length(offset + PAGE_SIZE))?);
        }
        Ok(HostPage::new(view.clone(), offset))
    }
}
