//! Allocators that we observe: they never mix with ours, and are seen whole.

use crate::harness::{Run, Scratch};

const PRELOADS: [&str; 3] = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

/// The bytes that a JSON profile has under a line of the guest's source, at `peak_bytes` or `at_exit_bytes`.
fn bytes_on_line(scratch: &Scratch, figure: &str, file: &str, line: u32) -> u64 {
    let has_line = format!("any($frames[.frames[]].calls[]; .file == \"{file}\" and .line == {line})");
    let filter = format!(".frames as $frames | [.stacks[] | select({has_line}) | .{figure}] | add // 0");
    scratch.prepare(&format!("jq '{filter}' profile.json")).trim().parse().unwrap()
}

fn profile(scratch: &Scratch, line: &str) -> Run {
    scratch.emumassif(&format!("--json-out-file=profile.json {line}"))
}

fn figure(scratch: &Scratch, path: &str) -> u64 {
    scratch.prepare(&format!("jq '{path}' profile.json")).trim().parse().unwrap()
}

#[test]
fn functions_that_forward_follow_the_allocator_that_they_reach() {
    let scratch = Scratch::with("allocators");
    // The order decides whose `new` the program gets.
    for libraries in [
        "",
        "-ljemalloc",
        "-lstdc++ -ljemalloc",
        "-lmimalloc",
        "-lstdc++ -lmimalloc",
        "-l:libtcmalloc_minimal.so.4",
        "-l:libjemalloc_pic.a",
    ] {
        scratch.prepare(&format!("g++ -g -fno-builtin forwarding.cpp -o guest {libraries}"));
        let run = profile(&scratch, "./guest");
        assert_eq!(run.behaviour(), (0, "kept 1 1\n"), "{libraries}");
        run.assert_no_warning();
        assert_eq!(run.stderr.contains("replaced"), libraries.is_empty(), "{}", run.stderr);
        let on_lines =
            |figure| [11, 12, 13, 14, 15].map(|line| bytes_on_line(&scratch, figure, "forwarding.cpp", line));
        assert_eq!(on_lines("peak_bytes"), [4000, 2000, 3000, 5000, 6400], "{libraries}");
        assert_eq!(on_lines("at_exit_bytes"), [0; 5], "{libraries}");
    }
}

#[test]
fn real_programs_run_under_each_preloaded_allocator() {
    let scratch =
        Scratch::built("massif", "g++ -O2 containers.cpp -o containers; mkdir listed; cp *.c listed");
    for preload in PRELOADS {
        for command in [
            "ls -l --time-style=+ listed",
            "sort churn.c",
            "grep -rhE 'malloc|free' churn.c tree.c",
            "python3 -c 'import json; print(json.dumps({str(n): [n] * 9 for n in range(999)}))'",
            "./containers 2000",
        ] {
            let native = scratch.native(&format!("env LD_PRELOAD={preload} {command}"));
            let run = scratch.emumassif(&format!("--env=LD_PRELOAD={preload} {command}"));
            assert!(!native.stdout.is_empty() && native.stderr.is_empty(), "{native:?}");
            assert_eq!(run.behaviour(), native.behaviour(), "{preload} {command}");
            run.assert_no_warning();
            run.assert_said("malloc (observed)");
        }
    }
}

#[test]
fn a_stripped_programs_own_malloc_is_observed() {
    let build = "gcc -O1 -g private_free.c -o guest -l:libjemalloc_pic.a -lm
                 objcopy --only-keep-debug guest guest.debug; strip guest";
    let scratch = Scratch::built("allocators", build);
    let run = profile(&scratch, "./guest");
    assert_eq!(run.behaviour(), (0, "done\n"));
    run.assert_said("/guest has a malloc of its own but no symbols");

    scratch.prepare("objcopy --add-gnu-debuglink=guest.debug guest");
    let run = profile(&scratch, "./guest");
    assert_eq!(run.behaviour(), (0, "done\n"));
    run.assert_no_warning();
    run.assert_said("jemalloc (observed)");
    assert_eq!(bytes_on_line(&scratch, "allocations", "private_free.c", 7), 4900);
    assert_eq!(bytes_on_line(&scratch, "at_exit_bytes", "private_free.c", 7), 0);
}

#[test]
fn allocations_fail_as_they_do_natively() {
    Scratch::built("allocators", "g++ -g failing.cpp -o guest")
        .assert_native_behaviour("./guest")
        .assert_no_warning();
}

