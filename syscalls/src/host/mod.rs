//! Every call to the host. Flags, errors and structs are translated here, and never pass through. Whatever a guest could
//! learn of goes through the [`tape`].

mod arena;
mod clock;
pub mod fifo;
mod file_systems;
mod files;
mod held_file;
mod host_page;
mod interruption;
mod locks;
mod lost_pages;
mod output_stream;
mod paths;
mod poll;
mod process;
mod signals;
mod socket;
mod stand_in;
pub mod status_line;
pub mod tape;
pub mod terminal;
mod view;
mod watch;
mod window;

pub use arena::Arena;
use clock::real_date;
pub use clock::{Stopwatch, date};
pub use file_systems::{HostFileSystem, sync_file_systems};
pub use files::{FileKey, FileVersion, HostFd, Metadata};
pub use held_file::HeldFile;
pub use host_page::{ATOMIC_SIZE, HostPage};
pub use interruption::{Interruption, interrupting_signal};
pub use locks::LockKind;
pub use lost_pages::{LostPage, set_engine_rescue};
pub use output_stream::{OutputStream, open_for_output};
pub use paths::{HostPath, Target, TimeChange};
pub use poll::{HostWait, has_knock, sleep, tell_readiness, wait};
pub use process::{
    Identity, address_space_limit, borrow_inherited, end_with_parent, end_with_this_process, fill_random,
    identity, inherited_descriptors, inherited_identity, physical_memory, take_limits, test_process, umask,
    user_id, with_umask,
};
pub use signals::{
    catch_endings, catch_signals, die_by, ending_signal, is_asked_to_end, signal_arrived, signal_child,
    stop_self, take_signals,
};
pub use tape::facts::FileBytes;
pub use watch::HostEvent;
pub use window::{WindowPage, WindowPart};

use crate::abi::Errno;

/// A pipe that polls as writable takes this many bytes without blocking.
pub const PIPE_BUF: usize = libc::PIPE_BUF;

impl From<rustix::io::Errno> for Errno {
    fn from(error: rustix::io::Errno) -> Self {
        Self::from_host(error.raw_os_error())
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        error.raw_os_error().map_or(Self::EIO, Self::from_host)
    }
}

/// Translates the set bits of `flags` through pairs of (ours, theirs).
fn translate<A: bitflags::Flags + Copy, B: bitflags::Flags>(
    flags: A,
    pairs: impl IntoIterator<Item = (A, B)>,
) -> B {
    let mut translated = B::empty();
    for (from, to) in pairs {
        if flags.contains(from) {
            translated.insert(to);
        }
    }
    translated
}

/// The same pairs, for translating the other way.
fn reversed<A, B>(pairs: impl IntoIterator<Item = (A, B)>) -> impl Iterator<Item = (B, A)> {
    pairs.into_iter().map(|(first, second)| (second, first))
}
