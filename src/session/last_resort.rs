//! When the profiler itself cannot go on, it says why and saves what it has.
//!
//! That may happen anywhere, even within the engine or the allocator, where unwinding is impossible. So this
//! module never touches the session. It shares the [`Records`], and writes only from those that nothing was
//! in the middle of changing. For the others, the last periodic save stays as it is.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use emumassif_syscalls::Memory;

use super::FAILURE_STATUS;
use super::records::Records;
use super::saves::{SaveKind, Saves};

const OUT_OF_MEMORY: &str = "the profiler has run out of memory; raise `ulimit -v`, or profile a smaller run";
const BUG: &str = "emumassif has a bug, which the lines above describe; please report it";

#[derive(Clone, Copy)]
struct Guarded {
    records: &'static Records,
    /// The start and length of the host mapping that holds the guest's memory.
    arena: (*mut u8, usize),
}

thread_local! {
    static GUARDED: Cell<Option<Guarded>> = const { Cell::new(None) };
}

/// While this lives, a failure saves the profiles and ends the process. It must not outlive the memory.
pub(super) struct Guard;

impl Guard {
    pub fn new(records: &'static Records, memory: &Memory) -> Self {
        // The engine calls `exit` when it cannot allocate.
        extern "C" fn on_exit() {
            give_up(OUT_OF_MEMORY);
        }
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            give_up(BUG);
        }));
        // SAFETY: the function stays valid until the process ends.
        unsafe { libc::atexit(on_exit) };
        GUARDED.set(Some(Guarded { records, arena: memory.arena() }));
        Self
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        GUARDED.set(None);
    }
}

/// Returns only if no session is running, or if giving up has itself failed.
fn give_up(cause: &str) {
    let Some(Guarded { records, arena: (start, length) }) = GUARDED.take() else { return };
    // Giving the guest's memory back makes room to work in.
    // SAFETY: the records hold no reference into it, and the code that does never runs again.
    unsafe { libc::munmap(start.cast(), length) };
    crate::live::remove_own_files();
    records.tracking.iter().for_each(|tracking| tracking.remove_files());
    records.log.speak_for_run();
    records.log.error(cause);
    for line in save_what_is_whole(records) {
        records.log.always(&line);
    }
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(FAILURE_STATUS.into()) }
}

/// Returns what to tell the user.
fn save_what_is_whole(records: &Records) -> Vec<String> {
    const INTERRUPTED: &str = "A profile was in the middle of a change, so it is not written now";
    let Ok(profiles) = records.profiles.try_borrow() else { return vec![INTERRUPTED.to_owned()] };
    // If a periodic save is what failed, the profiles themselves are whole.
    let mut saves = Saves::new();
    if let Ok(mut so_far) = records.saves.try_borrow_mut() {
        std::mem::swap(&mut saves, &mut so_far);
    }
    let are_frames_whole = records.frames.try_borrow().is_ok();
    let mut lines = Vec::new();
    for profile in profiles.values().filter(|profile| !profile.is_muted) {
        if !are_frames_whole || profile.account.books.try_borrow().is_err() {
            lines.push(INTERRUPTED.to_owned());
            lines.extend(saves.files_of(profile.id).map(|path| format!("Its last save: {}", path.display())));
            continue;
        }
        for result in records.save(&mut saves, profile, SaveKind::Last) {
            lines.push(match result {
                Ok(path) => format!("The profile so far: {}", path.display()),
                Err(message) => format!("Error: {message}"),
            });
        }
    }
    lines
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
        // SAFETY: the caller promises a layout that is not empty.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout that is not empty.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a block of ours, which came from `System`, and a valid size.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a block of ours, which came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use emumassif_syscalls::{Pid, Program};

    use super::*;
    use crate::options::{Request, parse};
    use crate::session::log::Log;
    use crate::session::processes::Processes;
    use crate::session::space::ProfileId;

    #[test]
    fn a_profile_that_is_being_changed_leaves_its_last_save_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("profile");
        let arguments = [format!("--massif-out-file={}", path.display()).into(), "program".into()];
        let Ok(Request::Profile(options)) = parse(arguments) else { panic!("the options are good") };
        let label = std::process::id().to_string();
        let log = Log::open(&options, &label).unwrap();
        let records = &*Box::leak(Box::new(Records::new(*options, log, None)));
        let id = Memory::new().unwrap().current();
        let program = Program {
            path: b"program".to_vec(),
            arguments: Vec::new(),
            is_static: false,
            preloads: Vec::new(),
            fixes_malloc_thresholds: false,
        };
        Processes::new(records, Pid(1)).start(id, Pid(1), program, None, 0);
        let profile = records.profile(ProfileId(id));

        records.save(&mut records.saves.borrow_mut(), &profile, SaveKind::Periodic);
        std::fs::write(&path, "the last save").unwrap();
        let _being_changed = profile.account.books.borrow_mut();
        assert_eq!(save_what_is_whole(records)[1], format!("Its last save: {}", path.display()));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "the last save");
    }
}
