//! `--leak-check` against the installed Memcheck, and the gate on lost bytes.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Scratch, number_after};

const KINDS: [&str; 5] =
    ["definitely lost:", "indirectly lost:", "possibly lost:", "still reachable:", "suppressed:"];

/// The bytes of each kind in a log of Memcheck's or of ours. A kind that is not mentioned has none.
fn bytes_by_kind(log: &str) -> [u64; 5] {
    KINDS.map(|kind| if log.contains(kind) { number_after(log, kind) } else { 0 })
}

fn memcheck(scratch: &Scratch, line: &str) -> [u64; 5] {
    let log = scratch.native(&format!("valgrind --leak-check=full {line}")).stderr;
    assert!(log.contains("HEAP SUMMARY"), "{log}");
    bytes_by_kind(&log)
}

fn ours(scratch: &Scratch, line: &str) -> [u64; 5] {
    let run = scratch.emumassif(&format!("--leak-check=summary {line}"));
    run.assert_said("Still allocated at exit");
    bytes_by_kind(&run.stderr)
}

#[test]
fn each_kind_of_leak_is_as_memcheck_has_it() {
    let scratch = Scratch::with("leaks");
    for (build, arguments) in [
        ("gcc -w -fno-builtin kinds.c", ""),
        ("gcc -w -fno-builtin kinds.c", "thread"),
        ("gcc -w -fno-builtin -O2 kinds.c", "thread"),
        ("g++ classes.cpp", ""),
        ("g++ -O2 -D_GLIBCXX_USE_CXX11_ABI=0 classes.cpp", ""),
    ] {
        scratch.prepare(&format!("{build} -g -o guest"));
        let line = format!("./guest {arguments}");
        let expected = memcheck(&scratch, &line);
        assert!(expected[..4].iter().all(|&bytes| bytes > 0), "{build}: {expected:?}");
        assert_eq!(ours(&scratch, &line), expected, "{build} {arguments}");
    }
}

#[test]
fn observed_allocators_lose_the_same_bytes() {
    let scratch = Scratch::built("leaks", "gcc -g -w -fno-builtin kinds.c -o guest");
    let expected = ours(&scratch, "./guest");
    for build in [
        "gcc -static kinds.c",
        "musl-gcc -static kinds.c",
        "gcc kinds.c -ljemalloc",
        "gcc kinds.c -lmimalloc",
    ] {
        scratch.prepare(&format!("{build} -g -w -fno-builtin -o guest"));
        assert_eq!(ours(&scratch, "./guest")[..3], expected[..3], "{build}");
    }
}

#[test]
fn real_programs_lose_what_memcheck_says() {
    let scratch = Scratch::with("leaks");
    for line in ["sort kinds.c", "sed s/a/b/ kinds.c", "perl -e 1", "git --version"] {
        assert_eq!(ours(&scratch, line)[..2], memcheck(&scratch, line)[..2], "{line}");
    }
}

#[test]
fn the_check_changes_no_byte_of_the_profile() {
    let scratch = Scratch::built("leaks", "g++ -g classes.cpp -o guest");
    let checked = scratch.emumassif("-q --leak-check=full --show-leak-kinds=all ./guest");
    assert_eq!(checked.profiles, scratch.emumassif("./guest").profiles);
    let (first, rest) = checked.stderr.split_once("indirectly lost").unwrap();
    assert!(
        first.contains("50,032 B in 1 block definitely lost")
            && first.contains("make_cycle() (classes.cpp:19)")
    );
    assert!(rest.contains("560 B in 1 block possibly lost"), "{rest}");
    let refused = scratch.emumassif("--leak-check=yes --pages-as-heap=yes ./guest");
    assert_eq!((refused.status, refused.profiles.len()), (1, 0));
}

