//! `--fail-allocations`.

use serde_json::Value;

use crate::harness::{Run, Scratch};

const GCC: &str = "gcc -g -w -fno-builtin -Wl,--no-as-needed paths.c -o guest";
/// What paths.c returns.
const OWN_STATUS: i32 = 7;

fn guest() -> Scratch {
    Scratch::built("failures", GCC)
}

fn sweep(scratch: &Scratch, line: &str) -> Run {
    scratch.emumassif(&format!("--fail-allocations=each --json-out-file=sweep.json {line}"))
}

/// The last sweep's runs whose failure was in the guest's own source.
fn own_runs(scratch: &Scratch) -> Vec<Value> {
    let json: Value = serde_json::from_slice(&std::fs::read(scratch.path("sweep.json")).unwrap()).unwrap();
    let is_own = |run: &&Value| {
        ["paths.c", "operators.cpp"].iter().any(|file| run["failed"]["line"].as_str().unwrap().contains(file))
    };
    json["allocation_failures"].as_array().unwrap().iter().filter(is_own).cloned().collect()
}

fn outcomes(scratch: &Scratch) -> String {
    Vec::from_iter(own_runs(scratch).iter().map(|run| run["outcome"].as_str().unwrap())).join(" ")
}

/// The options that the summary gives for the first finding under a heading.
#[track_caller]
fn repeat_of<'a>(run: &'a Run, heading: &str) -> &'a str {
    run.assert_said(heading);
    let finding = run.stderr.split_once(heading).unwrap().1;
    finding.split_once("to repeat it: ").unwrap().1.lines().next().unwrap()
}

#[test]
fn a_leak_a_crash_and_a_hang_are_found_and_repeated() {
    let scratch = guest();
    let program = "./guest leaky unchecked spinning";
    let run = sweep(&scratch, program);
    assert_eq!(run.behaviour(), (125, "done\n"));
    run.assert_said("each of 4 call stacks: 1 handled, 0 stopped on purpose, 1 leaked, 1 crashed, 1 hung");
    run.assert_said("lost 333 B in 1 block from leaky (paths.c:22) <- main");
    run.assert_said("when this allocation fails: leaky (paths.c:24) <- main");
    run.assert_said("at unchecked (paths.c:32)");
    run.assert_said("when this allocation fails: spinning (paths.c:37)");
    assert!(scratch.report("summary sweep.json").stdout.contains("Crash (SIGSEGV), in 1 run"));

    let leak = scratch.emumassif(&format!("{} {program}", repeat_of(&run, "Leak, in 1 run")));
    leak.assert_said("Allocation 2, of 20 B, is made to fail");
    leak.assert_said("333 B in 1 block definitely lost");
    let crash =
        scratch.emumassif(&format!("{} --retainers=yes {program}", repeat_of(&run, "Crash (SIGSEGV)")));
    assert_eq!(crash.status, -11);
    let hang = scratch.shell(&format!("timeout 3 $EMUMASSIF {} {program}", repeat_of(&run, "Hang (")));
    assert_eq!(hang.behaviour(), (124, ""));
    hang.assert_said("spinning (paths.c:38)");
}

#[test]
fn every_allocator_fails_in_its_own_way_and_gives_the_same_outcomes() {
    let scratch = Scratch::with("failures");
    let builds = [
        ("", ""),
        ("", "--allocator=observe"),
        ("-static", ""),
        ("-ljemalloc", ""),
        ("-l:libtcmalloc_minimal.so.4", ""),
    ];
    for (flags, option) in builds {
        scratch.prepare(&format!("{GCC} {flags}"));
        sweep(&scratch, &format!("--jobs=2 {option} ./guest careful leaky unchecked fatal"));
        assert_eq!(
            outcomes(&scratch),
            "handled handled handled handled leaked crashed stopped stopped",
            "{flags} {option}"
        );
        for (run, said) in own_runs(&scratch).iter().zip(["calloc: ENOMEM", "realloc", "posix_memalign"]) {
            let single = scratch
                .emumassif(&format!("--fail-allocations={} {option} ./guest careful", run["allocation"]));
            assert_eq!(single.stdout, format!("{said}\ndone\n"), "{flags} {option}");
        }
    }
}

#[test]
fn new_calls_its_handler_once_and_then_throws() {
    let scratch = Scratch::with("failures");
    for (flags, option) in [("", ""), ("", "--allocator=observe"), ("-static", "")] {
        scratch.prepare(&format!("g++ -g operators.cpp -o guest {flags}"));
        assert_eq!(sweep(&scratch, &format!("{option} ./guest")).status, 0);
        assert_eq!(outcomes(&scratch), "handled handled handled stopped", "{flags} {option}");
        for (run, said) in own_runs(&scratch).iter().zip(["handler\n", "bad_alloc\n", "null\n"]) {
            let single =
                scratch.emumassif(&format!("--fail-allocations={} {option} ./guest", run["allocation"]));
            assert_eq!(single.behaviour(), (0, said), "{flags} {option}");
        }
    }
}

