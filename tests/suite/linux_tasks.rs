//! Processes and signals against real Linux.

use std::fs;
use std::path::Path;

use crate::harness::{Background, PINNED, Scratch, check_linux_guest};

#[test]
fn pidfds_and_the_flags_of_clone() {
    check_linux_guest("pidfds");
}

#[test]
fn usage_priorities_and_limits() {
    check_linux_guest("usage");
}

#[test]
fn capabilities_and_changes_of_user() {
    Scratch::linux_guest("credentials").assert_native_behaviour("./guest");
}

#[test]
fn the_limit_on_locked_memory_is_input_unless_the_run_is_hermetic() {
    let scratch = Scratch::with("linux");
    let seen = |options: &str| {
        let profiler = format!("$EMUMASSIF --massif-out-file=out/%p {options}");
        scratch.shell(&format!("ulimit -l 12; {profiler} sh -c 'ulimit -l'")).stdout
    };
    assert_eq!(seen(""), "12\n");
    assert_eq!(seen("--hermetic"), "8192\n");
}

#[test]
fn a_warning_names_the_option_or_flag() {
    let calls = [
        ("syscall 157, 26, 2", "prctl PR_SET_TSC is"),
        ("syscall 202, 0, 11", "futex FUTEX_WAIT_REQUEUE_PI is"),
        ("syscall 56, 0x20000011, 0", "clone with CLONE_NEWPID is"),
        ("syscall 56, 0x411, 0", "clone with CLONE_FILES but not CLONE_THREAD is"),
        ("syscall 135, 0x400000", "the personality flag READ_IMPLIES_EXEC is"),
    ];
    let script = calls.map(|(call, _)| call).join("; ");
    let run = Scratch::with("linux").emumassif(&format!("perl -e '{script}'"));
    for (_, warning) in calls {
        run.assert_said(warning);
    }
}

#[test]
fn a_signal_that_ends_the_first_process_ends_its_group() {
    let scratch = Scratch::with("linux");
    let child = r#"sh -c "echo ready; while :; do :; done""#;
    for (wrapper, status) in
        [(format!("{child}; :"), -15), (format!(r#"trap "exit 3" TERM; {child} & wait"#), 3)]
    {
        let mut background = scratch.start_emumassif(&format!("--trace-children=yes sh -c '{wrapper}'"));
        assert_eq!(background.next_line(), "ready\n");
        background.signal("TERM");
        let run = background.finish();
        assert_eq!((run.status, run.profiles.len()), (status, 2), "{}", run.stderr);
        run.assert_said("not reproducible: SIGTERM arrived from outside");
    }
}

#[test]
fn a_process_in_another_group_outlives_a_signal_to_the_first() {
    let scratch = Scratch::with("linux");
    let script = "$| = 1; $first = $$; if (fork) { sleep } \
                  setpgrp; print qq(ready\\n); 1 while getppid == $first; print qq(alive\\n)";
    let mut background = scratch.start_emumassif(&format!("perl -e '{script}'"));
    assert_eq!(background.next_line(), "ready\n");
    background.signal("TERM");
    assert_eq!(background.finish().behaviour(), (-15, "alive\n"));
}

/// Waits until a guest that writes without end has filled its pipe, and its profile has been saved.
fn wait_for_save_while_blocked(scratch: &Scratch, background: &mut Background) {
    background.wait_until("it blocked", |background| background.is_asleep());
    background.wait_until("it saved", |_| {
        let mut files = fs::read_dir(scratch.path("out")).unwrap();
        files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with("massif"))
    });
}

/// `finish` reads the output, which would unblock the guest whether or not a signal could.
fn wait_for_end_without_reading(background: &mut Background) {
    let in_proc = format!("/proc/{}", background.pid());
    background.wait_until("it ended", |_| !Path::new(&in_proc).exists());
}

#[test]
fn a_full_pipe_stops_neither_saves_nor_signals() {
    let scratch = Scratch::with("linux");
    // In the second command the signal is for another process than the one that is blocked. In the
    // third, the profiler's own messages have no room either.
    for command in ["yes", "sh -c 'yes; :'", "yes 2>&1"] {
        let mut background = scratch.start_emumassif(command);
        wait_for_save_while_blocked(&scratch, &mut background);
        background.signal("TERM");
        wait_for_end_without_reading(&mut background);
        let run = background.finish();
        assert_eq!((run.status, run.profiles.len()), (-15, 1), "{}", run.stderr);
    }
}

#[test]
fn a_stuck_reader_changes_neither_the_output_nor_the_profile() {
    let scratch = Scratch::with("linux");
    let line = r#"perl -e 'print STDERR syswrite STDOUT, join "\n", 1..50000; $kept = "x" x 1e6'"#;
    let pinned = format!("{PINNED} {line}");
    let mut background = scratch.start_emumassif(&pinned);
    wait_for_save_while_blocked(&scratch, &mut background);
    let stuck = background.finish();
    let prompt = scratch.start_emumassif(&pinned).finish();
    assert!(stuck.stdout == scratch.native(line).stdout);
    assert_eq!(stuck.profile(), prompt.profile());
    stuck.assert_said(&stuck.stdout.len().to_string());
    assert!(!stuck.stderr.contains("not reproducible"), "{}", stuck.stderr);
}

#[test]
fn a_handler_cuts_a_blocked_write_short() {
    let scratch = Scratch::with("linux");
    let script = r#"$SIG{USR1} = sub {}; $count = syswrite STDOUT, "x" x 1e6; print STDERR "wrote $count.""#;
    let mut background = scratch.start_emumassif(&format!("-q perl -e '{script}'"));
    wait_for_save_while_blocked(&scratch, &mut background);
    background.signal("USR1");
    wait_for_end_without_reading(&mut background);
    let run = background.finish();
    assert!((1..1_000_000).contains(&run.stdout.len()), "{}", run.stderr);
    run.assert_said(&format!("wrote {}.", run.stdout.len()));
}
