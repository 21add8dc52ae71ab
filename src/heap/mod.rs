//! The guest's heap: finding allocator entry points, serving their calls, and placing blocks.

mod entry_points;
mod holes;
mod placement;
mod replace;

pub use entry_points::Helper;
pub use placement::Placement;
pub use replace::{Call, Caller, Heap};
