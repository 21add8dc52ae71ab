//! The heap profiler: the guest's memory as a profile counts it.
//!
//! The session tells each process's [`Profiler`] what the CPU and the kernel report, and carries out the
//! [`Duty`] that comes back. Everything else here is a part of that type.

mod blind_spots;
mod books;
mod calls;
mod custom;
mod entry_points;
mod families;
mod graph;
mod heaps;
mod helpers;
mod holes;
mod leaks;
mod live_blocks;
mod monitor;
mod observe;
mod pages;
mod placement;
mod printf;
mod profiler;
mod recorder;
mod replace;
mod requests;
mod resident;
mod retainers;
mod scans;
mod scopes;
mod side_calls;
mod signature;
mod stack_usage;
mod standard;
mod survey;
mod temporaries;
mod thread_frames;
mod whole_tree;

pub use books::Books;
pub use custom::CustomFunction;
pub use entry_points::{AllocatorChoice, Policy};
pub use leaks::{LeakReport, Suppressions};
pub use live_blocks::{BlockOwner, LiveBlock, LiveBlocks};
pub use monitor::MonitorCommand;
pub use placement::Placement;
pub use profiler::{Duty, Origin, Profiler, ProfilerSettings};
pub use recorder::{ActingThread, Recorder, Scene};
pub use retainers::Occasion;
pub use scans::Findings;
pub use scopes::ScopeGlobs;
pub use signature::Signature;
pub use whole_tree::{Newcomer, WholeTree};

/// No real block is larger than the address space. Larger ones are left out, so that sums cannot overflow.
const LARGEST_BLOCK: u64 = 1 << 47;
