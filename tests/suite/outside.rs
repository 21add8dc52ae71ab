//! Where a guest meets the host: pipes, terminals, signals and sockets.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::harness::Scratch;

fn start(scratch: &Scratch, line: &str) -> Child {
    let mut command = scratch.command(&format!("exec $EMUMASSIF --massif-out-file=out/%p {line}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn next_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

#[test]
fn the_pace_of_a_pipe_changes_nothing() {
    let scratch = Scratch::with("linux");
    let profile =
        |feed: &str| scratch.shell(&format!("{feed} | $EMUMASSIF --massif-out-file=out/%p sort -r"));
    let (fast, slow) = (profile("printf 'a\\nb\\n'"), profile("(echo a; sleep 0.3; echo b)"));
    assert_eq!((&*slow.stdout, slow.profile()), ("b\na\n", fast.profile()));
    assert!(!slow.stderr.contains("not reproducible"));
}

#[test]
fn a_conversation_through_pipes_works_and_is_marked() {
    let scratch = Scratch::with("linux");
    let mut child = start(&scratch, "cat");
    for _ in 0..2 {
        writeln!(child.stdin.as_ref().unwrap(), "ping").unwrap();
        assert_eq!(next_line(&mut child), "ping\n");
    }
    scratch
        .finish(child.wait_with_output().unwrap())
        .assert_said("not reproducible: input through a pipe paused");
}

#[test]
fn a_closed_pipe_ends_the_guest_and_keeps_its_profile() {
    let run = Scratch::with("linux")
        .shell("$EMUMASSIF --massif-out-file=out/%p yes | head -1; echo ${PIPESTATUS[0]}");
    assert_eq!((&*run.stdout, run.profiles.len()), ("y\n141\n", 1));
}

#[test]
fn a_guest_prompts_on_a_terminal_and_takes_ctrl_c() {
    let scratch = Scratch::with("linux");
    let driver = r#"
import os, pty, time
pid, terminal = pty.fork()
if pid == 0:
    guest = 'read -sp "Name? " name; trap "echo bye $name; exit 9" INT; echo ready; read'
    os.execv(os.environ["EMUMASSIF"], ["emumassif", "-q", "--massif-out-file=out/%p", "bash", "-c", guest])
seen = b""
for awaited, typed in (b"Name? ", b"secret\n"), (b"ready", b"\x03"), (b"bye secret", b""):
    while awaited not in seen:
        seen += os.read(terminal, 100)
    time.sleep(1)  # bash misses a signal that comes just before it reads.
    os.write(terminal, typed)
print(seen.count(b"secret"), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    std::fs::write(scratch.path("driver.py"), driver).unwrap();
    let run = scratch.native("python3 driver.py");
    assert_eq!((&*run.stdout, run.profiles.len()), ("1 9\n", 1), "{}", run.stderr);
}

#[test]
fn signals_to_the_profiler_reach_the_guest() {
    let scratch = Scratch::with("linux");
    let names = ["HUP", "QUIT", "USR1", "SEGV", "PIPE", "ALRM", "WINCH", "RTMIN"];
    let script = format!(
        "$| = 1; $SIG{{$_}} = sub {{ print qq($_[0]\\n) }} for qw({}); print qq(ready\\n); 1 while 1",
        names.join(" ")
    );
    let mut child = start(&scratch, &format!("perl -e '{script}'"));
    assert_eq!(next_line(&mut child), "ready\n");
    for name in names {
        scratch.prepare(&format!("kill -{name} {}", child.id()));
        assert_eq!(next_line(&mut child).trim(), name);
    }
    scratch.prepare(&format!("kill -TERM {}", child.id()));
    let run = scratch.finish(child.wait_with_output().unwrap());
    assert_eq!((run.status, run.profiles.len()), (-15, 1));
    run.assert_said("signal 15 (SIGTERM)");
}

#[test]
fn redis_serves_a_native_client_and_idles_without_spinning() {
    let scratch = Scratch::with("linux");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let child =
        start(&scratch, &format!("redis-server --bind 127.0.0.1 --port {port} --save '' --logfile log"));
    let listening = (0..1200).any(|_| {
        TcpStream::connect(("127.0.0.1", port)).inspect_err(|_| sleep(Duration::from_millis(50))).is_ok()
    });
    let client = |program: &str| scratch.command(&format!("timeout 120 {program}")).output().unwrap().stdout;
    client(&format!("redis-benchmark -h 127.0.0.1 -p {port} -q -t incr,lpush -n 2000 -c 20"));
    let counter = client(&format!("redis-cli -h 127.0.0.1 -p {port} get counter:__rand_int__"));
    // A profiler that spun would never be seen asleep.
    let is_asleep =
        || std::fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap().contains(") S ");
    let asleep = (0..40).filter(|_| (sleep(Duration::from_millis(25)), is_asleep()).1).count();

    scratch.prepare(&format!("kill -INT {}", child.id()));
    let run = scratch.finish(child.wait_with_output().unwrap());
    assert!(listening && asleep > 20, "{run:?}");
    assert_eq!((&*counter, run.status), (&b"2000\n"[..], 0));
    assert!(run.profile().contains("heap_tree=peak"));
    run.assert_said("not reproducible: it accepted a connection from outside");
}

#[test]
fn a_guest_reaches_a_native_server() {
    let (scratch, server) = (Scratch::with("linux"), TcpListener::bind("127.0.0.1:0").unwrap());
    let child = start(
        &scratch,
        &format!("bash -c 'cat < /dev/tcp/127.0.0.1/{}; true'", server.local_addr().unwrap().port()),
    );
    server.accept().unwrap().0.write_all(b"from outside").unwrap();
    assert_eq!(scratch.finish(child.wait_with_output().unwrap()).behaviour(), (0, "from outside"));
}

#[test]
fn the_host_sees_the_guests_locks_and_real_file_times() {
    let scratch = Scratch::with("linux");
    let mut child = start(&scratch, "flock made sh -c 'touch made; echo locked; cat'");
    assert_eq!(next_line(&mut child), "locked\n");
    scratch.prepare("if flock -n made true; then exit 1; fi; touch -d tomorrow future; test made -ot future");
    assert_eq!(scratch.finish(child.wait_with_output().unwrap()).status, 0);
}

#[test]
fn a_host_process_that_writes_to_a_mapped_file_is_noticed() {
    let scratch = Scratch::built("linux", "echo shared > data");
    let script = r#"import mmap; f = open("data", "r+b"); m = mmap.mmap(f.fileno(), 0); m[0] = 1; print(flush=True); input()"#;
    let mut child = start(&scratch, &format!("python3 -c '{script}'"));
    next_line(&mut child);
    scratch.prepare("echo more >> data");
    scratch.finish(child.wait_with_output().unwrap()).assert_said("a process outside changed");
}

#[test]
fn the_translation_buffer_is_within_reach_of_direct_calls() {
    let scratch = Scratch::with("linux");
    let mut child = start(&scratch, "sh -c 'echo; read line'");
    next_line(&mut child);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
    let start_of = |mark: &str| {
        u64::from_str_radix(
            maps.lines().find(|line| line.contains(mark)).unwrap().split('-').next().unwrap(),
            16,
        )
        .unwrap()
    };
    child.wait_with_output().unwrap();
    assert!(start_of("rwxp").abs_diff(start_of("/emumassif")) < 2 << 30, "{maps}");
}
