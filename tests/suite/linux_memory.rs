//! What counts as memory, and /proc, against real Linux.

use crate::harness::Scratch;

#[test]
fn more_files_can_be_mapped_than_can_be_open() {
    let scratch = Scratch::linux_guest("many_mappings");
    scratch.prepare("echo 'void *allocate_late(void) { return __builtin_malloc(123456); }' | gcc -g -shared -xc - -o late.so");
    let native = scratch.shell("ulimit -n 64; ./guest");
    assert!(native.stdout.contains("mapped = 20000"), "{native:?}");
    let run = scratch.shell("ulimit -n 64; $EMUMASSIF --massif-out-file=out/massif.%p ./guest");
    assert_eq!(run.behaviour(), native.behaviour(), "{}", run.stderr);
    run.assert_no_warning();
    assert!(run.profiles.iter().any(|profile| profile.contains(": allocate_late (")));
}
