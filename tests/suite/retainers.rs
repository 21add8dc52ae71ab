//! `--retainers`: which variable is charged for each block, in each language and under each allocator.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Run, Scratch, number_after};

const SESSIONS: &[&str] = &["server (global)", "sessions"];
const RECENT: &[&str] = &["server (global)", "recent"];
const BATCH: &[&str] = &["batch (local in main, thread 1)"];

struct Retained {
    run: Run,
    json: Value,
}

fn sum(rows: &Value) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row["bytes"].as_u64().unwrap()).sum()
}

impl Retained {
    /// Also checks that both trees add up, and that the graph is within 5% of the peak.
    #[track_caller]
    fn of(scratch: &Scratch, line: &str) -> Self {
        let run = scratch.emumassif(&format!("--retainers=yes --json-out-file=profile {line}"));
        let json: Value = serde_json::from_slice(&fs::read(scratch.path("profile")).unwrap()).unwrap();
        let moment = sum(&json["retainers"]);
        let peak = json["peak"]["bytes"].as_u64().unwrap();
        assert_eq!(json["retainers_moment"]["bytes"], moment);
        assert!(moment <= peak && moment * 105 >= peak * 100, "{moment} of {peak}");
        assert_eq!(json["at_exit"]["bytes"], sum(&json["retainers_at_exit"]));
        Self { run, json }
    }

    #[track_caller]
    fn row_in(&self, tree: &str, path: &[&str]) -> &Value {
        let mut rows = &self.json[tree];
        let mut found = &Value::Null;
        for name in path {
            let row = rows.as_array().unwrap().iter().find(|row| row["name"] == *name);
            found = row.unwrap_or_else(|| panic!("no {path:?} in:\n{}", self.run.stderr));
            rows = &found["children"];
        }
        found
    }

    #[track_caller]
    fn bytes(&self, path: &[&str]) -> u64 {
        self.row_in("retainers", path)["bytes"].as_u64().unwrap()
    }

    /// The row holds this many elements, each with 10,000 B of its own. The container's own blocks are small.
    #[track_caller]
    fn assert_holds(&self, path: &[&str], count: u64) {
        assert_eq!(self.row_in("retainers", path)["items"]["count"], count, "{path:?}: {}", self.run.stderr);
        let own_bytes = self.bytes(path).checked_sub(count * 10_000);
        assert!(own_bytes.is_some_and(|bytes| bytes < count * 100), "{path:?}: {}", self.run.stderr);
    }
}

