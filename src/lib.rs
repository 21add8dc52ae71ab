//! A reproducible heap profiler for x86-64 Linux programs, which writes Massif's profiles.
//!
//! The product is the commands `emumassif` and `emumassif-report`. This library is their inside, and has no stable API.

mod cpu;
mod heap;
mod options;
mod profile;
mod report;
mod session;
mod stacks;
mod symbols;

/// For this package's own binaries and benchmarks.
#[doc(hidden)]
pub mod internal {
    pub use crate::cpu::{Action, Cpu, StackMovement, Turn as CpuTurn, Watcher};
    pub use crate::heap::Placement;
    pub use crate::options::{Request, as_command, help, parse, size};
    pub use crate::profile::{
        Block, FrameId, FrameNames, Header, Moment, Profile, Settings, SiteId, one_line,
    };
    pub use crate::report::{check, diff, export, html, input, overview, print};
    pub use crate::session::{Outcome, SetupError, run};
    pub use crate::stacks::{Cursor, Frames, Naming, Sites, Trimming};
    pub use crate::symbols::Modules;
}
