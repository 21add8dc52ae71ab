//! A line of the profiler's on standard error, which gives way whenever the guest uses the terminal.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_SHOWN: AtomicBool = AtomicBool::new(false);
/// The guest has left the cursor in the middle of a line.
static IS_LINE_TAKEN: AtomicBool = AtomicBool::new(false);
/// The guest has changed the terminal's modes, and may be drawing on all of it.
static IS_SCREEN_TAKEN: AtomicBool = AtomicBool::new(false);

pub fn show(text: &str) {
    if !IS_LINE_TAKEN.load(Relaxed) && !IS_SCREEN_TAKEN.load(Relaxed) {
        // With wrapping off, it is one line however narrow the terminal is.
        let _ = std::io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{text}\x1b[?7h").as_bytes());
        IS_SHOWN.store(true, Relaxed);
    }
}

pub fn clear() {
    if IS_SHOWN.swap(false, Relaxed) {
        let _ = std::io::stderr().write_all(b"\r\x1b[K");
    }
}

pub(crate) fn before_guest_writes(bytes: &[u8]) {
    clear();
    bytes.last().into_iter().for_each(|&last| IS_LINE_TAKEN.store(last != b'\n', Relaxed));
}

pub(crate) fn give_up_screen() {
    clear();
    IS_SCREEN_TAKEN.store(true, Relaxed);
}
