//! /proc, /sys and parts of /dev, which describe the guest and never the profiler or its host.
//!
//! The walk of a path in `files` asks [`Kernel::is_own`] at each step, and then [`Kernel::own_entry`].

mod cpus;
mod maps;
mod process;
mod settings;
mod status;
mod system;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use settings::{ProcSetting, WrittenSettings};

use crate::abi::{Errno, Pid};
use crate::files::{Device, OpenFile};
use crate::host::HostPath;
use crate::tasks::FIRST_PID;
use crate::{Event, Kernel, hermetic};

/// What one of our own paths holds at the moment.
pub enum Entry {
    Directory(Vec<String>),
    Text(Vec<u8>),
    /// A file that shows a setting, and changes it when it is written.
    Writable(ProcSetting, Vec<u8>),
    Link(Vec<u8>),
    /// A link in an `fd` directory, which leads to the open file itself.
    Descriptor(Rc<OpenFile>),
    Device(Device),
}

impl Entry {
    fn text(text: impl Into<Vec<u8>>) -> Self {
        Self::Text(text.into())
    }
}

/// The links in /dev, and their targets.
pub(crate) const DEV_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// Linux has these only when it is built with them, so programs do without.
const OPTIONAL_FILES: &[&str] = &[
    "/proc/bus",
    "/proc/config.gz",
    "/proc/pressure",
    "/proc/self/attr",
    "/proc/self/autogroup",
    "/proc/self/io",
    "/proc/self/loginuid",
    "/proc/self/numa_maps",
    "/proc/self/sched",
    "/proc/self/schedstat",
    "/proc/self/sessionid",
    "/proc/self/wchan",
];

fn dev_entry(name: &[u8]) -> Option<Entry> {
    if let Some(&(_, device)) = Device::NAMES.iter().find(|(known, _)| known.as_bytes() == name) {
        return Some(Entry::Device(device));
    }
    let &(_, target) = DEV_LINKS.iter().find(|(known, _)| known.as_bytes() == name)?;
    Some(Entry::Link(target.into()))
}

/// A set of CPUs as Linux lists it, such as `0-2,5`.
fn cpu_ranges(set: u64) -> String {
    let cpus: Vec<u32> = (0..u64::BITS).filter(|cpu| set >> cpu & 1 != 0).collect();
    let runs = cpus.chunk_by(|first, next| first + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// A line of `meminfo` or `smaps`.
fn size_line(name: &str, bytes: u64) -> String {
    let label = format!("{name}:");
    format!("{label:16}{:8} kB\n", bytes / 1024)
}

/// Reads a name that should be a pid or a descriptor's number.
fn number_in_path(name: &str) -> Result<i32, Errno> {
    name.parse().or(Err(Errno::ENOENT))
}

/// The names directly below `directory` in a list of paths, sorted. Relative paths are all below "".
fn children<'a>(directory: &str, paths: impl Iterator<Item = &'a str>) -> Vec<String> {
    let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
    let names: BTreeSet<&str> =
        paths.filter_map(|path| path.strip_prefix(&prefix)?.split('/').next()).collect();
    names.into_iter().map(String::from).collect()
}

impl Kernel {
    /// Whether an absolute path without links is answered here.
    pub(crate) fn is_own(&self, path: &[u8]) -> bool {
        let under = |root: &[u8]| matches!(path.strip_prefix(root), Some([] | [b'/', ..]));
        under(b"/proc") || under(b"/sys") || self.lone_entry(path).is_some()
    }

    /// A file of our own in a directory of the host's.
    fn lone_entry(&self, path: &[u8]) -> Option<Entry> {
        if self.config.hermetic.is_some()
            && self.config.container.is_none()
            && let Some(&(_, text)) = hermetic::FILES.iter().find(|(known, _)| known.as_bytes() == path)
        {
            return Some(Entry::text(text));
        }
        dev_entry(path.strip_prefix(b"/dev/")?)
    }

    /// What lies at a path for which [`Self::is_own`] holds.
    pub(crate) fn own_entry(&mut self, path: &[u8]) -> Result<Entry, Errno> {
        if let Some(entry) = self.lone_entry(path) {
            return Ok(entry);
        }
        let path = str::from_utf8(path).or(Err(Errno::ENOENT))?;
        let (tid, pid) = self.current_ids();
        let components: Vec<&str> = path.split('/').skip(1).collect();
        match components[..] {
            ["proc", "self"] => Ok(Entry::Link(pid.to_string().into())),
            // Images log to the streams of their first process.
            ["proc", "1"] if self.config.container.is_some() => Ok(Entry::Link(FIRST_PID.to_string().into())),
            ["proc", "thread-self"] => Ok(Entry::Link(format!("{pid}/task/{tid}").into())),
            ["proc", id, ref rest @ ..] if id.starts_with(|first: char| first.is_ascii_digit()) => {
                process::entry(self, Pid(number_in_path(id)?), rest)
            }
            ["sys", "devices", "system", "cpu", ref rest @ ..] => {
                cpus::entry(self, rest).ok_or_else(|| self.lacks(path))
            }
            _ => system::entry(self, path).ok_or_else(|| self.lacks(path)),
        }
    }

    /// Mentions a file that we lack, if Linux has it.
    fn lacks(&mut self, path: &str) -> Errno {
        if HostPath::absolute(path).metadata().is_ok() {
            // Libraries probe for tuning and hardware files, and expect any of them to be missing.
            let is_optional =
                path.starts_with("/sys/") || path.starts_with("/proc/sys/") || OPTIONAL_FILES.contains(&path);
            let kind = if is_optional { Event::Note } else { Event::Warning };
            self.say_once(kind, format!("{path} is not provided; the program gets ENOENT"));
        }
        Errno::ENOENT
    }
}
