//! The installed gdb on a running profiler, through `vgdb` and through our own relay.

use super::{assert_reproducible, client, guests, json, snapshot, start, start_until_ready, states};
use crate::harness::{Background, REPORT, Scratch, assert_same_lines};

/// gdb would take seconds to read the C library's debug information.
const GDB_OPTIONS: &str = "-nx -batch -iex 'set debug-file-directory /none' -iex 'set sysroot /'";

fn workers() -> Scratch {
    guests("gcc -g -shared -fPIC library.c -o library.so; gcc -g workers.c ./library.so -o workers")
}

/// gdb's arguments for commands that are given one a line.
fn as_arguments(commands: &str) -> String {
    commands.lines().map(|command| format!(" -ex '{}'", command.trim())).collect()
}

#[track_caller]
fn gdb(scratch: &Scratch, program: &str, commands: &str) -> String {
    client(scratch, &format!("gdb {GDB_OPTIONS} {program} {} || true", as_arguments(commands)))
}

#[track_caller]
fn assert_in_order(output: &str, expected: &[&str]) {
    let mut rest = output;
    for text in expected {
        let Some((_, after)) = rest.split_once(text) else {
            panic!("no {text:?} in its place in:\n{output}")
        };
        rest = after;
    }
}

/// Returns the run, and the command that it says will attach.
fn start_until_stop<'a>(scratch: &'a Scratch, line: &str) -> (Background<'a>, String) {
    let mut run = start(scratch, line);
    while !run.next_line().contains("waits for gdb") {}
    let line = run.next_line();
    let (_, command) = line.split_once("== ").unwrap();
    (run, command.trim().to_owned())
}

#[test]
fn gdb_shows_threads_and_variables_and_changes_no_byte() {
    let scratch = workers();
    let commands = "target remote | vgdb
        break replace_block if worker == 2 && round == 20
        continue
        backtrace
        info threads
        print own_rounds
        print library_last
        print library_calls > 20
        print untouched[30000]
        next
        next
        print size
        delete
        break *malloc
        continue
        delete
        finish
        break twice if number == 150
        continue
        finish
        delete
        stepi 700
        monitor detailed_snapshot tree
        break all_done
        continue
        print library_calls
        continue";
    let expected = [
        "\"second\" hit Breakpoint 1, replace_block (worker=2, round=20) at workers.c",
        "in work (argument=0x2) at workers.c",
        "\"workers\" (in futex)",
        "\"first <&>\"",
        "$1 = 21\n$2 = 20\n$3 = 1\n$4 = 0 ",
        "$5 = 220\n",
        " in malloc ()",
        "in replace_block (",
        "twice (number=150) at library.c",
        "Value returned is $6 = 300\n",
        "Wrote ",
        "$7 = 600\n",
        "exited with code 03",
    ];
    for mode in ["--stacks=yes", "--pages-as-heap=resident", "--allocator=observe --seed=3"] {
        let line =
            format!("--time-slice=300 --max-snapshots=1000 --json-out-file=out/json.%p {mode} ./workers");
        let plain = start(&scratch, &line).finish();
        let (run, _) = start_until_stop(&scratch, &format!("--vgdb-error=0 {line}"));
        assert_in_order(&gdb(&scratch, "./workers", commands), &expected);
        let debugged = run.finish();
        assert_reproducible(&debugged);
        assert_eq!(debugged.profiles.len(), 2);
        assert_same_lines(&plain.profiles.concat(), &debugged.profiles.concat(), mode);
    }
}

#[test]
fn the_peaks_count_leads_to_its_allocation() {
    let scratch = workers();
    for mode in
        ["--time-slice=300", "--allocator=observe --hermetic", "--whole-tree=yes sh -c '/bin/true; $0; :'"]
    {
        let plain = start(&scratch, &format!("{mode} ./workers")).finish();
        let (_, after_peak) = plain.stdout.split_once(" after ").unwrap();
        let count = after_peak.split(' ').next().unwrap();
        let (run, attach) = start_until_stop(&scratch, &format!("--stop-after={count} {mode} ./workers"));
        assert_eq!(snapshot(&scratch, "")["instructions"].to_string(), count.replace(',', ""));
        let commands = as_arguments("frame function replace_block\nprint size\nprint library_last");
        let output = client(&scratch, &format!("{attach} {GDB_OPTIONS} {commands}"));
        assert_in_order(
            &output,
            &["replace_block (worker=2, round=137)", "$1 = 500000\n$2 = 137\n", "detached"],
        );
        assert_eq!(run.finish().profile(), plain.profile());
    }
    let missed = start(&scratch, "--stop-after=999999999 ./workers").finish();
    assert!(missed.stdout.contains("there was no stop"), "{}", missed.stdout);
}

