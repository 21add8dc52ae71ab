//! `--python=yes`, judged by `tracemalloc`. `scripts/python-versions` runs the `another_*` tests on each version.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Run, Scratch, assert_same_lines};

pub const DEBIANS: &str = "/usr/bin/python3";
/// It has the table of offsets. The Makefile installs the same one.
const OTHER_VERSION: &str = "3.14";
const TOLERANCE: f64 = 0.05;
const OPTIONS: &str = "--python=yes --massif-out-file=/dev/null --json-out-file=out/json.%p";

pub fn another_python(scratch: &Scratch) -> String {
    let install = format!(
        "flock {0} {0} {OTHER_VERSION}",
        concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install-python")
    );
    std::env::var("EMUMASSIF_TEST_PYTHON").unwrap_or_else(|_| scratch.prepare(&install).trim().to_owned())
}

/// A call stack that holds memory at the end.
struct Stack {
    bytes: u64,
    /// Each is `function (file:line)`, or only the function if it is native. The innermost is first.
    frames: Vec<String>,
}

fn stacks_at_exit(run: &Run) -> Vec<Stack> {
    let mut stacks = Vec::new();
    for text in &run.profiles {
        let profile: Value = serde_json::from_str(text).unwrap();
        let label = |index: &Value| {
            let frame = &profile["frames"][index.as_u64().unwrap() as usize];
            let call = frame["calls"].as_array().unwrap().last().unwrap();
            let function = call["function"].as_str().unwrap_or("???");
            if frame["kind"] == "python" {
                format!("{function} ({}:{})", call["file"].as_str().unwrap(), call["line"])
            } else {
                function.to_owned()
            }
        };
        for stack in profile["stacks"].as_array().unwrap() {
            let bytes = stack["at_exit_bytes"].as_u64().unwrap();
            if bytes > 0 {
                stacks.push(Stack {
                    bytes,
                    frames: stack["frames"].as_array().unwrap().iter().map(label).collect(),
                });
            }
        }
    }
    stacks
}

/// The stack that holds one object of `size` bytes and its header.
#[track_caller]
fn stack_keeping(stacks: &[Stack], size: u64) -> String {
    let stack = stacks.iter().find(|stack| (size..size + 200).contains(&stack.bytes));
    stack.unwrap_or_else(|| panic!("nothing keeps {size} B")).frames.join(" < ")
}

#[track_caller]
fn assert_starts(stack: &str, start: &str) {
    assert!(stack.starts_with(start), "expected {start}\nat the start of {stack}");
}

fn check_lines(scratch: &Scratch, python: &str) {
    let judge = scratch.native(&format!("{python} -I -S lines.py trace"));
    assert_eq!(judge.stdout.lines().count(), 7, "{}", judge.stderr);
    let run = scratch.emumassif(&format!("{OPTIONS} {python} -I -S lines.py"));
    run.assert_no_warning();
    run.assert_said("(lines.py:34)");
    let stacks = stacks_at_exit(&run);
    let mut bytes_by_line = BTreeMap::new();
    for stack in &stacks {
        if let Some((_, place)) = stack.frames[0].split_once(" (") {
            *bytes_by_line.entry(place.trim_end_matches(')')).or_insert(0) += stack.bytes;
        }
    }
    let mut worst: f64 = 0.0;
    for line in judge.stdout.lines() {
        let (place, bytes) = line.rsplit('/').next().unwrap().split_once(' ').unwrap();
        let ours = bytes_by_line.get(place).copied().unwrap_or(0);
        let difference = (ours as f64 / bytes.parse::<f64>().unwrap() - 1.0).abs();
        assert!(difference <= TOLERANCE, "{place} has {ours} B, and {bytes} B under tracemalloc");
        worst = worst.max(difference);
    }
    println!("{python}: the largest lines are within {:.2}% of tracemalloc's", 100.0 * worst);

    let largest_in = |frame: &str| {
        let within = stacks.iter().filter(|stack| stack.frames.iter().any(|name| name == frame));
        within.max_by_key(|stack| stack.bytes).unwrap_or_else(|| panic!("no {frame}")).frames.join(" < ")
    };
    assert_starts(
        &largest_in("produce (lines.py:30)"),
        "produce (lines.py:30) < main (lines.py:49) < <module>",
    );
    let in_task = largest_in("fetch (lines.py:39)");
    assert_starts(&in_task, "fetch (lines.py:39) < serve (lines.py:43) < ");
    assert!(
        in_task.contains("/asyncio/base_events.py:") && in_task.contains("main (lines.py:53)"),
        "{in_task}"
    );
    let in_thread = largest_in("in_thread (lines.py:34)");
    assert!(in_thread.contains("in_thread (lines.py:34) < run (python3."), "{in_thread}");
    assert!(!in_thread.contains("main (lines.py"), "{in_thread}");
}

