//! `--sysroot`: an unpacked system whose directories stand in for the host's.
//!
//! The walk of a path asks here at each step, and the profiler asks where a debug file lies.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::files::LINK_LIMIT;
use crate::host::{HostPath, tape};

/// These directories come from the sysroot alone, even if it lacks them.
const SYSTEM: [&str; 10] =
    ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt", "/sbin", "/usr"];
/// These directories never come from the sysroot, since an image has only mount points there.
const LIVE: [&str; 4] = ["/dev", "/proc", "/sys", "/tmp"];
const PROGRAM_DIRECTORIES: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

fn is_live(path: &Path) -> bool {
    LIVE.iter().any(|live| path.starts_with(live))
}

/// An absolute path without its links, in a tree whose links `target_of` reads.
pub(crate) fn follow_links(path: &Path, target_of: impl Fn(&Path) -> Option<PathBuf>) -> Option<PathBuf> {
    let mut reached = PathBuf::from("/");
    let mut ahead = path.to_owned();
    let mut links = 0;
    while links <= LINK_LIMIT {
        let mut rest = ahead.components();
        match rest.next() {
            None => return Some(reached),
            Some(Component::ParentDir) => drop(reached.pop()),
            Some(Component::CurDir) => {}
            Some(step) => reached.push(step),
        }
        ahead = rest.as_path().to_owned();
        if let Some(target) = target_of(&reached) {
            reached.pop();
            ahead = target.join(ahead);
            links += 1;
        }
    }
    None
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Sysroot {
    /// The host's absolute path to it, without links.
    #[serde(with = "tape::any_path")]
    root: PathBuf,
    /// The user's directories that lie below system ones, as `/usr/src/app` does.
    kept: Vec<OsString>,
}

/// Where one step of a walk has led.
pub(crate) enum Redirection {
    /// It has led to this host path.
    Moved(PathBuf),
    /// It has led to a directory that only exists on the way to one of the user's.
    Passage,
    Unchanged,
}

impl Sysroot {
    /// `users` are the directories that must stay reachable wherever they are, by their real paths.
    pub fn new(root: &Path, users: impl IntoIterator<Item = PathBuf>) -> std::io::Result<Self> {
        root.read_dir()?;
        let mut sysroot = Self { root: root.canonicalize()?, kept: Vec::new() };
        // Where the sysroot has files of its own, keeping the host's would let its libraries in.
        let is_vacant = |path: &Path| {
            let inside = sysroot.resolve(path).and_then(|inside| inside.read_dir().ok());
            inside.is_none_or(|mut entries| entries.next().is_none())
        };
        let holds_libraries = |path: &Path| {
            let is_lib = |name: &OsStr| ["lib", "lib32", "lib64", "libx32"].iter().any(|lib| name == *lib);
            path.iter().count() <= 2 || path == Path::new("/usr/local") || path.iter().any(is_lib)
        };
        let kept =
            users.into_iter().filter(|path| sysroot.owns(path) && !holds_libraries(path) && is_vacant(path));
        sysroot.kept = kept.map(OsString::from).collect();
        Ok(sysroot)
    }

    /// Whether the host's file at this absolute path is hidden.
    pub fn owns(&self, path: &Path) -> bool {
        SYSTEM.iter().any(|system| path.starts_with(system))
            && !self.kept.iter().any(|kept| path.starts_with(kept))
    }

    /// The path within the sysroot, if this host path lies there.
    pub fn guest_path(&self, host: &Path) -> Option<PathBuf> {
        host.strip_prefix(&self.root).ok().map(|rest| Path::new("/").join(rest))
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The host's path to a file of the sysroot, with links followed as if it were the root.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        follow_links(path, |path| self.inside(path).read_link().ok()).map(|real| self.inside(&real))
    }

    /// The guest's path to the system's program of this name.
    pub(crate) fn program_named(&self, name: &OsStr) -> Option<PathBuf> {
        let mut paths = PROGRAM_DIRECTORIES.iter().map(|directory| Path::new(directory).join(name));
        paths.find(|path| self.has_file(path))
    }

    fn has_file(&self, path: &Path) -> bool {
        tape::ask(("sysroot has file", path.as_os_str()), || {
            self.resolve(path).is_some_and(|file| file.is_file())
        })
    }

    /// Whether the guest's `path`, which the host has at `host`, is a file of the sysroot's too.
    pub(crate) fn is_hidden(&self, path: &Path, host: &Path) -> bool {
        !is_live(path) && !host.starts_with(&self.root) && self.has_file(path)
    }

    /// Says where the guest's `path` is on the host.
    ///
    /// `is_confined` says that a link of the sysroot's led here, and `host_lacks` looks at the host's side.
    pub(crate) fn redirect(
        &self,
        path: &[u8],
        is_confined: bool,
        host_lacks: impl FnOnce() -> bool,
    ) -> Redirection {
        let path = Path::new(OsStr::from_bytes(path));
        let is_inside = || HostPath::absolute(self.inside(path).as_os_str().as_bytes()).metadata().is_ok();
        if path.parent().is_none() || self.kept.iter().any(|kept| kept == path) {
            Redirection::Moved(path.to_owned())
        } else if self.kept.iter().any(|kept| Path::new(kept).starts_with(path)) && !is_inside() {
            Redirection::Passage
        } else if self.owns(path) || (!is_live(path) && (is_confined || (is_inside() && host_lacks()))) {
            Redirection::Moved(self.inside(path))
        } else {
            Redirection::Unchanged
        }
    }
}
