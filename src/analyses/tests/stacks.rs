//! Tells the allocations of a test from those that its harness makes meanwhile, by their stacks.
//!
//! The harness's own would hide a small test's peak, and they change with line numbers and with the names of files.

use super::suite::Harness;
use crate::profile::FrameId;
use crate::stacks::{Frames, StackCut};

const PYTEST_PACKAGES: [&str; 2] = ["/_pytest/", "/pluggy/"];
/// These call a test or a fixture, which may be a library's.
const PYTEST_CALLERS: [&str; 4] =
    ["call_fixture_func", "_teardown_yield_fixture", "pytest_pyfunc_call", "runtest"];
/// The first compiles the harness's filters. The others deepen a `sync.Map` whose keys' hashes collide, and the
/// standard library's keys are the addresses of types.
const GOS_OWN: [&str; 3] =
    ["testing/internal/", "internal/sync.newIndirectNode", "internal/concurrent.newIndirectNode"];

#[derive(PartialEq)]
enum Author {
    User,
    Library,
    Harness,
    /// It is the harness's call of a test.
    Caller,
}

pub fn cut_for(harness: Harness) -> Option<StackCut> {
    match harness {
        Harness::Pytest => Some(|frames, stack| cut(stack, |frame| pytests_author(frames, frame))),
        Harness::Go => Some(|frames, stack| cut(stack, |frame| gos_author(frames, frame))),
        Harness::Rust => Some(|frames, stack| (!is_rusts_own(frames, stack)).then(|| stack.to_vec())),
        Harness::None | Harness::GoogleTest => None,
    }
}

/// A panic's report has the number of its line, and the harness copies that once it has caught the panic.
fn is_rusts_own(frames: &Frames, stack: &[FrameId]) -> bool {
    let mut names = stack.iter().filter_map(|&frame| frames.function(frame));
    let deciding = names.find_map(|name| match name {
        _ if name.starts_with("test::__rust_begin_short_backtrace") => Some(false),
        _ if name.starts_with("std::panicking::") && name.contains("hook") => Some(true),
        _ => name.contains("test::run_test").then_some(true),
    });
    deciding.unwrap_or(false)
}

/// The innermost frame that is no library's decides. To keep files small, only the user's frames stay, and the one
/// at which they enter a library.
fn cut(stack: &[FrameId], author: impl Fn(FrameId) -> Author) -> Option<Vec<FrameId>> {
    let libraries = stack.iter().take_while(|&&frame| author(frame) == Author::Library).count();
    let (inner, outer) = stack.split_at(libraries);
    let is_tests = match outer.first().map(|&frame| author(frame)) {
        Some(Author::Caller) => !inner.is_empty(),
        deciding => deciding != Some(Author::Harness),
    };
    let users = Vec::from_iter(outer.iter().filter(|&&frame| author(frame) == Author::User));
    let library = if users.is_empty() { inner.first() } else { inner.last() };
    is_tests.then(|| library.into_iter().chain(users).copied().collect())
}

fn author_outside_harness(frames: &Frames, frame: FrameId) -> Author {
    if frames.calls(frame).iter().all(|call| frames.is_library(frame, call)) {
        Author::Library
    } else {
        Author::User
    }
}

fn pytests_author(frames: &Frames, frame: FrameId) -> Author {
    let is_pytests = |file: &str| PYTEST_PACKAGES.iter().any(|package| file.contains(package));
    match frames.calls(frame).last() {
        Some(call) if call.source.as_ref().is_some_and(|source| is_pytests(&source.file)) => {
            let is_caller = call.function.as_deref().is_some_and(|name| PYTEST_CALLERS.contains(&name));
            if is_caller { Author::Caller } else { Author::Harness }
        }
        _ => author_outside_harness(frames, frame),
    }
}

fn gos_author(frames: &Frames, frame: FrameId) -> Author {
    let mut names = frames.calls(frame).iter().filter_map(|call| call.function.as_deref());
    if names.any(|name| GOS_OWN.iter().any(|prefix| name.starts_with(prefix))) {
        return Author::Harness;
    }
    match frames.function(frame).and_then(|name| name.strip_prefix("testing.")) {
        // The function that `go test` writes to call the harness is no library's.
        _ if frames.function(frame) == Some("main.main") => Author::Library,
        Some("tRunner" | "runExample") => Author::Caller,
        Some(_) => Author::Harness,
        None => author_outside_harness(frames, frame),
    }
}
