//! The end of a run is as safe as its middle: during the last scan, and while outputs are written.

use std::fs;

use crate::harness::{Background, REPORT, Scratch};

/// Starts a run whose scan would take hours, and returns once that has begun.
fn start_long_scan(scratch: &Scratch) -> Background<'_> {
    let mut run = scratch.start_emumassif("--retainers=yes --json-out-file=json --vgdb-prefix=pipe ./guest");
    assert_eq!(run.next_line(), "ending\n");
    run.wait_until("it saved the profile", |_| scratch.path("json").exists());
    run
}

fn with_long_scan() -> Scratch {
    Scratch::built("defaults", "gcc -O1 -g long_scan.c -o guest")
}

#[test]
fn a_kill_during_the_last_scan_leaves_the_profile() {
    let scratch = with_long_scan();
    let scanning = start_long_scan(&scratch);
    scanning.signal("KILL");
    assert!(scanning.finish().profile().contains("main (long_scan.c:12)"));
    scratch.prepare("jq -e '.finished == false and .peak.bytes > 32000000' json");
}

#[test]
fn a_signal_ends_the_last_scan_and_keeps_the_profile() {
    let scratch = with_long_scan();
    for (name, number) in [("TERM", libc::SIGTERM), ("INT", libc::SIGINT)] {
        let _ = fs::remove_file(scratch.path("json"));
        let scanning = start_long_scan(&scratch);
        scanning.signal(name);
        let run = scanning.finish();
        assert_eq!((run.status, run.profiles.len()), (-number, 1), "{}", run.stderr);
        run.assert_said("a signal has interrupted the scan");
        scratch.prepare("jq -e '.finished and .leaks == null and .retainers == null' json");
    }
}

#[test]
fn a_snapshot_that_comes_during_the_last_scan_hears_that_the_run_has_ended() {
    let scratch = with_long_scan();
    let mut scanning = start_long_scan(&scratch);
    let client = scratch.start(&format!("exec {REPORT} snapshot --vgdb-prefix=pipe -o late.json"));
    scanning.wait_until("the client waited for it", |_| client.is_asleep());
    scanning.signal("TERM");
    let refused = client.finish();
    assert!(refused.status == 2 && refused.stderr.contains("ended"), "{refused:?}");
}

#[test]
fn an_absurd_block_takes_no_time_to_scan() {
    let scratch = Scratch::built("defaults", "gcc -g absurd_block.c -o guest");
    for option in ["--leak-check=full", "--retainers=yes", "--explain-resident=yes"] {
        let run = scratch.emumassif(&format!("{option} ./guest"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        run.assert_said("Peak heap: 70,368,744,177,764 B");
    }
}

#[test]
fn a_signal_ends_the_wait_for_an_outputs_reader() {
    let scratch = Scratch::built("defaults", "mkfifo unread");
    for option in ["--massif-out-file", "--json-out-file"] {
        for (name, number) in [("TERM", libc::SIGTERM), ("INT", libc::SIGINT)] {
            let mut waiting = scratch.start_emumassif(&format!("{option}=unread echo done"));
            assert_eq!(waiting.next_line(), "done\n");
            waiting.wait_until("it waited for a reader", |run| run.is_asleep());
            waiting.signal(name);
            let run = waiting.finish();
            assert_eq!(run.status, -number, "{}", run.stderr);
            run.assert_said("cannot write unread: a signal ended the wait for its reader");
        }
    }
}

#[test]
fn a_sweeps_runs_end_with_it() {
    for signal in ["TERM", "KILL"] {
        let scratch = Scratch::built("defaults", "mkdir tmp");
        let mut sweep = scratch.start(
            "TMPDIR=$PWD/tmp exec $EMUMASSIF --seeds=1-4 --jobs=2 --hermetic --massif-out-file=/dev/null \
             sh -c 'echo >> started; while :; do :; done'",
        );
        sweep.wait_until("two runs began", |_| {
            fs::read(scratch.path("started")).is_ok_and(|lines| lines.len() == 2)
        });
        let runs = scratch.prepare(&format!("cat /proc/{}/task/*/children", sweep.pid()));
        assert_eq!(runs.split_whitespace().count(), 2);
        sweep.signal(signal);
        // An orphan is a zombie until init has reaped it.
        scratch.prepare(&format!(
            "for run in {runs}; do while grep -qs '^State:.[RSD]' /proc/$run/status; do sleep 0.01; done; done"
        ));
        sweep.finish();
        if signal == "TERM" {
            assert_eq!(scratch.prepare("ls -A tmp"), "");
        }
    }
}

#[test]
fn a_log_on_a_full_disk_goes_to_standard_error() {
    let scratch = Scratch::with("defaults");
    for options in ["--log-file=/dev/full", "--log-fd=3", "--log-file=/dev/full --seeds=1-2"] {
        let run = scratch.emumassif(&format!("{options} true 3> /dev/full"));
        assert_eq!((run.status, run.profiles.len()), (125, 1), "{}", run.stderr);
        run.assert_said("cannot write the log: No space left on device");
        run.assert_said("Command: true");
    }
}
