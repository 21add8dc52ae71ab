//! `--scope`: each matching function's own figures.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Scratch, assert_same_lines};

pub fn scopes_in(scratch: &Scratch, file: &str) -> BTreeMap<String, Value> {
    let profile: Value = serde_json::from_slice(&std::fs::read(scratch.path(file)).unwrap()).unwrap();
    let scopes = profile["scopes"].as_array().unwrap_or_else(|| panic!("{file} has no scopes"));
    scopes.iter().map(|scope| (scope["name"].as_str().unwrap().to_owned(), scope.clone())).collect()
}

/// Checks that a profile has these scopes and no others.
#[track_caller]
pub fn assert_peaks(scratch: &Scratch, file: &str, expected: &[(&str, u64)]) {
    let scopes = scopes_in(scratch, file);
    let peaks = scopes.iter().map(|(name, scope)| (name.as_str(), scope["peak_bytes"].as_u64().unwrap()));
    assert_eq!(BTreeMap::from_iter(peaks), BTreeMap::from_iter(expected.iter().copied()));
}

const SHAPES: [(&str, u64); 18] = [
    ("test_plain", 1000),
    ("test_nothing", 0),
    ("test_deep", 2000),
    ("test_deep_too", 2100),
    ("test_recursive", 3000),
    ("test_inner", 400),
    ("test_outer", 4400),
    ("test_tail", 5000),
    ("test_tail_to_test", 5000),
    ("test_escapes", 5100),
    ("test_tail_to_malloc", 5200),
    ("test_inlined", 6000),
    ("test_inlined_tail", 6100),
    ("test_grows", 7000),
    ("test_takes_over", 7100),
    ("test_signal", 11000),
    ("test_starts_thread", 80000),
    ("test_starts_two", 90000),
];

#[test]
fn peaks_are_exact_through_depth_tail_calls_inlining_and_threads() {
    for (flags, options) in [
        ("-O0", ""),
        ("-O2", ""),
        ("-O2", "--depth=1 --seed=3"),
        ("-O2 -static", ""),
        ("-O2", "--allocator=observe"),
    ] {
        let scratch = Scratch::built("scopes", &format!("gcc -g -w {flags} shapes.c -o guest"));
        let run = scratch.emumassif(&format!("{options} --scope='test_*' --json-out-file=p.json ./guest"));
        run.assert_no_warning();
        assert_peaks(&scratch, "p.json", &SHAPES);
        assert_same_lines(scratch.emumassif(&format!("{options} ./guest")).profile(), run.profile(), flags);
    }
}

#[test]
fn the_json_and_both_summaries_give_each_scopes_figures() {
    let scratch = Scratch::built("scopes", "gcc -g -w -O2 shapes.c -o guest");
    let run = scratch.emumassif("--scope=test_plain --scope=test_outer --json-out-file=p.json ./guest");
    let scopes = scopes_in(&scratch, "p.json");
    let figures =
        ["allocations", "allocated_bytes", "at_exit_bytes"].map(|field| &scopes["test_plain"][field]);
    assert_eq!(figures, [3, 1370, 70]);
    let holders = serde_json::json!([
        {"function": "test_outer", "via": null, "bytes": 4000},
        {"function": "hold", "via": null, "bytes": 400},
    ]);
    assert_eq!(scopes["test_outer"]["holders"], holders);

    let summary = scratch.report("summary p.json").stdout;
    for row in [
        "4,400 B            2          0 B  test_outer\n",
        "1,000 B            3         70 B  test_plain (100% in hold)\n",
    ] {
        run.assert_said(row);
        assert!(summary.contains(row), "{summary}");
    }
}

#[test]
fn a_forked_child_goes_on_from_its_parents_figures() {
    let scratch = Scratch::built("scopes", "gcc -g -w -O2 shapes.c -o guest");
    let run = scratch.emumassif("--scope=test_forks ./guest fork");
    run.assert_said("12,500 B            2     12,000 B  test_forks");
    run.assert_said("12,000 B            1          0 B  test_forks");
}