#[test]
fn suppressions_match_as_in_memcheck() {
    let scratch = Scratch::built("leaks", "gcc -g -w -fno-builtin kinds.c -o guest");
    let entries = "# Known.\n{\n list\n Memcheck:Leak\n match-leak-kinds: definite\n fun:malloc\n ...\n fun:lose_a_l*\n}\n\n\
                   {\n other\n Memcheck:Param\n write(buf)\n fun:main\n}\n\
                   {\n line\n Memcheck:Leak\n fun:malloc\n src:kinds.c:34\n}\n\
                   {\n not innermost\n Memcheck:Leak\n fun:malloc\n fun:lose_a_ring\n}\n";
    fs::write(scratch.path("clean"), entries).unwrap();
    fs::write(scratch.path("saved"), format!("\u{feff}{}", entries.replace('\n', "\r\n"))).unwrap();
    let mut expected = memcheck(&scratch, "--suppressions=clean ./guest");
    assert_eq!(expected[4], 7104);
    // Memcheck calls the rest of the suppressed list indirectly lost, though it counts that as no error.
    const REST_OF_LIST: u64 = 416;
    expected[1] -= REST_OF_LIST;
    expected[4] += REST_OF_LIST;
    assert_eq!(ours(&scratch, "--suppressions=clean ./guest"), expected);
    assert_eq!(ours(&scratch, "--suppressions=saved ./guest"), expected);

    fs::write(scratch.path("bad"), "{\n name\n Memcheck:Leak\n malloc\n}\n").unwrap();
    scratch
        .emumassif("--leak-check=full --suppressions=bad ./guest")
        .assert_said("bad, line 4: `malloc` is no frame");
}

#[test]
fn lost_bytes_can_be_gated() {
    let scratch = Scratch::built("leaks", "g++ -g classes.cpp -o guest");
    scratch.emumassif("--leak-check=summary --json-out-file=checked ./guest");
    scratch.prepare("jq -e '.leaks.definite == {bytes: 50032, blocks: 1} and ([.leaks[].bytes] | add) == .at_exit.bytes' checked");
    assert_eq!(scratch.report("check checked --max-leaked=100064").status, 0);
    let exceeded = scratch.report("check checked --max-leaked=100063");
    assert!(
        exceeded.status == 1 && exceeded.stdout.contains("make_cycle() (classes.cpp:19) <- main"),
        "{exceeded:?}"
    );
    assert!(scratch.report("summary checked").stdout.contains("Of that, lost: 100,064 B"));

    scratch.emumassif("--json-out-file=unchecked ./guest");
    let unusable = scratch.report("check unchecked --max-leaked=1M");
    assert_eq!(unusable.status, 2);
    unusable.assert_said("has no leak check");
}

#[test]
fn the_exit_status_is_as_memcheck_has_it() {
    let scratch = Scratch::built("leaks", "gcc -g -w -fno-builtin verdicts.c -o guest");
    let mut statuses = BTreeSet::new();
    for (options, mistakes) in [
        ("--leak-check=full --error-exitcode=9", "none,reachable,possible,definite,double,definite in-child"),
        ("--leak-check=full --error-exitcode=9 --errors-for-leak-kinds=definite", "possible,definite"),
        (
            "--leak-check=full --error-exitcode=9 --errors-for-leak-kinds=all --show-leak-kinds=none",
            "none,reachable",
        ),
        ("--leak-check=summary --error-exitcode=9", "definite,double"),
        ("--leak-check=full", "definite"),
    ] {
        for mistake in mistakes.split(',') {
            let line = format!("-q {options} ./guest {mistake}");
            let expected = scratch.native(&format!("valgrind {line}"));
            assert_eq!(scratch.emumassif(&line).behaviour(), expected.behaviour(), "{line}");
            statuses.insert(expected.status);
        }
    }
    assert_eq!(statuses, [0, 3, 9].into());
}

#[test]
fn the_kinds_that_are_shown_are_memchecks() {
    let scratch = Scratch::built("leaks", "gcc -g -w -fno-builtin kinds.c -o guest");
    let shown = |log: String| KINDS.map(|kind| log.contains(kind.trim_end_matches(':')));
    for options in [
        "",
        "--show-leak-kinds=all",
        "--show-leak-kinds=indirect,reachable",
        "--show-leak-kinds=none",
        "--show-reachable=yes",
        "--show-possibly-lost=no",
    ] {
        let line = format!("-q --leak-check=full {options} ./guest");
        let expected = shown(scratch.native(&format!("valgrind {line}")).stderr);
        assert_eq!(shown(scratch.emumassif(&line).stderr), expected, "{options}");
    }
}

