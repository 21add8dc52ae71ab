//! Profiles and messages whose right value is known without Valgrind, or where Valgrind's is wrong.

use crate::harness::{Scratch, peak_snapshot, without_addresses};

#[test]
fn the_textbook_program_reads_right_in_ms_print() {
    let scratch = Scratch::built("massif", "gcc -g -w -fno-builtin textbook.c -o guest");
    let run = scratch.emumassif("--tool=massif --time-unit=B ./guest");
    assert!(peak_snapshot(run.profile()).contains("mem_heap_B=20000\nmem_heap_extra_B=184\n"));
    run.assert_said("Peak heap: 20,000 B in 13 blocks, plus 184 B");
    run.assert_said(" 50.0% 10,000 B  main (textbook.c:6)");
    run.assert_said("Profile of ./guest: out/massif.");
    let printed = scratch.prepare("ms_print out/*");
    assert!(
        printed.contains("Number of snapshots: 25\n Detailed snapshots: [9, 14 (peak), 24]"),
        "{printed}"
    );
}

#[test]
fn rounds_peak_exactly_and_sleep_in_virtual_time() {
    let scratch = Scratch::built("massif", "gcc -g -w -fno-builtin rounds.c -o guest");
    let run = scratch.emumassif("--time-unit=ms ./guest sleep");
    assert!(peak_snapshot(run.profile()).contains("mem_heap_B=410400000\nmem_heap_extra_B=800008\n"));
    let last_time =
        run.profile().lines().filter_map(|line| line.strip_prefix("time=")?.parse::<u64>().ok()).next_back();
    assert!((15_000..15_100).contains(&last_time.unwrap()), "{last_time:?}");
}

#[test]
fn the_summary_has_the_exact_peak_and_says_why_the_file_differs() {
    let scratch = Scratch::built("massif", "gcc -g -w -fno-builtin peaks.c -o guest");
    let run = scratch.emumassif("./guest");
    run.assert_said("Peak heap: 496,000 B in 2 blocks");
    run.assert_said("The file's peak snapshot has 116,000 B");
    assert_eq!(scratch.emumassif("-q ./guest").stderr, "");
}

#[test]
fn misuse_is_survived_and_reported() {
    let run = Scratch::built("massif", "g++ -g -w -fno-builtin misuse.cpp -o guest")
        .emumassif("-q --time-unit=B ./guest");
    assert_eq!(run.behaviour(), (0, "realloc failed: 1, ENOMEM: 1\nbad_alloc\npvalloc: 1\n"));
    assert_eq!(run.stderr.matches("invalid or double free").count(), 2, "{}", run.stderr);
    run.assert_said("frees_twice() (misuse.cpp:12)");
    // The block that failed to grow was freed after all, so only pvalloc's is left.
    assert_eq!(run.profile().lines().rfind(|line| line.starts_with("mem_heap_B=")), Some("mem_heap_B=4096"));
}

#[test]
fn every_kind_of_executable_runs() {
    let scratch = Scratch::with("massif");
    for compiler in [
        "gcc -no-pie",
        "gcc -Wl,-z,noseparate-code",
        "gcc -Wl,-z,max-page-size=0x200000",
        "musl-gcc",
        "gcc -static",
        "gcc -static-pie",
        "musl-gcc -static",
    ] {
        scratch.prepare(&format!("{compiler} -g -w -fno-builtin libc_calls.c -o guest"));
        scratch.assert_native_behaviour("./guest").assert_said(" 600 B  ");
    }
    scratch.prepare("strip guest");
    scratch.emumassif("-q ./guest").assert_said("static and stripped; so its profile is empty");
}

#[test]
fn scripts_are_found_in_path_and_run_by_their_interpreter() {
    let scratch = Scratch::built(
        "massif",
        r#"mkdir bin; printf '#!/bin/sh -e\necho "$0 $1"; exit 3' > bin/greet; chmod +x bin/greet"#,
    );
    let run = scratch.shell("PATH=/nowhere:bin $EMUMASSIF --massif-out-file=out/%p greet you");
    assert_eq!(run.behaviour(), (3, "bin/greet you\n"));
    assert!(run.profile().contains("cmd: greet you\n"));
}

#[test]
fn zstd_and_dwz_debug_information_name_the_same_frames() {
    let scratch = Scratch::built("massif", "gcc -g -O2 inlined.c -o guest");
    let plain = scratch.emumassif("./guest");
    assert!(plain.profile().contains("inner (inlined.c:6)"));
    for change in
        ["cp guest other; dwz -m shared.debug guest other", "objcopy --compress-debug-sections=zstd guest"]
    {
        scratch.prepare(change);
        assert_eq!(scratch.emumassif("./guest").profile(), plain.profile(), "{change}");
    }
}

#[test]
fn an_unloaded_library_keeps_its_names() {
    let build = "gcc -g -DLIBRARY -shared -fPIC plugin.c -o libplugin.so; sed -i 's/free(mine);/dlclose(lib);/' plugin.c; gcc plugin.c -o guest";
    let run = Scratch::built("massif", build).emumassif("./guest");
    assert!(without_addresses(peak_snapshot(run.profile())).contains("900000 plugin_buffer (plugin.c:6)"));
}

#[test]
fn an_inlined_function_can_be_ignored() {
    let run =
        Scratch::built("massif", "gcc -g -O2 inlined.c -o guest").emumassif("--ignore-fn=inner ./guest");
    run.assert_said("Peak heap: 1,500 B in 1 block,");
}

#[test]
fn a_fault_is_explained_and_the_log_can_go_to_a_file() {
    let scratch = Scratch::built("massif", "gcc -g -w signals.c -o guest");
    let run = scratch.emumassif("--log-file=log --strace ./guest segv");
    assert_eq!((run.status, &*run.stderr, run.profiles.len()), (-11, "", 1));
    let log = scratch.prepare("cat log");
    for text in [
        "signal 11 (SIGSEGV): nothing is mapped at 0x10\n",
        ": main (signals.c:14)",
        "openat(AT_FDCWD, \"/etc/ld.so.cache\", CLOEXEC, 0) = 3",
    ] {
        assert!(log.contains(text), "{text} is not in {log}");
    }
}

#[test]
fn children_are_named_and_untraced_ones_are_pointed_out() {
    let scratch = Scratch::built("massif", "gcc -g -w spawn.c -o guest");
    let run = scratch.emumassif("--trace-children=yes --child-silent-after-fork=yes ./guest");
    assert_eq!(scratch.prepare("ls out | sed 's/[.][0-9]*//' | sort"), "massif\nmassif-1\nmassif-2\n");
    assert_eq!(run.stderr.matches("Peak heap").count(), 2, "{}", run.stderr);

    scratch
        .emumassif("sh -c 'gzip -c guest | wc -c; true'")
        .assert_said("--trace-children=yes profiles them too");
}

#[test]
fn earlier_profiles_do_not_change_the_next_run() {
    let scratch = Scratch::with("massif");
    // In a directory of its own, since the listing shows the times of `..`, and those are input. With a real
    // clock, so is the time at which the first run's profile changed `.`.
    let line = "$EMUMASSIF -q --clock=virtual ls -ali --full-time .";
    let run = scratch.shell(&format!(
        "mkdir listed; cp *.c listed; cd listed; {line} > ../out/first; {line} > ../out/second; \
         ls massif.out.* | wc -l; cmp massif.out.*"
    ));
    assert_eq!(run.behaviour(), (0, "2\n"));
    assert_eq!(run.profiles[0], run.profiles[1]);
}
