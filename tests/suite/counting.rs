//! Instruction counts against Valgrind's Lackey.

use crate::harness::{MEMORY_PATHS, Scratch, number_after};

/// `uncounted` is the number of instructions that fault, which Lackey counts though they never complete.
fn assert_count_equals_lackeys(define: &str, uncounted: u64) {
    let scratch = Scratch::built("cpu", &format!("gcc -nostdlib -static -Wl,-N {define} counted.S -o guest"));
    let lackey =
        scratch.native("valgrind --tool=lackey --smc-check=all --px-default=allregs-at-each-insn ./guest");
    let status = scratch.native("./guest").status;
    for path in MEMORY_PATHS {
        for options in ["1", "2", "7", "1000", "100000", "7 --stacks=yes", "100000 --stacks=yes"] {
            let run = scratch.emumassif_by(path, &format!("-v --time-slice={options} ./guest"));
            assert_eq!(run.status, status);
            assert_eq!(
                number_after(&run.stderr, "Instructions:") + uncounted,
                number_after(&lackey.stderr, "guest instrs:"),
                "{path}, slice {options}"
            );
        }
    }
}

#[test]
fn ordinary_code() {
    assert_count_equals_lackeys("", 0);
}

#[test]
fn self_modifying_code() {
    assert_count_equals_lackeys("-DSELF_MODIFYING", 0);
}

#[test]
fn faults_in_the_middle_of_a_block() {
    assert_count_equals_lackeys("-DFAULTING", 20);
}

#[test]
fn instructions_that_we_interpret() {
    assert_count_equals_lackeys("-DINTERPRETED", 0);
    assert_count_equals_lackeys("-DINTERPRETED -DFAULTING", 20);
}

#[test]
fn the_slice_length_changes_no_profile() {
    let scratch = Scratch::built("massif", "gcc -g -w churn.c -o guest");
    assert_eq!(
        scratch.emumassif("--time-slice=3 ./guest 3000").profile(),
        scratch.emumassif("./guest 3000").profile()
    );
}
