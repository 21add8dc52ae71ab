//! Keeps a mapped file within reach after the guest has closed it, and perhaps renamed or deleted it.
//!
//! A program may map far more files than it may have open. So once our own descriptors run short, a file is
//! held by a mapping on the host instead, which we call a window.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{Mmap, MmapMut, MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};

use super::{HostFd, HostPath, Metadata};
use crate::abi::{Errno, OpenFlags, PAGE_SIZE};

/// Linux allows a process 65,530 mappings by default, and the profiler needs some of its own.
const MOST_WINDOWS: usize = 60_000;
static WINDOWS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Bytes enter and leave windows through this pipe, which is empty between uses. The host then reports a
    /// page past the end of a file, or a full disk, with EFAULT, where a plain copy would raise SIGBUS.
    static CONDUIT: RefCell<Option<(PipeReader, PipeWriter)>> = const { RefCell::new(None) };
}

pub struct HeldFile(Hold);

enum Hold {
    Descriptor(HostFd),
    Window(Window),
}

/// Whether a descriptor is among the first quarter of those that we may have. The rest are for open files.
fn is_affordable(fd: &HostFd) -> bool {
    // The host hands out the lowest free number, so the number says how many are in use.
    getrlimit(Resource::Nofile).current.is_none_or(|limit| (fd.as_fd().as_raw_fd() as u64) < limit / 4)
}

impl HeldFile {
    pub fn new(fd: &HostFd, writable: bool) -> Result<Self, Errno> {
        let duplicate = fd.duplicate();
        // On Linux, a descriptor with O_APPEND appends even what is written at an offset.
        let would_append = writable && fd.flags()?.contains(OpenFlags::APPEND);
        let needs_window = would_append || !duplicate.as_ref().is_ok_and(is_affordable);
        if needs_window && let Ok(window) = Window::new(fd, writable) {
            return Ok(Self(Hold::Window(window)));
        }
        if would_append {
            return Err(Errno::ENOMEM);
        }
        Ok(Self(Hold::Descriptor(duplicate?)))
    }

    /// A file that is held by a window shows no more changes once it has lost its name.
    pub fn metadata(&self) -> Result<Metadata, Errno> {
        match &self.0 {
            Hold::Descriptor(fd) => fd.metadata(),
            Hold::Window(window) => Ok(window.current_metadata().unwrap_or(window.last_seen.get())),
        }
    }

    /// Where the host has the file.
    pub fn path(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Hold::Descriptor(fd) => fd.path().ok(),
            Hold::Window(window) => window.path.borrow().clone(),
        }
    }

    /// Reads one of the guest's pages, and returns how much of it the file has.
    pub fn read_page(&self, page: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
        match &self.0 {
            Hold::Descriptor(fd) => fd.read_at(buffer, page * PAGE_SIZE),
            Hold::Window(window) => window.read_page(page, buffer),
        }
    }

    /// Writes whole pages of the guest's, given by their numbers. The file keeps its size.
    pub fn write_pages<'a>(&self, pages: impl Iterator<Item = (u64, &'a [u8])>) -> Result<(), Errno> {
        match &self.0 {
            Hold::Descriptor(fd) => {
                let size = fd.metadata()?.size;
                for (page, bytes) in pages {
                    let length = size.saturating_sub(page * PAGE_SIZE).min(PAGE_SIZE);
                    write_all_at(fd, &bytes[..length as usize], page * PAGE_SIZE)?;
                }
            }
            Hold::Window(window) => {
                for (page, bytes) in pages {
                    window.write_page(page, bytes)?;
                }
            }
        }
        Ok(())
    }

    /// The whole file, under the rule of [`HostFd::map`].
    pub fn map(&self) -> Result<Mmap, Errno> {
        if let Hold::Descriptor(fd) = &self.0 {
            return fd.map();
        }
        let mut copy = MmapMut::map_anon(self.metadata()?.size as usize)?;
        for (page, bytes) in (0..).zip(copy.chunks_mut(PAGE_SIZE as usize)) {
            self.read_page(page, bytes)?;
        }
        Ok(copy.make_read_only()?)
    }
}

fn write_all_at(fd: &HostFd, bytes: &[u8], offset: u64) -> Result<(), Errno> {
    let mut done = 0;
    while done < bytes.len() {
        match fd.write_at(&bytes[done..], offset + done as u64)? {
            0 => return Err(Errno::EIO),
            count => done += count,
        }
    }
    Ok(())
}

/// A shared mapping of a file from its start, which only the host's kernel reads and writes.
struct Window {
    mapping: RefCell<MmapRaw>,
    /// The path is forgotten once it stops leading to the file.
    path: RefCell<Option<Vec<u8>>>,
    last_seen: Cell<Metadata>,
}