#[test]
fn a_glob_that_measures_nothing_is_a_warning_and_a_bad_one_an_error() {
    let scratch = Scratch::built("scopes", "gcc -g -w shapes.c -o guest");
    let run = scratch.emumassif("-q --scope=plain --scope='test_never*' --scope=test_plain ./guest");
    run.assert_said("Warning: --scope=plain matched no function; it must match a whole name");
    run.assert_said("Warning: --scope=test_never* matched no function that ran");
    assert_eq!((run.status, run.stderr.lines().count()), (0, 2), "{}", run.stderr);
    for (options, cure) in [
        ("--scope=", "give a function's whole name"),
        ("--scope=f --pages-as-heap=yes", "since it is about heap blocks"),
        ("--scope=f --read-inline-info=no", "since it needs functions' whole names"),
    ] {
        let run = scratch.emumassif(&format!("{options} ./guest"));
        run.assert_said(cure);
        assert_eq!(run.status, 1);
    }
}

/// Profiles `./old` and `./new`, and checks that the gate fails for a byte in each of `grown` and for nothing else.
#[track_caller]
fn assert_gate_names(scratch: &Scratch, options: &str, arguments: &str, grown: &[&str]) {
    for side in ["old", "new"] {
        let run = scratch
            .emumassif(&format!("--hermetic {options} --json-out-file={side}.json ./{side} {arguments}"));
        run.assert_no_warning();
        assert_eq!(run.status, 0, "{run:?}");
    }
    let gate = scratch.report("check new.json --baseline=old.json");
    let failures = Vec::from_iter(gate.stdout.lines().filter(|line| line.starts_with("FAIL")));
    assert_eq!((gate.status, failures.len()), (1, grown.len()), "{gate:?}");
    for (failure, name) in failures.iter().zip(grown) {
        assert!(failure.contains(name) && failure.contains("(+1 B)"), "{failure}");
    }
}

fn check_rust_tests(flags: &str) {
    let build = format!("rustc --edition=2021 --test -g {flags} suite.rs");
    let scratch = Scratch::built("scopes", &format!("{build} -o old; EXTRA=1 {build} -o new"));
    assert_gate_names(
        &scratch,
        "--scope='*::tests::*'",
        "--test-threads=2",
        &["tests::frugal", "tests::small"],
    );
    let peaks = [
        ("suite::tests::large", 5_000_000),
        ("suite::tests::small", 1300),
        ("suite::tests::frugal", 0),
        ("suite::tests::leaks", 4096),
        ("suite::tests::side_by_side_a", 70_000),
        ("suite::tests::side_by_side_b", 80_000),
    ];
    assert_peaks(&scratch, "old.json", &peaks);
}

#[test]
fn each_rust_test_is_gated_to_the_byte() {
    check_rust_tests("");
}

#[test]
fn each_optimised_rust_test_is_gated_to_the_byte() {
    check_rust_tests("-O");
}

const GOOGLE_TEST_PEAKS: [(&str, u64); 5] = [
    ("Cache_Large_Test::TestBody()", 500_000),
    ("Cache_Small_Test::TestBody()", 1300),
    ("Cache_Delegates_Test::TestBody()", 20_000),
    ("Parser_Frugal_Test::TestBody()", 0),
    ("Parser_Leaks_Test::TestBody()", 4096),
];

fn check_google_tests(flags: &str) {
    // One build serves for both sides, since compiling GoogleTest's header takes seconds.
    let scratch = Scratch::built(
        "scopes",
        &format!(
            "g++ -g {flags} -c suite.cpp
             echo 'int extra_bytes = 0;' > old.c; echo 'int extra_bytes = 1;' > new.c; gcc -c old.c new.c
             for side in old new; do g++ suite.o $side.o -lgtest_main -lgtest -o $side; done"
        ),
    );
    assert_gate_names(&scratch, "--scope='*_Test::TestBody'", "", &["Cache_Small_Test"]);
    assert_peaks(&scratch, "old.json", &GOOGLE_TEST_PEAKS);
}

#[test]
fn each_google_test_is_gated_to_the_byte() {
    check_google_tests("-O0");
}

#[test]
fn each_optimised_google_test_is_gated_to_the_byte() {
    check_google_tests("-O2");
}

