//! The guest's kernel against real Linux, one area at a time.

use crate::harness::{Scratch, check_linux_guest};

macro_rules! areas {
    ($($area:ident)*) => {$(
        #[test]
        fn $area() {
            check_linux_guest(stringify!($area));
        }
    )*};
}

areas!(files lookups memory threads signals processes io idle_interests sockets proc);

#[test]
fn code_written_at_run_time() {
    let scratch = Scratch::linux_guest("code");
    scratch.prepare("gcc -shared -DANSWER=1 code.c -o one.so; gcc -shared -DANSWER=2 code.c -o two.so");
    scratch.assert_like_linux("./guest");
}

#[test]
fn a_deadlock_is_reported_with_each_stack_and_a_profile() {
    let run = Scratch::built("linux", "gcc -g -fno-builtin deadlock.c -o guest").emumassif("-q ./guest");
    assert_eq!(run.status, 125);
    for text in ["Error: deadlock", "wants_the_lock (deadlock.c:5)", "main (deadlock.c:12)"] {
        run.assert_said(text);
    }
    assert!(run.profile().contains("mem_heap_B=12345"));
}

#[test]
fn an_unsupported_syscall_is_named_once() {
    let run = Scratch::with("linux").emumassif("-q perl -e 'print syscall(163, 0), $! + 0, q( ) for 1, 2'");
    assert_eq!(run.stdout, "-138 -138 ");
    assert_eq!(run.stderr.matches("the syscall acct is not supported; the program gets ENOSYS").count(), 1);
}

#[test]
fn the_clock_and_randomness_can_be_pinned() {
    let scratch = Scratch::with("linux");
    let line = "-q --clock=virtual --seed=0 sh -c 'date -u +%F; sleep 90000; date -u +%F; echo $$; od -An -N8 -tx8 /dev/urandom; date +%N'";
    let run = scratch.emumassif(line);
    assert!(run.stdout.starts_with("2036-01-01\n2036-01-02\n5000000\n"), "{run:?}");
    assert_eq!(run.stdout, scratch.emumassif(line).stdout);
}

/// `make docs` runs this with `UPDATE_DOCS` set.
#[test]
fn the_support_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/syscalls.md");
    let page = emumassif_syscalls::support_page();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `make docs`");
}
