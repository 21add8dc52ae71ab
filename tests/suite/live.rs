//! Reaching a running profiler: `emumassif-report snapshot`, the installed `vgdb`, and its files.
//!
//! Every command here has `TMPDIR=pipes`, so that it can only reach its own test's runs.

mod debugger;

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Background, Port, REPORT, Run, Scratch, number_after};

fn guests(build: &str) -> Scratch {
    Scratch::built("live", &format!("mkdir pipes; {build}"))
}

fn states() -> Scratch {
    guests("gcc -g -w states.c -o states")
}

/// Starts the profiler. Its log goes to its standard output, so that a test can wait for a line of it.
fn start<'a>(scratch: &'a Scratch, line: &str) -> Background<'a> {
    scratch.start(&format!("TMPDIR=pipes exec $EMUMASSIF --massif-out-file=out/massif.%p --log-fd=1 {line}"))
}

fn start_until_ready<'a>(scratch: &'a Scratch, line: &str) -> Background<'a> {
    let mut run = start(scratch, line);
    assert_eq!(run.next_line(), "ready\n");
    run
}

/// Runs a client that must succeed, and returns all that it prints. It names the files as the run does.
#[track_caller]
fn client(scratch: &Scratch, line: &str) -> String {
    scratch.prepare(&format!(
        "unset LOGNAME USER HOST HOSTNAME DEBUGINFOD_URLS; export TMPDIR=pipes LC_ALL=C; {{ {line}\n}} 2>&1"
    ))
}

/// Runs `emumassif-report snapshot`, which must be refused, and returns why.
#[track_caller]
fn refused_snapshot(scratch: &Scratch, arguments: &str) -> String {
    client(scratch, &format!("{REPORT} snapshot {arguments} || test $? = 2; test ! -e refused.json"))
}

#[track_caller]
fn snapshot(scratch: &Scratch, arguments: &str) -> Value {
    client(scratch, &format!("{REPORT} snapshot -o now.json {arguments}"));
    json(scratch, "now.json")
}

fn json(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_slice(&fs::read(scratch.path(name)).unwrap()).unwrap()
}

