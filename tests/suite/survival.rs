//! Nothing that a guest does, and no file, crashes the profiler or reaches past its walls.

use crate::harness::{MEMORY_PATHS, REPORT, Scratch, number_after};

#[test]
fn a_program_that_wrecks_itself_ends_cleanly() {
    let scratch = Scratch::built("survival", "gcc -g -w accidents.c -o guest");
    for (accident, least_peak) in [("recursion", 2000), ("stack", 1100), ("overflow", 6000)] {
        let run = scratch.emumassif(&format!("./guest {accident}"));
        assert_eq!(run.status, -11, "{}", run.stderr);
        run.assert_said("default action of signal 11");
        assert!(number_after(&run.stderr, "Peak heap:") >= least_peak, "{}", run.stderr);
        let printed =
            scratch.shell(&format!("$EMUMASSIF --massif-out-file=m ./guest {accident}; ms_print m"));
        assert_eq!(printed.status, 0, "{}", printed.stderr);
    }
}

#[test]
fn a_fork_bomb_meets_the_limit_on_tasks() {
    let scratch = Scratch::built("survival", "gcc -g -w accidents.c -o guest");
    let run =
        scratch.shell("ulimit -v 12000000; exec $EMUMASSIF -q --massif-out-file=/dev/null ./guest forks");
    run.assert_said("fork: Resource temporarily unavailable");
    assert_eq!(run.status, -9);
}

#[test]
fn wild_syscalls_get_errors() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/wild-syscalls");
    for path in MEMORY_PATHS {
        let run = Scratch::with("survival")
            .shell(&format!("EMUMASSIF_MEMORY_PATH={path} {script} $EMUMASSIF 1 150"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        assert!(number_after(&run.stdout, "Of 150 seeds,") > 30, "{}", run.stdout);
    }
}

#[test]
fn wild_instructions_run_or_fault() {
    let run = Scratch::built("survival", "gcc -w wild_code.c -o guest").emumassif("-q ./guest 1 50000");
    assert_eq!(run.status, 0, "{:?}", run.stderr.lines().last());
    assert!(number_after(&run.stdout, "") > 10_000, "{}", run.stdout);
}

#[test]
fn the_guest_cannot_reach_our_descriptors_or_host_processes() {
    let scratch = Scratch::built("survival", "gcc -g -w intruder.c -o guest");
    let run = scratch.shell(
        "for fd in $(ls /proc/$$/fd); do [ $fd -le 2 ] || eval \"exec $fd>&-\"; done
         sleep infinity >&- 2>&- & bystander=$!
         ln -s /dev/stdout link
         (exec $EMUMASSIF --log-file=log --massif-out-file=link ./guest $BASHPID $bystander) > both
         echo $?; kill $bystander && wait $bystander; echo $?
         head -1 both; grep -c ^cmd: both; grep -c 'Peak heap' log; cat decoy log | grep -c 'rubbish\\|snapshot='",
    );
    assert_eq!(run.stdout, "0\n143\n. .. 0 1 2 3 reached 0\n1\n1\n0\n", "{}", run.stderr);
}

#[test]
fn files_past_a_limit_are_refused_quickly_under_a_memory_cap() {
    let scratch = Scratch::built(
        "survival",
        r"truncate -s 5G huge; truncate -s 3G large
          printf 'desc: x\ncmd: x\ntime_unit: i\nsnapshot=0\ntime=0\nmem_heap_B=1\nmem_heap_extra_B=0\nmem_stacks_B=0\nheap_tree=peak\n' > deep
          yes 'n1: 1 0x1: f (f.c:1)' | head -100000 >> deep",
    );
    for (file, message) in [
        ("huge", "larger than 4 GiB"),
        ("large", "does not fit in memory"),
        ("deep", "at most 10,000 levels deep"),
    ] {
        let run = scratch.shell(&format!("ulimit -v 200000; exec {REPORT} print {file}"));
        assert_eq!(run.status, 2);
        run.assert_said(message);
    }
}

#[test]
fn too_many_mappings_are_refused_under_a_memory_cap() {
    let scratch = Scratch::built(
        "survival",
        "echo '#include <sys/mman.h>
               #include <stdio.h>
               int main() { long n = 0; while (mmap(0, 1, n % 2, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) n++;
                            printf(\"%ld %m\", n >> 10); }' | gcc -xc - -o guest",
    );
    let run = scratch.shell("ulimit -v 1000000; exec $EMUMASSIF -q --massif-out-file=/dev/null ./guest");
    assert_eq!(run.behaviour(), (0, "1023 Cannot allocate memory"), "{}", run.stderr);
}