/// Checks that a profile has these scopes and no others, each with a peak of at most `slack` above its figure.
#[track_caller]
fn assert_peaks_near(scratch: &Scratch, expected: &[(&str, u64)], slack: u64) {
    let scopes = scopes_in(scratch, "p.json");
    assert_eq!(Vec::from_iter(scopes.keys()), Vec::from_iter(expected.iter().map(|(name, _)| name)));
    for &(name, least) in expected {
        let peak = scopes[name]["peak_bytes"].as_u64().unwrap();
        assert!((least..least + slack).contains(&peak), "{name}: {peak}");
    }
}

#[test]
fn a_scope_counts_its_goroutines_and_is_not_listed_with_its_closures() {
    let scratch = Scratch::built("scopes", "go build -o guest goroutines.go");
    scratch
        .emumassif("--hermetic --go=yes --scope='main.test*' --json-out-file=p.json ./guest")
        .assert_no_warning();
    assert_peaks_near(&scratch, &[("main.testLarge", 32 << 20), ("main.testSmall", 8 << 10)], 50_000);
}

#[test]
fn a_scope_counts_its_asyncio_tasks_and_its_deepest_calls() {
    /// This allows for the frames of the deep test.
    const SLACK: u64 = 900_000;
    let scratch = Scratch::with("scopes");
    scratch.emumassif("--python=yes --scope='test_*' --json-out-file=p.json /usr/bin/python3 -B tasks.py");
    let peaks = [("test_beside", 1_000_000), ("test_deep", 3_000_000), ("test_gather", 10_000_000)];
    assert_peaks_near(&scratch, &peaks, SLACK);
}

#[test]
fn deep_stacks_that_look_alike_go_to_their_own_scopes() {
    let scratch = Scratch::built("scopes", "gcc -g -fno-builtin recursion.c -o guest");
    scratch.emumassif("--scope='test_*' --json-out-file=p.json ./guest 100000").assert_no_warning();
    let peaks = ["test_first", "test_second", "test_escapes", "test_after"].map(|name| (name, 800_000));
    assert_peaks(&scratch, "p.json", &peaks);
}

#[test]
fn functions_that_share_a_name_are_separate_scopes() {
    let scratch = Scratch::built(
        "scopes",
        "mkdir sub; echo 'static void test_shared(void) { free(malloc(7)); }' > shared.h
         part() { echo \"#include \\\"$3\\\"
             static void test_open(void) { free(malloc($2)); } void run_$1(void) { test_open(); test_shared(); }\"; }
         part net 1000 shared.h > net.c; part disk 50000 ../shared.h > sub/disk.c
         echo 'void run_net(void), run_disk(void); int main(void) { run_net(); run_disk(); }' > main.c",
    );
    let profile = |flags: &str| {
        scratch
            .prepare(&format!("gcc {flags} -fno-builtin -include stdlib.h net.c sub/disk.c main.c -o guest"));
        scratch.emumassif("--scope='test_*' --json-out-file=p.json ./guest")
    };
    for flags in ["-g", "-g -O2"] {
        profile(flags).assert_no_warning();
        let peaks = [("test_open (net.c)", 1000), ("test_open (disk.c)", 50_000), ("test_shared", 7)];
        assert_peaks(&scratch, "p.json", &peaks);
    }
    profile("").assert_said("several functions are called test_open");
}

#[test]
fn instructions_are_exact_or_absent() {
    /// This allows for starting and joining a thread.
    const THREAD_OVERHEAD: u64 = 10_000;
    let scratch = Scratch::built("scopes", "gcc -g -fno-builtin counted.c -o guest");
    scratch.emumassif("--scope='test_*' --json-out-file=p.json ./guest");
    let scopes = scopes_in(&scratch, "p.json");
    let count = |name: &str| scopes[name]["instructions"].as_u64();
    assert_eq!(count("test_jumps"), Some(400_002));
    assert_eq!(count("test_spin"), Some(1_200_003));
    assert!((200_001..200_001 + THREAD_OVERHEAD).contains(&count("test_threads").unwrap()));
    assert_eq!([count("test_inlined"), count("test_yields")], [None, None]);
}