fn check_awkward_stacks(scratch: &Scratch, python: &str) {
    scratch.prepare(&format!(
        "gcc -g -shared -fPIC callback.c -o callback.so \
         -I$({python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')"
    ));
    let run = scratch.emumassif(&format!("{OPTIONS} {python} -B -S awkward.py"));
    run.assert_no_warning();
    assert_eq!(run.behaviour(), (0, "reused: True\nvariables: []\n"), "{}", run.stderr);
    let stacks = stacks_at_exit(&run);
    let keep = "keep (awkward.py:13)";
    for (size, start) in [
        (
            100_000,
            format!("{keep} < called_back (awkward.py:17) < call < <module> (awkward.py:65) < (below main)"),
        ),
        (110_000, format!("{keep} < größe_大 (awkward.py:21) < <module> (awkward.py:66)")),
        (120_000, format!("{keep} < descend (awkward.py:28){}", " < descend (awkward.py:26)".repeat(198))),
        (
            130_000,
            format!(
                "{keep} < catch (awkward.py:35) < delegate (awkward.py:40) < throw (awkward.py:46) < call < <module>"
            ),
        ),
        (140_000, "<module> (imported.py:3) < <module> (awkward.py:70)".to_owned()),
        (150_000, "call < <module> (awkward.py:65)".to_owned()),
        (160_000, format!("{keep} < <module> (awkward.py:75)")),
    ] {
        assert_starts(&stack_keeping(&stacks, size), &start);
    }
    for number in 0..6 {
        let start = format!("{keep} < <module> (made{number}.py:{}) < reuse_code_objects", number + 1);
        assert_starts(&stack_keeping(&stacks, 200_000 + 10_000 * number), &start);
    }
}

