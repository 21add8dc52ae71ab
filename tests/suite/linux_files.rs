//! Files, pipes and terminals against real Linux.

use crate::harness::{Run, Scratch, check_linux_guest};

const MARK: &str = "not reproducible";

#[track_caller]
fn assert_unmarked(run: &Run) {
    assert!(run.stderr.contains("Peak") && !run.stderr.contains(MARK), "{}", run.stderr);
}

/// Also checks that the guest's use of its own files does not count as the outside.
#[track_caller]
fn check_unmarked_guest(name: &str) {
    let scratch = Scratch::linux_guest(name);
    scratch.assert_like_linux("./guest");
    assert_unmarked(&scratch.emumassif("./guest"));
}

#[test]
fn owners_get_sigio() {
    check_unmarked_guest("sigio");
}

#[test]
fn input_from_outside_sends_sigio_and_marks_the_run() {
    let scratch = Scratch::linux_guest("async_input");
    let mut copier = scratch.start_emumassif("./guest");
    copier.next_line();
    for line in ["first", "second"] {
        copier.send(&format!("{line}\n"));
        assert_eq!(copier.next_line().trim(), line);
    }
    let run = copier.finish();
    assert_eq!(run.status, 0);
    run.assert_said("not reproducible: /dev/fd/0 sent it SIGIO");
}

#[test]
fn data_moves_between_files() {
    check_linux_guest("transfers");
}

#[test]
fn seals_holes_and_descriptors() {
    check_linux_guest("storage");
}

#[test]
fn pseudoterminals() {
    check_unmarked_guest("pty");
}

#[test]
fn inotify_reports_the_guests_own_changes() {
    check_unmarked_guest("inotify");
}

#[test]
fn inotify_reports_a_change_from_outside_and_marks_the_run() {
    let scratch = Scratch::built("linux", "gcc -w watcher.c -o guest; mkdir watched");
    let mut watcher = scratch.start_emumassif("./guest watched");
    assert_eq!(watcher.next_line().trim(), "watching");
    scratch.prepare("touch watched/news");
    assert_eq!(watcher.next_line().trim(), "created news");
    watcher.finish().assert_said("/watched/news, which it was watching");
}

#[test]
fn a_shell_controls_jobs_on_a_pseudoterminal() {
    let scratch = Scratch::with("linux");
    let run = scratch.assert_native_behaviour("/usr/bin/python3 -I -S job_control.py");
    run.assert_no_warning();
    run.assert_self_contained();
}

#[test]
fn splice_and_tee_take_from_an_inherited_pipe() {
    let scratch = Scratch::built("linux", "gcc -w tee.c -o guest; seq 50000 > input");
    let run = scratch
        .shell("cat input | $EMUMASSIF --massif-out-file=out/m ./guest copy | cmp - input && cmp copy input");
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    assert_unmarked(&run);
}

#[test]
fn a_closed_standard_stream_stays_closed() {
    let scratch = Scratch::with("linux");
    for closed in ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"] {
        let line =
            format!("sh -c 'for n in 0 1 2; do test -e /proc/self/fd/$n; echo $? >&3; done' 3>&1 {closed}");
        let native = scratch.native(&line);
        assert!(native.stdout.contains('1'));
        assert_eq!(scratch.emumassif(&line).behaviour(), native.behaviour());
    }
}

#[test]
fn cp_and_tar_keep_a_file_sparse() {
    let scratch =
        Scratch::built("linux", "truncate -s 20M sparse; echo middle >> sparse; truncate -s 40M sparse");
    let run = scratch.assert_native_behaviour(
        "sh -ec 'rm -f copy; cp sparse copy; tar -cSf archive copy; rm copy; tar -xf archive; du -k copy; wc -c archive'",
    );
    run.assert_no_warning();
    assert_eq!(scratch.prepare("cmp sparse copy; du -k copy"), "4\tcopy\n");
}

#[test]
fn fallocate_of_more_than_the_disk_has_takes_nothing() {
    let scratch = Scratch::with("linux");
    let size = scratch.prepare("df -B1 --output=size . | tail -1");
    let run = scratch.emumassif(&format!("fallocate -l {} huge", size.trim()));
    run.assert_said("No space left on device");
    assert_eq!(scratch.prepare("stat -c '%s %b' huge"), "0 0\n");
}

#[test]
fn only_a_name_that_may_be_another_runs_marks_the_run() {
    let scratch = Scratch::built("linux", "mkdir old; touch old.lock");
    let run =
        scratch.emumassif("sh -c 'mkdir -m 700 old new; set -C; dd conv=excl of=old.lock; mkdir -m 700 new'");
    assert_eq!(run.stderr.matches("File exists").count(), 3, "{}", run.stderr);
    assert_unmarked(&run);

    // The shell waits while the name is taken.
    let mut run =
        scratch.start_emumassif("sh -c 'echo ready; until test -e go; do sleep 1; done; mkdir -m 700 go'");
    run.next_line();
    scratch.prepare("mkdir go");
    run.finish().assert_said(&format!("was already taken: {}", scratch.path("go").display()));
}

#[test]
fn a_warning_names_the_command_or_flag() {
    let run = Scratch::linux_guest("lacking").emumassif("./guest");
    for name in [
        "F_SETLEASE",
        "FS_IOC_GETFLAGS",
        "TIOCSTI",
        "_IOR('z', 7, 4 bytes)",
        "FALLOC_FL_COLLAPSE_RANGE",
        "RWF_ATOMIC",
    ] {
        run.assert_said(&format!("{name} is not supported"));
    }
}

#[test]
fn inotify_has_linuxs_default_limit_on_instances() {
    let count = "$count++ while syscall(253) >= 0; print $count, q( ), $! + 0";
    assert_eq!(Scratch::with("linux").emumassif(&format!("perl -e '{count}'")).stdout, "128 24");
}
