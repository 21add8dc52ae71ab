//! Lets translated code try the ordinary case of an instruction, before the operation that covers every case.
//!
//! An attempt that calls nothing needs no stack frame and no record of which instruction is running. The
//! interpreter's `with_shortcut` makes these.

use super::with_run;
use crate::cpu::run::CpuRun;

/// Does all of an instruction's work and gives `Some`, or changes nothing and gives `None`.
pub trait Attempt: Fn(&mut CpuRun) -> Option<()> + 'static {}

impl<T: Fn(&mut CpuRun) -> Option<()> + 'static> Attempt for T {}

/// A function that translated code calls, and its argument.
#[derive(Clone, Copy)]
pub struct HostCall {
    pub entry: *const (),
    pub argument: *const (),
}

#[repr(C)]
pub struct Shortcut<A> {
    pub attempt: A,
    /// This runs the whole operation, which must live as long as the shortcut.
    pub otherwise: HostCall,
}

impl<A: Attempt> Shortcut<A> {
    /// The shortcut must not move afterwards.
    pub fn call(&self) -> HostCall {
        HostCall { entry: Self::run as *const (), argument: std::ptr::from_ref(self).cast() }
    }

    extern "C" fn run(&self) {
        if with_run(&self.attempt).is_none() {
            // SAFETY: the entry of a `HostCall` is a C function of its one argument, as translated code also assumes.
            let entry: extern "C" fn(*const ()) = unsafe { std::mem::transmute(self.otherwise.entry) };
            entry(self.otherwise.argument);
        }
    }
}
