//! `--image`: a root of the guest's own, with the volumes that the user names.
//!
//! The walk of a path asks here for the host's side of each step. The calls that open, list or change a file ask first
//! that it be whole, and the profiler asks for debug files.

mod calls;
mod private;
mod tree;

use std::cell::{RefCell, RefMut};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use private::PrivateCopy;
pub use tree::{Contents, FileId, ImageFile, ImageTree, Owner};

use crate::abi::{Errno, OpenFlags};
use crate::files::{Device, as_path};
use crate::host::{HostFd, HostPath, tape};
use crate::procfs::DEV_LINKS;
use crate::sysroot::follow_links;

pub const HOST_NAME: &str = "container";
const HOSTS: &str = "127.0.0.1\tlocalhost container\n::1\tlocalhost ip6-localhost ip6-loopback\n";
const STICKY_FOR_ALL: u32 = 0o1777;
/// The user's terminal is the one device that stays the host's.
const TERMINAL: &str = "/dev/tty";

/// A file or a directory of the host's that the guest sees.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Volume {
    /// Both are absolute, and the host's has no links.
    #[serde(with = "tape::any_path")]
    pub host: PathBuf,
    #[serde(with = "tape::any_path")]
    pub guest: PathBuf,
}

/// Who the first process is, and where.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct ContainerStart {
    pub user: Owner,
    pub groups: Vec<u32>,
    pub directory: Vec<u8>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Container {
    pub(crate) start: ContainerStart,
    #[serde(with = "tape::any_path")]
    root: PathBuf,
    root_fd: Rc<HostFd>,
    /// One that lies within another comes before it.
    volumes: Vec<Volume>,
    /// A replay has none. The profiler fills it too, so only its answers go on the tape, and not its calls.
    #[serde(skip)]
    copy: Option<RefCell<PrivateCopy>>,
}

fn absolute(path: &Path) -> HostPath {
    HostPath::absolute(path.as_os_str().as_bytes())
}

/// `Path::join` would leave a slash at the end, which only a directory may have.
fn joined(start: &Path, rest: &Path) -> PathBuf {
    start.components().chain(rest.components()).collect()
}

/// Adds what a container's runtime provides. The kernel answers for most of these, which only show in listings.
fn add_runtimes_files(tree: &mut ImageTree) {
    let text = |text: &str| ImageFile::implied(Contents::Text(text.into()), 0o644);
    for name in ["dev", "proc", "sys"] {
        tree.remove(ImageTree::ROOT, name.as_bytes());
        tree.put(ImageTree::ROOT, name.as_bytes(), ImageFile::implied_directory());
    }
    if let Some(dev) = tree.find(b"/dev") {
        let devices = Device::NAMES.map(|(name, _)| name).into_iter().chain(["ptmx", "tty"]);
        for name in devices.chain(DEV_LINKS.map(|(name, _)| name)) {
            tree.put(dev, name.as_bytes(), text(""));
        }
        tree.put(dev, b"pts", ImageFile::implied_directory());
        tree.put(dev, b"shm", ImageFile { permissions: STICKY_FOR_ALL, ..ImageFile::implied_directory() });
    }
    if let Some(etc) = tree.make_directories(b"/etc") {
        tree.put(etc, b"hostname", text(&format!("{HOST_NAME}\n")));
        if tree.read(b"/etc/hosts").is_ok_and(|hosts| hosts.is_empty()) {
            tree.put(etc, b"hosts", text(HOSTS));
        }
    }
}

/// We make nothing in a directory of the user's, so the way to an inner volume must be there.
fn check_nesting(volumes: &[Volume]) -> io::Result<()> {
    for inner in volumes {
        let way = inner.guest.parent().unwrap_or(&inner.guest);
        let on_host =
            volumes.iter().find_map(|outer| Some(joined(&outer.host, way.strip_prefix(&outer.guest).ok()?)));
        if let Some(missing) = on_host.filter(|way| !way.symlink_metadata().is_ok_and(|way| way.is_dir())) {
            return Err(io::Error::other(format!(
                "the volume at {} lies within another, which has no directory {}; make that first",
                inner.guest.display(),
                missing.display()
            )));
        }
    }
    Ok(())
}

