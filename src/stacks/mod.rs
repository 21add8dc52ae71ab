//! Call stacks: unwinding them, trimming them as Massif does, and naming their frames.

mod cfi;
mod epilogue;
mod frames;
mod sites;
mod unwind;

pub use frames::{Frames, Naming};
pub use sites::{Sites, Trimming};
pub use unwind::Cursor;