#[test]
fn debians_lines_hold_what_tracemalloc_says() {
    check_lines(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_lines_hold_what_tracemalloc_says() {
    let scratch = Scratch::with("python");
    check_lines(&scratch, &another_python(&scratch));
}

#[test]
fn debians_awkward_stacks_are_right() {
    check_awkward_stacks(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_awkward_stacks_are_right() {
    let scratch = Scratch::with("python");
    check_awkward_stacks(&scratch, &another_python(&scratch));
}

#[test]
fn an_embedded_interpreter_is_read_each_time_that_it_starts() {
    let scratch = Scratch::with("python");
    let archive = "/usr/lib/x86_64-linux-gnu/libpython3.11.a -no-pie -rdynamic -lm -lz -lexpat";
    for library in ["-lpython3.11", archive] {
        scratch.prepare(&format!("gcc -g -I/usr/include/python3.11 host.c -o host {library}"));
        let run = scratch.emumassif(&format!("{OPTIONS} ./host"));
        run.assert_no_warning();
        let stack = stack_keeping(&stacks_at_exit(&run), 5000 * 133);
        assert_eq!(stack, "fill (plugin.py:1) < <module> (plugin.py:2) < run_plugin < main", "{library}");
    }
}

#[test]
fn massif_out_has_the_lines_and_is_the_same_on_every_run() {
    let scratch = Scratch::with("python");
    scratch.prepare("echo 'def fill(place): kept[place] = bytes(100)\nkept = [None] * 9000; any(map(fill, range(9000)))' > job.py");
    let line = format!("--python=yes {DEBIANS} -S job.py");
    let first = scratch.emumassif(&line);
    assert!(first.profile().contains(" 0x0: fill (job.py:1)\n"), "{}", first.profile());
    assert!(!first.stderr.contains("--python=yes"), "{}", first.stderr);
    assert_same_lines(first.profile(), scratch.emumassif(&line).profile(), "between two runs");

    // Development mode puts checks around the allocators, and 24 B around each block.
    let checked =
        scratch.emumassif(&format!("{OPTIONS} {DEBIANS} -X dev -S -c 'import job, posix; posix._exit(0)'"));
    checked.assert_no_warning();
    assert_starts(&stack_keeping(&stacks_at_exit(&checked), 9000 * (133 + 24)), "fill (job.py:1)");

    let pages = scratch.emumassif(&format!("--pages-as-heap=resident {line}"));
    assert!(pages.profile().contains(" 0x0: fill (job.py:1)\n"), "{}", pages.profile());

    let plain = scratch.emumassif(&format!("{DEBIANS} -S job.py"));
    plain.assert_said("--python=yes shows its functions");
    assert!(!plain.profile().contains("(job.py:"));
}

#[test]
fn an_unreadable_interpreter_is_named_and_keeps_its_native_frames() {
    let scratch = Scratch::with("python");
    for (definitions, name) in [
        ("", "a CPython older than 3.10"),
        ("-DPYPY", "PyPy"),
        ("-DVERSION=0x031000f0 -DFREE_THREADED=0", "CPython 3.16"),
        ("-DVERSION=0x030f00a2 -DFREE_THREADED=0", "an alpha or beta release of CPython 3.15"),
        ("-DVERSION=0x030d02f0 -DFREE_THREADED=1", "a free-threaded build of CPython 3.13"),
    ] {
        scratch.prepare(&format!("gcc -g {definitions} unreadable.c -o guest"));
        let run = scratch.emumassif("--python=yes ./guest");
        run.assert_said(&format!("guest is {name}, so its stacks have only native frames"));
        run.assert_said("main (unreadable.c:");
    }
}

#[test]
fn a_pools_work_is_charged_only_to_the_line_that_asked_for_it() {
    let scratch =
        Scratch::built("python", "mkdir site-packages; gcc -g -shared -fPIC pool.c -o site-packages/pool.so");
    let run = scratch.emumassif(&format!("{OPTIONS} {DEBIANS} -B -S pool.py"));
    run.assert_said("B  served (pool.py:12)");
    let stacks = stacks_at_exit(&run);
    // The worker that is woken passes a share on to another, whose block is 1,000 B larger.
    for (size, line) in [
        (1_100_000, 12),
        (1_101_000, 12),
        (1_110_000, 13),
        (1_120_000, 14),
        (1_130_000, 16),
        (1_140_000, 17),
        (1_150_000, 18),
    ] {
        let stack = stack_keeping(&stacks, size);
        assert!(stack.contains(&format!(" < served (pool.py:{line}) < <module> (pool.py:44)")), "{stack}");
    }
    // These were woken by a timer, by nothing or by a lock. For 1,250,000 B, two threads wait in the library.
    for size in [1_200_000 + 1_210_000 + 1_220_000, 1_230_000, 1_240_000, 1_250_000, 1_260_000] {
        let stack = stack_keeping(&stacks, size);
        assert!(!stack.contains(".py:"), "{size} B: {stack}");
    }
}

#[test]
fn a_stack_at_a_kill_or_a_deadlock_has_pythons_frames() {
    let scratch = Scratch::with("python");
    for (ending, message, frames) in [
        ("swell", "(SIGKILL)", &["swell (endings.py:8)"][..]),
        ("crash", "(SIGSEGV)", &["crash (endings.py:12)"]),
        ("jump", "(SIGSEGV)", &["jump (endings.py:16)"]),
        ("hang", "every thread is blocked", &["hang (endings.py:23)", "<lambda> (endings.py:22)"]),
    ] {
        let options = format!("{OPTIONS} --memory-limit=60M {DEBIANS} -B -S");
        // With a handler for SIGINT, the run would wait for that signal.
        let run = scratch.shell(&format!("trap '' INT; exec $EMUMASSIF {options} endings.py {ending}"));
        run.assert_said(message);
        for frame in frames.iter().chain(&["<module> (endings.py:26)"]) {
            run.assert_said(&format!("   by {frame}\n"));
        }
    }
}

fn check_launchers(scratch: &Scratch, python: &str) {
    let imports = "import re\nimport sys\nfrom tool import main\n";
    let launcher =
        |renaming: &str| format!("{imports}if __name__ == '__main__':\n {renaming}\n sys.exit(main())\n");
    let of_pip = launcher(r"sys.argv[0] = re.sub(r'(-script\.pyw|\.exe)?$', '', sys.argv[0])");
    let of_uv = launcher("if sys.argv[0].endswith('.exe'): sys.argv[0] = sys.argv[0][:-4]");
    let of_setuptools = format!(
        "__requires__ = 'tool'\ndef importlib_load_entry_point(): return main()\n{}",
        of_pip.replace("main()", "importlib_load_entry_point()")
    );
    scratch.prepare(
        "mkdir bin site-packages
         printf 'import os\\ndef main():\\n kept = bytes(9_000_000); os._exit(0)' > site-packages/tool.py",
    );
    for (script, holder) in [
        (of_pip.clone(), "main (site-packages/tool.py:3)"),
        (of_uv, "main (site-packages/tool.py:3)"),
        (of_setuptools, "main (site-packages/tool.py:3)"),
        (launcher("pass"), "<module> (tool:6)"),
        (format!("table = dict(enumerate(range(9)))\n{of_pip}"), "<module> (tool:7)"),
    ] {
        std::fs::write(scratch.path("bin/tool"), script).unwrap();
        let run =
            scratch.shell(&format!("PYTHONPATH=site-packages $EMUMASSIF {OPTIONS} {python} -S bin/tool"));
        let largest = run.stderr.lines().find(|line| line.contains("% ")).unwrap_or_default();
        assert!(largest.ends_with(holder), "{}", run.stderr);
    }
}

#[test]
fn debians_launchers_are_library_code() {
    check_launchers(&Scratch::with("python"), DEBIANS);
}

#[test]
fn another_versions_launchers_are_library_code() {
    let scratch = Scratch::with("python");
    check_launchers(&scratch, &another_python(&scratch));
}

#[test]
fn a_suppression_may_name_the_interpreters_functions() {
    let scratch = Scratch::with("python");
    for (function, suppressed) in [("_PyEval_EvalFrameDefault", 7_000_000), ("PyImport_ImportModule", 0)] {
        let entry =
            format!("{{\nctypes\nMemcheck:Leak\nfun:malloc\n...\nfun:ffi_call\n...\nfun:{function}\n}}\n");
        std::fs::write(scratch.path("leaks.supp"), entry).unwrap();
        let options = "--leak-check=summary --suppressions=leaks.supp";
        let run = scratch.emumassif(&format!("{OPTIONS} {options} {DEBIANS} -B -S lose.py"));
        let profile: Value = serde_json::from_str(run.profile()).unwrap();
        assert_eq!(profile["leaks"]["suppressed"]["bytes"], suppressed, "{}", run.stderr);
    }
}
