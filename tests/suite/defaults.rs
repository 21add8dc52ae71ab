//! With no option, the date, secrets and other processes are real. Pinning them is asked for, and warns of harm.

use std::net::{TcpListener, UdpSocket};
use std::time::UNIX_EPOCH;

use crate::harness::{PINNED, Port, Run, Scratch, number_after};

const MARKED: &str = "not reproducible";

/// Runs the profiler within a shell script.
const QUIETLY: &str = "$EMUMASSIF -q --massif-out-file=/dev/null";

/// Runs a script whose `$RUN` is nothing, and again with the profiler there. Returns what it printed both times.
#[track_caller]
fn assert_script_is_unchanged(script: &str) -> String {
    let [native, profiled] = ["", QUIETLY]
        .map(|runner| Scratch::with("defaults").shell(&format!("set -e; RUN=\"{runner}\"; {script}")));
    assert_eq!(native.status, 0, "{native:?}");
    assert_eq!((profiled.behaviour(), &*profiled.stderr), (native.behaviour(), ""));
    native.stdout
}

fn real_milliseconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[track_caller]
fn assert_unmarked(run: &Run) {
    assert!(run.status == 0 && !run.stderr.contains(MARKED), "{}", run.stderr);
}

#[test]
fn a_fresh_file_is_not_taken_for_an_old_one() {
    let scratch = Scratch::with("defaults");
    for test in ["-mtime", "-atime", "-ctime"] {
        // An unpacked archive's files have old modification times and nothing else that is old.
        let age = if test == "-mtime" { "" } else { "touch -m -d 2001-01-01 cache/fresh" };
        scratch.prepare(&format!("mkdir -p cache; touch cache/fresh; {age}"));
        let run = scratch.emumassif(&format!("-q find cache -type f {test} +30 -delete"));
        assert_eq!((run.status, &*run.stderr), (0, ""));
        assert!(scratch.path("cache/fresh").exists(), "{test}");
    }
    scratch.emumassif("find cache -type f -mtime +30 -delete");
    assert!(!scratch.path("cache/fresh").exists());
}

#[test]
fn the_date_is_real_and_never_ahead() {
    let scratch = Scratch::built("defaults", "gcc -O1 hurry.c -o hurry");
    for (line, slept) in [
        ("date +%s%3N", 0),
        ("sh -c 'sleep 2; date +%s%3N'", 2000),
        ("./hurry", 0),
        ("--clock=host ./hurry", 0),
    ] {
        let before = real_milliseconds();
        let run = scratch.emumassif(&format!("--json-out-file=json {line}"));
        let after = real_milliseconds();
        let shown = number_after(&run.stdout, "");
        assert!((before + slept..=after + 1).contains(&shown), "{line}: {shown} in {before}..{after}");
        assert!(after >= before + slept, "the sleep did not wait");
        run.assert_said("not reproducible: it took the real date; --hermetic pins it");
    }
    scratch
        .prepare("jq -e '.real_inputs == {date: true, secure_bytes: false} and .reproducible == false' json");
}