#[test]
fn a_debuggers_write_takes_effect_and_marks_the_run() {
    let scratch = workers();
    let (run, _) = start_until_stop(&scratch, "--vgdb-error=0 --json-out-file=final.json ./workers");
    let commands = "target remote | vgdb\nbreak all_done\ncontinue\nset var exit_status = twice(21)\ndetach";
    gdb(&scratch, "./workers", commands);
    let run = run.finish();
    assert_eq!(run.status, 42);
    assert!(run.stdout.contains("not reproducible: a debugger changed its"), "{}", run.stdout);
    assert_eq!(json(&scratch, "final.json")["reproducible"], false);
}

#[test]
fn gdb_follows_an_exec_and_sees_a_crash() {
    let scratch = workers();
    let (run, _) = start_until_stop(&scratch, "--vgdb-error=0 ./workers crash");
    let output = gdb(&scratch, "./workers", "target remote | vgdb\ncontinue\ncontinue");
    assert_in_order(&output, &["received signal SIGSEGV", "main (argc=2", "terminated with signal SIGSEGV"]);
    assert_eq!(run.finish().status, -11);

    let (run, _) = start_until_stop(&scratch, "--vgdb-error=0 ./workers exec");
    let output = gdb(&scratch, "./workers", "target remote | vgdb\nbreak main\ncontinue\ncontinue\nkill");
    assert_in_order(&output, &["main (argc=2", "is executing new program", "main (argc=1", "killed"]);
    assert_eq!(run.finish().status, -9);
}

#[test]
fn gdb_interrupts_a_running_program() {
    let scratch = states();
    let run = start_until_ready(&scratch, "./states compute");
    let commands =
        as_arguments("target remote | vgdb\nset debug remote 1\ncontinue\nset debug remote 0\nbacktrace");
    let mut debugger =
        scratch.start(&format!("TMPDIR=pipes exec gdb {GDB_OPTIONS} ./states {commands} 2>&1"));
    while !debugger.next_line().contains("$vCont;c") {}
    debugger.signal("INT");
    assert_in_order(&debugger.finish().stdout, &["received signal SIGINT", "#0 ", "main (", "detached"]);
    run.signal("TERM");
    assert_eq!(run.finish().status, -15);
}

#[test]
fn the_relay_reaches_a_child_and_calls_a_function_within_its_read() {
    let scratch = states();
    let mut run = start_until_ready(&scratch, "./states fork");
    let label = format!("{}-1", run.pid());
    let commands = format!("target remote | {REPORT} relay {label}\nbacktrace\ncall hold_in_child()");
    assert_in_order(&gdb(&scratch, "./states", &commands), &["read (", "in main (", "detached"]);
    assert_eq!(snapshot(&scratch, &label)["at_exit"]["bytes"], 14345);
    run.send("four");
    run.finish().assert_said("read 4\n");
}

#[test]
fn a_run_that_waits_for_gdb_can_be_ended() {
    let scratch = states();
    let (run, attach) = start_until_stop(&scratch, "--stop-after=0 --stop-in=1 ./states fork");
    assert!(attach.contains(&format!("relay {}-1", run.pid())), "{attach}");
    run.signal("TERM");
    assert_eq!(run.finish().status, -15);
}

#[test]
fn watchpoints_and_signals_stop_where_they_do_natively_and_change_no_byte() {
    let scratch = guests("gcc -g watched.c -o watched");
    let commands = "watch state.level
        continue
        delete
        rwatch state.level
        continue
        delete
        awatch state.ratio
        continue
        continue
        delete
        watch state.name[20]
        continue
        up
        delete
        watch state.level
        continue
        continue
        print handled
        continue
        continue";
    let expected = [
        "Old value = 0\nNew value = 5\nraise_level () at watched.c",
        "Value = 5\n",
        "read_level () at watched.c",
        "Old value = 0\nNew value = 2.5\nscale () at watched.c",
        "Value = 2.5\n",
        "squared () at watched.c",
        "New value = 101 'e'",
        "rename_it (",
        "Old value = 5\nNew value = 99\n",
        "swap_level () at watched.c",
        "received signal SIGUSR1",
        "$1 = 1\n",
        "received signal SIGUSR1",
        "exited normally",
    ];
    assert_in_order(&gdb(&scratch, "./watched", &format!("start\n{commands}")), &expected);
    for mode in ["--time-slice=1", "--stacks=yes", "--pages-as-heap=resident"] {
        let line = format!("--json-out-file=out/json.%p {mode} ./watched");
        let plain = start(&scratch, &line).finish();
        let (run, _) = start_until_stop(&scratch, &format!("--vgdb-error=0 {line}"));
        let session = format!("target remote | vgdb\nbreak main\ncontinue\n{commands}");
        assert_in_order(&gdb(&scratch, "./watched", &session), &expected);
        let debugged = run.finish();
        assert!(debugged.stdout.contains("handled 3"), "{}", debugged.stdout);
        assert_same_lines(&plain.profiles.concat(), &debugged.profiles.concat(), mode);
    }
}

