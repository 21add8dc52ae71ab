//! Call stacks: unwinding them, trimming them as Massif does, and naming their frames.
//!
//! The heap profiler asks [`Sites`] for the site of each allocation. The writers of profiles and messages ask
//! [`Frames`] for names.

mod cfi;
mod frames;
mod layout;
mod prologue;
mod sites;
mod trimming;
mod unwind;

#[allow(unused_imports, reason = "processes and threads are not yet frames")]
pub use frames::NamedFrame;
pub use frames::{Frames, Naming};
pub use sites::Sites;
pub use trimming::{GREATEST_DEPTH, Trimming};
pub use unwind::Cursor;
