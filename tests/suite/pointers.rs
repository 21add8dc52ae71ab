//! `--track-pointers`. A comment in brackets marks each line of a guest that an answer must name.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::harness::{Run, Scratch};

/// The kind of an event, the mark of its line, and its bytes.
type Expected<'a> = (&'a str, &'a str, u64);

#[track_caller]
fn tracked(scratch: &Scratch, line: &str) -> (Vec<Value>, Run) {
    let run = scratch.emumassif(&format!("--track-pointers=yes --json-out-file=p.json {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    let json: Value = serde_json::from_slice(&fs::read(scratch.path("p.json")).unwrap()).unwrap();
    (json["pointers"].as_array().unwrap().clone(), run)
}

/// Each expected line must have its bytes, or up to a quarter more for the container's own blocks.
#[track_caller]
fn check(scratch: &Scratch, source: &str, line: &str, expected: &[Expected]) -> Run {
    let (histories, run) = tracked(scratch, line);
    let text = fs::read_to_string(scratch.path(source)).unwrap();
    let mut found: BTreeMap<(&str, u64), u64> = BTreeMap::new();
    for history in &histories {
        let kind = history["kind"].as_str().unwrap();
        let call = &history["calls"][0];
        if call["file"] == source && (kind != "stored" || history["moment"] == "peak") {
            *found.entry((kind, call["line"].as_u64().unwrap())).or_default() +=
                history["bytes"].as_u64().unwrap();
        }
    }
    for &(kind, mark, bytes) in expected {
        let number = 1 + text.lines().position(|line| line.contains(&format!("[{mark}]"))).unwrap() as u64;
        let given = found.get(&(kind, number)).copied().unwrap_or(0);
        let allowed = bytes * 94 / 100..=bytes * 5 / 4;
        assert!(allowed.contains(&given), "{given} B {kind} at [{mark}], and not {bytes} B: {}", run.stderr);
    }
    run
}

const NOTES: [Expected; 5] = [
    ("overwritten", "replace", 99 * 500),
    ("holder_freed", "discard", 100 * 1000),
    ("returned", "skim", 50 * 100),
    ("returned", "answer", 100 * 16),
    ("stored", "file_away", 100 * 9016),
];

#[test]
fn blocks_of_one_stack_go_their_own_ways() {
    let scratch = Scratch::with("pointers");
    for (level, option) in [("-O0", ""), ("-O2", ""), ("-O0", "--allocator=observe")] {
        scratch.prepare(&format!("gcc -g {level} notes.c -o guest"));
        // An optimiser gives a function's returns one line.
        let expected =
            Vec::from_iter(NOTES.into_iter().filter(|&(kind, ..)| kind != "returned" || level == "-O0"));
        let run = check(&scratch, "notes.c", &format!("{option} ./guest"), &expected);
        run.assert_said("<- main, which overwrote `current`");
        run.assert_said("returned, with `draft`");
        run.assert_said("returned, with `taken`");
    }
}

#[test]
fn a_programs_own_containers_may_grow() {
    let scratch = Scratch::with("pointers");
    let sizes = [("bucket", 200), ("grown", 300), ("copied", 400), ("listed", 500)];
    let ways = sizes
        .map(|(name, size)| [(format!("first {name}"), 400 * size), (format!("second {name}"), 200 * size)]);
    let expected =
        Vec::from_iter(ways.iter().flatten().map(|(mark, bytes)| ("stored", mark.as_str(), *bytes)));
    for level in ["-O0", "-O2"] {
        scratch.prepare(&format!("gcc -g {level} tables.c -o guest"));
        check(&scratch, "tables.c", "./guest", &expected);
    }
}

#[test]
fn cpp_has_the_users_line_past_its_containers() {
    let scratch = Scratch::with("pointers");
    let expected = [
        ("stored", "first line", 200 * 500),
        ("stored", "second line", 100 * 500),
        ("stored", "first order", 200 * 1000),
        ("stored", "second order", 100 * 1000),
        ("stored", "batch", 300 * 900),
        ("overwritten", "close_pair", 300 * 2000),
    ];
    for level in ["-O0", "-O2"] {
        scratch.prepare(&format!("g++ -g {level} shop.cpp -o guest"));
        check(&scratch, "shop.cpp", "./guest", &expected).assert_said("an exception or a jump left parse");
    }
}

#[test]
fn rust_has_the_users_line_past_its_containers() {
    let scratch = Scratch::with("pointers");
    let expected = [
        ("stored", "first log", 200 * 500),
        ("stored", "second log", 100 * 500),
        ("stored", "first key", 200 * 1000),
        ("stored", "second key", 100 * 1000),
        ("stored", "first sorted", 200 * 300),
        ("stored", "second sorted", 100 * 300),
    ];
    for (level, loss) in [(0, "lost when cache::forget"), (2, "lost after cache::forget")] {
        scratch.prepare(&format!("rustc -g -C opt-level={level} cache.rs -o guest"));
        check(&scratch, "cache.rs", "./guest", &expected).assert_said(loss);
    }
}

fn two_ways(log_bytes: u64, key_bytes: u64) -> [Expected<'static>; 4] {
    [
        ("stored", "first log", 200 * log_bytes),
        ("stored", "second log", 100 * log_bytes),
        ("stored", "first key", 200 * key_bytes),
        ("stored", "second key", 100 * key_bytes),
    ]
}

#[test]
fn python_and_go_have_their_own_lines() {
    let scratch = Scratch::built("pointers", "go build -o guest cache.go");
    check(&scratch, "cache.py", "--python=yes /usr/bin/python3 -S cache.py", &two_ways(5000, 3000));
    check(&scratch, "cache.go", "--go=yes ./guest", &two_ways(4096, 3072));
}

#[test]
fn a_replay_a_whole_tree_and_the_reports_give_the_same_answer() {
    let scratch = Scratch::built("pointers", "gcc -g notes.c -o guest");
    let (direct, _) = tracked(&scratch, "./guest");
    let summary = scratch.report("summary p.json").stdout;
    assert!(summary.contains("which freed the block that held it"), "{summary}");
    scratch.report("html p.json -o p.html");
    scratch.prepare("grep -q 'which freed the block that held it' p.html");

    let run = check(&scratch, "notes.c", "--whole-tree=yes sh -c './guest; echo once >> effects'", &NOTES);
    assert_eq!(scratch.prepare("cat effects"), "once\n", "{}", run.stderr);

    scratch.emumassif("--record=tape ./guest");
    scratch.prepare("rm guest");
    assert_eq!(tracked(&scratch, "--replay=tape").0, direct);
}

#[test]
fn gdb_stops_on_the_line_at_its_count() {
    let scratch = Scratch::built("pointers", "gcc -g notes.c -o guest; mkdir pipes");
    let (histories, _) = tracked(&scratch, "--record=tape ./guest");
    let history = histories.iter().find(|history| history["variable"] == "current").unwrap();
    let line = format!(
        "TMPDIR=pipes exec $EMUMASSIF --replay=tape --massif-out-file=/dev/null --stop-after={} 2>&1",
        history["instructions"]
    );
    let mut run = scratch.start(&line);
    while !run.next_line().contains("waits for gdb") {}
    let relay = format!("target remote | {} relay", crate::harness::REPORT);
    let said =
        scratch.prepare(&format!("TMPDIR=pipes gdb -nx -batch guest -ex '{relay}' -ex frame -ex detach"));
    assert!(said.contains("[replace]"), "{said}");
    assert_eq!(run.finish().status, 0);
}

#[test]
fn a_sample_is_called_one() {
    let scratch = Scratch::built("pointers", "sed -i 's/i < 100/i < 2000/' notes.c; gcc -g notes.c -o guest");
    let expected = [("holder_freed", "discard", 2000 * 1000)];
    check(&scratch, "notes.c", "./guest", &expected).assert_said("estimated from a sample");
}

#[test]
fn a_container_that_blocks_only_pass_through_is_not_blamed() {
    let scratch = Scratch::with("pointers");
    let expected = [
        ("stored", "copied", 20 * 9000),
        ("stored", "named", 900 * 72),
        ("stored", "unwrapped", 100 * 2000),
        ("stored", "split", 100 * 3000),
        ("stored", "archived", 50 * 4000),
        ("stored", "finished", 100 * 1504),
        ("overwritten", "dropped", 5000),
    ];
    for level in ["-O0", "-O2"] {
        scratch.prepare(&format!("g++ -g {level} passing.cpp -o guest"));
        let run = check(&scratch, "passing.cpp", "./guest < passing.cpp", &expected);
        run.assert_said("lost at a line that could not be found");
        assert!(!run.stderr.contains("clear_header"), "{}", run.stderr);
    }
}

#[test]
fn its_own_recording_is_hidden_and_never_left_behind() {
    let scratch = Scratch::built("pointers", "gcc -g notes.c -o guest; mkdir tmp");
    let tracking = "TMPDIR=$PWD/tmp $EMUMASSIF --massif-out-file=/dev/null --track-pointers=yes";
    assert_eq!(scratch.shell(&format!("{tracking} ls -A tmp")).behaviour(), (0, ""));
    let with_pipe = scratch.shell(&format!("{tracking} --suppressions=<(echo) ./guest"));
    with_pipe.assert_said("which overwrote `current`");
    assert_eq!(scratch.shell(&format!("EMUMASSIF_PANIC_AFTER=1000 {tracking} ./guest")).status, 125);
    assert_eq!(scratch.prepare("ls -A tmp"), "");
    assert_ne!(
        scratch.shell(&format!("{tracking} --vgdb-prefix=absent/pipe --stop-after=1 ./guest")).status,
        0
    );
    assert_eq!(scratch.prepare("ls -A tmp"), "");
}

#[test]
fn the_peak_and_the_exit_each_have_their_own_line() {
    let scratch = Scratch::built("pointers", "g++ -g -O2 later.cpp -o guest");
    let (histories, run) = tracked(&scratch, "./guest");
    let large = histories.iter().filter(|history| history["bytes"].as_u64() > Some(100_000));
    let lines = Vec::from_iter(large.map(|history| history["calls"][0]["line"].as_u64().unwrap()));
    assert_eq!(lines, [10, 12], "{}", run.stderr);
}

#[test]
fn a_vector_that_grows_within_a_cycle_does_not_lose_it() {
    let scratch = Scratch::built("pointers", "rustc -g -O cycle.rs -o guest");
    check(&scratch, "cycle.rs", "./guest", &[("overwritten", "replaced", 600 * 2000)]);
}

#[test]
fn a_map_does_not_own_what_its_keys_point_to() {
    let scratch = Scratch::built("pointers", "g++ -g -O2 keys.cpp -o guest");
    check(&scratch, "keys.cpp", "./guest", &[("stored", "owned", 100 * 5000)]);
}

#[test]
fn a_container_loses_a_pointer_where_it_lets_go_and_not_where_it_is_destroyed() {
    let scratch = Scratch::with("pointers");
    let expected = [
        ("removed", "popped", 30 * 1000),
        ("removed", "dequeued", 30 * 2000),
        ("removed", "cleared", 30 * 3000),
        ("holder_freed", "destroyed", 30 * 4000),
        ("overwritten", "uprooted", 30 * 9000),
        ("stored", "switched", 500_000),
    ];
    for level in ["-O0", "-O2"] {
        scratch.prepare(&format!("g++ -g {level} removals.cpp -o guest"));
        check(&scratch, "removals.cpp", "./guest", &expected).assert_said("which took it out of a container");
    }
}

#[test]
fn a_stale_copy_in_a_variable_is_not_the_last_pointer() {
    let scratch = Scratch::with("pointers");
    let expected = [
        ("overwritten", "uprooted", 60 * 2000),
        ("holder_freed", "emptied", 15 * 5000),
        ("overwritten", "numbered", 30_000),
    ];
    for level in [0, 2] {
        scratch.prepare(&format!("rustc -g -C opt-level={level} stale.rs -o guest"));
        // Nothing shows whether a `Vec` still had an element when it was freed.
        check(&scratch, "stale.rs", "./guest", &expected).assert_said("the block that held it [a guess]");
    }
}

#[test]
fn a_tail_call_is_not_blamed_for_its_callers_variable() {
    let scratch = Scratch::built("pointers", "gcc -g -O2 tail.c -o guest");
    check(&scratch, "tail.c", "./guest", &[("returned", "used", 7000)])
        .assert_said("lost when work returned, with `text`, last seen at work (tail.c:18)");
}

#[test]
fn an_inlined_function_is_not_said_to_return_where_its_variable_was_last_seen() {
    let scratch = Scratch::built("pointers", "gcc -g -O2 inlined.c -o guest");
    check(&scratch, "inlined.c", "./guest", &[("returned", "complained", 10 * 3000)])
        .assert_said("lost when parse returned, with `text`, last seen at parse (inlined.c:12)");
}

#[test]
fn a_structure_is_lost_when_its_owner_lets_go_and_no_earlier() {
    let scratch = Scratch::built("pointers", "g++ -g late.cpp -o guest; rustc -g unused.rs -o unused");
    let run = check(
        &scratch,
        "late.cpp",
        "./guest",
        &[("unwound", "thrown", 20_000), ("unwound", "failed", 7000), ("returned", "parsed", 50_000)],
    );
    // The ring's slot has had a stale copy since the text was taken out.
    run.assert_said("which overwrote a pointer in `ring` [a guess]");
    // The last value stays, and with it what its unused bytes point to.
    check(
        &scratch,
        "unused.rs",
        "./unused",
        &[("returned", "cycled", 18 * 3000), ("returned", "rooted", 2 * 5000)],
    );
}

#[test]
fn an_early_return_is_told_from_the_others_and_padding_takes_no_block_from_its_owner() {
    let scratch = Scratch::built("pointers", "g++ -g -w returns.cpp -o guest");
    let run = check(&scratch, "returns.cpp", "./guest", &[("overwritten", "dropped", 10 * 2000)]);
    run.assert_said("with `cursor`, last seen at look_up() (returns.cpp:19)");
    run.assert_said("lost when render() (returns.cpp:32) returned, with `document`");
}
