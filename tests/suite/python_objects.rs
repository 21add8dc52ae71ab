//! `--python=yes` with `--retainers` and `--leak-check`. `scripts/python-versions` runs the `another_*` tests on each version.

use std::fs;

use serde_json::Value;

use crate::harness::{Run, Scratch};
use crate::owners::rows;
use crate::python::{DEBIANS, another_python};

const UNIT: u64 = 100_000;

fn profile(scratch: &Scratch, line: &str) -> (Value, Run) {
    let run = scratch.emumassif(&format!("--python=yes --json-out-file=profile {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    (serde_json::from_slice(&fs::read(scratch.path("profile")).unwrap()).unwrap(), run)
}

/// The row has these bytes and their objects' headers, with no guess. Returns its other holders.
#[track_caller]
fn assert_keeps(tree: &Value, path: &str, bytes: u64) -> Vec<String> {
    let all = rows(tree);
    let large = all.iter().filter(|(_, row)| row["bytes"].as_u64() > Some(UNIT));
    let listing = String::from_iter(large.map(|(path, row)| format!("{} {path}\n", row["bytes"])));
    let Some((_, row)) = all.iter().find(|(found, _)| found == path) else {
        panic!("no {path} in:\n{listing}")
    };
    let found = row["bytes"].as_u64().unwrap();
    assert!(
        (bytes..bytes + bytes / 10).contains(&found),
        "{path} has {found} B, not {bytes} B, in:\n{listing}"
    );
    assert!(row["guessed_bytes"].as_u64().unwrap_or(0) < bytes / 100, "{row}");
    let rivals = row["also_held_by"].as_array().into_iter().flatten();
    let large = rivals.filter(|rival| rival["bytes"].as_u64() > Some(bytes / 10));
    large.map(|rival| rival["name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_nothing_is_lost(json: &Value, run: &Run, possibly: u64) {
    for (kind, most) in [("definite", 0), ("indirect", 0), ("possible", possibly)] {
        assert!(json["leaks"][kind]["bytes"].as_u64().unwrap() <= most, "{kind}: {}", run.stderr);
    }
}

fn check_keepers(scratch: &Scratch, python: &str) {
    // With an argument it ends at once, so that the tree at exit has everything.
    for (options, argument, tree) in [("-X dev", "", "retainers"), ("", "now", "retainers_at_exit")] {
        let (json, run) =
            profile(scratch, &format!("--retainers=yes {python} -B -S {options} keepers.py {argument}"));
        let tree = &json[tree];
        for (path, units) in [
            ("keepers.SESSIONS", 10),
            ("keepers.Plain.shared", 2),
            ("keepers.plain -> body", 3),
            ("keepers.Pricer.price -> its cache -> table", 4),
            ("keepers.Pricer.bounded -> its cache -> table", 4),
            ("keepers.ERRORS -> __traceback__ -> payload (local in risky)", 5),
            ("keepers.callback -> table (captured)", 6),
            ("chunk (local in produce)", 7),
            ("inbox (local in store)", 8),
            ("job (local in work, thread 2)", 9),
            ("keepers.with_dict -> body", 11),
            ("keepers.slotted -> body", 12),
            ("keepers.HISTORY", 13),
            ("keepers.RECENT", 14),
            ("keepers.SEEN", 15),
            ("frame (local in main, thread 1)", 17),
            ("(cycles that await collection)", 20),
        ] {
            assert_eq!(assert_keeps(tree, path, units * UNIT), [""; 0], "{path}");
        }
        for path in ["keepers.plain", "keepers.slotted"] {
            let (_, row) = rows(tree).into_iter().find(|(found, _)| found == path).unwrap();
            assert!(row["also_held_by"].is_null(), "{row}");
        }
        assert_eq!(assert_keeps(tree, "keepers.first", 16 * UNIT), ["keepers.second"]);
        assert_eq!(assert_keeps(tree, "keepers.index -> by_number", 18 * UNIT), ["keepers.index -> by_name"]);
        if !argument.is_empty() {
            // glibc holds a running thread's table of variables by its middle.
            assert_nothing_is_lost(&json, &run, 400);
        }
    }
    let summary = scratch.report("summary --top=30 --at=end profile").stdout;
    for line in [
        "keepers.SESSIONS: dict, 100 x bytes\n",
        "keepers.ERRORS: list, 100 x ValueError -> __traceback__ -> payload (local in risky): bytes\n",
        "keepers.Pricer.price -> its cache, 100 x Pricer -> table: bytes\n",
        "also held by keepers.second\n",
        "also held by logging.Logger.manager",
    ] {
        assert!(summary.contains(line), "no {line} in {summary}");
    }
}

#[test]
fn debians_variables_are_named() {
    check_keepers(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_variables_are_named() {
    let scratch = Scratch::with("python");
    check_keepers(&scratch, &another_python(&scratch));
}

fn check_shutdown(scratch: &Scratch, python: &str) {
    // The parent either adds little to the peak, or so much that it must be read during the child's shutdown.
    for (growth, may_be_earlier) in [("50 1000", true), ("1 230000", true), ("5000 1000", false)] {
        let line = format!("--retainers=yes --whole-tree=yes {python} -B -S shutdown.py {growth}");
        let (json, _) = profile(scratch, &line);
        let processes = json["retainers"].as_array().unwrap();
        let child = processes.iter().find(|row| row["name"].as_str().unwrap().ends_with("(process 1)"));
        let tree = &child.unwrap()["children"];
        assert_keeps(tree, "stockroom.PAGES", 40 * UNIT);
        assert_keeps(tree, "stockroom.Shelf.boxes", 20 * UNIT);
        if may_be_earlier {
            assert_keeps(tree, "cellar.JARS", 30 * UNIT);
        }
    }

    let (json, _) = profile(scratch, &format!("--retainers=yes {python} -S handmade.py"));
    assert_keeps(&json["retainers"], "handmade.KEPT", 50 * UNIT);
    assert_keeps(&json["retainers"], "(cycles that await collection)", 20 * UNIT);
    assert!(!json["retainers"].to_string().contains("rule.DATA"), "{}", json["retainers"]);
    let (json, run) = profile(scratch, &format!("--retainers=yes {python} -S handmade.py quit"));
    assert!(!json["retainers_at_exit"].to_string().contains("rule.DATA"), "{}", run.stderr);
    assert!(json["leaks"]["definite"]["blocks"].as_u64() > Some(0), "{}", run.stderr);
}

#[test]
fn a_workers_cache_has_one_name_and_one_holder_however_it_was_started() {
    let scratch = Scratch::with("python");
    for method in ["fork", "spawn"] {
        let (_, run) =
            profile(&scratch, &format!("--retainers=yes --whole-tree=yes {DEBIANS} -B workers.py {method}"));
        run.assert_said("-> workers.full -> its cache");
        assert!(!run.stderr.contains("workers.empty"), "{}", run.stderr);
    }
}

#[test]
fn a_second_holder_of_an_inherited_object_keeps_only_what_hangs_from_that() {
    let line = format!("--retainers=yes --whole-tree=yes {DEBIANS} -S sides.py");
    let (json, run) = profile(&Scratch::with("python"), &line);
    let tree = &json["retainers"][0]["children"];
    assert_eq!(assert_keeps(tree, "sides.PAIR -> shared", 50 * UNIT), ["sides.SECOND"]);
    assert_eq!(assert_keeps(tree, "sides.PAIR -> own", 20 * UNIT), [""; 0]);
    assert_eq!(run.stderr.matches("also held by sides.SECOND").count(), 1, "{}", run.stderr);
}

#[test]
fn the_locals_of_a_program_that_has_ended_its_python_are_named() {
    let scratch =
        Scratch::built("python", "gcc -g -I/usr/include/python3.11 afterwards.c -o host -lpython3.11");
    let (json, _) = profile(&scratch, "--retainers=yes ./host");
    assert_keeps(&json["retainers"], "table (local in main, thread 1)", 200 * UNIT);
}

#[test]
fn debians_variables_keep_their_names_through_a_shutdown() {
    check_shutdown(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_variables_keep_their_names_through_a_shutdown() {
    let scratch = Scratch::with("python");
    check_shutdown(&scratch, &another_python(&scratch));
}

fn check_leaks(scratch: &Scratch, python: &str) {
    let headers = format!("$({python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')");
    scratch.prepare(&format!("gcc -g -shared -fPIC -I{headers} forgetful.c -o forgetful.so"));
    let clean = "import forgetful, os; ring = [bytes(900_000)]; ring.append(ring); forgetful.remember(ring); del ring";
    for ending in ["pass", "os._exit(0)"] {
        let (json, run) = profile(scratch, &format!("--retainers=yes {python} -S -c '{clean}; {ending}'"));
        assert_nothing_is_lost(&json, &run, 0);
        assert_eq!(scratch.report("check profile --max-leaked=0").status, 0);
        assert_keeps(&json["retainers_at_exit"], "remembered (global in forgetful)", 9 * UNIT);

        let cycles = "import ctypes, os\nclass Node: pass\nfor _ in range(50):\n    node = Node(); node.next = node; node.body = bytes(100_000); vars(node)\n    ctypes.pythonapi.Py_IncRef(ctypes.py_object(node))\ndel node";
        let (json, run) =
            profile(scratch, &format!("--leak-check=summary {python} -S -c '{cycles}\n{ending}'"));
        assert!(json["leaks"]["definite"]["blocks"].as_u64() > Some(45), "{}", run.stderr);

        let closure = "import ctypes\ndef make(data): return lambda: data\ndef leak(): ctypes.pythonapi.Py_IncRef(ctypes.py_object(make(bytes(5_000_000))))\nleak()";
        let (json, run) = profile(
            scratch,
            &format!("--leak-check=summary {python} -S -c '{closure}\nimport os; {ending}'"),
        );
        assert!(json["leaks"]["reachable"]["bytes"].as_u64() < Some(5_000_000), "{}", run.stderr);

        let leaking = format!("{clean}; [forgetful.notify(len) for _ in range(500)]; {ending}");
        let (json, run) = profile(scratch, &format!("--leak-check=full {python} -S -c '{leaking}'"));
        let lost = ["definite", "indirect"].map(|kind| json["leaks"][kind]["bytes"].as_u64().unwrap());
        // A stale word may still point to the last few.
        assert!((4_950_000..5_100_000).contains(&(lost[0] + lost[1])), "{}", run.stderr);
        run.assert_said("notify (forgetful.c:7)");
        assert_eq!(scratch.report("check profile --max-leaked=0").status, 1);
    }
}

#[test]
fn debians_extension_loses_only_what_it_forgot_to_release() {
    check_leaks(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_extension_loses_only_what_it_forgot_to_release() {
    let scratch = Scratch::with("python");
    check_leaks(&scratch, &another_python(&scratch));
}

fn check_free_lists(scratch: &Scratch, python: &str) {
    let (json, _) = profile(scratch, &format!("{python} -S recycled.py"));
    let bytes_of_line = |line: u64| -> u64 {
        let is_there = |stack: &&Value| {
            let call = &json["frames"][stack["frames"][0].as_u64().unwrap() as usize]["calls"][0];
            call["file"] == "recycled.py" && call["line"] == line
        };
        let stacks = json["stacks"].as_array().unwrap().iter().filter(is_there);
        stacks.map(|stack| stack["at_exit_bytes"].as_u64().unwrap()).sum()
    };
    let sizes = scratch
        .native(&format!("{python} -c 'import sys; print(*map(sys.getsizeof, [(0, 0), [], {{}}, 0.5, 9]))'"));
    assert_eq!(sizes.stdout.split_whitespace().count(), 5);
    for (line, size) in (16..).zip(sizes.stdout.split_whitespace()) {
        let least = size.parse::<u64>().unwrap() * 19_900;
        assert!(bytes_of_line(line) >= least, "line {line}: {} B, under {least} B", bytes_of_line(line));
    }
}

#[test]
fn debians_recycled_objects_go_to_the_line_that_keeps_them() {
    check_free_lists(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_recycled_objects_go_to_the_line_that_keeps_them() {
    let scratch = Scratch::with("python");
    check_free_lists(&scratch, &another_python(&scratch));
}

#[test]
fn an_arrays_buffer_lies_under_its_variable_and_its_numbers_hold_nothing() {
    let scratch = Scratch::with("python");
    let program = "import numpy\n\
        addresses = numpy.zeros(500_000, dtype=numpy.int64)\n\
        names = numpy.array([bytes(10_000) + bytes([n]) for n in range(200)], dtype=object)\n\
        addresses[:200] = [id(name) for name in names]\n\
        records = numpy.array([(True, bytes(3000) + bytes([n])) for n in range(200)], dtype='?,O')\n\
        def job():\n    window = numpy.ones(1_000_000)[10:20]\n    return float(window.sum())\n\
        job()\n\
        import os; os._exit(0)\n";
    fs::write(scratch.path("arrays.py"), program).unwrap();
    let (json, run) = profile(&scratch, &format!("--retainers=yes {DEBIANS} -B arrays.py"));
    assert!(json["leaks"]["definite"]["bytes"].as_u64() < Some(10_000), "{}", run.stderr);
    for (path, units) in
        [("arrays.addresses", 40), ("arrays.names", 20), ("window (local in job, thread 1)", 80)]
    {
        assert_eq!(assert_keeps(&json["retainers"], path, units * UNIT), [""; 0]);
    }
}
