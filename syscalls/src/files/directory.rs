//! Open directories, the calls that list them in sorted order, and those on the working directory.

use std::cell::{Cell, RefCell};
use std::io::SeekFrom;

use super::resolve::place_of;
use super::{AtFlags, File, OpenFile, PathPtr, Place, seek_within};
use crate::abi::{Addr, Errno, Fd, FileKind, OpenFlags, Stat};
use crate::host::{HostFd, HostPath, tape};
use crate::procfs::Entry;
use crate::{Kernel, Sys};

struct Listed {
    name: Vec<u8>,
    kind: FileKind,
    inode: u64,
}

impl Listed {
    /// A `linux_dirent64` if `is_wide`, and otherwise a `linux_dirent`. `next` is the position after it.
    fn record(&self, next: u64, is_wide: bool) -> Vec<u8> {
        // Besides its name, a record has an inode, a position, a length, a type and a NUL.
        const FIXED_PART: usize = 8 + 8 + 2 + 1 + 1;
        let length = (FIXED_PART + self.name.len()).next_multiple_of(8);
        let mut record = Vec::with_capacity(length);
        record.extend(self.inode.to_le_bytes());
        record.extend(next.to_le_bytes());
        record.extend((length as u16).to_le_bytes());
        // The type comes before the name in one format, and in the last byte in the other.
        if is_wide {
            record.push(self.kind as u8);
        }
        record.extend(&self.name);
        record.resize(length, 0);
        if !is_wide {
            record[length - 1] = self.kind as u8;
        }
        record
    }
}

pub struct Directory {
    pub(super) place: Place,
    /// The listing is taken whenever reading starts from the top. The position is an index into it.
    listing: RefCell<Vec<Listed>>,
    position: Cell<u64>,
}

impl Directory {
    pub fn new(place: Place) -> Self {
        Self { place, listing: RefCell::default(), position: Cell::new(0) }
    }

    fn list(&self, k: &mut Kernel) -> Result<Vec<Listed>, Errno> {
        let Some(fd) = &self.place.host else { return self.list_own(k) };
        k.fill_directory(&HostPath { start: Some(fd.clone()), path: b".".to_vec() })?;
        k.notice_fresh_files();
        let directory = fd.metadata()?.key;
        // A replay may have other files of its own.
        let mut entries = tape::attempt(("visible entries", fd), || {
            let mut entries = fd.list()?;
            entries.retain(|entry| !k.files.inodes.is_own_file(directory, &entry.name));
            Ok(entries)
        })?;
        entries.sort_by(|first, second| first.name.cmp(&second.name));
        let listed = entries.into_iter().map(|entry| Listed {
            name: entry.name,
            kind: entry.kind,
            inode: k.files.inodes.number(entry.key),
        });
        Ok(listed.collect())
    }

    fn list_own(&self, k: &mut Kernel) -> Result<Vec<Listed>, Errno> {
        let Entry::Directory(names) = k.own_entry(&self.place.path)? else { return Err(Errno::ENOTDIR) };
        let listed = [".".to_owned(), "..".to_owned()].into_iter().chain(names).map(|name| {
            let inode =
                k.files.inodes.number_of_path(&[&self.place.path[..], b"/", name.as_bytes()].concat());
            Listed { name: name.into_bytes(), kind: FileKind::Unknown, inode }
        });
        Ok(listed.collect())
    }
}

impl File for Directory {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        match &self.place.host {
            Some(fd) => Ok(k.files.inodes.present(fd.metadata()?)),
            None => Ok(k.own_stat(&Entry::Directory(Vec::new()), &self.place.path)),
        }
    }

    fn name(&self) -> Vec<u8> {
        self.place.path.clone()
    }

    fn read(&self, _: &mut Kernel, _: &mut [u8]) -> Result<usize, Errno> {
        Err(Errno::EISDIR)
    }

    fn read_at(&self, _: &mut Kernel, _: &mut [u8], _: u64) -> Result<usize, Errno> {
        Err(Errno::EISDIR)
    }

    fn seek(&self, to: SeekFrom) -> Result<u64, Errno> {
        seek_within(&self.position, self.listing.borrow().len() as u64, to)
    }

    fn host(&self) -> Option<&HostFd> {
        self.place.host.as_deref()
    }
}

/// Selects `getdents64`'s records, or those of the older `getdents`.
pub const WIDE: bool = true;
pub const NARROW: bool = false;

pub fn getdents<const IS_WIDE: bool>(k: &mut Kernel, fd: Fd, out: Addr, room: u32) -> Sys<usize> {
    let directory = k.file(fd)?.downcast::<Directory>().ok_or(Errno::ENOTDIR)?;
    let mut position = directory.position.get();
    if position == 0 || directory.listing.borrow().is_empty() {
        directory.listing.replace(directory.list(k)?);
    }
    let mut records = Vec::new();
    for entry in directory.listing.borrow().iter().skip(position as usize) {
        let record = entry.record(position + 1, IS_WIDE);
        if records.len() + record.len() > room as usize {
            if records.is_empty() {
                return Err(Errno::EINVAL.into());
            }
            break;
        }
        records.extend(record);
        position += 1;
    }
    k.memory.write_bytes(out, &records)?;
    directory.position.set(position);
    Ok(records.len())
}

pub fn getcwd(k: &mut Kernel, out: Addr, room: usize) -> Sys<usize> {
    let mut path = k.process().inherited.directory.current_path(k)?;
    path.push(0);
    if path.len() > room {
        return Err(Errno::ERANGE.into());
    }
    k.memory.write_bytes(out, &path)?;
    Ok(path.len())
}

pub fn chdir(k: &mut Kernel, path: PathPtr) -> Sys<()> {
    let path = path.read(k)?;
    k.change_directory(&path)
}

impl Kernel {
    pub(crate) fn change_directory(&mut self, path: &[u8]) -> Sys<()> {
        let location = self.locate(Fd::CWD, path, AtFlags::empty())?;
        let flags = OpenFlags::PATH | OpenFlags::DIRECTORY;
        let directory = OpenFile::new(self.open(location, flags, 0)?, flags);
        enter(self, &directory)
    }
}

pub fn fchdir(k: &mut Kernel, fd: Fd) -> Sys<()> {
    let directory = k.file_or_path(fd)?;
    enter(k, &directory)
}

fn enter(k: &mut Kernel, directory: &OpenFile) -> Sys<()> {
    let place = place_of(directory)?;
    if place.host.is_some() {
        HostPath { start: place.host.clone(), path: b".".to_vec() }.check_access(HostPath::X_OK)?;
    }
    k.process_mut().inherited.directory = place;
    k.share_fs_changes();
    Ok(())
}
