//! The functions of harnesses that tell where a test begins and ends.

use emumassif_syscalls::{Addr, Memory};

use super::suite::Harness;
use crate::heap::graph::{WORD_BYTES, word_at};
use crate::symbols::Module;

/// Go's `testing.M` has its slices of tests, benchmarks, fuzz targets and examples at these offsets, with entries of
/// these sizes. Each entry starts with its name.
const GO_TABLES: [(u64, u64); 4] = [(16, 24), (40, 24), (64, 24), (88, 48)];
const MOST_GO_TESTS: u64 = 1 << 20;
/// A `testing.T` has its name among this many words.
const GO_TEST_WORDS: u64 = 64;
const LONGEST_GO_NAME: u64 = 4096;

/// `testing::TestInfo::Run`, which makes a case's fixture and runs it. It returns at once if the filter leaves that out.
pub const GOOGLE_TEST: &str = "_ZN7testing8TestInfo3RunEv";
/// The symbols of the functions that set a whole suite up end in these.
const GOOGLE_SET_UPS: [&str; 2] = ["14SetUpTestSuiteEv", "13SetUpTestCaseEv"];

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    /// It runs a test or a part of one, and returns unless that panics.
    Test,
    /// It runs all tests.
    GoMain,
    /// It runs a test, a subtest, or the loop over the tests, in a goroutine of its own.
    GoTest,
    GoExample,
    /// One of the others has returned.
    End,
}

/// Whether a symbol, in either of Rust's manglings, is the function of the `test` crate that calls each test.
pub fn calls_rust_test(symbol: &[u8]) -> bool {
    let symbol = String::from_utf8_lossy(symbol);
    symbol.contains("4test28_") && symbol.contains("_rust_begin_short_backtrace")
}

pub fn find(harness: Harness, module: Module) -> Vec<(Addr, Hook)> {
    let object = module.object;
    match (harness, object.go_tables()) {
        (Harness::Rust, _) if !object.is_system_library() => {
            let callers = object.all_functions().filter(|symbol| calls_rust_test(symbol.name()));
            callers.map(|symbol| (module.loaded(symbol.address), Hook::Test)).collect()
        }
        (Harness::GoogleTest, _)
            if !object.is_system_library() || object.path().to_string_lossy().contains("gtest") =>
        {
            let parts = object.all_functions().filter(|symbol| {
                symbol.name() == GOOGLE_TEST.as_bytes()
                    || GOOGLE_SET_UPS.iter().any(|end| symbol.name().ends_with(end.as_bytes()))
            });
            parts.map(|symbol| (module.loaded(symbol.address), Hook::Test)).collect()
        }
        (Harness::Go, Some(tables)) => {
            let hooks = tables.functions().filter_map(|function| {
                let hook = match function.name() {
                    b"testing.(*M).Run" => Hook::GoMain,
                    b"testing.tRunner" | b"testing.fRunner" => Hook::GoTest,
                    b"testing.runExample" => Hook::GoExample,
                    _ => return None,
                };
                Some((module.loaded(function.code.start), hook))
            });
            hooks.collect()
        }
        _ => Vec::new(),
    }
}

/// Compares without reading through a pointer whose length rules it out.
fn go_string(header: Addr, memory: &mut Memory, is_possible: impl Fn(u64) -> bool) -> Option<Vec<u8>> {
    let [text, length]: [u64; 2] = memory.read(header.into()).ok()?;
    let mut bytes = vec![0; Some(length).filter(|&length| is_possible(length))? as usize];
    memory.read_bytes(Addr(text), &mut bytes).ok()?;
    Some(bytes)
}

/// Leaves only one test in the tables of a `testing.M`. The harness then does the same whatever other tests there are.
pub fn keep_only_go_test(main: Addr, name: &str, memory: &mut Memory) {
    for (offset, entry_bytes) in GO_TABLES {
        let slice = main + offset;
        let first = Addr(word_at(slice, memory));
        let count = word_at(slice + WORD_BYTES, memory).min(MOST_GO_TESTS);
        let found = (0..count).map(|index| first + index * entry_bytes).find(|&entry| {
            go_string(entry, memory, |length| length == name.len() as u64)
                .is_some_and(|text| text == name.as_bytes())
        });
        let length = u64::from(found.is_some());
        let _ = memory.write(slice.into(), [found.unwrap_or(first).0, length, length]);
    }
}

/// The whole name of a `testing.T`, if it is the test `top` or one of its subtests. The field moves between releases.
pub fn name_of_go_test(test: Addr, top: &str, memory: &mut Memory) -> Option<String> {
    (0..GO_TEST_WORDS).find_map(|index| {
        let is_possible = |length| (top.len() as u64..LONGEST_GO_NAME).contains(&length);
        let text = go_string(test + index * WORD_BYTES, memory, is_possible)?;
        let is_own = text.strip_prefix(top.as_bytes())?.first().is_none_or(|&next| next == b'/');
        is_own.then(|| String::from_utf8_lossy(&text).into_owned())
    })
}
