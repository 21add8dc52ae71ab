//! The files that the profiler and its reports write, and the temporary ones that they leave.

pub mod leftovers;
pub mod output;
pub mod staged;
