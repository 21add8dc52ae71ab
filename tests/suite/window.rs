//! The window: no guest address reaches the profiler's own memory, and who has it changes no byte of a profile.

use crate::harness::{MEMORY_PATHS, Scratch, assert_same_lines, number_after};

#[test]
fn wild_loads_stores_and_jumps_fault_even_where_the_profiler_has_memory() {
    let scratch = Scratch::built("cpu", "gcc -O1 -w wild.c -o guest; mkfifo maps");
    let expected = "one bit: 0 wrong\nrandom: 0 wrong\nedges: 0 wrong\n\
                    the host's mappings: 0 wrong\nfixed pages there: 0 wrong\n";
    assert_eq!(scratch.shell("cat /proc/$$/maps /proc/self/maps | ./guest /dev/stdin").stdout, expected);
    for path in MEMORY_PATHS {
        // The guest has started by the time that it opens the pipe.
        let run = scratch.shell(&format!(
            "EMUMASSIF_MEMORY_PATH={path} $EMUMASSIF -q --massif-out-file=out/m ./guest maps &
             {{ cat /proc/$!/maps | tee seen; }} > maps; wait $!"
        ));
        assert_eq!((run.status, &*run.stdout), (0, expected), "{path}: {}", run.stderr);
        let seen = std::fs::read_to_string(scratch.path("seen")).unwrap();
        assert!(seen.contains("emumassif") && seen.contains("[stack]"), "{seen}");
    }
}

#[test]
fn handing_the_window_on_changes_no_profile() {
    let scratch = Scratch::with("cpu");
    let job = "sh -c 'seq 60000 | sort -r | gzip | bzip2 | cksum; sqlite3 :memory: \"select 1\"'";
    for options in ["", "--stacks=yes", "--pages-as-heap=resident", "--retainers=yes --whole-tree=yes"] {
        let line = format!("--hermetic --trace-children=yes {options} {job}");
        let forced = scratch.emumassif_by_both_paths(&line);
        let earned = scratch.emumassif(&line);
        assert!(forced.stdout.ends_with("\n1\n") && !forced.profiles.is_empty(), "{}", forced.stderr);
        assert_same_lines(&forced.profiles.concat(), &earned.profiles.concat(), options);
    }
}

#[test]
fn the_window_keeps_no_memory_that_the_guest_has_left() {
    /// Freed pages are kept for reuse, up to a limit.
    const SPARE_KIB: u64 = 40 << 10;
    let scratch = Scratch::built("cpu", "gcc -O1 -w moving.c -o guest");
    for job in 0..4 {
        let native = scratch.native(&format!("./guest {job}")).stdout;
        let [window, tlb] = MEMORY_PATHS.map(|path| {
            let run = scratch.shell(&format!(
                "EMUMASSIF_MEMORY_PATH={path} /usr/bin/time -f 'peak %M' $EMUMASSIF -q --massif-out-file=out/m ./guest {job}"
            ));
            assert_eq!(run.stdout, native, "{}", run.stderr);
            number_after(&run.stderr, "peak ")
        });
        assert!(window < tlb + SPARE_KIB, "job {job}: {window} KiB, and {tlb} KiB with no window");
    }
}
