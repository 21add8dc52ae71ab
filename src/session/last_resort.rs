//! When the profiler itself cannot go on, it says why and saves what it has.
//!
//! That may happen anywhere, even within the engine, where unwinding is impossible. So the session is read
//! from under the code that was using it, which never runs again.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::{FAILURE_STATUS, Session};

const OUT_OF_MEMORY: &str = "the profiler has run out of memory; raise `ulimit -v`, or profile a smaller run";

static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

pub(super) fn guard<T>(session: &mut Session, run: impl FnOnce(&mut Session) -> T) -> T {
    // The engine's way of failing to allocate.
    extern "C" fn on_exit() {
        give_up(OUT_OF_MEMORY);
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        give_up("emumassif has a bug, which the lines above describe; please report it");
    }));
    // SAFETY: the function stays valid until the process ends.
    unsafe { libc::atexit(on_exit) };
    SESSION.store(session, Relaxed);
    let result = run(session);
    SESSION.store(std::ptr::null_mut(), Relaxed);
    result
}

/// Returns only if no session is running, or if giving up has itself failed.
fn give_up(cause: &str) {
    // SAFETY: `guard` keeps the pointer valid, there is one thread, and see the module's comment.
    let Some(session) = (unsafe { SESSION.swap(std::ptr::null_mut(), Relaxed).as_mut() }) else { return };
    // This makes room to work in.
    session.kernel.memory().abandon();
    session.log.speak_for_run();
    session.log.always(&format!("Error: {cause}"));
    for result in session.save(true) {
        let line = result.map(|path| format!("The profile so far: {}", path.display()));
        session.log.always(&line.unwrap_or_else(|message| format!("Error: {message}")));
    }
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(FAILURE_STATUS.into()) }
}

/// The system's allocator, with a last word before Rust would abort.
pub struct Allocator;

fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        give_up(OUT_OF_MEMORY);
    }
    block
}

// SAFETY: every block comes from `System` and goes back to it, under the caller's own promises.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