#[test]
fn a_check_that_we_do_not_make_gets_a_warning() {
    let scratch = Scratch::with("leaks");
    for option in ["--track-fds=yes", "--gen-suppressions=all", "--error-markers=a,b", "--error-exitcode=1"] {
        let name = option.split('=').next().unwrap();
        scratch.emumassif(&format!("-q {option} true")).assert_said(&format!("Warning: {name}"));
    }
    assert_eq!(scratch.emumassif("-q --track-fds=no --fair-sched=yes true").stderr, "");
}

#[test]
fn no_leak_is_hidden_and_none_is_invented() {
    let scratch = Scratch::built(
        "leaks",
        "gcc -g -w -fno-builtin -Wl,-z,now roots.c -o guest; gcc -g -w -static roots.c -o static",
    );
    for line in [
        "./guest dangling",
        "./guest thread",
        "./guest fibers",
        "./guest arena",
        "./guest local-fiber",
        "./guest local-signal",
        "./guest reused",
        "./static thread",
    ] {
        let [definite, _, _, reachable, _] = ours(&scratch, line);
        assert!(
            definite == 1000 && reachable >= 30_000,
            "{line}: {definite} B lost, {reachable} B reachable"
        );
    }
    // What is cleared at `exit` must not reach past a small stack.
    assert_eq!(scratch.emumassif("--leak-check=summary ./guest tight-fiber").status, 0);
    let tree = scratch.emumassif("--whole-tree=yes --leak-check=summary ./guest fork");
    assert_eq!(bytes_by_kind(&tree.stderr)[0], 1000, "{}", tree.stderr);
}

#[test]
fn a_figure_that_may_be_too_low_says_so() {
    let scratch = Scratch::built("leaks", "gcc -g -w -fno-builtin roots.c -o guest");
    let exact = scratch.emumassif("--leak-check=summary ./guest dangling");
    exact.assert_said("definitely lost: 1,000 B in 1 block\n");
    let observed =
        scratch.emumassif("--leak-check=summary --allocator=observe --json-out-file=p.json ./guest dangling");
    observed.assert_said("definitely lost: 0 B in 0 blocks, at least\n");
    observed.assert_said("--allocator=replace gives the exact figure");
    assert!(scratch.report("summary p.json").stdout.contains("lost: at least 0 B"));
    scratch.report("check p.json --max-leaked=0").assert_said("only a lower bound");
}

#[test]
fn pools_and_checks_on_request_count_as_in_memcheck() {
    let scratch = Scratch::built("leaks", "gcc -gdwarf-4 -w pools.c -o guest");
    let expected = scratch.native("valgrind --leak-check=full ./guest");
    assert!(expected.stdout.starts_with("cut: lost 900 in 3"), "{}", expected.stdout);
    let run = scratch.emumassif("--leak-check=full --json-out-file=p.json ./guest");
    assert_eq!(run.stdout, expected.stdout);
    run.assert_said("900 B in 3 blocks definitely lost, allocated\n");
    // Only the first check and the one at the end find a call stack that has grown.
    assert_eq!(run.stderr.matches("lost, allocated").count(), 2, "{}", run.stderr);
    assert!(scratch.report("summary p.json").stdout.contains("80 B  cut (pools.c:"));

    let unchecked = scratch.emumassif("./guest");
    unchecked.assert_said("the program asks for a leak check");
    assert_eq!(number_after(&run.stderr, "Peak heap:"), 4096 + 700);
    assert_eq!(number_after(&unchecked.stderr, "Peak heap:"), 4096 + 700);
}

#[test]
fn suppressions_that_valgrind_wrote_work_unchanged() {
    let scratch = Scratch::built(
        "leaks",
        "gcc -gdwarf-4 -w -fno-builtin places.c -o guest
         valgrind --leak-check=full --gen-suppressions=all --log-file=log ./guest
         grep -v '^==' log > lf.supp; (echo '# known'; cat lf.supp) | tr '\\n' '\\r' > cr.supp",
    );
    assert_eq!(ours(&scratch, "./guest")[..2], [11 + 12 + 13 + 14 + 16, 500]);
    for file in ["lf.supp", "cr.supp"] {
        assert_eq!(ours(&scratch, &format!("--suppressions={file} ./guest"))[..3], [0, 0, 0], "{file}");
    }
    let listed = scratch.emumassif("--leak-check=full ./guest").stderr;
    assert!(listed.rfind("definitely lost, allocated") < listed.find("possibly lost, allocated"), "{listed}");
}
