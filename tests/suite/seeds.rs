//! `--seeds` and `--jobs`: the worst peak over many schedules.

use crate::harness::{Run, Scratch, assert_same_lines, number_after};

const BLOCK: u64 = 1_000_000;

fn racing() -> Scratch {
    Scratch::built("scopes", "gcc -g -O1 -w -pthread racing.c -o guest")
}

/// The options at the end of the first line that has `subject`.
#[track_caller]
fn repeating_options<'a>(log: &'a str, subject: &str) -> &'a str {
    let line = log.lines().find(|line| line.contains(subject)).unwrap_or_else(|| panic!("{subject}: {log}"));
    line[line.find("--seed=").unwrap()..].trim_end()
}

fn without_pids(run: &Run) -> String {
    let lines = run.stderr.lines().filter(|line| !line.contains("Profile of"));
    lines.map(|line| format!("{}\n", line.rsplit("== ").next().unwrap())).collect()
}

#[test]
fn a_sweep_finds_what_the_default_schedule_misses_and_its_options_repeat_it() {
    let scratch = racing();
    assert_eq!(number_after(&scratch.emumassif("./guest").stderr, "Peak heap: ") / BLOCK, 1);

    let sweep = scratch.emumassif("--seeds=1-32 --json-out-file=sweep.json ./guest");
    sweep.assert_no_warning();
    let greatest = number_after(&sweep.stderr, "greatest ");
    assert_eq!((sweep.status, number_after(&sweep.stderr, "least ") / BLOCK, greatest / BLOCK), (0, 1, 4));
    assert_eq!(number_after(&sweep.stderr, "Peak heap: "), greatest);
    assert_eq!(sweep.stderr.matches("starting").count(), 1);

    let options = repeating_options(&sweep.stderr, "The worst run");
    let again = scratch.emumassif(&format!("{options} --json-out-file=again.json ./guest"));
    assert_eq!(again.behaviour(), sweep.behaviour());
    assert_same_lines(again.profile(), sweep.profile(), options);
    scratch.prepare("cmp sweep.json again.json");

    let parallel = scratch.emumassif("--seeds=1-32 --jobs=5 --json-out-file=sweep.json ./guest");
    assert_eq!(parallel.behaviour(), sweep.behaviour());
    assert_same_lines(&without_pids(&sweep), &without_pids(&parallel), "with --jobs");
    assert_same_lines(sweep.profile(), parallel.profile(), "with --jobs");
}

#[test]
fn a_given_time_slice_holds_for_every_run_and_the_figures_are_those_of_single_runs() {
    let scratch = racing();
    let peak = |seed| {
        let run = scratch.emumassif(&format!("--seed={seed} --time-slice=6000 ./guest"));
        number_after(&run.stderr, "Peak heap: ")
    };
    let mut peaks = [1, 2, 3, 4, 5].map(peak);
    peaks.sort_unstable();
    assert!(peaks[0] < peaks[4], "{peaks:?}");
    let sweep = scratch.emumassif("--time-slice=6000 --seeds=1-5 ./guest");
    let figures = ["least ", "median ", "greatest "].map(|label| number_after(&sweep.stderr, label));
    assert_eq!(figures, [peaks[0], peaks[2], peaks[4]]);
    assert!(repeating_options(&sweep.stderr, "The worst run").ends_with(" --time-slice=6000"));
}

#[test]
fn a_run_that_goes_wrong_fails_the_sweep_and_can_be_repeated() {
    let scratch = racing();
    for (mishap, subject, status) in [
        ("crash", "Error: a run crashed, by signal 6", -libc::SIGABRT),
        ("deadlock", "Error: a run deadlocked", 125),
        ("exit", "Error: a run exited with status 3, and the first with 0", 3),
    ] {
        let sweep = scratch.emumassif(&format!("-q --seeds=0-1 ./guest {mishap}"));
        assert_eq!((sweep.status, sweep.profiles.len()), (125, 1), "{sweep:?}");
        let options = repeating_options(&sweep.stderr, subject);
        assert_eq!(scratch.emumassif(&format!("{options} ./guest {mishap}")).status, status);
    }
    assert_eq!(scratch.emumassif("--seeds=1-2 sh -c 'exit 7'").status, 7);
}

