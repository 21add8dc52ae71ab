//! A reproducible heap profiler for x86-64 Linux programs, which writes Massif's profiles.
//!
//! The product is the commands `emumassif` and `emumassif-report`. This library reads the profiles that they
//! and Valgrind's Massif store:
//!
//! ```
//! let profile = emumassif::Profile::read("tests/fixtures/version-1.json")?;
//! let peak = profile.peak()?;
//! for (functions, bytes) in &peak.stacks {
//!     println!("{bytes} B in {}", functions.join(" < "));
//! }
//! assert_eq!(peak.stacks.iter().map(|stack| stack.1).sum::<u64>(), peak.heap_bytes);
//! assert!(profile.snapshots().all(|snapshot| snapshot.heap_bytes <= peak.heap_bytes));
//! # Ok::<(), emumassif::Error>(())
//! ```

mod analyses;
mod cpu;
mod files;
mod glob;
mod heap;
mod image;
mod live;
mod naming;
mod options;
mod profile;
mod report;
mod runtimes;
mod session;
mod stacks;
#[warn(missing_docs)]
mod stored;
mod symbols;

pub use stored::{Error, Peak, Profile, Snapshot};

/// For this package's own binaries, benchmarks and fuzzers. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::analyses::VIEWS;
    pub use crate::cpu::{Cpu, Reaction, StackMovement, TurnLimits, Watcher};
    pub use crate::files::output::write_file;
    pub use crate::heap::{BlockId, LiveBlock, LiveBlocks, Placement};
    pub use crate::image::Image;
    pub use crate::live::client;
    pub use crate::options::{Request, as_command, help, help_all, parse, parse_words, size};
    pub use crate::profile::{
        Block, FrameId, FrameNames, Header, LiveProfile, ProgramTime, Settings, SiteId, one_line,
    };
    pub use crate::report::{check, diff, export, figures, grouping, html, input, overview, print};
    pub use crate::session::{Allocator, FAILURE_STATUS, RunOutcome, SetupError, launch_if_asked, run};
    pub use crate::stacks::{Cursor, Frames, Naming, Sites, Trimming};
    pub use crate::symbols::{DebugPlaces, Modules, Objects};
}
