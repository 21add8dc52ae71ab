//! Names as people read them, and the holder of a call stack: the function that the user would change.
//!
//! The analyses and the reports both ask here, so that a row has one name wherever it is shown.

pub mod frame;
pub mod holder;
pub mod library;
pub mod line_match;
mod live;
pub mod names;
pub mod paths;
pub mod wrappers;

pub use live::{FrameCache, own_function};