#[test]
fn gdb_steps_into_sends_and_keeps_back_signals_and_finds_a_watchpoint_within_another() {
    let scratch = guests("gcc -g watched.c -o watched");
    let commands = "awatch *(long *)&state.name[16]
        ignore $bpnum 100
        watch state.name[20]
        continue
        delete
        continue
        print $_siginfo.si_signo
        stepi
        print $pc == &on_signal
        continue
        signal 0";
    let expected =
        ["New value = 101", "received signal SIGUSR1", "$1 = 10\n", "$2 = 1\n", "SIGUSR1", "exited normally"];
    assert_in_order(&gdb(&scratch, "./watched", &format!("start\n{commands}")), &expected);
    let (run, _) = start_until_stop(&scratch, "--vgdb-error=0 ./watched");
    assert_in_order(&gdb(&scratch, "./watched", &format!("target remote | vgdb\n{commands}")), &expected);
    let run = run.finish();
    assert_in_order(&run.stdout, &["not reproducible: a debugger kept"]);
    assert_in_order(&run.stdout, &["handled 2"]);

    for (commands, handled) in [
        ("handle SIGUSR1 nopass\ncontinue\ndetach", "handled 2"),
        ("continue\ndetach", "handled 3"),
        ("handle SIGALRM stop\ncontinue\nsignal SIGUSR1\ncontinue\ncontinue", "handled 3"),
    ] {
        let (run, _) = start_until_stop(&scratch, "--vgdb-error=0 ./watched");
        let output = gdb(&scratch, "./watched", &format!("target remote | vgdb\n{commands}"));
        assert_in_order(
            &output,
            &[if commands.ends_with("detach") { "detached" } else { "exited normally" }],
        );
        assert_in_order(&run.finish().stdout, &[handled]);
    }
}

#[test]
fn who_points_at_names_each_word_that_points_into_a_block() {
    let scratch = guests("gcc -g watched.c -o watched");
    let commands = r#"target remote | vgdb
        break linked
        continue
        eval "monitor who_points_at %p 40", owner->text
        echo NEXT
        eval "monitor who_points_at %p", owner->text
        monitor who_points_at text
        continue"#;
    for allocator in ["replace", "observe"] {
        let (run, _) =
            start_until_stop(&scratch, &format!("--vgdb-error=0 --allocator={allocator} ./watched"));
        let output = gdb(&scratch, "./watched", commands);
        let (within, at_start) = output.split_once("NEXT").unwrap();
        for report in [within, at_start] {
            assert_in_order(
                report,
                &["8 bytes inside a block of size 16 alloc'd\n   by ", "main (watched.c:40)"],
            );
            assert_in_order(report, &["points at 0x", "'s stack"]);
        }
        assert_in_order(within, &["interior points at 8 bytes", "16 bytes inside data symbol \"cursors\""]);
        assert_in_order(within, &["register RAX interior points at 8 bytes"]);
        assert!(!at_start.contains("cursors") && at_start.contains("give an address"), "{at_start}");
        assert_eq!(run.finish().status, 0);
    }
}

#[test]
fn gdb_looks_at_a_replay_whose_program_has_gone_and_cannot_change_it() {
    let scratch = workers();
    let recorded = scratch.emumassif("--record=tape --json-out-file=recorded.json ./workers");
    let peak = &json(&scratch, "recorded.json")["peak"]["instructions"];
    scratch.prepare("rm workers library.so");
    let (run, attach) = start_until_stop(&scratch, &format!("--replay=tape --stop-after={peak}"));
    let commands = "up
        print size
        set var exit_status = 9
        break twice
        continue
        print library_calls > 100
        delete
        signal SIGUSR1";
    let output = client(&scratch, &format!("{attach} -nx -batch {} || true", as_arguments(commands)));
    assert_in_order(
        &output,
        &["= 500000", "Cannot access memory", "twice (number=", "= 1", "exited with code 03"],
    );
    let replayed = run.finish();
    assert!(replayed.stdout.contains("gdb cannot change"), "{}", replayed.stdout);
    assert_eq!((replayed.status, replayed.profiles), (3, recorded.profiles));
}

#[test]
fn a_debuggers_change_ends_a_recording() {
    let scratch = workers();
    let (run, _) = start_until_stop(&scratch, "--record=tape --vgdb-error=0 ./workers");
    gdb(
        &scratch,
        "workers",
        "target remote | vgdb\n break all_done\n continue\n set var exit_status = 9\n continue",
    );
    let recorded = run.finish();
    assert!(recorded.status == 9 && recorded.stdout.contains("the recording ends here"), "{recorded:?}");
    let replayed = scratch.emumassif("--replay=tape");
    replayed.assert_said("its recording was cut off there");
    replayed.assert_said("Peak heap: 50");
}
