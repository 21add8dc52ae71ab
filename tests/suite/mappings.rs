//! Files that a profiled process maps shared, while a native one does too.

use crate::harness::{Run, Scratch, assert_same_lines, number_after};

const NOT_REPRODUCIBLE: &str = "not reproducible";

fn built(name: &str) -> Scratch {
    Scratch::built("mappings", &format!("gcc -g -O1 -w -mcx16 -mno-red-zone {name}.c -o guest"))
}

/// Checks that a pair of processes, as in pair.h, prints the same whether or not the inside one is profiled.
#[track_caller]
fn check_pair(scratch: &Scratch, options: &str) -> Run {
    let native = scratch.native("./guest env");
    assert!(native.status == 0 && !native.stdout.is_empty(), "{native:?}");
    let run = scratch.native(&format!("./guest $EMUMASSIF --massif-out-file=out/massif {options}"));
    assert_same_lines(&native.stdout, &run.stdout, &run.stderr);
    run.assert_no_warning();
    run
}

#[test]
fn both_sides_see_each_others_stores_and_sigkill_loses_none() {
    let run = check_pair(&built("stores"), "");
    assert!(run.stdout.contains("kept = 300\n"), "{run:?}");
}

#[test]
fn a_file_in_dev_shm_is_shared_too() {
    let scratch = built("stores");
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::symlink(directory.path().join("data"), scratch.path("data")).unwrap();
    check_pair(&scratch, "");
}

#[test]
fn locked_instructions_and_fences_hold_against_a_native_process() {
    check_pair(&built("races"), "");
}

#[test]
fn locked_instructions_in_a_shared_file_give_the_real_results() {
    built("locked").assert_like_linux("./guest");
}

#[test]
fn futexes_wake_in_both_directions() {
    check_pair(&built("futexes"), "").assert_said(NOT_REPRODUCIBLE);
}

#[test]
fn truncation_from_outside_is_a_precise_sigbus() {
    let run = check_pair(&built("truncation"), "--leak-check=yes");
    assert!(run.stdout.ends_with("status & ~0x80 = 7\n"), "{run:?}");
    run.assert_said("was cut short from outside");
    run.assert_said("definitely lost: 1,000 B in 1 block");
    assert!(run.profile().contains("mem_heap_B="));
}

#[test]
fn sharing_among_guests_is_reproducible() {
    let run = built("among_guests").assert_like_linux("./guest");
    assert!(!run.stderr.contains(NOT_REPRODUCIBLE), "{}", run.stderr);
}

#[test]
fn a_large_file_can_be_shared_under_a_limit_on_address_space() {
    let scratch = Scratch::built("mappings", "truncate -s 100G data");
    let script = "import mmap, os; file = os.open('data', os.O_RDWR); \
        mmap.mmap(file, 4096, offset=(99 << 30) + 4096).write(b'far'); print(os.pread(file, 3, (99 << 30) + 4096))";
    let run = scratch.shell(&format!(
        "ulimit -v 2000000; $EMUMASSIF --massif-out-file=out/massif /usr/bin/python3 -c \"{script}\""
    ));
    assert_eq!(run.behaviour(), (0, "b'far'\n"), "{}", run.stderr);
}

/// Runs a native and a profiled writer at once, and checks that the database has every row that either committed.
#[track_caller]
fn check_writers(scratch: &Scratch, database: &str) {
    let writer = format!("/usr/bin/python3 writer.py {database}");
    let native = scratch.start(&format!("exec {writer} native"));
    let profiled = scratch.emumassif(&format!("{writer} profiled"));
    assert_eq!(profiled.status, 0, "{}", profiled.stderr);
    profiled.assert_no_warning();
    let committed = native.finish().stdout + &profiled.stdout;
    assert_eq!(scratch.prepare(&format!("{writer} check")), committed);
    assert!(number_after(&committed, "profiled") >= 300);
}

#[test]
fn sqlite_in_wal_mode_keeps_every_row() {
    let schema = "pragma journal_mode=wal; create table rows(key text primary key, value)";
    let scratch = Scratch::built("mappings", &format!("sqlite3 rows.db '{schema}'"));
    check_writers(&scratch, "sqlite");
    assert_eq!(scratch.prepare("sqlite3 rows.db 'pragma integrity_check'"), "ok\n");
}

#[test]
fn lmdb_keeps_every_row() {
    check_writers(&Scratch::built("mappings", "/usr/bin/python3 writer.py lmdb check"), "lmdb");
}
