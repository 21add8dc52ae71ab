//! Directories: listing them in sorted order, and the working directory.

use std::cell::{Cell, RefCell};
use std::io::SeekFrom;

use super::resolve::place_of;
use super::{AtFlags, File, OpenFile, PathPtr, Place, seek_within};
use crate::abi::{Addr, Errno, Fd, FileKind, OpenFlags, Stat};
use crate::host::{HostFd, HostPath};
use crate::procfs::Entry;
use crate::{Kernel, Sys};

struct Listed {
    name: Vec<u8>,
    kind: FileKind,
    inode: u64,
}

pub struct Directory {
    pub(super) place: Place,
    /// Taken whenever reading starts from the top. The position is an index into it.
    listing: RefCell<Vec<Listed>>,
    position: Cell<u64>,
}

impl Directory {
    pub fn new(place: Place) -> Self {
        Self { place, listing: RefCell::default(), position: Cell::new(0) }
    }

    fn list(&self, k: &mut Kernel) -> Result<Vec<Listed>, Errno> {
        let Some(fd) = &self.place.host else { return self.list_own(k) };
        let (directory, mut entries) = (fd.metadata()?.key, fd.list()?);
        entries.retain(|(name, ..)| !k.files.inodes.is_own_file(directory, name));
        entries.sort_by(|first, second| first.0.cmp(&second.0));
        Ok(entries
            .into_iter()
            .map(|(name, kind, key)| Listed { name, kind, inode: k.files.inodes.number(key) })
            .collect())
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
        let (start, length) = (records.len(), (entry.name.len() + 20).next_multiple_of(8));
        if start + length > room as usize {
            if start == 0 {
                return Err(Errno::EINVAL.into());
            }
            break;
        }
        position += 1;
        records.extend([entry.inode, position].iter().flat_map(|word| word.to_le_bytes()));
        records.extend((length as u16).to_le_bytes());
        // The type comes before the name in one format, and in the last byte in the other.
        records.extend(IS_WIDE.then_some(entry.kind as u8));
        records.extend(&entry.name);
        records.resize(start + length - 1, 0);
        records.push(if IS_WIDE { 0 } else { entry.kind as u8 });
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
    let (location, flags) =
        (k.locate_guest(Fd::CWD, path, AtFlags::empty())?, OpenFlags::PATH | OpenFlags::DIRECTORY);
    let directory = OpenFile::new(k.open(location, flags, 0)?, flags);
    enter(k, &directory)
}

pub fn fchdir(k: &mut Kernel, fd: Fd) -> Sys<()> {
    let directory = k.file_or_path(fd)?;
    enter(k, &directory)
}

fn enter(k: &mut Kernel, directory: &OpenFile) -> Sys<()> {
    let place = place_of(directory)?;
    if place.host.is_some() {
        HostPath { start: place.host.clone(), path: b".".to_vec() }.check_access(1)?;
    }
    k.process_mut().inherited.directory = place;
    Ok(())
}
