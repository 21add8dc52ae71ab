//! Each mistake gets one clear line and a non-zero status, before the guest starts.

use crate::harness::Scratch;

#[track_caller]
fn assert_refused(scratch: &Scratch, line: &str, status: i32, message: &str) {
    let run = scratch.emumassif(line);
    assert_eq!(run.behaviour(), (status, ""), "{line}: {}", run.stderr);
    assert_eq!(run.stderr.lines().count(), 1, "{line}: {}", run.stderr);
    assert!(run.profiles.is_empty(), "{line} wrote a profile");
    run.assert_said(message);
}

#[test]
fn bad_programs() {
    let scratch = Scratch::built(
        "massif",
        r"gcc -w tree.c -o good; gcc -w tree.c -o no-linker -Wl,--dynamic-linker=/no/ld.so; gcc -w -c tree.c -o object
        head -c 5000 good > truncated; : > empty; echo 'echo hello' > text
        patched() { cp good $1; printf $3 | dd of=$1 bs=1 seek=$2 conv=notrunc status=none; }
        patched arm 18 '\xb7'; patched narrow 4 '\x01'
        printf '#!/no/shell\n' > no-shell; printf '#!/bin/sh\r\necho\r\n' > crlf; printf '\xef\xbb\xbf#!/bin/sh\n' > bom
        printf '#!./circle\n' > circle; chmod +x object truncated empty text no-shell crlf bom circle",
    );
    for (program, status, message) in [
        ("./missing", 127, "./missing does not exist"),
        ("good", 127, "command not found; for a file in this directory, write ./good"),
        ("./tree.c", 126, "chmod +x"),
        ("./out", 126, "is not an executable file"),
        ("./empty", 126, "is empty"),
        ("./text", 126, "neither an ELF program nor a #! script"),
        ("./truncated", 126, "is truncated: it has 5000 bytes"),
        ("./object", 126, "is an ELF object file"),
        ("./narrow", 126, "is a 32-bit program"),
        ("./arm", 126, "is a program for AARCH64"),
        ("./no-linker", 127, "needs the interpreter /no/ld.so, which does not exist"),
        ("./no-shell", 127, "needs the interpreter /no/shell"),
        ("./crlf", 127, "CRLF"),
        ("./bom", 126, "byte order mark"),
        ("./circle", 126, "cannot be loaded"),
    ] {
        assert_refused(&scratch, program, status, message);
    }
}

#[test]
fn bad_options() {
    let scratch = Scratch::built("massif", "ln -s no/place dangling; ln -s circle circle");
    assert_refused(&scratch, "", 1, "no program given");
    for (option, message) in [
        ("--frobnicate", "unknown option --frobnicate"),
        ("--page-as-heap=yes", "did you mean --pages-as-heap?"),
        ("--xtree-memory=yes", "did you mean --xtree-memory=full"),
        ("--pages-as-heap=yes --stacks=yes", "cannot be used together"),
        ("--memory-limit=lots", "it must be a size"),
        ("--custom-free=give:7", "from 1 to 6"),
        ("--depth=0", "from 1 to 200"),
        ("--depth", "write it as --depth=N"),
        ("--heap=maybe", "yes or no"),
        ("--time-unit=s", "i or ms or B"),
        ("--threshold=101", "from 0 to 100"),
        ("--peak-inaccuracy=-1", "bad option --peak-inaccuracy=-1"),
        ("--alignment=48", "power of two"),
        ("--tool=memcheck", "it must be massif"),
        ("--massif-out-file=%q{UNSET}", "UNSET is not set"),
        ("--massif-out-file=no/such/place", "cannot write no/such/place"),
        ("--massif-out-file=out", "cannot write out"),
        ("--massif-out-file=dangling", "cannot write dangling"),
        ("--massif-out-file=circle", "cannot write circle"),
        ("--massif-out-file=same --json-out-file=./same", "named for two outputs"),
        ("--log-file=no/such/place", "create its directory"),
    ] {
        assert_refused(&scratch, &format!("{option} echo started"), 1, message);
    }
}

#[test]
fn a_refusal_leaves_an_earlier_profile_alone() {
    let scratch = Scratch::built("massif", "echo precious > old");
    assert_refused(&scratch, "--massif-out-file=old ./missing", 127, "does not exist");
    assert_eq!(scratch.prepare("cat old"), "precious\n");
}

#[test]
fn a_profile_that_cannot_be_written_is_a_failure() {
    let run = Scratch::with("massif").emumassif("-q --massif-out-file=/dev/full true");
    assert_eq!(run.status, 125);
    run.assert_said("cannot write /dev/full: No space left");
}
