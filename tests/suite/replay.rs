//! `--record` and `--replay`. gdb on a replay is in `live`, and scripts/cross-host replays on Arm.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Background, Port, Run, Scratch, assert_same_lines, number_after};

const RECORD: &str = "--record=tape --json-out-file=out/json.%p";
const REPLAY: &str = "--replay=tape --json-out-file=out/json.%p";
const ANALYSES: &str =
    "--retainers=yes --leak-check=full --scope=main --stacks=yes --whole-tree=yes --max-snapshots=10";

#[track_caller]
fn assert_replays(scratch: &Scratch, recorded: &Run) {
    assert!(!recorded.profiles.is_empty(), "{}", recorded.stderr);
    let replayed = scratch.emumassif(REPLAY);
    assert_eq!(replayed.behaviour(), (recorded.status, ""), "{}", replayed.stderr);
    assert_same_lines(&recorded.profiles.concat(), &replayed.profiles.concat(), &replayed.stderr);
}

/// The one JSON profile of a run, which sorts before its massif.out.
#[track_caller]
fn json(run: &Run) -> Value {
    assert_eq!(run.profiles.len(), 2, "{}", run.stderr);
    serde_json::from_str(&run.profiles[0]).unwrap()
}

#[track_caller]
fn assert_takes_analyses(scratch: &Scratch, status: i32) -> Value {
    let analysed = scratch.emumassif(&format!("{REPLAY} {ANALYSES}"));
    assert_eq!(analysed.status, status, "{}", analysed.stderr);
    let json = json(&analysed);
    assert!(json["leaks"].is_object(), "{}", analysed.stderr);
    json
}

#[track_caller]
fn check_guest(name: &str, options: &str) {
    let scratch = Scratch::linux_guest(name);
    let recorded = scratch.emumassif(&format!("{RECORD} {options} ./guest"));
    scratch.prepare("rm guest");
    assert_replays(&scratch, &recorded);
    assert_takes_analyses(&scratch, recorded.status);
}

#[test]
fn calls_on_files_replay() {
    for name in ["files", "inotify", "io", "proc", "storage", "transfers", "many_mappings"] {
        check_guest(name, "");
    }
}

#[test]
fn processes_threads_and_sockets_replay_on_the_hosts_clock() {
    for name in ["memory", "processes", "pty", "signals", "sockets", "threads"] {
        check_guest(name, "--clock=host");
    }
}

#[test]
fn analyses_of_a_replay_find_what_they_would_have_found_in_the_run() {
    let scratch = Scratch::built("together", "gcc -g -w pool.c -o pool");
    let job = "sh -c './pool; seq 1000 | sort -r | tail -1'";
    let direct = scratch.emumassif(&format!("--hermetic {ANALYSES} --json-out-file=out/json.%p {job}"));
    let recorded = scratch.emumassif(&format!("--hermetic {RECORD} {job}"));
    assert_eq!(recorded.behaviour(), direct.behaviour());
    assert!(!recorded.stderr.contains("Command: ./pool"), "{}", recorded.stderr);
    assert_eq!(assert_takes_analyses(&scratch, 0), json(&direct));
}

#[test]
fn an_image_and_a_sysroot_need_not_be_there() {
    let scratch = Scratch::built(
        "images",
        ". ./build.sh; python3 layers.py; image small lower.tar upper.tar; umoci raw unpack --rootless --image oci:small tree",
    );
    let in_image = scratch.emumassif(&format!(
        "{RECORD} --image=oci --volume=files.sh:/files.sh sh -c 'cd /app; sh /files.sh'"
    ));
    scratch.prepare("rm -r oci .cache files.sh");
    assert_replays(&scratch, &in_image);
    let in_sysroot =
        scratch.emumassif(&format!("{RECORD} --sysroot=tree /bin/sh -c 'ls /bin /app; cat /etc/passwd'"));
    assert_eq!(in_sysroot.status, 0, "{}", in_sysroot.stderr);
    scratch.prepare("chmod -R u+rwx tree; rm -r tree");
    assert_replays(&scratch, &in_sysroot);
}

/// Records a server while `client` runs, then takes its files away and replays it ten times.
#[track_caller]
fn check_server(port: &Port, server: &str, client: &str) -> Value {
    let scratch = Scratch::built(
        "servers",
        &format!("sed -i s/PORT/{port}/ nginx.conf; mkdir site; seq 20000 > site/numbers"),
    );
    let mut running = scratch.start_emumassif(&format!("{RECORD} {server}"));
    running.wait_until("it listened", |_| port.accepts_connections());
    scratch.prepare(client);
    running.signal("TERM");
    let recorded = running.finish();
    assert_eq!(recorded.status, 0, "{}", recorded.stderr);
    assert!(recorded.profiles.len() > 2, "it has forked no worker: {}", recorded.stderr);

    scratch.prepare("find . -mindepth 1 ! -name tape -delete");
    for _ in 0..10 {
        assert_replays(&scratch, &recorded);
    }
    assert_eq!(scratch.prepare("ls -A"), "out\ntape\n");
    assert_takes_analyses(&scratch, 0)
}

