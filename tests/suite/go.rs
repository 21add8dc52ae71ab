//! `--go=yes`, judged by Go's own figures and by pprof. `scripts/go-versions` does the same for other releases.

use std::fs;

use serde_json::Value;

use crate::harness::{REPORT, Run, Scratch, assert_same_lines, number_after};

const MIB: u64 = 1 << 20;
/// This is the size of a buffer in holders.go.
const UNIT: u64 = 64 << 10;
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

fn stored(scratch: &Scratch) -> Value {
    serde_json::from_slice(&fs::read(scratch.path("profile.json")).unwrap()).unwrap()
}

/// The row at the exit with this path.
#[track_caller]
fn row<'a>(json: &'a Value, path: &str) -> &'a Value {
    let mut found = json;
    let mut rows = &json["retainers_at_exit"];
    for name in path.split(" -> ") {
        let siblings = rows.as_array().unwrap();
        let names = Vec::from_iter(siblings.iter().map(|row| &row["name"]));
        found = siblings
            .iter()
            .find(|row| row["name"] == name)
            .unwrap_or_else(|| panic!("{path}: only {names:?}"));
        rows = &found["children"];
    }
    found
}

#[track_caller]
fn retained(json: &Value, path: &str) -> u64 {
    row(json, path)["bytes"].as_u64().unwrap()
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
fn pages_cannot_be_counted_with_objects() {
    let run = Scratch::with("go").emumassif("--go=yes --pages-as-heap=resident true");
    assert_eq!(run.status, 1);
    run.assert_said("--go=yes");
}

#[test]
fn a_later_release_is_read_by_its_debug_information() {
    let scratch = built("list.go", "");
    edit_guest(&scratch, &[("go1.19", "go1.99")]);
    let run = profile(&scratch, "--go=yes --retainers=yes ./edited");
    run.assert_no_warning();
    run.assert_said("allocator: go1.99");
    assert_eq!(figure(&scratch, ".at_exit.bytes"), number_after(&run.stderr, "HeapAlloc"));
    assert_eq!(kept_under(&scratch, &["main.push", "main.main"]), 50_000 * 48);
    run.assert_said("2,400,000 B  main.head: *main.node, 50,000 x main.node");

    // Only the stack maps tell that a buffer in a frame is dead.
    let scratch = built("holders.go", "");
    edit_guest(&scratch, &[("go1.19", "go1.99")]);
    let run = profile(&scratch, "--go=yes --retainers=yes ./edited");
    assert_live_bytes_are_gos(&stored(&scratch), &run);
}

#[test]
fn a_runtime_whose_records_have_other_names_loses_nothing() {
    let scratch = built("list.go", "-ldflags='-s -w'");
    edit_guest(&scratch, &[("runtime.sudog", "runtime.other")]);
    profile(&scratch, "--go=yes --retainers=yes ./edited");
    let json = stored(&scratch);
    let unknown = retained(&json, "(unknown, since we cannot read this Go runtime's records)");
    assert_eq!([&json["at_exit"]["bytes"], &json["leaks"]["reachable"]["bytes"]], [unknown; 2]);
}

#[test]
fn the_runtimes_own_client_requests_count_nothing_again() {
    let scratch = built("list.go requests.go requests.s", "");
    let run = profile(&scratch, "--go=yes ./guest");
    assert_eq!(figure(&scratch, ".at_exit.bytes"), number_after(&run.stderr, "HeapAlloc") + 1000);
}

/// After its last collection, holders.go makes 52 buffers of garbage, and a live slice of their addresses. The
/// runtime's own goroutines may allocate a little then too.
#[track_caller]
fn assert_live_bytes_are_gos(json: &Value, run: &Run) {
    let garbage = retained(json, "(garbage)");
    assert_eq!(garbage / UNIT, 52);
    let live = json["at_exit"]["bytes"].as_u64().unwrap() - garbage;
    let expected = number_after(&run.stderr, "HeapAlloc");
    assert!((expected + 512..expected + 1024).contains(&live), "{live} against {expected}");
    assert_eq!(json["leaks"]["reachable"]["bytes"], json["at_exit"]["bytes"]);
}

#[test]
fn paths_lead_from_variables_through_each_kind_of_holder() {
    let scratch = built("holders.go", "");
    let run = profile(&scratch, "--go=yes --retainers=yes ./guest");
    run.assert_no_warning();
    let json = stored(&scratch);
    assert_live_bytes_are_gos(&json, &run);
    for (path, units) in [
        ("main.sessions -> Token", 40),
        ("main.shop -> carts -> items", 30),
        ("main.findings -> Token", 20),
        ("main.tree -> load", 15),
        ("main.store -> main.Disk -> pages", 12),
        ("main.shared -> main.Cart -> items", 11),
        ("main.jobs -> input", 10),
        ("main.queue -> (outside the slice)", 8),
        ("scratch (local in main.work)", 7),
        ("main.names -> (keys)", 6),
        ("main.method -> (method main.(*Disk).Size) -> pages", 6),
        ("main.callback -> (closure main.counter.func1)", 5),
        ("main.queue -> input", 4),
        ("main.anything -> main.Config -> blob", 3),
        ("main.recent -> Value -> main.Job -> input", 9),
        ("main.config -> blob", 2),
        ("main.huge -> tail", 1),
    ] {
        assert_eq!(retained(&json, path) / UNIT, units, "{path}");
        assert!(row(&json, path)["guessed_bytes"].is_null(), "{path}");
    }
    for (path, count) in
        [("main.sessions", 40), ("main.shop -> carts", 30), ("main.tree", 15), ("main.jobs", 10)]
    {
        assert_eq!(row(&json, path)["items"]["count"], count, "{path}");
    }
    run.assert_said("main.findings: []main.Finding, 20 x main.Finding -> Token: string");
    run.assert_said("1,310,720 B are kept by slices that are 400 B long in all");
    assert_eq!(json["waste"]["unreferred"]["bytes"], 20 * UNIT - 400);

    profile(&scratch, "--go=yes --retainers=yes ./guest");
    assert!(stored(&scratch) == json, "two runs differ");
}

#[test]
fn a_stripped_program_has_the_same_live_bytes() {
    let scratch = built("holders.go", "-ldflags=-w");
    let run = profile(&scratch, "--go=yes --retainers=yes ./guest");
    let json = stored(&scratch);
    assert_live_bytes_are_gos(&json, &run);
    assert_eq!(retained(&json, "main.sessions") / UNIT, 40);

    rebuild(&scratch, "-buildmode=pie -ldflags='-s -w'");
    let run = profile(&scratch, "--go=yes --retainers=yes ./guest");
    let json = stored(&scratch);
    assert_live_bytes_are_gos(&json, &run);
    assert_eq!(retained(&json, "(unnamed global in guest) -> (allocated by main.grow)") / UNIT, 15);
    assert_eq!(retained(&json, "(unnamed local in main.work)") / UNIT, 7);
}

#[test]
fn only_goroutines_that_nothing_can_wake_are_stuck() {
    let scratch = built("waiters.go", "");
    for flags in ["", "-ldflags='-s -w'"] {
        rebuild(&scratch, flags);
        let run = profile(&scratch, "--go=yes --retainers=yes ./guest");
        let counts = |is_stuck: bool| {
            let filter = format!(
                "[.goroutines[] | select(.stuck == {is_stuck} and (.runtime | not))] | group_by(.stopped_in.function) \
                 | map(\"\\(map(.count) | add) \\(.[0].stopped_in.function) \\(.[0].state)\") | join(\", \")"
            );
            scratch.prepare(&format!("jq -j '{filter}' profile.json"))
        };
        assert_eq!(
            counts(true),
            "2 main.lostInPair chan receive, 1 main.lostInSelect select, 1 main.lostOnNil chan receive, \
             4000 main.lostSender chan send"
        );
        assert_eq!(
            counts(false),
            "1 main.forever select {}, 1 main.halfReachable select, 1 main.locker sync.(*Mutex).Lock, \
             5 main.relay chan receive, 1 main.server chan receive, 1 main.sleeper time.Sleep, 1 main.timed chan receive"
        );
        run.assert_said("4,000 x stuck in chan send at main.lostSender (waiters.go:22)");
        run.assert_said("started by main.fastest (waiters.go:31); ");
        // A few have grown their stacks, while they helped the collector.
        assert!((4000 * 2048..4100 * 2048).contains(&figure(&scratch, ".goroutines[0].stack_bytes")));
        // Each has its answer, its record, its place in the channel's queue, and half of the channel.
        assert_eq!(figure(&scratch, ".goroutines[0].kept_bytes"), 4000 * (1024 + 416 + 96 + 48));
    }
    assert_eq!(scratch.report("html profile.json -o page.html").status, 0);
    scratch.prepare("grep -q 'stuck in chan send at main.lostSender' page.html");
}

#[test]
fn goroutines_stacks_are_resident_as_stacks() {
    let scratch = built("waiters.go", "");
    let run = profile(&scratch, "--go=yes --explain-resident=yes ./guest");
    let stacks = figure(&scratch, ".resident.at_exit.stack_bytes");
    let expected = number_after(&run.stderr, "StackInuse");
    assert!(stacks.abs_diff(expected) < expected / 50, "{stacks} against {expected}");
    assert!(figure(&scratch, ".resident.at_exit.free_bytes") < MIB);

    // The collector has shrunk these, and their pages are the heap's again.
    let scratch = built("shrinks.go", "");
    profile(&scratch, "--go=yes --explain-resident=yes ./guest");
    assert!(figure(&scratch, ".resident.stack_bytes") > 4 * MIB);
    assert!(figure(&scratch, ".resident.at_exit.stack_bytes") < MIB);
}

#[test]
fn cs_leaks_are_found_beside_gos_objects() {
    let scratch = built("owners_of_c.go", "");
    for flags in ["-ldflags='-s -w'", ""] {
        rebuild(&scratch, flags);
        profile(&scratch, "--go=yes --retainers=yes ./guest");
        let json = stored(&scratch);
        assert_eq!(json["leaks"]["definite"]["bytes"], 100 + 200 + 400, "{flags}");
        assert_eq!(retained(&json, "(lost)"), 100 + 200 + 400, "{flags}");
        assert_eq!(retained(&json, "(finalizers and cleanups)") / 1000, 64 + 128, "{flags}");
    }
    let json = stored(&scratch);
    for (path, bytes) in [
        ("main.model -> weights", 2000),
        ("main.model -> handle", 4000),
        ("block (local in main.holdInLocal)", 16_000),
    ] {
        assert_eq!(retained(&json, path), bytes, "{path}");
        assert!(row(&json, path)["guessed_bytes"].is_null(), "{path}");
    }
    assert_eq!(row(&json, "main.numbers")["guessed_bytes"], 8000);
}

#[test]
fn a_snapshot_at_any_instant_calls_nothing_live_garbage() {
    let scratch = built("busy.go", "");
    scratch.prepare("mkdir pipes");
    let mut run =
        scratch.start("TMPDIR=pipes exec $EMUMASSIF -q --go=yes --massif-out-file=/dev/null ./guest");
    assert_eq!(run.next_line(), "ready\n");
    for _ in 0..20 {
        scratch.prepare(&format!("TMPDIR=pipes {REPORT} snapshot --retainers -o profile.json 2>&1"));
        let is_kept = "[$frames[$stacks[.stack].frames[]].calls[].function] | index(\"main.kept\")";
        let garbage = ".retainers_at_exit[] | select(.name == \"(garbage)\") | .allocated_at[]";
        let filter =
            format!(".frames as $frames | .stacks as $stacks | [{garbage} | select({is_kept})] | length");
        assert_eq!(kept_under(&scratch, &["main.kept"]) / MIB, 6);
        assert_eq!(figure(&scratch, &filter), 0);
        assert!(stored(&scratch)["hidden_leaks"].is_null());
        assert_eq!(figure(&scratch, "[.goroutines[] | select(.stuck)] | length"), 0);
    }
}

#[test]
fn the_default_depth_reaches_the_users_line_through_a_deep_library() {
    let scratch = built("deep_library.go", "");
    let allocated = |depth: &str| {
        profile(&scratch, &format!("--go=yes --clock=virtual --seed=0 {depth} ./guest"));
        figure(
            &scratch,
            r#".frames as $all | [.stacks[] | select(any($all[.frames[]].calls[]; .function == "main.main"))
               | .allocated_bytes] | add"#,
        )
    };
    let whole = allocated("--depth=200");
    assert!(allocated("--depth=30") < whole);
    assert_eq!(allocated(""), whole);
}
