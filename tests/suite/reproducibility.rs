//! The same input gives the same bytes, whatever the host is doing.

use std::collections::BTreeSet;

use crate::harness::{EMUMASSIF, PINNED, Scratch, assert_same_lines, number_after};

const RUNS_IN_A_ROUND: usize = 9;

/// Shell functions that run `$LINE` under the profiler with two lines of input. Each run's output goes to out/.
const RUNNERS: &str = r#"
    profile() {
        eval "exec $PIN env -u _ -u SHLVL $EMUMASSIF -q --time-unit=ms --json-out-file=json.%p $LINE" > out/$BASHPID
    }
    # The writer has ended before the profiler starts.
    run() ( exec < <(printf 'one\ntwo\n'); wait $!; profile )
    # A host that stalls the writer for 2 s makes the pause count, rightly. Such an attempt shows nothing.
    run_with_slow_input() {
        for attempt in 1 2 3 4 5; do
            (echo one; sleep 0.4; echo two) | profile & wait $!
            grep -qs 'pipe paused' json.$! json.$!-* || return
            rm -f out/$! {json,massif.out}.$!{,-*}
        done
    }"#;

/// Each round is five runs: alone, on one core, under load, with slow input, and with other files lying about.
/// Then four run at once. Set `ROUNDS` for more than one.
fn assert_one_outcome(build: &str, line: &str) {
    let scratch = Scratch::built("gate", build);
    let rounds: usize = std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let quoted_line = shlex::try_quote(line).unwrap();
    let mut outputs = Vec::new();
    for _ in 0..rounds {
        let round = scratch.shell(&format!(
            r#"LINE={quoted_line}; {RUNNERS}
            run
            (PIN="taskset -c $(awk '/Cpus_allowed_list/ {{ print $2 + 0 }}' /proc/self/status)"; run)
            while :; do :; done & run; kill $!
            run_with_slow_input
            touch massif.out.1; run; rm massif.out.1
            for copy in 1 2 3 4; do run & done; wait"#
        ));
        assert_eq!(round.profiles.len(), RUNS_IN_A_ROUND, "{round:?}");
        outputs.extend(round.profiles);
    }
    let distinct = BTreeSet::from_iter(&outputs);
    assert!(distinct.len() == 1 && !outputs[0].is_empty(), "{distinct:?}");

    // Children have files of their own, which must agree child by child.
    let kinds = scratch.prepare("md5sum massif.out.* json.* | sed -E 's/[.][0-9]+//' | sort | uniq -c");
    assert!(kinds.lines().count() >= 2, "{kinds}");
    for kind in kinds.lines() {
        assert_eq!(number_after(kind, "") as usize, RUNS_IN_A_ROUND * rounds, "{kinds}");
    }
    scratch.prepare("grep -q '\"reproducible\":true' json.*");
}

#[test]
fn racing_threads() {
    assert_one_outcome("gcc -g -w racing.c -o guest", "--seed=0 ./guest");
}

#[test]
fn rust_hash_maps_and_channels() {
    assert_one_outcome("rustc -O channels.rs -o guest", "./guest");
}

#[test]
fn python() {
    assert_one_outcome(
        "",
        &format!(
            "{PINNED} python3 -c 'import os, sys, time; print(set(sys.stdin), os.urandom(4), time.time(), os.listdir())'"
        ),
    );
}

#[test]
fn python_with_no_option() {
    assert_one_outcome(
        "",
        "python3 -c 'import os, random, sys; print(set(sys.stdin), random.random(), os.listdir())'",
    );
}

#[test]
fn go() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/linux/goroutines.go");
    assert_one_outcome(
        &format!("GOCACHE=$PWD/cache go build -o guest '{source}'"),
        "--pages-as-heap=resident ./guest",
    );
}

#[test]
fn a_bash_pipeline() {
    assert_one_outcome(
        "",
        &format!("{PINNED} --trace-children=yes bash -c 'cat - app.c | shuf | head -4; echo $RANDOM $$'"),
    );
}

#[test]
fn hermetic_runs_agree_between_checkouts_users_and_streams() {
    let scratch = Scratch::built(
        "gate",
        &format!(
            "gcc -g -w surroundings.c -o guest; cp '{}' emumassif
            for top in a a-much-longer-path/to; do mkdir -p $top/checkout $top/tools; touch $top/beside; cp guest $top/tools; done
            chmod -R a+rwX .",
            EMUMASSIF
        ),
    );
    let as_another_user = if scratch.prepare("id -u") == "0\n" {
        "setpriv --reuid=4321 --regid=4321 --clear-groups"
    } else {
        ""
    };
    if as_another_user.is_empty() {
        eprintln!("skipped the run as another user, which needs root");
    }
    let many_variables: String = (0..50).map(|number| format!("VARIABLE_{number}=value ")).collect();
    let outcome = |(top, line): (&str, String)| {
        let profile = format!(
            "{} --hermetic --env=KEPT=1 --massif-out-file=$PWD/m --json-out-file=$PWD/j",
            scratch.path("emumassif").display()
        );
        let line = line.replace("RUN", &format!("{profile} $(realpath ../tools/guest) $PWD/input"));
        scratch.shell(&format!("cd {top}/checkout; ({line}) >&2; cat report m j; rm report m j")).stdout
    };
    let outcomes = [
        ("a", "RUN > file".to_owned()),
        (
            "a-much-longer-path/to",
            format!("umask 077; ulimit -n 99; {many_variables} TZ=Asia/Tokyo RUN 7< /dev/null | cat"),
        ),
        ("a", format!("{as_another_user} RUN")),
        ("a", "script -qec \"RUN\" /dev/null".to_owned()),
    ]
    .map(outcome);
    for other in &outcomes[1..] {
        assert_same_lines(&outcomes[0], other, "");
    }
    for text in [
        "/hermetic/cwd/input\n",
        "KEPT=1\n",
        "/hermetic/cwd /hermetic-program/here/guest /hermetic/beside\n",
        "user hermetic 22",
        "desc: --hermetic\n",
        "\"finished\":true",
    ] {
        assert!(outcomes[0].contains(text), "{text} is not in {}", outcomes[0]);
    }
}

#[test]
fn a_seed_changes_the_interleaving_repeatably() {
    let scratch = Scratch::built("gate", "gcc -g -w racing.c -o guest");
    let [first, again, other] = [1, 1, 2].map(|seed| scratch.emumassif(&format!("--seed={seed} ./guest")));
    assert_eq!((&first.stdout, first.profile()), (&again.stdout, again.profile()));
    assert_ne!(first.stdout, other.stdout);
}

#[test]
fn the_cpu_count_and_the_clock_can_be_chosen() {
    let scratch = Scratch::with("gate");
    let counts = "sh -c 'nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo'";
    assert_eq!(scratch.emumassif(&format!("--cpus=64 {counts}")).stdout, "64\n64\n64\n");

    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let run = scratch.emumassif("--clock=host sh -c 'sleep 1; date +%s'");
    let after = now();
    let shown: u64 = run.stdout.trim().parse().unwrap();
    assert!((before + 1..=after + 1).contains(&shown), "{run:?}");
    assert!(after > before, "the sleep took no real time");
    run.assert_said("not reproducible: it ran on the host's clock");
}

#[test]
fn a_collision_of_temporary_names_marks_the_run() {
    let scratch = Scratch::with("gate");
    let first = scratch.emumassif("--seed=0 mktemp -p .");
    let second = scratch.emumassif("--seed=0 mktemp -p .");
    assert!(!first.stderr.contains("not reproducible") && first.stdout != second.stdout);
    second.assert_said("not reproducible: a name that it wanted");
}
