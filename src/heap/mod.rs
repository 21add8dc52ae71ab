//! The guest's memory as the profile counts it: blocks from allocators that we replace or observe, blocks
//! that the guest announces, pages, and stacks.

mod entry_points;
mod holes;
mod names;
mod observe;
mod pages;
mod placement;
mod recorder;
mod replace;
mod requests;
mod stack_usage;

pub use entry_points::{EntryPoint, EntryPoints, Policy, Selection};
pub use names::{CustomFunction, Helper, Signature};
pub use observe::Observer;
pub use pages::Pages;
pub use placement::Placement;
pub use recorder::{Books, Recorder};
pub use replace::{Call, Replacement};
pub use requests::{Answer, Requests};
pub use stack_usage::StackUsage;
