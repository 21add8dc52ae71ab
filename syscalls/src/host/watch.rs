//! The host's notices of what happens to files, from which `files::inotify` makes the guest's. Only Linux has them.

#[cfg(target_os = "linux")]
use super::tape;
use super::{HostFd, HostPath};
use crate::abi::{Errno, WatchMask};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct HostEvent {
    pub watch: i32,
    pub mask: WatchMask,
    /// The two halves of a rename have the same cookie.
    pub cookie: u32,
    /// The name in a watched directory. It is empty for an event of the watched file itself.
    pub name: Vec<u8>,
}

/// The bits of a mask are the same on every architecture that Linux runs on.
#[cfg(target_os = "linux")]
impl HostFd {
    pub fn watcher() -> Result<Self, Errno> {
        tape::attempt("watcher", || {
            use rustix::fs::inotify::{self, CreateFlags};
            Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?.into())
        })
    }

    /// Returns the host's number for the watch, which is the same whenever the file is.
    pub fn add_watch(&self, path: &HostPath, mask: WatchMask) -> Result<i32, Errno> {
        tape::attempt(("add watch", self, path), || {
            use rustix::fs::inotify::{self, WatchFlags};
            Ok(inotify::add_watch(self, path.whole()?, WatchFlags::from_bits_retain(mask.bits()))?)
        })
    }

    /// It is no error if the host has ended the watch already.
    pub fn remove_watch(&self, watch: i32) {
        tape::ask(("remove watch", self, watch), || {
            let _ = rustix::fs::inotify::remove_watch(self, watch);
        })
    }

    /// Takes every event that waits.
    pub fn take_events(&self) -> Vec<HostEvent> {
        tape::ask(("events", self), || {
            let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
            let mut reader = rustix::fs::inotify::Reader::new(self, &mut buffer);
            let mut events = Vec::new();
            while let Ok(event) = reader.next() {
                events.push(HostEvent {
                    watch: event.wd(),
                    mask: WatchMask::from_bits_truncate(event.events().bits()),
                    cookie: event.cookie(),
                    name: event.file_name().map_or(Vec::new(), |name| name.to_bytes().to_vec()),
                });
            }
            events
        })
    }
}

#[cfg(not(target_os = "linux"))]
impl HostFd {
    pub fn watcher() -> Result<Self, Errno> {
        Err(Errno::ENOSYS)
    }

    pub fn add_watch(&self, _: &HostPath, _: WatchMask) -> Result<i32, Errno> {
        Err(Errno::ENOSYS)
    }

    pub fn remove_watch(&self, _: i32) {}

    pub fn take_events(&self) -> Vec<HostEvent> {
        Vec::new()
    }
}
