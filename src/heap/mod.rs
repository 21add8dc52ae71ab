//! The heap profiler: it finds the guest's blocks and pages, keeps the books, and reports events to the analyses.
//!
//! The session tells each process's [`Profiler`] what the CPU and the kernel report, and carries out the [`Duty`]
//! that comes back. Nothing here names an analysis or a runtime: they plug into `events` and `runtime`.

mod account;
mod blind_spots;
mod books;
mod calls;
mod custom;
mod duty;
mod entry_points;
pub mod events;
mod failures;
mod families;
mod family;
mod gathering;
pub mod graph;
mod heaps;
mod helpers;
mod holes;
mod live_blocks;
mod monitor;
mod observe;
mod owners;
mod pages;
mod placement;
mod printf;
mod process;
mod profiler;
mod quarantine;
mod recorder;
mod replace;
mod requests;
mod runtime;
mod scans;
mod scene;
mod side_calls;
mod signature;
mod stack_usage;
mod standard;
pub mod survey;
pub mod tasks;
mod temporaries;
pub mod trials;
mod watches;

pub use account::{Account, Analyses};
pub use books::Books;
pub use custom::CustomFunction;
pub use duty::Duty;
pub use entry_points::{AllocatorChoice, Policy};
pub use failures::{FailureChoice, FailurePlan};
pub use gathering::{Gathering, PastAllocations};
pub use live_blocks::{BlockId, BlockOwner, LiveBlock, LiveBlocks};
pub use monitor::MonitorCommand;
pub use placement::{MINIMUM_ALIGNMENT, Placement};
pub use process::CountingSwitch;
pub use profiler::{Profiler, ProfilerSettings};
pub use recorder::Recorder;
pub use requests::{COUNT_LEAK_BLOCKS, COUNT_LEAKS, DO_LEAK_CHECK};
pub use runtime::{KnownRuntime, NewCode, Outcome, Runtime, Sighting};
pub use scans::Scanner;
pub use scene::{ActingThread, Origin, Scene};
pub use signature::Signature;

/// No real block is larger than the address space. Larger ones are left out, so that sums cannot overflow.
pub const LARGEST_BLOCK: u64 = 1 << 47;
