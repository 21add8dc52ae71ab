//! /proc, /sys and parts of /dev, which describe the guest and never the profiler or its host.

mod process;
mod system;

use std::rc::Rc;

use crate::abi::{Errno, Pid};
use crate::files::{Device, OpenFile};
use crate::host::HostPath;
use crate::{Event, Kernel, hermetic};

pub enum Entry {
    Directory(Vec<String>),
    Text(Vec<u8>),
    /// A `comm` file, which can be written.
    ThreadName(Pid, Vec<u8>),
    Link(Vec<u8>),
    /// A link in an `fd` directory, which leads to the open file itself.
    Descriptor(Rc<OpenFile>),
    Device(Device),
}

const DEV_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

fn dev_entry(name: &[u8]) -> Option<Entry> {
    let device =
        Device::NAMES.iter().find(|device| device.0.as_bytes() == name).map(|device| Entry::Device(device.1));
    device.or_else(|| {
        DEV_LINKS.iter().find(|link| link.0.as_bytes() == name).map(|link| Entry::Link(link.1.into()))
    })
}

/// The names directly below `directory` in a list of paths.
fn children<'a>(directory: &str, paths: impl Iterator<Item = &'a str>) -> Vec<String> {
    let below = paths.filter_map(|path| path.strip_prefix(directory)?.strip_prefix('/')?.split('/').next());
    below.collect::<std::collections::BTreeSet<_>>().into_iter().map(String::from).collect()
}

impl Kernel {
    /// Whether an absolute path without links is answered here.
    pub(crate) fn is_own(&self, path: &[u8]) -> bool {
        let under = |root: &[u8]| matches!(path.strip_prefix(root), Some([] | [b'/', ..]));
        under(b"/proc") || under(b"/sys") || self.lone_entry(path).is_some()
    }

    /// A file of our own in a directory of the host's.
    fn lone_entry(&self, path: &[u8]) -> Option<Entry> {
        let fixed =
            hermetic::FILES.iter().find(|file| self.config.hermetic.is_some() && file.0.as_bytes() == path);
        fixed.map(|file| Entry::Text(file.1.into())).or_else(|| dev_entry(path.strip_prefix(b"/dev/")?))
    }

    pub(crate) fn own_entry(&mut self, path: &[u8]) -> Result<Entry, Errno> {
        if let Some(entry) = self.lone_entry(path) {
            return Ok(entry);
        }
        let path = str::from_utf8(path).or(Err(Errno::ENOENT))?;
        let (tid, pid) = self.current_ids();
        let entry = match path.split('/').collect::<Vec<_>>()[1..] {
            ["proc", "self"] => Some(Entry::Link(pid.to_string().into())),
            ["proc", "thread-self"] => Some(Entry::Link(format!("{pid}/task/{tid}").into())),
            ["proc", id, ref rest @ ..] if id.starts_with(|first: char| first.is_ascii_digit()) => {
                return process::entry(self, Pid(id.parse().or(Err(Errno::ENOENT))?), rest);
            }
            _ => system::entry(self, path),
        };
        entry.ok_or_else(|| self.lacks(path))
    }

    /// Mentions a file that we lack, if Linux has it.
    fn lacks(&mut self, path: &str) -> Errno {
        if HostPath::absolute(path).metadata().is_ok() {
            // Libraries probe for tuning and hardware files, and expect any of them to be missing.
            let is_optional = path.starts_with("/sys/") || path.starts_with("/proc/sys/");
            let kind = if is_optional { Event::Note } else { Event::Warning };
            self.say_once(kind, format!("{path} is not provided; the program gets ENOENT"));
        }
        Errno::ENOENT
    }
}
