//! What a run that is cut off leaves behind, and who clears it away.

use crate::harness::{EMUMASSIF, Scratch};

#[test]
fn a_killed_runs_hermetic_directory_goes_with_the_next_run() {
    let scratch = Scratch::built("survival", "mkdir tmp");
    let hermetic = format!("TMPDIR=$PWD/tmp exec {EMUMASSIF} -q --hermetic --massif-out-file=/dev/null");
    let mut first =
        scratch.start(&format!("{hermetic} sh -c 'mkdir -m 500 $HOME/made; echo ready; read line'"));
    assert_eq!(first.next_line().trim(), "ready");
    let count_after_a_run = || scratch.prepare(&format!("({hermetic} true); find tmp -name made | wc -l"));
    assert_eq!(count_after_a_run(), "1\n", "a run that goes on keeps its directory");
    first.signal("KILL");
    first.finish();
    assert_eq!(count_after_a_run(), "0\n");
    assert_eq!(scratch.prepare("ls -A tmp"), "");
}

#[test]
fn a_half_written_file_goes_with_the_next_run() {
    let run = Scratch::with("survival").shell(
        "touch .emumassif-Killed .emumassif-Living .emumassif-notes.txt
         flock .emumassif-Living $EMUMASSIF -q --massif-out-file=profile true; ls -d .emumassif-*",
    );
    assert_eq!(run.stdout, ".emumassif-Living\n.emumassif-notes.txt\n");
}

#[test]
fn running_out_of_memory_in_the_call_tree_leaves_a_save() {
    let scratch = Scratch::built("allocators", "gcc -g -fno-builtin sprawling.c -o guest");
    let run = scratch.shell("ulimit -v 300000; exec $EMUMASSIF -q --massif-out-file=out/profile ./guest");
    assert_eq!(run.status, 125);
    run.assert_said("the profiler has run out of memory");
    run.assert_said("out/profile");
    assert!(run.profile().contains("100000 0x"));
}