impl Container {
    /// `directory` is an empty one for this run alone.
    pub fn new(
        mut tree: ImageTree,
        directory: &Path,
        mut volumes: Vec<Volume>,
        start: ContainerStart,
    ) -> io::Result<Self> {
        add_runtimes_files(&mut tree);
        volumes.push(Volume { host: TERMINAL.into(), guest: TERMINAL.into() });
        for volume in &mut volumes {
            let point = tree.make_mount_point(volume.guest.as_os_str().as_bytes(), volume.host.is_dir());
            let is_free = |point: &Vec<u8>| {
                !point.is_empty() && !["/proc", "/sys"].iter().any(|own| as_path(point).starts_with(own))
            };
            let Some(point) = point.filter(is_free) else {
                return Err(io::Error::other(format!(
                    "the volume {} cannot lie at {}, where the image has another kind of file; name another path",
                    volume.host.display(),
                    volume.guest.display()
                )));
            };
            volume.guest = OsString::from_vec(point).into();
        }
        volumes.sort_by_key(|volume| volume.guest.components().count());
        volumes.reverse();
        check_nesting(&volumes)?;
        tree.make_directories(&start.directory);

        let root = directory.canonicalize()?.join("root");
        let failed =
            |errno: Errno| io::Error::other(format!("cannot write in {}: {errno}", directory.display()));
        let copy = PrivateCopy::new(tree, &absolute(&root), root.with_file_name("linked")).map_err(failed)?;
        let root_fd = absolute(&root).open(OpenFlags::PATH | OpenFlags::DIRECTORY, 0).map_err(failed)?;
        Ok(Self { start, root, root_fd: Rc::new(root_fd), volumes, copy: Some(RefCell::new(copy)) })
    }

    /// Use this only within a call on the tape.
    fn copy(&self) -> RefMut<'_, PrivateCopy> {
        self.copy.as_ref().expect("a replay makes no call on the image").borrow_mut()
    }

    fn reveal(&self, directory: &HostPath, name: Option<&[u8]>) -> Result<(), Errno> {
        tape::attempt("reveal", || self.copy().reveal(directory, name))
    }

    fn fill(&self, file: &HostPath) -> Result<(), Errno> {
        tape::attempt("fill", || self.copy().fill(file))
    }

    fn volume_at(&self, path: &Path) -> Option<&Volume> {
        self.volumes.iter().find(|volume| path.starts_with(&volume.guest))
    }

    /// The host's side of an absolute path without links, all of whose names have been looked up.
    pub(crate) fn host_path(&self, path: &[u8]) -> HostPath {
        if let Some(volume) = self.volume_at(as_path(path))
            && let Ok(rest) = as_path(path).strip_prefix(&volume.guest)
        {
            return absolute(&joined(&volume.host, rest));
        }
        HostPath { start: Some(self.root_fd.clone()), path: [b".", path].concat() }
    }

    /// The same for a path whose last name is new.
    pub(crate) fn look_up(&self, path: &[u8]) -> Result<HostPath, Errno> {
        if let (Some(directory), Some(name)) = (as_path(path).parent(), as_path(path).file_name()) {
            let directory = self.host_path(directory.as_os_str().as_bytes());
            self.reveal(&directory, Some(name.as_bytes()))?;
        }
        Ok(self.host_path(path))
    }

    /// The guest's path to a file on the host, if it can see that.
    pub fn guest_path(&self, host: &Path) -> Option<PathBuf> {
        let places = self.volumes.iter().map(|volume| (&*volume.host, &*volume.guest));
        let mut places = [(&*self.root, Path::new("/"))].into_iter().chain(places);
        places.find_map(|(on_host, in_guest)| Some(joined(in_guest, host.strip_prefix(on_host).ok()?)))
    }

    /// The host's path to the whole file that the guest would open by this path.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.copy.as_ref()?;
        tape::aside(|| self.fill_by_path(path))
    }

    fn fill_by_path(&self, path: &Path) -> Option<PathBuf> {
        let target_of = |path: &Path| self.look_up(path.as_os_str().as_bytes()).ok()?.read_link().ok();
        let real = follow_links(path, |path| Some(OsString::from_vec(target_of(path)?).into()))?;
        let host = self.host_path(real.as_os_str().as_bytes());
        self.fill(&host).ok()?;
        Some(as_path(&host.whole().ok()?).components().collect())
    }
}
