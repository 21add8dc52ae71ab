//! Turns a path into the file that it names, per path_resolution(7), for every call that takes one.
//!
//! We follow links ourselves, since any of them may lead into our /proc or into the sysroot.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::rc::Rc;

use super::directory::Directory;
use super::pty::TerminalName;
use super::{OpenFile, shown};
use crate::Kernel;
use crate::abi::{Addr, Errno, Fd, OpenFlags};
use crate::host::{HostFd, HostPath, Target};
use crate::procfs::Entry;
use crate::sysroot::Redirection;

pub const PATH_LIMIT: usize = 4096;
pub const LINK_LIMIT: usize = 40;

/// The guest address of a path.
#[derive(Clone, Copy)]
pub struct PathPtr(pub Addr);

impl PathPtr {
    pub fn read(self, k: &mut Kernel) -> Result<Vec<u8>, Errno> {
        k.memory.read_string(self.0, PATH_LIMIT)
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct AtFlags: u32 {
        const SYMLINK_NOFOLLOW = 0x100;
        /// `faccessat2` knows this bit as `AT_EACCESS`.
        const REMOVEDIR = 0x200;
        const SYMLINK_FOLLOW = 0x400;
        const EMPTY_PATH = 0x1000;
    }
}

/// A directory that paths can start from.
#[derive(Clone)]
pub struct Place {
    /// This is `None` for the root, and for a directory of our own.
    pub host: Option<Rc<HostFd>>,
    /// The path as it was when the directory was opened.
    pub path: Vec<u8>,
}

impl Place {
    fn root() -> Self {
        Self { host: None, path: b"/".to_vec() }
    }

    pub fn of_host_process() -> Self {
        let here = HostPath::absolute(".").open(OpenFlags::PATH | OpenFlags::DIRECTORY, 0);
        here.and_then(|fd| Ok(Self { path: fd.path()?, host: Some(Rc::new(fd)) }))
            .unwrap_or_else(|_| Self::root())
    }

    /// Where the directory is now.
    pub fn current_path(&self, k: &Kernel) -> Result<Vec<u8>, Errno> {
        match (&self.host, &k.config.container) {
            (Some(fd), _) if fd.metadata()?.links == 0 => Err(Errno::ENOENT),
            (Some(fd), Some(container)) => container.path_of(fd, &self.path),
            // The host's name for it would undo the aliases, or show where the sysroot lies.
            (Some(fd), None) if k.config.hermetic.is_none() && k.config.sysroot.is_none() => fd.path(),
            _ => Ok(self.path.clone()),
        }
    }
}

/// The file that a path leads to.
pub enum Node {
    /// A host file, which may not exist.
    Host(HostPath),
    /// A file that we make up.
    Own(Entry),
    Terminal(TerminalName),
    /// A file that a descriptor names, directly or through /proc.
    Open(Rc<OpenFile>),
}

pub struct Location {
    pub node: Node,
    /// The guest's absolute path to the file, with links resolved.
    pub path: Vec<u8>,
}

impl Location {
    pub fn of(file: Rc<OpenFile>) -> Self {
        Self { path: file.name(), node: Node::Open(file) }
    }

    /// A path by which the host can open it.
    pub fn host_path(&self) -> Option<HostPath> {
        match &self.node {
            Node::Host(path) => Some(path.clone()),
            Node::Open(file) => file.host().map(HostPath::of_open),
            Node::Own(_) | Node::Terminal(_) => None,
        }
    }

    /// The host file whose attributes to use.
    pub fn target(&self) -> Option<Target<'_>> {
        match &self.node {
            Node::Host(path) => Some(Target::Path(path)),
            Node::Open(file) => file.host().map(Target::Open),
            Node::Own(_) | Node::Terminal(_) => None,
        }
    }
}

/// A walk in progress, both as the guest names it and as the host can reach it.
struct PathCursor {
    path: Vec<u8>,
    host: HostPath,
}

impl PathCursor {
    fn at(place: Place) -> Self {
        let relative = if place.host.is_some() { b".".to_vec() } else { place.path.clone() };
        Self { path: place.path, host: HostPath { start: place.host, path: relative } }
    }

    fn descend(&mut self, name: &[u8]) {
        let append = |path: &mut Vec<u8>| {
            if !path.ends_with(b"/") {
                path.push(b'/');
            }
            path.extend(name);
        };
        append(&mut self.host.path);
        match name {
            b"." => {}
            b".." => pop(&mut self.path),
            _ => append(&mut self.path),
        }
    }