fn pipes(scratch: &Scratch) -> Vec<fs::DirEntry> {
    fs::read_dir(scratch.path("pipes")).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_reproducible(run: &Run) {
    assert!(!run.stdout.contains("not reproducible"), "{}", run.stdout);
}

#[test]
fn a_snapshot_comes_whatever_the_program_does() {
    let scratch = states();
    let lines =
        ["./states compute", "--time-slice=1000000000 ./states compute", "./states sleep", "./states write"];
    for line in lines {
        let run = start_until_ready(&scratch, line);
        let now = snapshot(&scratch, "");
        assert_eq!(now["at_exit"]["bytes"], 12345, "{line}");
        assert_eq!(now["finished"], false);
        assert_eq!(now["reproducible"], true);
        if !line.ends_with("write") {
            run.signal("TERM");
        }
        run.finish();
        assert!(pipes(&scratch).is_empty(), "{line}");
    }
}

#[test]
fn snapshots_in_a_read_from_a_pipe_lose_no_input_and_change_no_byte() {
    let scratch = states();
    let input = "x".repeat(1_500_000);
    let mut unwatched = start_until_ready(&scratch, "./states read");
    unwatched.send(&input.repeat(2));
    let unwatched = unwatched.finish();

    let mut watched = start_until_ready(&scratch, "./states read");
    // The run would give up on a writer that is silent for 2 s, which a loaded machine could make this one.
    watched.send(&input);
    let mut asking = scratch.start(&format!("TMPDIR=pipes exec {REPORT} snapshot -o now.json 2>&1"));
    let mut sent = 0;
    watched.wait_until("the snapshot", |watched| {
        watched.send("x");
        sent += 1;
        scratch.path("now.json").exists()
    });
    assert!(asking.next_line().contains("holds 12,345 B"));
    watched.send(&input[sent..]);
    let watched = watched.finish();
    watched.assert_said("read 3000000\n");
    assert_reproducible(&watched);
    assert_eq!(watched.profile(), unwatched.profile());
}

#[test]
fn processes_are_named_as_in_their_profiles() {
    let scratch = states();
    let run = start_until_ready(&scratch, "./states fork");
    let pid = run.pid();
    assert_eq!(snapshot(&scratch, "")["processes"][1]["at_exit_bytes"], 1000);
    assert_eq!(snapshot(&scratch, &pid.to_string())["at_exit"]["bytes"], 12345);
    assert_eq!(snapshot(&scratch, &format!("{pid}-1"))["at_exit"]["bytes"], 13345);
    let said = refused_snapshot(&scratch, &format!("{pid}-2 -o refused.json"));
    assert!(said.contains(&format!("no process {pid}-2")) && said.contains("13,345 B"), "{said}");
    client(&scratch, &format!("vgdb process {pid}-1 -c snapshot child.out"));
    assert_eq!(number_after(&scratch.prepare("cat child.out"), "mem_heap_B="), 13345);

    let other = start_until_ready(&scratch, "./states sleep");
    let said = refused_snapshot(&scratch, "-o refused.json");
    assert!(said.contains("several runs"), "{said}");
    assert_eq!(said.matches("./states").count(), 3, "{said}");
    assert_eq!(snapshot(&scratch, &other.pid().to_string())["command"][1], "sleep");
    // Both runs have the first pid, and only one has the second.
    assert!(refused_snapshot(&scratch, "5000000 -o refused.json").contains("several runs have a pid"));
    assert_eq!(snapshot(&scratch, "5000001")["at_exit"]["bytes"], 13345);
    let streamed = client(&scratch, &format!("{REPORT} snapshot {pid} -o /dev/stdout 2>/dev/null"));
    assert_eq!(serde_json::from_str::<Value>(&streamed).unwrap()["command"][1], "fork");
}

#[test]
fn a_snapshot_of_a_whole_tree_has_every_process() {
    let scratch = states();
    let line = "--whole-tree=yes --json-out-file=out/json.%p ./states fork";
    let unwatched = start_until_ready(&scratch, line).finish();
    let run = start_until_ready(&scratch, line);
    let now = snapshot(&scratch, "");
    // The block that the child has inherited counts once.
    assert_eq!(now["at_exit"]["bytes"], 13345);
    assert_eq!(now["processes"][0]["at_exit_bytes"], 12345);
    assert_eq!(now["processes"][1]["at_exit_bytes"], 1000);
    assert_eq!(snapshot(&scratch, &format!("{}-1", run.pid())), now);
    let listing = client(&scratch, "vgdb processes -c detailed_snapshot tree");
    assert!(listing.contains("12,345 B") && listing.contains(" 1,000 B"), "{listing}");
    assert_eq!(number_after(&scratch.prepare("cat tree"), "mem_heap_B="), 13345);
    assert_eq!(run.finish().profiles, unwatched.profiles);
}

#[test]
fn vgdb_sends_massifs_commands() {
    let scratch = states();
    let run = start_until_ready(&scratch, "--xtree-memory=full ./states sleep");
    let pid = run.pid();
    // vgdb ends a listing with status 1, for Valgrind too.
    assert!(client(&scratch, "vgdb -l || test $? = 1").contains(&format!("use --pid={pid} for ")));
    assert!(client(&scratch, "vgdb help").contains("detailed_snapshot [FILE]"));
    client(&scratch, &format!("vgdb --pid={pid} snapshot -c detailed_snapshot tree -c all_snapshots all"));
    client(&scratch, "vgdb xtmemory; vgdb xtmemory");
    let read = |name: &str| fs::read_to_string(scratch.path(name)).unwrap();
    assert!(
        read("massif.vgdb.out")
            .contains("mem_heap_B=12345\nmem_heap_extra_B=15\nmem_stacks_B=0\nheap_tree=empty")
    );
    assert!(read("tree").contains("main (states.c:23)"));
    assert_eq!(read("all").matches("snapshot=").count(), 2);
    assert!(read(&format!("xtmemory.kcg.{pid}.2")).contains("12345"));
    assert!(client(&scratch, "vgdb bogus").contains("unknown monitor command `bogus`"));
    assert!(client(&scratch, "mkfifo stuck; vgdb snapshot stuck").contains("no regular file"));
}

#[test]
fn vgdb_never_resorts_to_ptrace() {
    let scratch = states();
    let run = start_until_ready(&scratch, "./states sleep");
    run.signal("STOP");
    // With `-d -d -d`, vgdb says each time that it considers forcing an answer.
    let mut asking = scratch.start("TMPDIR=pipes exec vgdb -d -d -d --max-invoke-ms=1 snapshot 2>&1");
    let mut considered = 0;
    while considered < 20 {
        let line = asking.next_line();
        assert!(!line.contains("attach"), "{line}");
        considered += usize::from(line.contains("seen_by_valgrind_before_sleep"));
    }
    run.signal("CONT");
    assert!(asking.finish().stdout.contains("Wrote "));
}

#[test]
fn nonsense_and_clients_that_die_harm_nothing() {
    let scratch = states();
    let run = start_until_ready(&scratch, "./states compute");
    let attaches = r"$qSupported#37";
    for nonsense in
        ["head -c 300000 $(which gdb)", "yes '$qRcmd,68656c70#fc' | head -2000", "echo -n '$cut of'"]
    {
        client(&scratch, &format!("{{ {nonsense}; echo '{attaches}'; }} > pipes/*-from-vgdb-to-*"));
        let before = snapshot(&scratch, "")["instructions"].as_u64().unwrap();
        while snapshot(&scratch, "")["instructions"] == before {}
    }
    run.signal("TERM");
    assert_eq!(run.finish().status, -15);
}

#[test]
fn the_files_are_private_hidden_and_cleared() {
    let scratch = states();
    let killed = start_until_ready(&scratch, "./states sleep");
    let modes: Vec<u32> =
        pipes(&scratch).iter().map(|file| file.metadata().unwrap().permissions().mode()).collect();
    assert!(modes.len() == 3 && modes.iter().all(|mode| mode & 0o7777 == 0o600), "{modes:?}");
    assert_eq!(start(&scratch, "-q ls -A pipes").finish().stdout, "");
    assert_eq!(pipes(&scratch).len(), 3);
    drop(killed);
    assert_eq!(start(&scratch, "true").finish().status, 0);
    assert!(pipes(&scratch).is_empty());

    drop(start_until_ready(&scratch, "./states sleep"));
    assert!(refused_snapshot(&scratch, "-o refused.json").contains("no run of yours"));
    assert!(pipes(&scratch).is_empty());
    let panicked = scratch.shell("TMPDIR=pipes EMUMASSIF_PANIC_AFTER=1000 $EMUMASSIF true");
    assert_eq!(panicked.status, 125);
    assert!(pipes(&scratch).is_empty());
}

#[test]
fn the_files_follow_valgrinds_options() {
    let scratch = states();
    let refusing = start_until_ready(&scratch, "--vgdb=no ./states sleep");
    assert!(pipes(&scratch).is_empty());
    drop(refusing);

    let names = "LOGNAME=login USER=user HOSTNAME=host";
    let mut elsewhere =
        scratch.start(&format!("{names} exec $EMUMASSIF --vgdb-prefix=pipes/x ./states sleep"));
    elsewhere.next_line();
    assert!(scratch.path(format!("pipes/x-from-vgdb-to-{}-by-login-on-host", elsewhere.pid())).exists());
    assert!(client(&scratch, &format!("{names} vgdb --vgdb-prefix=pipes/x snapshot")).contains("Wrote "));
    assert_eq!(snapshot(&scratch, "--vgdb-prefix=pipes/x")["at_exit"]["bytes"], 12345);

    let without_place = scratch.shell("TMPDIR=missing $EMUMASSIF true");
    without_place.assert_no_warning();
    assert_eq!(without_place.status, 0);
    scratch.shell("TMPDIR=missing $EMUMASSIF --stop-after=5 true").assert_said("pipes cannot be made in");
    scratch.emumassif("--vgdb=no --stop-after=5 true").assert_said("drop one");
}

/// Sends keys of which every fifth is invalid, and waits until the server has dealt with them all.
fn send_keys(port: &Port, count: usize) {
    let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    let keys: String =
        (0..count).map(|key| format!("{}{key}\n", if key % 5 == 0 { "!" } else { "" })).collect();
    server.write_all(keys.as_bytes()).unwrap();
    server.shutdown(Shutdown::Write).unwrap();
    server.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn two_snapshots_and_a_diff_diagnose_a_server() {
    let scratch = guests("gcc -g -w server.c -o server");
    let port = Port::reserve();
    let _server = start_until_ready(&scratch, &format!("./server {port}"));
    send_keys(&port, 100);
    client(&scratch, &format!("{REPORT} snapshot --retainers -o before.json"));
    send_keys(&port, 5000);
    client(&scratch, &format!("{REPORT} snapshot --retainers -o after.json"));
    assert_eq!(json(&scratch, "after.json")["at_exit"]["bytes"], 4080 * 1000 + 1020 * 200 + 4096);
    let diff = client(&scratch, &format!("{REPORT} diff --at=end before.json after.json"));
    for row in [
        "+4,000,000 B  remember <- serve <- main",
        "+4,000,000 B  cache (global): entry*, allocated by remember",
        "Lost now: 204,000 B, from 4,000 B (+200,000 B)",
        "+200,000 B  is_valid (server.c:35) <- serve <- main, definitely lost",
    ] {
        assert!(diff.contains(row), "{diff}");
    }
    let summary = client(&scratch, &format!("{REPORT} summary after.json 2>&1"));
    assert!(summary.contains("Still held now") && !summary.contains("warning"), "{summary}");
    let of_peaks = client(&scratch, &format!("{REPORT} diff before.json after.json"));
    assert!(of_peaks.contains("--at=end"), "{of_peaks}");
    assert!(snapshot(&scratch, "")["leaks"].is_null());
}

#[test]
fn a_scan_for_a_snapshot_changes_no_byte() {
    let scratch = states();
    for mode in ["--retainers=yes", "--allocator=observe"] {
        let line = format!("{mode} --json-out-file=out/json.%p ./states fork");
        let unwatched = start_until_ready(&scratch, &line).finish();
        let run = start_until_ready(&scratch, &line);
        let now = snapshot(&scratch, &format!("--retainers {}-1", run.pid()));
        let roots = now["retainers_at_exit"].as_array().unwrap();
        assert_eq!(roots.iter().map(|root| root["bytes"].as_u64().unwrap()).sum::<u64>(), 13345);
        assert_eq!(run.finish().profiles, unwatched.profiles, "{mode}");
    }
    let _run = start_until_ready(&scratch, "--pages-as-heap=yes ./states sleep");
    assert!(refused_snapshot(&scratch, "--retainers -o refused.json").contains("--pages-as-heap"));
}
