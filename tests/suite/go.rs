//! `--go=yes`, judged by Go's own figures and by pprof. `scripts/go-versions` does the same for other releases.

use std::fs;

use crate::harness::{Run, Scratch, assert_same_lines, number_after};

const MIB: u64 = 1 << 20;
/// `MemProfileRate = 1` would make a run slow, and so the judge runs natively.
const PPROF: &str = "./guest heap.pprof 2>/dev/null; go tool pprof -top -sample_index=inuse_space -unit=B \
                     -nodefraction=0 heap.pprof";

/// The guests share a directory, so the ones to build are moved to a module of their own.
fn built(sources: &str, flags: &str) -> Scratch {
    let scratch = Scratch::with("go");
    scratch.prepare(&format!("mkdir app; mv {sources} app; printf 'module app\\ngo 1.19\\n' > app/go.mod"));
    rebuild(&scratch, flags);
    scratch
}

fn rebuild(scratch: &Scratch, flags: &str) {
    scratch.prepare(&format!("export GOCACHE=$PWD/cache; cd app; go build {flags} -o ../guest"));
}

/// Leaves profile.json.
#[track_caller]
fn profile(scratch: &Scratch, line: &str) -> Run {
    let run = scratch.emumassif(&format!("--json-out-file=profile.json {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    run
}

fn figure(scratch: &Scratch, filter: &str) -> u64 {
    scratch.prepare(&format!("jq '{filter}' profile.json")).trim().parse().unwrap()
}

/// The bytes at the exit of the stacks that have all of these functions, in this order from the innermost outwards.
fn kept_under(scratch: &Scratch, functions: &[&str]) -> u64 {
    let names = "[$frames[.frames[]].calls[].function | select(.) | rtrimstr(\".abi0\")]";
    let is_wanted = format!("{names} | map(select(IN({functions:?}[]))) | index({functions:?})");
    figure(
        scratch,
        &format!(".frames as $frames | [.stacks[] | select({is_wanted}) | .at_exit_bytes] | add // 0"),
    )
}

/// Writes ./edited, which is the guest with some text replaced by other text of the same length.
fn edit_guest(scratch: &Scratch, changes: &[(&str, &str)]) {
    let mut bytes = fs::read(scratch.path("guest")).unwrap();
    for (old, new) in changes {
        let places = bytes.windows(old.len()).enumerate().filter(|(_, text)| *text == old.as_bytes());
        let starts: Vec<usize> = places.map(|(start, _)| start).collect();
        assert!(!starts.is_empty(), "it has no {old}");
        for start in starts {
            bytes[start..][..old.len()].copy_from_slice(new.as_bytes());
        }
    }
    fs::write(scratch.path("bytes"), bytes).unwrap();
    scratch.prepare("install bytes edited");
}

#[test]
fn a_stripped_programs_heap_is_what_go_and_pprof_say() {
    let scratch = built("objects.go", "-trimpath -ldflags='-s -w'");
    let run = profile(&scratch, "--go=yes ./guest");
    run.assert_no_warning();
    assert_eq!(figure(&scratch, ".at_exit.bytes"), number_after(&run.stderr, "HeapAlloc"));

    let table = scratch.prepare(PPROF);
    let mut compared = 0;
    for row in table.lines() {
        if let [_, _, _, held, _, function, ..] = row.split_whitespace().collect::<Vec<_>>()[..]
            && (function.starts_with("main.build") || ["main.work", "main.newNode"].contains(&function))
            // Whether pprof has a finalizer's few bytes depends on when it ran.
            && !function.ends_with(".func1")
        {
            let expected: u64 = held.trim_end_matches('B').parse().unwrap();
            let found = kept_under(&scratch, &[function]);
            assert!(found.abs_diff(expected) <= expected / 20, "{function}: {found} against {expected}");
            compared += 1;
        }
    }
    assert_eq!(compared, 9, "{table}");
    assert_eq!(kept_under(&scratch, &["main.newNode", "main.buildList", "main.main"]), 10_000 * 48);
    assert_eq!(kept_under(&scratch, &["main.spike"]), 0);
    // None of its own buffers is left, but the collector keeps the records that it made while `churn` helped it.
    assert!(kept_under(&scratch, &["main.churn"]) < 4096);

    // The peak has the object that was garbage at the end, and no holder is the standard library.
    assert!((64 * MIB..80 * MIB).contains(&figure(&scratch, ".peak.bytes")), "{}", run.stderr);
    run.assert_said("67,108,864 B  main.spike (objects.go:");
    let at_exit = scratch.report("summary --at=end profile.json").stdout;
    assert!(
        at_exit.contains("main.buildWords (objects.go:") && !at_exit.contains("B  strings."),
        "{at_exit}"
    );

    fs::rename(scratch.path("profile.json"), scratch.path("first.json")).unwrap();
    assert_same_lines(run.profile(), profile(&scratch, "--go=yes ./guest").profile(), "between two runs");
    scratch.prepare("cmp first.json profile.json");
    assert_eq!(scratch.report("check profile.json --max-function=main.spike=64M").status, 0);
    assert_eq!(scratch.report("check profile.json --max-function=main.spike=63M").status, 1);
}

#[test]
fn stacks_cross_between_c_and_go() {
    let scratch = built("mixed.go mixed.c", "");
    let assert_c_is_under_go = || {
        assert_eq!(kept_under(&scratch, &["runtime.asmcgocall", "main.loadModel", "main.main"]), 30 * MIB);
        assert_eq!(kept_under(&scratch, &["runtime.asmcgocall", "main.loadIndex"]), 10 * MIB);
        // By then, a callback has moved the goroutine's stack.
        assert_eq!(kept_under(&scratch, &["runtime.asmcgocall", "main.loadLate"]), 5 * MIB);
    };
    let without = profile(&scratch, "./guest");
    without.assert_said("This is a Go program: --go=yes shows");
    without.assert_said("10,485,760 B  main.loadIndex via main._Cfunc__CMalloc (mixed.go:18)");
    assert_c_is_under_go();
    assert_eq!(kept_under(&scratch, &["main.descend"]), 0);

    for flags in ["", "-buildmode=pie -ldflags='-s -w'"] {
        rebuild(&scratch, flags);
        let run = profile(&scratch, "--go=yes ./guest");
        run.assert_no_warning();
        assert!(!run.stderr.contains("This is a Go program"), "{}", run.stderr);
        assert_c_is_under_go();
        assert_eq!(kept_under(&scratch, &["main.callBack", "main.loadLate"]) / MIB, 2, "{flags}");
        assert_eq!(kept_under(&scratch, &["main.callBack"]) / MIB, 4, "{flags}");
    }
}

#[test]
fn the_runtimes_work_for_a_goroutine_is_under_it() {
    let scratch = built("stacks.go", "");
    profile(&scratch, "--pages-as-heap=resident ./guest");
    let copied = kept_under(&scratch, &["runtime.copystack"]);
    let for_deep = kept_under(&scratch, &["runtime.copystack", "runtime.morestack", "main.deep"]);
    assert!(for_deep > MIB && for_deep > copied * 95 / 100, "{for_deep} of {copied}");

    // A new goroutine's record is allocated on the thread's own stack.
    profile(&scratch, "--go=yes ./guest");
    assert!(kept_under(&scratch, &["runtime.malg", "runtime.systemstack", "main.main"]) > 50 * 300);
}

#[test]
fn a_runtime_that_we_cannot_follow_gets_a_warning() {
    let scratch = built("objects.go", "-ldflags='-s -w'");
    let warning_after = |changes: &[(&str, &str)]| {
        edit_guest(&scratch, changes);
        profile(&scratch, "-q --go=yes ./edited")
    };
    warning_after(&[("go1.19", "go1.99")]).assert_said("edited was built with go1.99");
    assert_eq!(figure(&scratch, ".peak.bytes"), 0);
    warning_after(&[("go1.19", "go1.22")]).assert_said("edited's runtime is not that of go1.22");

    // With these names, the allocator looks as if it were inlined into another function.
    let moved =
        [("runtime.mallocgc\0", "runtime.somebody\0"), ("runtime.mallocinit\0", "runtime.mallocgcXX\0")];
    warning_after(&moved).assert_said("has runtime.nextFreeFast inlined into runtime.somebody");
    let hidden = ("runtime.nextFreeFast\0", "runtime.anythingElse\0");
    warning_after(&[moved[0], moved[1], hidden]).assert_said("allocated in a way that we cannot see");
}

#[test]
fn options_that_would_misjudge_gos_objects_are_refused() {
    let scratch = Scratch::with("go");
    for option in ["--leak-check=full", "--pages-as-heap=resident"] {
        let run = scratch.emumassif(&format!("--go=yes {option} true"));
        assert_eq!(run.status, 1);
        run.assert_said("--go=yes");
    }
}
