//! One profile for all processes, and a frame for each thread.

use std::fs;

use serde_json::Value;

use crate::harness::{Scratch, number_after, peak_snapshot};

const MIB: u64 = 1 << 20;

fn built(guest: &str, flags: &str) -> Scratch {
    Scratch::built("tree", &format!("gcc -g -w -fno-builtin {flags} {guest}.c -o {guest}"))
}

fn json(scratch: &Scratch) -> Value {
    serde_json::from_slice(&fs::read(scratch.path("p.json")).unwrap()).unwrap()
}

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn an_inherited_block_counts_once() {
    let scratch = built("workers", "");
    let line = "--whole-tree=yes --json-out-file=p.json ./workers";
    let run = scratch.emumassif(line);
    run.assert_no_warning();
    assert_eq!(number_after(&run.stderr, "Peak heap:"), 70 * MIB);
    assert_eq!(number_after(peak_snapshot(run.profile()), "mem_heap_B="), 70 * MIB);
    assert!(peak_snapshot(run.profile()).contains("n0: 31457280 0x0: (process) workers"));
    run.assert_said("10,485,760 B  [3] pool: worker 2 (pid 5000003)\n");
    let first = json(&scratch);
    assert_eq!(column(&first["processes"], "peak_bytes"), [40 * MIB, 10 * MIB, 10 * MIB, 10 * MIB]);
    assert!(scratch.report("summary p.json").stdout.contains("41,943,040 B  [0] ./workers (pid 5000000)\n"));
    assert_eq!(scratch.report("check p.json --max-peak=70M").status, 0);
    assert_eq!(scratch.report("check p.json --max-peak=69M").status, 1);

    assert_eq!(scratch.emumassif(line).profile(), run.profile());
    assert_eq!(json(&scratch), first);
}

#[test]
fn a_block_counts_until_its_last_holder_frees_it_or_execs() {
    for flags in ["", "-ljemalloc -Wl,--no-as-needed"] {
        let scratch = built("inherits", flags);
        let run = scratch.emumassif("--whole-tree=yes --time-unit=B --json-out-file=p.json ./inherits");
        run.assert_no_warning();
        let profile = json(&scratch);
        let mut heap = column(&profile["timeline"], "heap_bytes");
        heap.dedup();
        assert_eq!(heap, [0, 1000, 1100, 1400, 400, 100, 5100, 100]);
        assert_eq!(column(&profile["processes"], "number"), [0, 1, 1]);
        assert_eq!(column(&profile["processes"], "peak_bytes"), [100, 0, 5000]);
        assert_eq!(column(&profile["processes"], "own_peak_bytes"), [1100, 300, 5000]);
        assert_eq!(profile["at_exit"]["bytes"], 100);
    }
}

#[test]
fn the_memory_limit_leaves_the_trees_profile_of_that_moment() {
    let scratch = built("workers", "");
    let run = scratch.emumassif("--whole-tree=yes --memory-limit=55M ./workers");
    run.assert_said("Out of memory");
    assert!(number_after(peak_snapshot(run.profile()), "mem_heap_B=") >= 60 * MIB);
}

#[test]
fn make_names_the_compiler_run_that_made_the_peak() {
    let scratch = Scratch::with("tree");
    let table: String = (0..3000).map(|number| format!("struct s{number} {{ int a, b; }};\n")).collect();
    fs::write(scratch.path("big.c"), table).unwrap();
    fs::write(scratch.path("small.c"), "int small;\n").unwrap();
    let run = scratch.emumassif("--whole-tree=yes make -s -j2 CFLAGS=-fsyntax-only small.o big.o");
    assert_eq!(run.status, 0, "{}", run.stderr);
    let (_, rows) = run.stderr.split_once("Largest processes at the peak").expect(&run.stderr);
    let largest = rows.lines().nth(1).unwrap();
    assert!(largest.contains("cc1 ") && largest.contains(" big.c"), "{}", run.stderr);
    assert_eq!(
        scratch.prepare("ms_print out/massif.*").matches("(process) cc1").next(),
        Some("(process) cc1")
    );
}

#[test]
fn without_the_option_each_summary_names_its_command_and_the_last_line_has_the_total() {
    let run = built("workers", "").emumassif("./workers");
    assert_eq!(run.profiles.len(), 4);
    run.assert_said("Command: ./workers\n");
    run.assert_said("Command: pool: worker 1\n");
    let last_line = run.stderr.lines().last().unwrap();
    assert!(last_line.contains("The 4 processes") && last_line.contains("--whole-tree=yes"), "{last_line}");
    assert!((70 * MIB..71 * MIB).contains(&number_after(last_line, "at most")), "{last_line}");
}

#[test]
fn each_thread_is_a_frame() {
    let scratch = built("threads", "-pthread");
    let run = scratch.emumassif("--separate-threads=yes --json-out-file=p.json ./threads");
    let by_thread = scratch.report("summary --by=thread p.json").stdout;
    for row in
        ["7,000,000 B  video", "2,000,000 B  audio", "1,000,000 B  threads #4", "500,000 B  threads #5"]
    {
        assert!(by_thread.contains(row), "{row} in {by_thread}");
    }
    // The holder is still a function.
    run.assert_said("10,500,000 B  unpack (threads.c:11)");
    // Each thread makes ten. The main thread's last block, from `pthread_create`, is freed at exit and is one more.
    assert_eq!(json(&scratch)["temporary_allocations"], 41);
}