#[test]
fn address_sanitizer_keeps_its_malloc() {
    let scratch = Scratch::with("allocators");
    for linking in ["", "-static-libasan"] {
        scratch.prepare(&format!("gcc -g -fsanitize=address {linking} sanitized.c -o guest"));
        let run = profile(&scratch, "--env=ASAN_OPTIONS=detect_leaks=0 ./guest");
        assert_eq!(run.behaviour(), (0, "done\n"));
        run.assert_no_warning();
        assert_eq!(
            [7, 9].map(|line| bytes_on_line(&scratch, "peak_bytes", "sanitized.c", line)),
            [100_000, 50_000]
        );
    }
    profile(&scratch, "--env=ASAN_OPTIONS=symbolize=0 ./guest overflow").assert_said("heap-buffer-overflow");
    profile(&scratch, "./guest").assert_said("set ASAN_OPTIONS=detect_leaks=0");
}

#[test]
fn a_destroyed_heap_takes_its_blocks_with_it() {
    let scratch = Scratch::built("allocators", "gcc -g -w heaps.c -o guest -lmimalloc");
    profile(&scratch, "./guest").assert_no_warning();
    let on_lines = |figure| [7, 9, 11, 13].map(|line| bytes_on_line(&scratch, figure, "heaps.c", line));
    assert_eq!(on_lines("peak_bytes"), [100_000, 70_000, 20_000, 30_000]);
    assert_eq!(on_lines("at_exit_bytes"), [0, 70_000, 0, 30_000]);
}

#[test]
fn an_unknown_entry_point_gets_a_warning_if_it_hides_something() {
    let scratch = Scratch::built("allocators", "gcc -g newer.c -o guest");
    profile(&scratch, "./guest").assert_no_warning();
    assert_eq!(figure(&scratch, ".at_exit.bytes"), 8128);
    profile(&scratch, "./guest inlined too").assert_said("part of jemalloc is inlined into make_node");

    let run = profile(&scratch, "./guest hinted");
    run.assert_said("calls jemalloc's je_malloc_hinted, which we do not know");
    run.assert_said("calls jemalloc's je_free_hinted, which we do not know");
    assert_eq!(run.stderr.matches("Warning").count(), 2, "{}", run.stderr);

    profile(&scratch, "--custom-alloc=je_malloc_hinted:2 --custom-free=je_free_hinted:1 ./guest hinted")
        .assert_no_warning();
    assert_eq!(figure(&scratch, ".at_exit.bytes"), 9128);
}

#[test]
fn a_custom_allocator_with_the_wrong_arguments_gets_a_warning() {
    let scratch = Scratch::built("modes", "GOCACHE=$PWD/cache go build -o guest hoard.go");
    let run = profile(&scratch, "--custom-alloc=runtime.mallocgc:1 ./guest");
    run.assert_said("runtime.mallocgc returned blocks that lie outside the program's mappings");
    assert!(figure(&scratch, ".peak.bytes") < 1 << 30, "{}", run.stderr);
}

#[test]
fn rusts_entry_points_go_by_their_documented_names() {
    let scratch = Scratch::built("massif", "rustc -g collections.rs -o guest");
    let named =
        "--custom-alloc=__rust_alloc:1 --custom-realloc=__rust_realloc:1,4 --custom-free=__rust_dealloc:1";
    let run = profile(&scratch, &format!("{named} ./guest"));
    run.assert_no_warning();
    run.assert_said("__rust_alloc (observed)");
    let observed = figure(&scratch, ".peak.bytes");
    profile(&scratch, "./guest");
    assert_eq!(observed, figure(&scratch, ".peak.bytes"));
}

#[test]
fn a_preloaded_shim_runs_and_is_observed() {
    let scratch = Scratch::built("allocators", "g++ -g shim.cpp -o guest");
    for function in [1, 2] {
        scratch.prepare(&format!("g++ -g -DSHIM={function} -shared -fPIC shim.cpp -o libshim.so"));
        assert_eq!(scratch.native("env LD_PRELOAD=./libshim.so ./guest").stdout, "1 0\n");
        let run = profile(&scratch, "--env=LD_PRELOAD=./libshim.so ./guest");
        assert_eq!(run.behaviour(), (0, "1 0\n"));
        run.assert_no_warning();
        assert_eq!(
            [15, 16].map(|line| bytes_on_line(&scratch, "at_exit_bytes", "shim.cpp", line)),
            [5000, 0]
        );
    }
}