#[test]
fn the_clock_catches_up_when_the_run_talks_to_the_outside() {
    let scratch = Scratch::with("defaults");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    // The clock stands still while a read waits for a pipe's writer, so each pause makes it lag.
    let script = format!(
        "import os, socket, time
for _ in range(3): os.read(0, 1)
peer = socket.create_connection((\"127.0.0.1\", {port}))
print(int(time.time() * 1000))"
    );
    let line = format!(
        "(sleep 1; printf a; sleep 1; printf b; sleep 1; date +%s%3N > sent; printf c) |
         $EMUMASSIF --massif-out-file=out/m python3 -S -c '{script}'"
    );
    let shown = number_after(&scratch.shell(&line).stdout, "");
    let sent = number_after(&scratch.prepare("cat sent"), "");
    assert!((sent..=real_milliseconds() + 1).contains(&shown), "{shown} against {sent}");
}

#[test]
fn threads_that_wait_for_dates_keep_their_order() {
    let scratch = Scratch::built("defaults", "gcc timed_race.c -o guest");
    let [first, second] = [0, 1].map(|_| scratch.emumassif("./guest"));
    assert_eq!(first.stdout.len(), 160);
    assert_eq!((&first.stdout, first.profile()), (&second.stdout, second.profile()));
}

#[test]
fn a_key_expires_in_a_real_redis_while_the_guest_sleeps() {
    let scratch = Scratch::with("defaults");
    let port = Port::reserve();
    let mut server = scratch.start(&format!("exec redis-server --port {port} --bind 127.0.0.1 --save ''"));
    server.wait_until("it listened", |_| port.accepts_connections());
    let client = format!("redis-cli -p {port}");
    scratch.prepare(&format!("{client} zadd sessions $(($(date +%s) + 3600)) live"));
    let job = format!(
        "{client} set brief 1 px 1500; sleep 2; {client} exists brief; {client} zremrangebyscore sessions 0 $(date +%s)"
    );
    assert_eq!(scratch.emumassif(&format!("sh -c '{job}'")).stdout, "OK\n0\n0\n");
}

#[test]
fn a_certificate_that_was_just_made_is_valid() {
    let scratch = Scratch::built(
        "defaults",
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
         -keyout key.pem -out certificate.pem",
    );
    let port = Port::reserve();
    let mut server = scratch.start(&format!(
        "exec openssl s_server -www -accept 127.0.0.1:{port} -cert certificate.pem -key key.pem"
    ));
    server.wait_until("it listened", |_| port.accepts_connections());
    let run =
        scratch.emumassif(&format!("curl -q -4 -sS --cacert certificate.pem https://localhost:{port}/"));
    assert!(run.status == 0 && run.stdout.contains("TLSv1.3"), "{run:?}");
}

#[test]
fn make_rebuilds_what_it_does_natively() {
    let rules = "all: b d\nb: a\n\tcp a b\nc: b\n\tcp -p b c\nd: c other\n\ttouch d\n";
    let steps =
        "$RUN make; $RUN make; sleep 0.02; touch other; $RUN make; sleep 0.02; touch a; $RUN make; make";
    let said = assert_script_is_unchanged(&format!("printf '{rules}' > Makefile; touch a other; {steps}"));
    assert_eq!(said.matches("touch d").count(), 3);
}

#[test]
fn ninja_has_nothing_to_do_after_a_profiled_build() {
    let rules = "rule copy\n command = cp $in $out\nbuild b: copy a\nbuild c: copy b\n";
    // The wait for the pipe makes the guest's clock lag.
    let steps = "touch a; sleep 2 | $RUN sh -c 'cat; ninja; :'; ninja";
    let said = assert_script_is_unchanged(&format!("echo '{rules}' > build.ninja; {steps}"));
    assert!(said.ends_with("no work to do.\n"), "{said}");
}

#[test]
fn gits_index_holds_for_native_and_profiled_runs() {
    assert_script_is_unchanged(
        "git init -q -b main; git add .; git -c user.name=a -c user.email=a@example.org commit -qm first
         $RUN git diff-index --quiet HEAD
         rm hurry.c; $RUN git checkout -q .; git diff-index --quiet HEAD",
    );
}

#[test]
fn an_incremental_backup_follows_renamed_directories() {
    let restored = assert_script_is_unchanged(
        "mkdir -p data/{a,b} copy; echo first > data/a/file; echo second > data/b/file; sleep 0.05
         $RUN tar -g state -cf 0.tar data; mv data/a data/c; $RUN tar -g state -cf 1.tar data
         for level in 0 1; do tar -C copy -g /dev/null -xf $level.tar; done; grep -r . copy | sort",
    );
    assert_eq!(restored, "copy/data/b/file:second\ncopy/data/c/file:first\n");
}

#[test]
fn host_files_have_their_own_numbers() {
    let scratch = Scratch::built("defaults", "cp /bin/cat .");
    for line in [
        "stat -c '%d %i' hurry.c . / /dev/shm",
        "python3 -c 'import os; print(sorted((e.name, e.inode()) for e in os.scandir() if e.is_file()))'",
        "grep ^ino /proc/self/fdinfo/0 < hurry.c",
        r#"sh -c './cat /proc/self/maps | awk "/cat$/ { print \$4, \$5 }" | uniq'"#,
    ] {
        scratch.assert_native_behaviour(line);
    }
    let root = scratch.emumassif("awk '$5 == \"/\" { print $3 }' /proc/self/mountinfo");
    assert_eq!(root.stdout, scratch.prepare("stat -c %Hd:%Ld /"));
    // A memfd lies on one of the host's first devices.
    let devices =
        "import os; print(os.fstat(os.pipe()[0]).st_dev == os.fstat(os.memfd_create(\"m\")).st_dev)";
    scratch.assert_native_behaviour(&format!("python3 -c '{devices}'"));
}

#[test]
fn the_guest_sees_and_sets_the_times_that_are_on_disk() {
    let scratch = Scratch::with("defaults");
    let list = "stat -c \"%.9Y %.9Z\" . made copy";
    let run =
        scratch.emumassif(&format!("sh -c 'test -d .; echo > made; sleep 0.05; cp -p made copy; {list}'"));
    assert_eq!(run.stdout, scratch.prepare(list));
    assert_eq!(scratch.prepare("stat -c %.9Y made"), scratch.prepare("stat -c %.9Y copy"));
}

#[test]
fn the_profilers_own_files_do_not_show_in_their_directorys_time() {
    let scratch = Scratch::with("defaults");
    // Each child leaves a profile in out/.
    let line = "--trace-children=yes sh -c 'stat -c %.9Y out; sleep 0.05; stat -c %.9Y out'";
    for (options, is_held) in [("", true), ("--clock=host", false)] {
        let run = scratch.emumassif(&format!("{options} {line}"));
        let times: Vec<&str> = run.stdout.lines().collect();
        assert_eq!(times[0] == times[1], is_held, "{options} {times:?}");
    }
}

#[test]
fn a_lagging_date_is_never_before_a_file_that_the_guest_knows() {
    let scratch = Scratch::built("defaults", "gcc -w stamp.c -o guest");
    let own = scratch.shell(&format!("sleep 1.5 | {QUIETLY} ./guest"));
    assert_eq!(own.stdout, scratch.prepare("test ! output -nt stamp; stat -c '%.9Y 0' stamp"));

    let script = "read -r line; test -e fresh; test $EPOCHSECONDS -ge $line";
    let line = format!("(sleep 1.5; touch fresh; stat -c %Y fresh) | {QUIETLY} bash -c '{script}'");
    assert_eq!(scratch.shell(&line).status, 0);
}

#[test]
fn the_date_falls_between_those_of_the_native_runs_around_it() {
    let run = Scratch::with("defaults")
        .shell(&format!("for run in 1 2 3; do date +%s%N; {QUIETLY} date +%s%N; done; date +%s%N"));
    let dates: Vec<&str> = run.stdout.lines().collect();
    assert!(dates.len() == 7 && dates.is_sorted_by(|earlier, later| earlier < later), "{dates:?}");
}

#[test]
fn disks_are_real_unless_the_run_is_pinned() {
    let scratch = Scratch::with("defaults");
    scratch.assert_native_behaviour("stat -f -c '%t %S %b %l' . /dev/shm");
    let free_blocks =
        |options| number_after(&scratch.emumassif(&format!("{options} stat -f -c %a .")).stdout, "");
    assert_eq!(free_blocks(PINNED), 1 << 27);
    // Other tests are writing to the same disk.
    let real = number_after(&scratch.prepare("stat -f -c %a ."), "");
    assert!(free_blocks("").abs_diff(real) < real / 4);

    let calls =
        format!("strace -f -o calls -e trace=sync,syncfs {QUIETLY} sh -c 'sync; sync -f .'; cat calls");
    let calls = scratch.shell(&calls).stdout;
    assert!(calls.contains(" sync(") && calls.contains(" syncfs("), "{calls}");
}

#[test]
fn memchecks_options_are_accepted_and_warn_of_a_missing_check() {
    let scratch = Scratch::with("defaults");
    for option in
        ["--track-origins=yes", "--undef-value-errors=yes", "--partial-loads-ok=no", "--malloc-fill=0xaa"]
    {
        let run = scratch.emumassif(&format!("-q {option} true"));
        run.assert_said(&format!("{option} has no effect"));
        assert_eq!(run.status, 0);
    }
    let harmless = "--track-origins=no --undef-value-errors=no --partial-loads-ok=yes --leak-resolution=high";
    let run = scratch.emumassif(&format!("-v {harmless} true"));
    run.assert_no_warning();
    assert_eq!((run.status, run.stderr.matches("has no effect").count()), (0, 4));
}

#[test]
fn a_change_from_outside_shows_in_a_file_that_the_guest_has_written() {
    let scratch = Scratch::with("defaults");
    let mut guest =
        scratch.start_emumassif("sh -c 'echo 1 > beat; echo ready; read -r line; stat -c %.9Y beat'");
    assert_eq!(guest.next_line(), "ready\n");
    let real = scratch.prepare("sleep 0.05; echo 2 > beat; stat -c %.9Y beat");
    assert_eq!(guest.finish().stdout, real);
}

#[test]
fn secure_bytes_are_real_and_hash_seeds_are_not() {
    const SECURE: &str = "getrandom nonblocking into-data syscall arc4random rdrand rdseed /dev/urandom /dev/random \
                          /proc/sys/kernel/random/uuid";
    let scratch = Scratch::with("defaults");
    for linking in ["", "-static"] {
        scratch.prepare(&format!("gcc -w -O1 -mrdrnd -mrdseed {linking} secrets.c -o guest"));
        let twice =
            |options: &str, source| [0, 1].map(|_| scratch.emumassif(&format!("{options} ./guest {source}")));
        for source in SECURE.split(' ') {
            let [first, second] = twice("--json-out-file=json", source);
            assert_ne!(first.stdout, second.stdout, "{source}");
            first.assert_said("not reproducible: it took secure random bytes; --hermetic pins them");
            scratch.prepare("jq -e '.real_inputs.secure_bytes' json");
            for pinning in ["--seed=0", "--hermetic"] {
                let [first, second] = twice(pinning, source);
                assert_eq!(first.stdout, second.stdout, "{pinning} {source}");
                assert_unmarked(&first);
            }
        }
        for source in ["insecure", "auxv", "mktemp"] {
            let [first, second] = twice("--allocator=observe", source);
            assert_eq!((&first.stdout, first.profile()), (&second.stdout, second.profile()), "{source}");
            assert_ne!(first.stdout, "0\n");
            assert_unmarked(&first);
        }
    }
}

#[test]
fn python_repeats_until_it_asks_for_a_secret_or_the_date() {
    let scratch = Scratch::with("defaults");
    let newest = scratch.prepare(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install-python 3.14"));
    for python in ["/usr/bin/python3", newest.trim()] {
        let twice = |code: &str| {
            [0, 1].map(|_| {
                scratch.emumassif(&format!("{python} -B -c 'import os, random, time; print({code})'"))
            })
        };
        let [first, second] = twice("set(\"abcdef\"), random.random()");
        assert_eq!((&first.stdout, first.profile()), (&second.stdout, second.profile()));
        assert_unmarked(&first);
        for code in
            ["os.urandom(24)", "os.getrandom(24, 1)", "os.getrandom(2496, 1)", "__import__(\"uuid\").uuid4()"]
        {
            let [first, second] = twice(code);
            assert_ne!(first.stdout, second.stdout, "{python} {code}");
        }
        for code in ["time.time()", "time.gmtime()"] {
            twice(code)[0].assert_said("it took the real date");
        }
    }
}

#[test]
fn gos_collector_does_not_mark_the_run() {
    let scratch = Scratch::with("defaults");
    for (statement, is_marked) in
        [("runtime.GC(); _ = time.Second", false), ("runtime.GC(); time.Now()", true)]
    {
        scratch.prepare(&format!(
            "echo 'package main; import (\"runtime\"; \"time\"); func main() {{ {statement} }}' > main.go
             GOCACHE=$PWD/cache go build -o guest main.go"
        ));
        let run = scratch.emumassif("--go=yes ./guest");
        assert_eq!((run.status, run.stderr.contains(MARKED)), (0, is_marked), "{}", run.stderr);
    }
}

#[test]
fn a_pinned_run_warns_once_when_it_talks_to_the_outside() {
    let scratch = Scratch::with("defaults");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mailbox = UdpSocket::bind("127.0.0.1:0").unwrap();
    let connect = format!(": < /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    let send = format!("echo > /dev/udp/127.0.0.1/{}", mailbox.local_addr().unwrap().port());
    for action in [connect, send] {
        let warnings = |options: &str| {
            let run = scratch.emumassif(&format!("-q {options} bash -c '{action}; {action}'"));
            assert_eq!(run.status, 0, "{}", run.stderr);
            run.stderr
        };
        assert_eq!(warnings(""), "");
        for (options, pinned) in [
            ("--hermetic", "the date is 2036 and keys are predictable"),
            ("--clock=virtual", "while the date is 2036:"),
            ("--seed=0", "while keys are predictable"),
        ] {
            let said = warnings(options);
            assert!(said.lines().count() == 1 && said.contains(pinned), "{said}");
        }
    }
}

#[test]
fn a_pinned_run_warns_once_when_it_removes_files_by_their_age() {
    let scratch = Scratch::built("defaults", "mkdir cache; touch cache/a cache/b unseen");
    let run = scratch.emumassif("-q --hermetic find cache -type f -mtime +30 -delete");
    run.assert_said("read the time of /hermetic/cwd/cache/a and removed it; the date is pinned to 2036");
    assert_eq!(run.stderr.lines().count(), 1);
    let harmless = scratch.emumassif("-q --hermetic sh -c 'touch own; rm own; unlink unseen; :'");
    assert_eq!((harmless.status, &*harmless.stderr), (0, ""));
}

#[test]
fn a_live_host_process_is_not_taken_for_gone() {
    let scratch = Scratch::with("defaults");
    let live = scratch.start("exec sleep 1000");
    let dead = scratch.prepare("true & echo $!; wait");
    let check = |pid: &str| {
        format!("sh -c 'kill -0 {pid}; echo $?; test -d /proc/{pid}; echo $?; cat /proc/{pid}/comm'")
    };
    scratch.assert_native_behaviour(&check(&live.pid().to_string())).assert_said("it found that process");
    assert!(!scratch.assert_native_behaviour(&check(dead.trim())).stderr.contains(MARKED));
}

#[test]
fn a_pidfd_says_whose_it_is() {
    assert_eq!(
        Scratch::built("defaults", "gcc pidfd_info.c -o guest").assert_like_linux("./guest").stdout,
        "1\n-1\n"
    );
}
