//! The analyses with each other and with `--whole-tree`, and snapshots of every process of a run.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{REPORT, Run, Scratch, number_after};

fn guests() -> Scratch {
    Scratch::built(
        "together",
        "mkdir pipes; gcc -g -w pool.c -o pool; gcc -g execs.c -o execs; gcc -g -w -fno-builtin edges.c -o edges",
    )
}

fn read(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_slice(&fs::read(scratch.path(name)).unwrap()).unwrap()
}

#[track_caller]
fn profile(scratch: &Scratch, line: &str) -> (Value, Run) {
    let run = scratch.emumassif(&format!("--hermetic --json-out-file=p.json {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    (read(scratch, "p.json"), run)
}

/// The name and the bytes of each row of a list, in order.
fn rows(list: &Value, figure: &str) -> Vec<(String, u64)> {
    let row = |row: &Value| (row["name"].as_str().unwrap().to_owned(), row[figure].as_u64().unwrap());
    list.as_array().unwrap().iter().map(row).collect()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// An option, and what it adds to the JSON. The xtree has a file of its own.
const ANALYSES: [(&str, &[&str]); 6] = [
    ("--leak-check=full", &["leaks"]),
    (
        "--retainers=yes",
        &["retainers", "retainers_moment", "retainers_at_exit", "waste", "types", "types_at_exit"],
    ),
    ("--scope=remember --scope=take --scope=set_up", &["scopes"]),
    ("--explain-resident=yes", &["resident"]),
    ("--xtree-memory=full", &[]),
    ("--stacks=yes", &[]),
];
const COMMON_FIELDS: [&str; 5] = ["peak", "at_exit", "allocations", "instructions", "processes"];

/// Resident memory needs the real allocator, so every run has that.
fn check_every_pair(common: &str) {
    let scratch = guests();
    let figures = |options: &str| {
        let line = format!(
            "{common} --allocator=observe --custom-alloc=take:1 --xtree-memory-file=xtree {options} ./pool"
        );
        let (mut json, run) = profile(&scratch, &line);
        run.assert_no_warning();
        json["xtree"] = scratch.prepare("cat xtree 2>/dev/null || true; rm -f xtree").into();
        json
    };
    let alone = ANALYSES.map(|(option, _)| figures(option));
    for (first, (first_option, _)) in ANALYSES.iter().enumerate() {
        for (second, (second_option, _)) in ANALYSES.iter().enumerate().skip(first + 1) {
            let both = figures(&format!("{first_option} {second_option}"));
            for index in [first, second] {
                let (option, fields) = ANALYSES[index];
                let own_file = option.contains("xtree").then_some(&"xtree");
                for field in fields.iter().chain(own_file) {
                    assert!(
                        !alone[index][field].is_null() && alone[index][field] != "",
                        "{option} has no {field}"
                    );
                }
                for field in fields.iter().chain(own_file).chain(&COMMON_FIELDS) {
                    assert_eq!(
                        both[field], alone[index][field],
                        "{field} with {first_option} {second_option}"
                    );
                }
            }
        }
    }
}

#[test]
fn each_analysis_finds_the_same_beside_any_other() {
    check_every_pair("");
}

#[test]
fn each_analysis_of_a_whole_tree_finds_the_same_beside_any_other() {
    check_every_pair("--whole-tree=yes");
}

#[test]
fn a_whole_trees_analyses_count_an_inherited_block_once() {
    let scratch = guests();
    let line = "--whole-tree=yes --leak-check=full --retainers=yes --scope=remember --scope=set_up --xtree-memory=full \
                --xtree-memory-file=xtree ./pool";
    let (json, run) = profile(&scratch, line);
    let peak = 1_000_000 + 300_000 + 111 + 5 * 500_000 + 2 * 2222;
    assert_eq!(json["peak"]["bytes"], peak);

    assert_eq!(json["leaks"]["definite"], json!({"bytes": 111 + 2 * 2222, "blocks": 3}));
    assert_eq!(json["leaks"]["reachable"]["bytes"], 1_000_000 + 300_000 + 5 * 500_000);
    run.assert_said("4,444 B in 2 blocks definitely lost");

    assert_eq!(json["retainers_moment"]["bytes"], peak);
    let own = |number: u32| {
        rows(&named(&json["retainers"], &format!("pool (process {number})"))["children"], "bytes")
    };
    let row = |name: &str, bytes| (name.to_owned(), bytes);
    assert_eq!(own(0), [row("config (global)", 1_000_000), row("(lost)", 111)]);
    assert_eq!(
        own(1),
        [row("cache (global)", 500_000), row("dropped (global)", 300_000), row("(lost)", 2222)]
    );
    assert_eq!(own(2), [row("cache (global)", 2_000_000), row("(lost)", 2222)]);
    assert_eq!(rows(&json["retainers_at_exit"], "bytes"), [row("pool (process 0)", 1_000_111)]);

    assert_eq!(rows(&json["scopes"], "peak_bytes"), [row("remember", 2_500_000), row("set_up", 1_300_111)]);
    assert_eq!(
        rows(&json["scopes"], "at_exit_bytes"),
        [row("remember", 2_500_000), row("set_up", 1_000_111)]
    );
    scratch.prepare(&format!("grep -x 'totals: 1000111 2 {peak} 10 0 0' xtree"));

    let summary = scratch.report("summary p.json").stdout;
    assert!(summary.contains("Lost as each process ended: 4,555 B"), "{summary}");
    assert!(summary.contains("pool (process 2) -> cache (global)"), "{summary}");
    assert_eq!(scratch.report("html p.json -o p.html").status, 0);
}

#[test]
fn a_leak_in_a_worker_fails_a_whole_tree() {
    let scratch = guests();
    fs::write(scratch.path("own.supp"), "{\nown\nMemcheck:Leak\n...\nfun:set_up\n}\n").unwrap();
    let line = "--whole-tree=yes --leak-check=full --error-exitcode=9 --suppressions=own.supp";
    assert_eq!(scratch.emumassif(&format!("{line} ./pool")).status, 9);
    assert_eq!(scratch.emumassif(&format!("{line} --errors-for-leak-kinds=possible ./pool")).status, 0);
}

#[test]
fn a_whole_trees_resident_memory_counts_a_shared_page_once() {
    let scratch = guests();
    let (json, _) = profile(&scratch, "--whole-tree=yes --explain-resident=yes ./pool");
    let resident = &json["resident"];
    // The kernel counts frames, in its own way.
    assert_eq!(resident["bytes"], json["peak"]["touched_anonymous_bytes"]);
    let blocks = resident["block_bytes"].as_u64().unwrap();
    let heap = json["peak"]["bytes"].as_u64().unwrap();
    assert!(blocks.abs_diff(heap) < 16_384, "{blocks} B of blocks are resident, of {heap} B");
    assert_eq!(resident["mapped_by"][0]["bytes"], 1 << 20);
    assert!(resident["at_exit"]["block_bytes"].as_u64().unwrap().abs_diff(1_000_111) < 4096, "{resident}");
}

#[test]
fn a_process_that_has_run_another_program_keeps_its_bytes_among_the_retainers() {
    let (json, _) = profile(&guests(), "--whole-tree=yes --retainers=yes ./execs");
    assert_eq!(json["retainers_moment"]["bytes"], 800_000);
    assert_eq!(
        rows(&named(&json["retainers"], "execs (process 0)")["children"], "bytes"),
        [("kept (global)".into(), 100_000)]
    );
    let unknown = &named(&json["retainers"], "execs (process 1)")["children"][0];
    assert!(unknown["name"].as_str().unwrap().starts_with("(unknown"), "{unknown}");
    assert_eq!(unknown["bytes"], 700_000);
}

#[test]
fn a_scope_may_be_the_users_own_allocator() {
    let (json, run) = profile(&guests(), "--whole-tree=yes --custom-alloc=take:1 --scope=take ./pool");
    run.assert_no_warning();
    assert_eq!(rows(&json["scopes"], "peak_bytes"), [("take".into(), 10_000)]);
}

#[test]
fn a_mapping_and_an_xtree_have_pythons_frames() {
    let scratch = guests();
    let line = "--python=yes --explain-resident=yes --xtree-memory=full --xtree-memory-file=xtree /usr/bin/python3 grab.py";
    let (_, run) = profile(&scratch, line);
    let (_, mappers) = run.stderr.split_once("The other mappings were made by:\n").unwrap();
    assert!(mappers.lines().next().unwrap().contains("31,457,280 B  grab (grab.py:5)"), "{mappers}");
    scratch.prepare("grep -q 'fn=([0-9]*) grab$' xtree");
}

#[test]
fn the_first_process_is_profiled_as_what_it_becomes() {
    let scratch = guests();
    scratch.prepare("printf '#!/bin/sh\\n/bin/true\\nexec ./execs\\n' > wrapper; chmod +x wrapper");
    let run = scratch.emumassif("./wrapper");
    run.assert_no_warning();
    // The shell's child and the program's both exec, and are not followed.
    assert!(run.profile().contains("cmd: ./execs\n"), "{}", run.profile());
    assert_eq!(number_after(&run.stderr, "Peak heap:"), 100_000);

    let massifs_way = scratch.emumassif("--trace-children=no ./wrapper");
    massifs_way.assert_said("the program replaced itself with ./execs, so there is no profile");
    assert!(massifs_way.profiles.is_empty());
}

#[test]
fn snapshots_of_every_process_name_the_worker_that_grows() {
    let scratch = guests();
    let client = |line: &str| scratch.prepare(&format!("TMPDIR=pipes {REPORT} {line} 2>&1"));
    for options in ["", "--retainers=yes", "--whole-tree=yes", "--whole-tree=yes --retainers=yes"] {
        let mut run = scratch.start(&format!(
            "TMPDIR=pipes exec $EMUMASSIF --massif-out-file=out/massif.%p {options} ./pool wait"
        ));
        assert_eq!(run.next_line(), "ready\n");
        client("snapshot --retainers -o before.json");
        run.send("x");
        assert_eq!(run.next_line(), "grown\n");
        client(&format!("snapshot --retainers -o after.json {}-all", run.pid()));

        let after = read(&scratch, "after.json");
        assert_eq!(read(&scratch, "before.json")["at_exit"]["bytes"], 1_300_111, "{options}");
        assert_eq!(after["at_exit"]["bytes"], 1_300_111 + 2_500_000 + 4444, "{options}");
        assert_eq!(after["allocations"], 10, "{options}");
        assert_eq!(after["leaks"]["definite"]["bytes"], 4555, "{options}");
        let retained = rows(&after["retainers_at_exit"], "bytes");
        assert_eq!(
            retained.iter().map(|(_, bytes)| bytes).sum::<u64>(),
            after["at_exit"]["bytes"],
            "{options}"
        );

        let pid = &after["processes"][2]["pid"];
        let diff = client("diff --at=end before.json after.json");
        for line in [
            "+2,504,444 B  filled <- remember",
            &format!("By process:\n    +2,002,222 B  [2] ./pool wait (pid {pid})"),
            "+2,000,000 B  pool (process 2) -> cache (global)",
        ] {
            assert!(diff.contains(line), "{options}: no {line} in {diff}");
        }
        if !options.contains("whole-tree") {
            assert_eq!(client("diff before.json after.json"), diff);
            assert!(!client("summary after.json").contains("Peak"));
            assert!(client(&format!("snapshot -o one.json {pid}")).contains("-2 holds 3,302,333 B"));
        }
        run.send("x");
        assert_eq!(run.finish().status, 0);
    }
}

#[test]
fn a_leak_check_copies_no_page_that_a_worker_shares() {
    let scratch = guests();
    let resident = |options| {
        profile(&scratch, &format!("--whole-tree=yes --explain-resident=yes {options} ./edges reuse")).0["resident"].clone()
    };
    assert_eq!(resident("--retainers=yes")["bytes"], resident("")["bytes"]);
}

#[test]
fn shared_memory_stays_resident_when_its_writer_has_gone() {
    let (json, _) = profile(&guests(), "--whole-tree=yes --explain-resident=yes ./edges shared");
    assert_eq!(json["resident"]["bytes"], json["peak"]["touched_anonymous_bytes"]);
    assert_eq!(json["resident"]["shared_bytes"], 8 << 20);
    assert!(json["resident"]["block_bytes"].as_u64() >= Some(1 << 20));
}

#[test]
fn a_worker_that_is_exiting_keeps_its_locals_at_the_peak() {
    let (_, run) = profile(&guests(), "--whole-tree=yes --retainers=yes ./edges slow-exit");
    run.assert_said("1,048,576 B  edges (process 1) -> table (local in main");
}

#[test]
fn a_workers_bad_free_fails_a_whole_tree() {
    assert_eq!(guests().emumassif("--whole-tree=yes --error-exitcode=9 ./edges bad-free").status, 9);
}

#[test]
fn an_exec_into_a_skipped_program_leaves_no_clean_result() {
    let scratch = guests();
    let line = "--trace-children-skip=*/true --leak-check=full env /bin/true";
    scratch
        .emumassif(&format!("-q {line}"))
        .assert_said("so there is no profile; drop --trace-children-skip");
    let (json, run) = profile(&scratch, &format!("--whole-tree=yes {line}"));
    run.assert_said("there is no leak check");
    assert!(json["leaks"].is_null());
    scratch
        .emumassif(r#"-q perl -e '$x = "a" x $ARGV[0]; exec "true"' 5000000"#)
        .assert_said("before it replaced itself");
}

#[test]
fn a_server_may_fork_between_two_snapshots() {
    let scratch = guests();
    let client = |line: &str| scratch.prepare(&format!("TMPDIR=pipes {REPORT} {line}"));
    let mut run = scratch.start("TMPDIR=pipes exec $EMUMASSIF --massif-out-file=out/massif.%p ./edges late");
    assert_eq!(run.next_line(), "ready\n");
    client("snapshot --retainers -o before.json");
    run.send("x");
    assert_eq!(run.next_line(), "grown\n");
    client("snapshot --retainers -o after.json");
    assert_eq!(read(&scratch, "before.json")["hidden_leaks"], "unprepared_run");
    assert_eq!(read(&scratch, "after.json")["allocations"], 3);
    let diff = client("diff before.json after.json");
    assert!(
        diff.contains("+5,000 B  [2] ./edges late") && diff.contains("+5,000 B  edges (process 2) -> own"),
        "{diff}"
    );
    assert!(!diff.contains("kept"), "{diff}");
    run.send("x");
    assert_eq!(run.finish().status, 0);
}