fn fetch_numbers(port: &Port) -> String {
    format!(
        "for n in $(seq 10); do curl -q --noproxy '*' -fsS http://127.0.0.1:{port}/numbers | cmp - site/numbers; done"
    )
}

#[test]
fn redis_with_threads_replays_ten_times() {
    let port = Port::reserve();
    let server = format!("redis-server --port {port} --io-threads 2 --io-threads-do-reads yes --logfile log");
    let client =
        format!("redis-benchmark -p {port} -n 2000 -t set,lpush -r 1000 -q; redis-cli -p {port} bgsave");
    let profile = check_server(&port, &server, &client);
    assert!(profile["retainers"].to_string().contains("server"));
}

#[test]
fn nginx_with_workers_replays_ten_times() {
    let port = Port::reserve();
    check_server(&port, "/usr/sbin/nginx -p $PWD/ -c nginx.conf -e error.log", &fetch_numbers(&port));
}

#[test]
fn gunicorn_replays_ten_times() {
    let port = Port::reserve();
    let server = format!("--python=yes gunicorn --preload -w 2 -b 127.0.0.1:{port} application:serve");
    let profile = check_server(&port, &server, &fetch_numbers(&port));
    let retainers = profile["retainers"].to_string();
    assert!(retainers.contains("\"application.pages\""), "{retainers}");
}

