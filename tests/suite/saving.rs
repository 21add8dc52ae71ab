//! No profile is lost: saves during the run, kinds of output, and failures of the host or of our own.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Scratch, number_after, peak_snapshot};

fn scratch() -> Scratch {
    Scratch::built("survival", "gcc -g growing.c -o guest")
}

/// Starts the guest, waits for its first save, and then runs a shell command with `$pid` the profiler's.
fn after_a_save(scratch: &Scratch, arguments: &str, then: &str) -> i32 {
    let line = format!("exec $EMUMASSIF -q --massif-out-file=m --json-out-file=j ./guest {arguments}");
    let mut child = scratch.command(&line).stderr(Stdio::null()).spawn().unwrap();
    let is_saved = (0..1200).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        scratch.path("j").exists()
    });
    scratch.prepare(&format!("pid={}; {}", child.id(), if is_saved { then } else { "kill -9 $pid; false" }));
    child.wait().unwrap().code().unwrap_or(-1)
}

#[test]
fn a_killed_run_leaves_an_unfinished_profile_even_if_it_was_idle() {
    std::thread::scope(|scope| {
        for arguments in ["compute", "wait"] {
            scope.spawn(move || {
                let scratch = scratch();
                assert_eq!(after_a_save(&scratch, arguments, "kill -9 $pid"), -1);
                scratch
                    .prepare("jq -e '.finished == false and .peak.bytes == 1000 and .exit.status == null' j");
                assert!(peak_snapshot(&scratch.prepare("ms_print m >&2; cat m")).contains("n0: 1000 0x"));
                scratch.report("summary j").assert_said("j was saved before its program ended");
                assert_eq!(scratch.report("check j --max-peak=1G").status, 2);
            });
        }
    });
}

#[test]
fn exec_undoes_a_save() {
    let scratch = scratch();
    scratch.prepare("echo earlier > m");
    assert_eq!(after_a_save(&scratch, "exec", "grep -q snapshot m || kill -9 $pid; touch go"), 0);
    assert!(!scratch.path("j").exists());
    assert_eq!(scratch.prepare("cat m"), "earlier\n");
}

#[test]
fn a_child_does_not_save_over_its_parent() {
    let scratch = scratch();
    assert_eq!(
        after_a_save(&scratch, "fork", "sleep 0.5; jq -e '.peak.bytes == 1000' j || kill -9 $pid; touch go"),
        0
    );
    scratch.prepare("jq -e '.finished' j");
}

#[test]
fn saving_does_not_change_the_final_bytes() {
    let scratch = scratch();
    // Stopped for longer than the interval, it saves as soon as it goes on.
    let line = "$EMUMASSIF -q --massif-out-file=m --json-out-file=j ./guest count 300000000";
    let run = scratch.shell(&format!(
        "{line} & until [ -e started ]; do :; done; kill -STOP $!; sleep 4.1; kill -CONT $!
         until [ -e j ]; do sleep 0.01; done; jq .finished j; wait
         mv m first.m; mv j first.j; rm started; {line}; cmp m first.m && cmp j first.j; ls -A | grep -c emumassif"
    ));
    assert_eq!(run.stdout, "false\n0\n", "{}", run.stderr);
}

#[test]
fn links_pipes_and_devices_work_as_outputs() {
    let scratch = scratch();
    let run = scratch.shell(
        "profile() { $EMUMASSIF -q --massif-out-file=$1 ./guest nothing; }
         profile plain; profile /dev/null; test -c /dev/null
         mkdir real; echo old > real/file; chmod 600 real/file; ln -s real/file link; ln -s real/new dangling
         profile link; profile dangling; mkfifo fifo; cat fifo > from-fifo & profile fifo; wait
         profile /dev/stdout | cat > from-pipe
         for file in real/file real/new from-fifo from-pipe; do diff <(tail -n +2 plain) <(tail -n +2 $file); done
         stat -c '%A' link dangling fifo real/file",
    );
    assert_eq!(
        (run.behaviour(), &*run.stderr),
        ((0, "lrwxrwxrwx\nlrwxrwxrwx\nprw-r--r--\n-rw-------\n"), "")
    );
}

#[test]
fn a_failed_write_keeps_the_last_good_file() {
    let scratch = scratch();
    let run = scratch.shell(
        "echo good > m; (ulimit -f 1; exec $EMUMASSIF -q --massif-out-file=m ./guest count 5000000)
         echo $?; cat m; ls -A | grep -c emumassif",
    );
    assert_eq!(run.stdout, "125\ngood\n0\n");
    run.assert_said("Error: cannot write m: File too large");
}

#[test]
fn running_out_of_memory_leaves_a_message_and_the_profile() {
    let scratch = scratch();
    // First the guest's pages run out, and then our own records.
    for (arguments, status, message) in
        [("touch", -9, "Out of memory"), ("blocks", 125, "the profiler has run out of memory")]
    {
        let run = scratch.shell(&format!(
            "ulimit -v 300000; exec $EMUMASSIF -q --massif-out-file=out/m ./guest {arguments}"
        ));
        run.assert_said(message);
        run.assert_said("ulimit -v");
        assert_eq!(run.status, status);
        assert!(number_after(peak_snapshot(run.profile()), "mem_heap_B=") > 500_000);
        assert!(peak_snapshot(run.profile()).contains("main (growing.c:"));
    }
    for kibibytes in (20_000..130_000).step_by(10_000) {
        let run = scratch.shell(&format!(
            "ulimit -v {kibibytes}; exec $EMUMASSIF -q --massif-out-file=out/m ./guest nothing"
        ));
        let is_explained = matches!(run.status, 1 | 125) && run.stderr.contains("ulimit -v");
        assert!(run.status == 0 && run.profiles.len() == 1 || is_explained, "{kibibytes}: {run:?}");
    }
}

#[test]
fn a_panic_leaves_a_message_and_the_profile() {
    let scratch = scratch();
    let run = scratch.shell(
        "EMUMASSIF_PANIC_AFTER=5000000 $EMUMASSIF --massif-out-file=out/m --json-out-file=j ./guest compute",
    );
    assert_eq!(run.status, 125);
    run.assert_said("emumassif has a bug");
    run.assert_said("The profile so far: out/m");
    assert!(peak_snapshot(run.profile()).contains("mem_heap_B=1000\n"));
    assert!(fs::read_to_string(scratch.path("j")).unwrap().contains("\"finished\":false"));
}

#[test]
fn both_formats_read_back_through_the_library() {
    let scratch = Scratch::built("massif", "gcc -g -w churn.c -o guest");
    for steps in [10, 333, 5000] {
        scratch.emumassif(&format!("--peak-inaccuracy=0 --heap-admin=0 --threshold=0 --massif-out-file=m --json-out-file=j ./guest {steps}"));
        let [massif, json] = ["m", "j"].map(|name| emumassif::Profile::read(scratch.path(name)).unwrap());
        assert!(massif.snapshots().eq(json.snapshots()) && massif.snapshots().count() >= 10);
        assert_eq!((massif.command(), massif.time_unit()), (json.command(), "i"));
        for peak in [massif.peak().unwrap(), json.peak().unwrap()] {
            assert_eq!(peak.stacks.iter().map(|stack| stack.1).sum::<u64>(), peak.heap_bytes);
            assert!(peak.stacks.iter().all(|(functions, _)| functions.last().unwrap() == "main"));
        }
    }
    let error = emumassif::Profile::read(scratch.path("churn.c")).err().unwrap();
    assert!(error.to_string().contains("churn.c is damaged or is no profile: line 1"));
}