#[test]
fn a_double_free_is_a_crash_and_a_wait_without_end_a_hang() {
    let scratch = guest();
    sweep(&scratch, "./guest twice").assert_said("Crash (invalid or double free)");
    for option in ["--allocator=observe", "--env=LD_PRELOAD=libjemalloc.so.2"] {
        sweep(&scratch, &format!("{option} ./guest twice"))
            .assert_said("Crash (invalid or double free), in 1 run");
    }
    scratch.prepare("gcc -g -w -fno-builtin -static paths.c -o static");
    sweep(&scratch, "./static twice").assert_said("by twice (paths.c:");
    sweep(&scratch, "--hermetic ./guest locking sleeping").assert_said("Hang (a deadlock)");
    assert_eq!(outcomes(&scratch), "hung hung");
}

#[test]
fn a_sound_program_keeps_its_status_and_its_usual_leaks_are_no_finding() {
    let scratch = guest();
    let run = scratch.shell("echo input | $EMUMASSIF --fail-allocations=each ./guest sloppy reader fatal");
    assert_eq!(run.behaviour(), (OWN_STATUS, "done\n"), "{}", run.stderr);
    run.assert_said("2 handled, 2 stopped on purpose, 0 leaked, 0 crashed, 0 hung");
}

#[test]
fn runs_with_one_cause_are_merged_whatever_the_jobs() {
    let scratch = Scratch::built(
        "failures",
        &format!("sed -i 's/RUN(leaky);/RUN(leaky); RUN(leaky);/' paths.c && {GCC}"),
    );
    let run = sweep(&scratch, "./guest leaky");
    run.assert_said("Leak, in 2 runs");
    run.assert_said("<- main, or from 1 other call stack");
    let one_at_a_time = own_runs(&scratch);
    sweep(&scratch, "--jobs=3 ./guest leaky");
    assert_eq!(own_runs(&scratch), one_at_a_time);
}

#[test]
fn only_allocations_within_scopes_and_tests_fail() {
    let scratch = guest();
    let run = sweep(&scratch, "--scope=leaky ./guest unchecked leaky");
    assert_eq!(outcomes(&scratch), "handled leaked");
    let repeated =
        scratch.emumassif(&format!("--scope=leaky {} ./guest unchecked leaky", repeat_of(&run, "Leak")));
    repeated.assert_said("333 B in 1 block definitely lost");

    scratch.prepare("cmake -B build && cmake --build build");
    let tests =
        scratch.emumassif("--tests=new --fail-allocations=each ctest --test-dir build --output-on-failure");
    let output = tests.stdout + &tests.stderr;
    assert!(output.contains("each of 2 call stacks: 1 handled, 0 stopped on purpose, 1 leaked"), "{output}");
}

#[test]
fn one_failure_can_be_recorded() {
    let scratch = guest();
    assert_eq!(scratch.emumassif("--fail-allocations=2 --record=tape ./guest leaky").status, OWN_STATUS);
    scratch.emumassif("--replay=tape --leak-check=full").assert_said("333 B in 1 block definitely lost");
    scratch.emumassif("--replay=tape --scope=leaky").assert_said("would change what the program executes");
}

#[test]
fn what_cannot_be_swept_is_explained() {
    let scratch = guest();
    scratch
        .emumassif("--fail-allocations=9 ./guest leaky")
        .assert_said("only 2 allocations could have failed");
    scratch.emumassif("--fail-allocations=0 ./guest").assert_said("from 1");
    scratch.emumassif("--fail-allocations=each --seeds=1-2 ./guest").assert_said("cannot be used together");
    sweep(&scratch, "./guest").assert_said("no allocation was seen that can be made to fail");
    assert_eq!(sweep(&scratch, "./missing").status, 127);
    let crashing = sweep(&scratch, "./guest reader");
    assert_eq!(crashing.status, 125);
    crashing.assert_said("even with no failure");
}

#[test]
fn a_wrapper_hides_nothing() {
    let run = guest().emumassif("--fail-allocations=each sh -c './guest unchecked; true'");
    run.assert_said("at unchecked (paths.c:32)");
}

#[test]
fn each_error_path_is_judged_for_what_it_is() {
    let scratch =
        Scratch::built("failures", "g++ -g -w errors.cpp -o guest; g++ -g -w -DPOOL errors.cpp -o pool");
    let pairs = sweep(&scratch, "./guest pairs");
    pairs.assert_said("by way of first_pair() (errors.cpp:12)");
    pairs.assert_said("by way of second_pair() (errors.cpp:22)");
    sweep(&scratch, "./guest chain").assert_said("lost 8 B in 1 block from main (errors.cpp:");
    let early_return = sweep(&scratch, "./guest exit");
    early_return.assert_said("lost 200 B in 1 block");
    assert!(!early_return.stderr.contains("lost 100 B"), "{}", early_return.stderr);
    sweep(&scratch, "./guest twins").assert_said("lost 40 B in 1 block from make()");
    sweep(&scratch, "./guest body").assert_said("lost 5,000 B in 1 block from load()");
    sweep(&scratch, "./guest message").assert_said("0 leaked");
    sweep(&scratch, "./guest local").assert_said("1 stopped on purpose, 0 leaked, 0 crashed");
    sweep(&scratch, "./pool pool").assert_said("1 crashed, 0 hung");
    sweep(&scratch, "--hermetic ./guest alarm").assert_said("Hang (SIGALRM)");
    sweep(&scratch, "./guest pause").assert_said("Hang (it went on far longer");
}