/// Each run appends what it reads to one file.
#[test]
fn every_run_reads_the_same_input() {
    let scratch = Scratch::built("scopes", "seq 30000 > numbers");
    let sweep = "$EMUMASSIF -q --massif-out-file=out/massif --seeds=1-3 --jobs=2";
    let sum = scratch.prepare("cksum < numbers");
    for (line, expected) in [
        (format!("cat numbers | {sweep} sh -c 'cksum >> seen'"), sum.as_str()),
        (format!("{sweep} sh -c 'cksum >> seen' < numbers"), &sum),
        (format!("{{ read -r; {sweep} sh -c 'head -1 >> seen'; }} < numbers"), "2\n"),
        (format!("yes | {sweep} sh -c 'head -1 >> seen'"), "y\n"),
    ] {
        assert_eq!(scratch.shell(&line).status, 0, "{line}");
        assert_eq!(scratch.prepare("cat seen; rm seen"), expected.repeat(3), "{line}");
    }
    // This input stays open and silent.
    let silent = scratch.shell(&format!("mkfifo silent; {sweep} echo done 0<> silent"));
    assert_eq!(silent.behaviour(), (0, "done\n"));
}

#[test]
fn the_worst_run_repeats_on_a_terminal_and_into_a_file() {
    let scratch = racing();
    for template in ["script -qec \"COMMAND\" /dev/null", "COMMAND > shown 2>&1 < racing.c; cat shown"] {
        let run = |options: &str| {
            let command = format!("$EMUMASSIF --massif-out-file=out/massif {options} ./guest");
            // The terminal's input ends at once, as a sweep makes it seem to.
            scratch.shell(&template.replace("COMMAND", &command))
        };
        let sweep = run("--seeds=1-3");
        assert_eq!(sweep.stdout.contains("emumassif: 2 of 3 runs"), template.starts_with("script"));
        assert!(sweep.stdout.replace('\r', "").contains("\nstarting\n"), "{}", sweep.stdout);
        let again = run(repeating_options(&sweep.stdout, "The worst run"));
        assert_same_lines(sweep.profile(), again.profile(), template);
    }
}

#[test]
fn only_the_kept_runs_files_and_log_are_left_under_the_sweeps_pid() {
    let scratch = racing();
    let sweep = scratch.shell(
        "mkdir tmp; export TMPDIR=$PWD/tmp
         $EMUMASSIF --seeds=1-3 --trace-children=yes --log-file=log.%p --massif-out-file=out/%e.%p sh -c './guest; :' &
         wait; ls -A out tmp log.* | sed s/$!/PID/; grep -c -e 'Peak heap' -e 'Peaks of 3 runs' log.$!",
    );
    assert!(
        sweep.stdout.ends_with("overlaps\nlog.PID\n\nout:\nguest.PID-1\nsh.PID\n\ntmp:\n3\n"),
        "{sweep:?}"
    );
    assert_eq!(sweep.stderr, "starting\n");
}

#[test]
fn an_interrupted_sweep_keeps_the_worst_so_far() {
    let scratch = Scratch::with("scopes");
    let sweep = scratch.shell(
        "mkfifo stuck
         $EMUMASSIF --seeds=1-3 --massif-out-file=out/massif sh -c '
             if [ -e ran ]; then echo > stuck; while :; do :; done; fi; : > ran' &
         read -r < stuck; kill $!; wait $!",
    );
    assert_eq!((sweep.status, sweep.profiles.len()), (128 + libc::SIGTERM, 1), "{sweep:?}");
    sweep.assert_said("Peaks of 1 run:");
    sweep.assert_said("interrupted, during the run with --seed=2 ");
}

#[test]
fn a_sweep_that_cannot_work_is_refused_once() {
    let scratch = Scratch::with("scopes");
    for (line, status, cure) in [
        ("--seeds=5 true", 1, "as in 1-32"),
        ("--seeds=5-1 true", 1, "the smaller first"),
        ("--seeds=1-2 --jobs=0 true", 1, "from 1 to"),
        ("--seeds=1-2 --seed=3 true", 1, "drop one"),
        ("--seeds=1-2 --stop-after=5 true", 1, "which --seed or --fail-allocations=N repeats"),
        ("--seeds=1-2 cat <(echo)", 1, "use a file, or standard input"),
        ("--seeds=1-2 --json-out-file=no/p.json true", 1, "create its directory"),
        ("--seeds=0-18446744073709551615 --jobs=3 ./missing", 127, "./missing"),
    ] {
        let run = scratch.emumassif(line);
        run.assert_said(cure);
        assert_eq!((run.status, run.stderr.lines().count()), (status, 1), "{line}: {}", run.stderr);
    }
}