#[test]
fn lists_of_c_are_told_apart_under_each_allocator() {
    let scratch = Scratch::with("retainers");
    for build in [
        "gcc -O0 server.c",
        "gcc -O2 server.c",
        "gcc -O2 -gdwarf-4 -static server.c",
        "musl-gcc -O2 -static server.c",
        "gcc -O2 -gsplit-dwarf server.c -ljemalloc",
        "gcc -O2 server.c -lmimalloc",
    ] {
        scratch.prepare(&format!("{build} -g -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        let bytes = [SESSIONS, RECENT, BATCH].map(|path| retained.bytes(path));
        assert_eq!(bytes, [600, 300, 100].map(|count| count * 10_016), "{build}");
        assert_eq!(retained.json["waste"]["duplicate"]["bytes"], (1000 - 26) * 10_000, "{build}");
    }
}

#[test]
fn containers_of_cpp_are_told_apart() {
    let scratch = Scratch::with("retainers");
    for level in [0, 2] {
        scratch.prepare(&format!("g++ -g -O{level} server.cpp -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        assert_eq!(retained.bytes(SESSIONS), 480 * (10_000 + 80));
        assert_eq!(retained.bytes(BATCH), 40 * 10_000 + 50 * 32);
        retained.assert_holds(RECENT, 280);
        retained.assert_holds(&["server (global)", "by_key"], 120);
        retained.assert_holds(&["server (global)", "shared"], 80);
        assert_eq!(retained.bytes(&["server (global)", "shapes", "points"]), 30 * 8000);
        retained
            .run
            .assert_said("4,838,400 B  server (global) -> sessions: std::map<int, Session>, 480 x Session");
        retained.run.assert_said("allocated mostly by render(int) (server.cpp:35)");
    }
}

#[test]
fn every_standard_container_of_cpp_has_its_length_with_either_library() {
    let scratch = Scratch::with("retainers");
    for build in [
        "g++ -O2",
        "g++ -D_GLIBCXX_DEBUG",
        "clang++ -O2 -gsimple-template-names",
        "clang++ -O0 -stdlib=libc++",
        "clang++ -O2 -stdlib=libc++",
    ] {
        scratch.prepare(&format!("{build} -g lengths.cpp -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        let fields =
            ["vector", "deque", "wide_deque", "queue", "list", "forward_list", "map", "hashed", "set"];
        for field in fields {
            let row = retained.row_in("retainers", &["all (global)", field]);
            let type_name = if field == "wide_deque" { "WideReply" } else { "Reply" };
            assert_eq!(row["items"], json!({"type": type_name, "count": 300}), "{build}: {field}");
            assert_eq!(retained.bytes(&["all (global)", field, "body"]), 300 * 10_000, "{build}: {field}");
        }
    }
}

#[test]
fn containers_of_rust_are_told_apart() {
    const SERVER: &str = "server (local in server::main, thread 1)";
    let scratch = Scratch::with("retainers");
    for level in [0, 3] {
        scratch.prepare(&format!("rustc -g -Copt-level={level} -Awarnings server.rs -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        retained.assert_holds(&[SERVER, "sessions"], 400);
        retained.assert_holds(&[SERVER, "recent"], 275);
        retained.assert_holds(&[SERVER, "ordered"], 160);
        retained.assert_holds(&[SERVER, "stored", "Boxed", "reply"], 80);
        assert_eq!(retained.bytes(&[SERVER, "stored", "Inline"]), 40 * 10_000 + 200_000);
        assert_eq!(retained.bytes(&["batch (local in server::main, thread 1)"]), 45 * 10_000 + 50 * 24);
        retained.run.assert_said("sessions: HashMap<u32, Reply>, 400 x Reply");
    }
}

#[test]
fn rusts_sets_and_shared_slices_have_their_lengths() {
    let scratch = Scratch::with("retainers");
    for level in [0, 3] {
        scratch
            .prepare(&format!("rustc -g -Copt-level={level} --edition=2021 -Awarnings lengths.rs -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        let all = "all (local in lengths::main, thread 1)";
        for field in ["hashed", "ordered", "heap", "boxed", "counted", "shared"] {
            let row = retained.row_in("retainers", &[all, field]);
            assert_eq!(row["items"], json!({"type": "Reply", "count": 300}), "{field}");
            assert_eq!(retained.bytes(&[all, field, "body"]), 300 * 10_000, "{field}");
        }
        assert_eq!(retained.bytes(&[all, "any"]), 16 + 32 + 10_000);
    }
}

#[test]
fn without_types_rows_have_symbols_classes_and_functions() {
    let scratch = Scratch::built("retainers", "g++ -O2 server.cpp -o guest; strip guest -o stripped");
    let retained = Retained::of(&scratch, "./guest");
    assert_eq!(retained.bytes(&["server (global)", "(allocated by render(int))"]), 880 * 10_000);
    assert_eq!(retained.bytes(&["server (global)", "(objects of class Mesh)"]), 30 * (32 + 8000));
    assert_eq!(retained.bytes(&["(unnamed local in main, thread 1)"]), 40 * 10_000 + 50 * 32);
    let stripped = Retained::of(&scratch, "./stripped");
    assert_eq!(stripped.bytes(&["(unnamed global in stripped)"]), retained.bytes(&["server (global)"]));
}

#[test]
fn a_vector_that_is_growing_keeps_both_its_blocks() {
    let scratch = Scratch::with("retainers");
    // With `emplace_back`, the last string is allocated after the vector's new block.
    for flags in ["-O0", "-O2", "-O0 -DEMPLACE", "-O2 -DEMPLACE"] {
        scratch.prepare(&format!("g++ -g {flags} growing.cpp -o guest"));
        let bytes = Retained::of(&scratch, "./guest").bytes(&["lines (global)"]);
        assert_eq!(bytes, (65_536 + 131_072) * 32 + 65_537 * 37);
    }
}

#[test]
fn each_kind_of_root_has_its_name() {
    let scratch = Scratch::with("retainers");
    for build in ["gcc", "gcc -static", "musl-gcc -static"] {
        scratch.prepare(&format!("{build} -g places.c -o guest"));
        let retained = Retained::of(&scratch, "./guest");
        for (root, bytes) in [
            ("job (local in work, thread 2)", 300_000),
            ("scratch (thread-local, thread 2)", 200_000),
            ("scratch (thread-local, thread 1)", 100_000),
            ("(memory from mmap)", 70_000),
            ("copies (global)", 400_000),
            // The block that `main` holds last is lost only once it has returned.
            ("(lost)", 50_000),
        ] {
            assert_eq!(retained.bytes(&[root]), bytes, "{build}: {root}");
        }
        assert_eq!(retained.row_in("retainers_at_exit", &["(lost)"])["bytes"], 5_050_000, "{build}");
        assert_eq!(retained.json["leaks"]["definite"]["bytes"], 5_050_000, "{build}");
        // An observed allocator writes its headers into the block's first page.
        let unwritten = retained.json["waste"]["unwritten"]["bytes"].as_u64().unwrap();
        assert!((8_000_000 - 2 * 4096..=8_000_000).contains(&unwritten), "{build}: {unwritten}");
        assert_eq!(retained.json["waste"]["duplicate"]["bytes"], 360_000, "{build}");
    }
}

#[test]
fn a_page_that_was_given_back_has_been_written() {
    let scratch = Scratch::built("retainers", "gcc -g -fno-builtin given_back.c -o guest");
    let waste = &Retained::of(&scratch, "./guest").json["waste"]["unwritten"]["stacks"];
    let unwritten = waste.as_array().unwrap().iter().map(|held| held["bytes"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(unwritten.filter(|&bytes| bytes > 100)), [128 * 4096; 2]);
}

#[test]
fn cursors_and_views_of_text_give_way_to_owners() {
    let scratch = Scratch::built("retainers", "gcc -g borrowed.c -o guest");
    let retained = Retained::of(&scratch, "./guest");
    assert_eq!(retained.bytes(&["state (local in main, thread 1)", "stack"]), 100_000);
    assert_eq!(retained.bytes(&["text (local in run, thread 1)"]), 50_000);
}

#[test]
fn a_custom_allocators_blocks_are_followed() {
    let scratch = Scratch::built("retainers", "gcc -g pool.c -o guest");
    let retained = Retained::of(&scratch, "--custom-alloc=pool_take:1 --stacks=yes ./guest");
    assert_eq!(retained.row_in("retainers_at_exit", &["kept (global)"])["bytes"], 3008);
    assert_eq!(retained.json["leaks"]["definite"]["bytes"], 496);
}

#[test]
fn the_scan_repeats_and_changes_no_requested_byte() {
    let scratch = Scratch::built("retainers", "gcc -g places.c -o guest");
    for line in [
        "./guest",
        "--seed=0 perl -e 'my @lines = map { q(x) x $_ } 1 .. 3000; fork or exit; wait'",
        "sort server.cpp",
    ] {
        let first = Retained::of(&scratch, line);
        assert_eq!(first.json, Retained::of(&scratch, line).json, "{line}");
        let plain = scratch.emumassif(&format!("--json-out-file=plain {line}"));
        let peaks = |run: &Run| {
            Vec::from_iter(run.stderr.split("Peak heap:").skip(1).map(|rest| number_after(rest, " ")))
        };
        assert_eq!(peaks(&first.run), peaks(&plain), "{line}");
        assert_eq!(first.run.behaviour(), plain.behaviour(), "{line}");
    }
}

#[test]
fn modes_where_it_cannot_work_are_refused() {
    let scratch = Scratch::with("retainers");
    for option in ["--pages-as-heap=yes", "--heap=no"] {
        let refused = scratch.emumassif(&format!("--retainers=yes {option} echo ran"));
        assert_eq!(refused.behaviour(), (1, ""));
        refused.assert_said("--retainers");
    }
}

#[test]
fn reports_show_and_export_the_retainers() {
    let scratch = Scratch::built("retainers", "gcc -g server.c -o guest");
    Retained::of(&scratch, "./guest");
    let summary = scratch.report("summary profile").stdout;
    assert!(
        summary.contains("60.0%  6,009,600 B  server (global) -> sessions: entry*, 600 x entry"),
        "{summary}"
    );
    assert!(summary.contains("in exact copies of other blocks: 9,740,000 B"), "{summary}");
    let folded = scratch.report("export profile --retainers --format=folded").stdout;
    assert!(
        folded.starts_with("server (global);sessions 9600\nserver (global);sessions;text 6000000\n"),
        "{folded}"
    );
    scratch.report("export profile --retainers --format=pprof > retainers.pb");
    let top = scratch.prepare("go tool pprof -unit=B -top -cum retainers.pb");
    assert!(top.lines().any(|line| line.contains("6009600B") && line.ends_with("sessions")), "{top}");

    scratch.emumassif("--json-out-file=plain ./guest");
    scratch.report("export plain --retainers --format=folded").assert_said("--retainers=yes");
}