impl Window {
    fn new(fd: &HostFd, writable: bool) -> Result<Self, Errno> {
        if WINDOWS.load(Ordering::Relaxed) >= MOST_WINDOWS {
            return Err(Errno::ENOMEM);
        }
        // The pipe is made now, while there are still descriptors for it.
        with_conduit(|_, _| Ok(()))?;
        let metadata = fd.metadata()?;
        let mut options = MmapOptions::new();
        options.len(metadata.size.max(1).next_multiple_of(PAGE_SIZE) as usize);
        let number = fd.as_fd().as_raw_fd();
        let mapping = if writable { options.map_raw(number)? } else { options.map_raw_read_only(number)? };
        WINDOWS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { mapping: mapping.into(), path: fd.path().ok().into(), last_seen: metadata.into() })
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

    fn is_known_to_end_before(&self, page: u64) -> bool {
        self.current_metadata().is_some_and(|metadata| metadata.size <= page * PAGE_SIZE)
    }

    /// Where a page lies in the window, which is widened if the file has outgrown it.
    fn locate(&self, page: u64) -> Result<*mut u8, Errno> {
        let offset = (page * PAGE_SIZE) as usize;
        let mut mapping = self.mapping.borrow_mut();
        if offset >= mapping.len() {
            widen(&mut mapping, offset + PAGE_SIZE as usize)?;
        }
        Ok(mapping.as_mut_ptr().wrapping_add(offset))
    }

    fn read_page(&self, page: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
        assert!(buffer.len() as u64 <= PAGE_SIZE);
        // A host with larger pages shows zeros up to the end of its own page.
        if rustix::param::page_size() as u64 > PAGE_SIZE && self.is_known_to_end_before(page) {
            return Ok(0);
        }
        let source = self.locate(page)?;
        let result = with_conduit(|reader, writer| {
            // SAFETY: the page lies in the window, and the kernel checks that it can be read.
            let count = unsafe { libc::write(writer.as_raw_fd(), source.cast(), buffer.len()) };
            require_whole(count, buffer.len())?;
            reader.read_exact(buffer)
        });
        match result {
            Ok(()) => Ok(buffer.len()),
            Err(Errno::EFAULT) => Ok(0),
            Err(error) => Err(error),
        }
    }

    fn write_page(&self, page: u64, bytes: &[u8]) -> Result<(), Errno> {
        assert!(bytes.len() as u64 <= PAGE_SIZE);
        let target = self.locate(page)?;
        let result = with_conduit(|reader, writer| {
            writer.write_all(bytes)?;
            // SAFETY: the page lies in the window, to which no reference exists, and the kernel checks that
            // it can be written.
            let count = unsafe { libc::read(reader.as_raw_fd(), target.cast(), bytes.len()) };
            require_whole(count, bytes.len())
        });
        match result {
            Err(Errno::EFAULT) if self.is_known_to_end_before(page) => Ok(()),
            Err(Errno::EFAULT) => Err(Errno::EIO),
            other => other,
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        WINDOWS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(target_os = "linux")]
fn widen(mapping: &mut MmapRaw, length: usize) -> Result<(), Errno> {
    // SAFETY: no pointer into the window is in use, and only the kernel touches what lies past the file's end.
    Ok(unsafe { mapping.remap(length, memmap2::RemapOptions::new().may_move(true)) }?)
}

/// Only Linux can widen a mapping without the file's descriptor.
#[cfg(not(target_os = "linux"))]
fn widen(_: &mut MmapRaw, _: usize) -> Result<(), Errno> {
    Err(Errno::ENOMEM)
}

fn with_conduit(copy: impl FnOnce(&mut PipeReader, &mut PipeWriter) -> io::Result<()>) -> Result<(), Errno> {
    let (mut reader, mut writer) = match CONDUIT.take() {
        Some(pipe) => pipe,
        None => io::pipe()?,
    };
    let result = copy(&mut reader, &mut writer);
    // A copy that failed may have left bytes behind.
    if result.is_err() {
        let left = rustix::io::ioctl_fionread(&reader)?;
        io::copy(&mut (&reader).take(left), &mut io::sink())?;
    }
    CONDUIT.set(Some((reader, writer)));
    Ok(result?)
}

/// Checks the result of a `read` or `write` of one page, which only a fault cuts short.
fn require_whole(count: isize, wanted: usize) -> io::Result<()> {
    match count {
        ..0 => Err(io::Error::last_os_error()),
        _ if count as usize == wanted => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