    /// Steps back from a link to the directory that holds it.
    fn ascend(&mut self) {
        pop(&mut self.path);
        pop(&mut self.host.path);
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Takes the last name off an absolute path.
fn pop(path: &mut Vec<u8>) {
    path.truncate(path.iter().rposition(|&byte| byte == b'/').unwrap_or(0).max(1));
}

/// The names in a path, last first, so that the next one can be popped.
fn components(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(<[u8]>::to_vec)
}

impl Kernel {
    pub(crate) fn locate_guest(
        &mut self,
        directory: Fd,
        path: PathPtr,
        flags: AtFlags,
    ) -> Result<Location, Errno> {
        let path = path.read(self)?;
        self.locate(directory, &path, flags)
    }

    pub(crate) fn locate(&mut self, directory: Fd, path: &[u8], flags: AtFlags) -> Result<Location, Errno> {
        if path.is_empty() && !flags.contains(AtFlags::EMPTY_PATH) {
            return Err(Errno::ENOENT);
        }
        if path.is_empty() && directory != Fd::CWD {
            return Ok(Location::of(self.file_or_path(directory)?));
        }
        // A slash makes Linux follow the link before it, and the host would follow it out of a container.
        let slash_follows = path.ends_with(b"/") && self.config.container.is_some();
        let follow_last = !flags.contains(AtFlags::SYMLINK_NOFOLLOW) || slash_follows;
        let start = self.start_of(directory, path)?;
        self.walk(start, path, follow_last)
    }

    /// A name that is to be made, moved or removed. Those calls never follow its link.
    pub(crate) fn locate_name(&mut self, directory: Fd, path: PathPtr) -> Result<Location, Errno> {
        let path = path.read(self)?;
        if path.is_empty() {
            return Err(Errno::ENOENT);
        }
        let start = self.start_of(directory, &path)?;
        let mut location = self.walk(start, &path, false)?;
        // The host refuses these, but a container's paths have lost them.
        if let (Node::Host(host), Some(last)) = (&mut location.node, components(&path).next())
            && self.config.container.is_some()
            && [&b"."[..], b".."].contains(&&last[..])
        {
            host.path.extend(b"/.");
        }
        Ok(location)
    }

    fn start_of(&mut self, directory: Fd, path: &[u8]) -> Result<Place, Errno> {
        match path {
            [b'/', ..] => Ok(Place::root()),
            _ if directory == Fd::CWD => Ok(self.process().inherited.directory.clone()),
            _ => place_of(&*self.file_or_path(directory)?),
        }
    }

    /// In a container the guest's path alone says where a walk is, so that `..` cannot lead out.
    fn cursor_at(&self, place: Place) -> Result<PathCursor, Errno> {
        let Some(container) = &self.config.container else { return Ok(PathCursor::at(place)) };
        // Only `.` and `..` are left in a directory that has been removed.
        let Ok(path) = place.current_path(self) else { return Ok(PathCursor::at(place)) };
        Ok(PathCursor { host: container.host_path(&path), path })
    }

    /// Moves on by one name, through any alias and into or out of the sysroot.
    ///
    /// Returns false if the place reached exists only as the way to another.
    fn step(&self, cursor: &mut PathCursor, name: &[u8], is_confined: bool) -> Result<bool, Errno> {
        if let Some(container) = &self.config.container {
            if [&b"."[..], b".."].contains(&name) && !self.is_own(&cursor.path) {
                // Only a directory has these.
                cursor.descend(b".");
                cursor.host.metadata()?;
            }
            if name != b"." {
                cursor.descend(name);
                cursor.host = container.look_up(&cursor.path)?;
            }
            return Ok(true);
        }
        let was_own = self.is_own(&cursor.path);
        // Above an alias's topmost directory there is only the host's own path.
        if name == b".."
            && let Some((guest, host)) = self.alias_of(&cursor.path)
            && !guest[1..].contains(&b'/')
        {
            cursor.path = host.to_vec();
        }
        cursor.descend(name);
        if name != b"."
            && name != b".."
            && let Some((guest, host)) = self.alias_of(&cursor.path)
        {
            *cursor = PathCursor { path: guest.to_vec(), host: HostPath::absolute(host) };
        }
        if was_own {
            cursor.host = HostPath::absolute(cursor.path.clone());
        }
        Ok(self.apply_sysroot(cursor, is_confined))
    }

    /// The guest's and the host's names for `path`, if it is a directory that `--hermetic` renames.
    fn alias_of(&self, path: &[u8]) -> Option<(&[u8], &[u8])> {
        let hermetic = self.config.hermetic.as_ref()?;
        if self.config.sysroot.as_ref().is_some_and(|sysroot| sysroot.owns(as_path(path))) {
            return None;
        }
        hermetic.alias(path)
    }

    /// Points the cursor at the sysroot's file if that stands in for the host's. Returns what `step` does.
    fn apply_sysroot(&self, cursor: &mut PathCursor, is_confined: bool) -> bool {
        let Some(sysroot) = &self.config.sysroot else { return true };
        // An alias must be no way around the sysroot.
        if let Some(hermetic) = &self.config.hermetic
            && let Some(real) = hermetic.unaliased(&cursor.path)
            && sysroot.owns(as_path(&real))
        {
            cursor.path = real;
        }
        match sysroot.redirect(&cursor.path, is_confined, || cursor.host.metadata().is_err()) {
            Redirection::Moved(path) => cursor.host = HostPath::absolute(path.into_os_string().into_vec()),
            Redirection::Passage => {
                cursor.host = HostPath::absolute(cursor.path.clone());
                return false;
            }
            Redirection::Unchanged => {}
        }
        true
    }

    /// Whether the link at `cursor` must be followed within the sysroot.
    fn is_link_of_sysroot(&self, cursor: &PathCursor, target: &[u8]) -> bool {
        let Some(sysroot) = &self.config.sysroot else { return false };
        let Ok(host_path) = cursor.host.whole() else { return false };
        let Some(within) = sysroot.guest_path(as_path(&host_path)) else { return false };
        // A relative link that was reached by the host's own path to the sysroot stays on that path.
        target.starts_with(b"/") || within == as_path(&cursor.path)
    }

    /// Takes a path in one step if it has no link and nothing of ours on it, as most do.
    ///
    /// If a directory on the way is missing, the host says so when the file is used.
    fn leap(&self, start: &Place, path: &[u8], follow_last: bool) -> Option<PathCursor> {
        let has_other_root = self.config.sysroot.is_some() || self.config.container.is_some();
        if !path.contains(&b'/') || has_other_root || self.is_own(&start.path) {
            return None;
        }
        let mut cursor = PathCursor::at(start.clone());
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            cursor.descend(name);
            if name == b".." || self.is_own(&cursor.path) || self.alias_of(&cursor.path).is_some() {
                return None;
            }
        }
        if cursor.host.is_free_of_links(follow_last) { Some(cursor) } else { None }
    }

    fn walk(&mut self, start: Place, path: &[u8], follow_last: bool) -> Result<Location, Errno> {
        let wants_directory = path.ends_with(b"/");
        if let Some(cursor) = self.leap(&start, path, follow_last) {
            return self.arrive(cursor, wants_directory);
        }
        let mut cursor = self.cursor_at(start)?;
        let mut ahead: Vec<_> = components(path).collect();
        let mut links = 0;
        // Once a link of the sysroot's has been followed, the walk stays in the sysroot.
        let mut is_confined = false;
        while let Some(name) = ahead.pop() {
            let is_last = ahead.is_empty();
            if !self.step(&mut cursor, &name, is_confined)? && !is_last {
                continue;
            }
            let target = if self.is_own(&cursor.path) {
                match self.own_entry(&cursor.path)? {
                    Entry::Directory(_) => continue,
                    Entry::Link(_) | Entry::Descriptor(_) if is_last && !follow_last && !wants_directory => {
                        break;
                    }
                    Entry::Link(target) => target,
                    Entry::Descriptor(file) if is_last => return Ok(Location::of(file)),
                    Entry::Descriptor(file) => {
                        cursor = self.cursor_at(place_of(&file)?)?;
                        continue;
                    }
                    _ if is_last && !wants_directory => break,
                    _ => return Err(Errno::ENOTDIR),
                }
            } else if is_last && !follow_last {
                break;
            } else {
                match cursor.host.read_link() {
                    Ok(target) => target,
                    // The host gives EINVAL for a file that is not a link.
                    Err(Errno::EINVAL) => continue,
                    Err(Errno::ENOENT) if is_last => break,
                    Err(errno) => return Err(errno),
                }
            };
            links += 1;
            if links > LINK_LIMIT {
                return Err(Errno::ELOOP);
            }
            is_confined |= self.is_link_of_sysroot(&cursor, &target);
            if target.starts_with(b"/") {
                cursor = self.cursor_at(Place::root())?;
            } else {
                cursor.ascend();
            }
            ahead.extend(components(&target));
        }
        self.arrive(cursor, wants_directory)
    }

    fn warn_of_hidden_file(&mut self, cursor: &PathCursor) {
        if let Some(sysroot) = &self.config.sysroot
            && !sysroot.owns(as_path(&cursor.path))
            && cursor.host.whole().is_ok_and(|host| sysroot.is_hidden(as_path(&cursor.path), as_path(&host)))
        {
            self.warn(format!(
                "the host's {} hides the sysroot's; --image shows a program an image's files alone",
                shown(&cursor.path)
            ));
        }
    }

    fn arrive(&mut self, mut cursor: PathCursor, wants_directory: bool) -> Result<Location, Errno> {
        self.notice_fresh_files();
        if self.is_own(&cursor.path) {
            return Ok(Location { node: Node::Own(self.own_entry(&cursor.path)?), path: cursor.path });
        }
        if let Some(name) = self.terminal_at(&cursor.path) {
            return if wants_directory {
                Err(Errno::ENOTDIR)
            } else {
                Ok(Location { node: Node::Terminal(name), path: cursor.path })
            };
        }
        self.warn_of_hidden_file(&cursor);
        if wants_directory {
            cursor.host.path.push(b'/');
        }
        Ok(Location { node: Node::Host(cursor.host), path: cursor.path })
    }
}

pub(super) fn place_of(file: &OpenFile) -> Result<Place, Errno> {
    Ok(file.downcast::<Directory>().ok_or(Errno::ENOTDIR)?.place.clone())
}
