//! x86-64 Linux's numbers and layouts, spelled out so that none depends on the host.
//!
//! A constant that only one call knows, such as an `fcntl` command, stands beside that call.

mod address;
mod context;
mod errno;
mod files;
mod signal;
pub mod socket;
pub mod terminal;
mod time;

pub use address::{Access, Addr, PAGE_SIZE, Prot, Ptr};
pub use context::{Context, FpuState, Registers, XsaveArea};
pub use errno::Errno;
pub use files::{Events, Fd, FileKind, IoVec, OpenFlags, Stat, WatchMask};
pub use signal::{ActionFlags, AltStack, SigAction, SigInfo, SigSet, Signal};
pub use time::{Nanos, Timespec, Timeval};

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: u64 = 128;
/// The stack pointer is a multiple of this before a call.
pub const STACK_ALIGNMENT: u64 = 16;

/// The id of a thread, a process, a process group or a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub i32);

impl std::fmt::Display for Pid {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// Declares structs that are copied to and from guest memory as they are.
macro_rules! guest_struct {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $item
    )*};
}
pub(crate) use guest_struct;

guest_struct! {
    /// `rlimit`.
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Limit {
        pub soft: u64,
        pub hard: u64,
    }
}

impl Limit {
    pub const INFINITY: u64 = u64::MAX;
}

/// The text before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// A fixed-size, NUL-terminated field holding as much of `text` as fits.
pub fn text_field<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    let length = text.len().min(N - 1);
    field[..length].copy_from_slice(&text[..length]);
    field
}