#[test]
fn strace_sees_a_replay_change_nothing_and_wait_for_nothing() {
    let scratch = Scratch::linux_guest("sockets");
    let job =
        "sh -c './guest; echo text > new; mkdir made; mv new made; chmod 600 made/new; rm guest; sleep 1'";
    let calls_of = |options: &str| {
        let quiet = "-q --vgdb=no --massif-out-file=/dev/null";
        let run = scratch.shell(&format!("strace -f -o calls $EMUMASSIF {quiet} {options}"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        let is_profile = |line: &&str| line.contains("\"/dev/null\"") || line.contains("\"desc: ");
        let calls = fs::read_to_string(scratch.path("calls")).unwrap();
        Vec::from_iter(calls.lines().filter(|line| !is_profile(line)).map(str::to_owned))
    };
    #[rustfmt::skip]
    let harmless = [
        "access", "arch_prctl", "brk", "close", "execve", "exit_group", "fcntl", "fstat", "futex", "getcwd", "getdents64",
        "geteuid", "getpid", "getrandom", "gettid", "ioctl", "madvise", "mmap", "mprotect", "mremap", "munmap", "newfstatat",
        "prctl", "pread64", "prlimit64", "read", "readlink", "rseq", "rt_sigaction", "sched_getaffinity", "set_robust_list",
        "set_tid_address", "sigaltstack", "statx", "sysinfo", "umask",
    ];
    let is_harmless = |line: &String| {
        let call = line.split([' ', '(']).filter(|word| !word.is_empty()).nth(1).unwrap();
        match call {
            "openat" => line.contains("O_RDONLY") && !line.contains("O_CREAT"),
            // The runtime looks at the standard streams, and a profile's writer for room.
            "poll" | "ppoll" => line.contains("events=0}") || line.contains("events=POLLOUT}]"),
            // A replay repeats the warning that another process had the guest's port.
            "write" => ["write(3, ", "write(4, ", "== Warning: port "].iter().any(|text| line.contains(text)),
            _ => call == "+++" || harmless.contains(&call),
        }
    };
    let changes = |calls: Vec<String>| Vec::from_iter(calls.into_iter().filter(|line| !is_harmless(line)));
    let recorded = changes(calls_of(&format!("--record=tape {job}"))).concat();
    for call in ["socket(", "mkdirat(", "unlinkat(", "O_CREAT", "poll("] {
        assert!(recorded.contains(call), "no {call} in {recorded}");
    }
    assert_eq!(changes(calls_of("--replay=tape")), Vec::<String>::new());
}

fn guests() -> Scratch {
    Scratch::built("replay", "for guest in grower reader ticker; do gcc -g -w $guest.c -o $guest; done")
}

fn feed(run: &mut Background, line: &str) {
    run.send(line);
    assert_eq!(run.next_line(), line);
}

/// The blocks that `history` keeps at the end of a recording that was cut off.
#[track_caller]
fn blocks_at_cut(scratch: &Scratch) -> u64 {
    let run = scratch.emumassif(&format!("{REPLAY} --retainers=yes"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.assert_said("its recording was cut off there");
    let rows = json(&run)["retainers_at_exit"].clone();
    let history = rows.as_array().unwrap().iter().find(|row| row.to_string().contains("history"));
    history.map_or(0, |row| row["bytes"].as_u64().unwrap() / 1000)
}

#[test]
fn a_killed_run_replays_up_to_its_last_request_or_its_last_work() {
    let scratch = guests();
    let mut waiting = scratch.start_emumassif("--record=tape --clock=host ./grower");
    // A pipe acts as a file, which is read in whole buffers, until its writer has paused.
    for _ in 0..7 {
        feed(&mut waiting, "line\n");
    }
    waiting.wait_until("its last line was kept", |_| blocks_at_cut(&scratch) == 7);
    waiting.signal("KILL");
    assert_eq!(waiting.finish().status, -9);
    assert_eq!(blocks_at_cut(&scratch), 7);

    let mut working = scratch.start_emumassif("--record=tape ./grower");
    feed(&mut working, "spin\n");
    working.wait_until("its work showed", |_| blocks_at_cut(&scratch) > 20);
    working.signal("KILL");
    working.finish();
    assert_eq!(blocks_at_cut(&scratch), blocks_at_cut(&scratch));
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_run() {
    let scratch = guests();
    scratch.prepare("gcc -g -static grower.c -o grower; seq 1000000000000000000 1000000000000200000 > input");
    let run = scratch.shell("ulimit -f 3500; $EMUMASSIF --record=tape --massif-out-file=out/massif ./grower < input | wc -l; exit $PIPESTATUS");
    assert_eq!(run.behaviour(), (125, "200001\n"), "{}", run.stderr);
    run.assert_said("The recording ends here");
    assert_eq!(run.profiles.len(), 1);
    assert!((1..200_001).contains(&blocks_at_cut(&scratch)));
}

#[test]
fn a_replay_that_departs_says_where_and_writes_no_profile() {
    let scratch = guests();
    scratch.prepare("printf 1 > size");
    let mut run = scratch.start_emumassif("--record=tape ./reader");
    assert_eq!(run.next_line(), "1\n");
    scratch.prepare("printf 2 | dd of=size conv=notrunc");
    assert_eq!(run.finish().stdout, "2\n");

    let replayed = scratch.emumassif(REPLAY);
    assert_eq!((replayed.status, replayed.profiles.len()), (125, 0), "{}", replayed.stderr);
    replayed.assert_said("mapped shared");
    assert!(number_after(&replayed.stderr, "departed from its recording between ") > 0);
}

#[test]
fn an_idle_server_adds_next_to_nothing() {
    let scratch = guests();
    let mut run = scratch.start_emumassif("--record=tape --clock=host ./ticker");
    let mut size_after_ticks = |count| {
        (0..count).for_each(|_| assert_eq!(run.next_line().trim(), "tick"));
        fs::metadata(scratch.path("tape")).unwrap().len()
    };
    // Each of a hundred rounds asks the host five times. A late one is news, so a stretch when the host stalls is tried again.
    let mut sizes = vec![size_after_ticks(2)];
    let has_quiet_stretch = (0..6).any(|stretch| {
        sizes.push(size_after_ticks(5));
        sizes[stretch + 1] - sizes[stretch] < 2500
    });
    assert!(has_quiet_stretch, "{sizes:?}");
}

#[test]
fn bad_recordings_and_options_are_refused_by_name() {
    let scratch = guests();
    let recorded = scratch.emumassif("--record=tape --cpus=3 --trace-children=no ./grower");
    assert_eq!(fs::metadata(scratch.path("tape")).unwrap().permissions().mode() & 0o777, 0o600);
    scratch.prepare(
        "change() { cp tape $1; printf $3 | dd of=$1 bs=1 seek=$2 conv=notrunc; }
         change damaged 50000 xyz; change later 20 '\\2'; head -c 1000 tape > short; cp tape kept; mkfifo pipe",
    );
    let refusals = [
        ("--replay=damaged", "damaged is damaged after its first"),
        ("--replay=later", "has version 2 of the format"),
        ("--replay=short", "short was cut off before the program began"),
        ("--replay=grower", "grower is no recording"),
        ("--replay=pipe", "pipe is no recording"),
        ("--replay=absent", "cannot read the recording absent"),
        ("--replay=tape ./grower", "drop ./grower"),
        ("--replay=tape --python=yes", "--python=yes cannot be used with this --replay"),
        ("--replay=tape --cpus=2", "--cpus=2 cannot be used"),
        ("--replay=tape --env=A=b", "--env=A=b cannot be used"),
        ("--replay=tape --explain-resident=yes", "--explain-resident cannot be used"),
        ("--replay=tape --whole-tree=yes", "--whole-tree cannot be used"),
        ("--replay=tape --json-out-file=./tape", "named for the recording and for an output"),
        ("--replay=tape --record=other", "--record cannot be used together with --replay"),
        ("--record=tape --vgdb-prefix=absent/pipe --stop-after=1 ./grower", "absent"),
        ("--replay=tape --fail-allocations=each", "give it the program instead"),
        ("--record=pipe ./grower", "must be a regular file"),
        ("--record=tape ./absent", "./absent does not exist"),
    ];
    for (line, message) in refusals {
        let run = scratch.emumassif(line);
        assert!(run.status != 0 && run.profiles.is_empty(), "{line}: {}", run.stderr);
        run.assert_said(message);
    }
    scratch.prepare("cmp tape kept");
    assert_eq!(scratch.emumassif("--replay=tape --cpus=3").profiles, recorded.profiles);
}
