//! How an analysis has the guest's own functions called in a throwaway copy of a process. The session does the work.

use std::ffi::CStr;

use emumassif_syscalls::Addr;

#[derive(Clone, Copy)]
pub enum CopyOf {
    /// The instant of the last `Memory::keep_instant`.
    KeptInstant,
    End,
}

/// A call with one argument. Any others are zero.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: Addr,
    pub argument: Argument,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Number(u64),
    Text(&'static CStr),
}

pub trait Trials {
    /// Makes each step's calls in one fresh copy, and says after each by how many bytes its resident memory has fallen in all.
    /// Returns `None` if a call has crashed or hung.
    fn falls_after(&mut self, instant: CopyOf, steps: &[&[Call]]) -> Option<Vec<u64>>;
}
