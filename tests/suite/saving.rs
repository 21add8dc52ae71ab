//! No profile is lost: saves during the run, kinds of output, and failures of the host or of our own.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Background, Scratch, number_after, peak_snapshot};

fn scratch() -> Scratch {
    Scratch::built("survival", "gcc -g growing.c -o guest")
}

/// Starts the guest, with its massif.out in `m` and its JSON profile in `j`.
fn start<'a>(scratch: &'a Scratch, action: &str) -> Background<'a> {
    scratch.start(&format!("exec $EMUMASSIF -q --massif-out-file=m --json-out-file=j ./guest {action}"))
}

/// Whether a JSON profile has been saved with this peak. On a slow machine the first save may be too early.
fn has_peak(path: PathBuf, bytes: u64) -> bool {
    let Ok(text) = fs::read(path) else { return false };
    let profile: serde_json::Value = serde_json::from_slice(&text).unwrap();
    profile["peak"]["bytes"] == bytes
}

fn assert_a_kill_leaves_an_unfinished_profile(action: &str) {
    let scratch = scratch();
    let mut profiler = start(&scratch, action);
    profiler.wait_until("it saved", |_| has_peak(scratch.path("j"), 1000));
    profiler.signal("KILL");
    assert_eq!(profiler.finish().status, -9);
    scratch.prepare("jq -e '.finished == false and .peak.bytes == 1000 and .exit.status == null' j");
    assert!(peak_snapshot(&scratch.prepare("ms_print m >&2; cat m")).contains("n0: 1000 0x"));
    scratch.report("summary j").assert_said("j was saved before its program ended");
    assert_eq!(scratch.report("check j --max-peak=1G").status, 2);
}

#[test]
fn a_killed_run_leaves_an_unfinished_profile_even_if_it_was_idle() {
    std::thread::scope(|scope| {
        scope.spawn(|| assert_a_kill_leaves_an_unfinished_profile("compute"));
        scope.spawn(|| assert_a_kill_leaves_an_unfinished_profile("wait"));
    });
}

#[test]
fn exec_undoes_a_save() {
    let scratch = scratch();
    scratch.prepare("echo earlier > m");
    let mut profiler = scratch
        .start("exec $EMUMASSIF -q --trace-children=no --massif-out-file=m --json-out-file=j ./guest exec");
    profiler.wait_until("it saved", |_| scratch.path("j").exists());
    scratch.prepare("grep -q snapshot m; touch go");
    assert_eq!(profiler.finish().status, 0);
    assert!(!scratch.path("j").exists());
    assert_eq!(scratch.prepare("cat m"), "earlier\n");
}

#[test]
fn a_child_does_not_save_over_its_parent() {
    let scratch = scratch();
    // Both processes have the one name `m`. The child's own JSON file shows when it has been saved.
    let mut profiler =
        scratch.start("exec $EMUMASSIF -q --massif-out-file=m --json-out-file=j.%p ./guest fork");
    let parents = format!("j.{}", profiler.pid());
    let childs = format!("{parents}-1");
    profiler.wait_until("it saved the child", |_| has_peak(scratch.path(&childs), 51000));
    assert_eq!(number_after(peak_snapshot(&scratch.prepare("cat m")), "mem_heap_B="), 1000);
    scratch.prepare("touch go");
    assert_eq!(profiler.finish().status, 0);
    scratch.prepare(&format!("jq -e .finished {parents}"));
}

#[test]
fn saving_does_not_change_the_final_bytes() {
    let scratch = scratch();
    // The guest cannot end until its output is read, and at one line for each poll that outlasts many saves.
    let mut slowed = start(&scratch, "print");
    slowed.wait_until("it saved", |slowed| {
        slowed.next_line();
        scratch.path("j").exists()
    });
    assert_eq!(scratch.prepare("jq .finished j"), "false\n");
    assert_eq!(slowed.finish().status, 0);
    scratch.prepare("mv m first.m; mv j first.j");

    assert_eq!(start(&scratch, "print").finish().status, 0);
    scratch.prepare("cmp m first.m >&2; cmp j first.j >&2");
    assert!(!scratch.prepare("ls -A").contains("emumassif"), "a temporary file was left behind");
}

#[test]
fn links_pipes_and_devices_work_as_outputs() {
    let scratch = scratch();
    let run = scratch.shell(
        "umask 022; profile() { $EMUMASSIF -q --massif-out-file=$1 ./guest nothing; }
         profile plain; profile /dev/null; test -c /dev/null
         mkdir real; echo old > real/file; chmod 600 real/file; ln -s real/file link; ln -s real/new dangling
         profile link; profile dangling; mkfifo fifo; cat fifo > from-fifo & profile fifo; wait
         profile /dev/stdout | cat > from-pipe
         for file in real/file real/new from-fifo from-pipe; do diff <(tail -n +2 plain) <(tail -n +2 $file); done
         stat -c '%A' link dangling fifo real/file",
    );
    assert_eq!(run.stderr, "");
    assert_eq!(run.behaviour(), (0, "lrwxrwxrwx\nlrwxrwxrwx\nprw-r--r--\n-rw-------\n"));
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
    // With less, the dynamic linker cannot map a debug build, and none of our code runs.
    for kibibytes in (30_000..130_000).step_by(10_000) {
        let run = scratch.shell(&format!(
            "ulimit -v {kibibytes}; exec $EMUMASSIF -q --massif-out-file=out/m ./guest nothing"
        ));
        let is_explained = matches!(run.status, 1 | 125) && run.stderr.contains("ulimit -v");
        let has_worked = run.status == 0 && run.profiles.len() == 1;
        assert!(has_worked || is_explained, "{kibibytes}: {run:?}");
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
            assert_eq!(peak.stacks.iter().map(|(_, bytes)| bytes).sum::<u64>(), peak.heap_bytes);
            assert!(peak.stacks.iter().all(|(functions, _)| functions.last().unwrap() == "main"));
        }
    }
    let error = emumassif::Profile::read(scratch.path("churn.c")).err().unwrap();
    assert!(error.to_string().contains("churn.c is damaged or is no profile: line 1"));
}
