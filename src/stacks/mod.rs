//! Call stacks: unwinding them, trimming them as Massif does, and naming their frames.
//!
//! The heap profiler asks [`Sites`] for the site of each allocation. The writers of profiles and messages ask
//! [`Frames`] for names.

mod activations;
mod cfi;
mod frames;
mod layout;
mod mixed;
mod pools;
mod prologue;
mod sites;
mod trail;
mod trimming;
mod unwind;
mod whole;

pub use activations::Activation;
pub use frames::{Frames, NamedFrame, Naming};
pub use mixed::{InterpretedCall, Interpreter, NativeCode, WalkedStack};
pub use pools::{NativeCall, Pools};
pub use sites::Sites;
pub use trail::{LONGEST_WALK, Trail};
pub use trimming::{GREATEST_DEPTH, StackCut, Trimming};
pub use unwind::Cursor;
pub use whole::WholeStacks;
