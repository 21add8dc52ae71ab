//! A line of the profiler's on standard error, which gives way whenever the guest uses the terminal.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Goes to the start of the line, and erases it.
const ERASE_LINE: &str = "\r\x1b[K";
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

static IS_SHOWN: AtomicBool = AtomicBool::new(false);
/// The guest has left the cursor in the middle of a line.
static IS_LINE_TAKEN: AtomicBool = AtomicBool::new(false);
/// The guest has changed the terminal's modes, and may be drawing on all of it.
static IS_SCREEN_TAKEN: AtomicBool = AtomicBool::new(false);

pub fn show(text: &str) {
    if !IS_LINE_TAKEN.load(Relaxed) && !IS_SCREEN_TAKEN.load(Relaxed) {
        // With wrapping off, it is one line however narrow the terminal is.
        let _ =
            std::io::stderr().write_all(format!("{ERASE_LINE}{WRAPPING_OFF}{text}{WRAPPING_ON}").as_bytes());
        IS_SHOWN.store(true, Relaxed);
    }
}

pub fn clear() {
    if IS_SHOWN.swap(false, Relaxed) {
        let _ = std::io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}

pub(crate) fn before_guest_writes(bytes: &[u8]) {
    clear();
    if let Some(&last) = bytes.last() {
        IS_LINE_TAKEN.store(last != b'\n', Relaxed);
    }
}

pub(crate) fn give_up_screen() {
    clear();
    IS_SCREEN_TAKEN.store(true, Relaxed);
}
