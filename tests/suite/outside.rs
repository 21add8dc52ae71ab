//! Where a guest meets the host: pipes, terminals, signals and sockets.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use crate::harness::{Background, Port, Run, Scratch};

const PIPE_PAUSED: &str = "not reproducible: input through a pipe paused";

/// Sorts two lines, of which the second comes only once the profiler is waiting for it.
fn sort_slow_input(scratch: &Scratch) -> Run {
    // A host that stalls this test for 2 s makes the pause count, rightly. Such an attempt shows nothing.
    for _ in 0..5 {
        let mut sort = scratch.start("exec $EMUMASSIF --massif-out-file=out/%p sort -r");
        sort.send("a\n");
        sort.wait_until("it waited for more input", |sort| sort.is_asleep());
        sort.send("b\n");
        let run = sort.finish();
        if !run.stderr.contains(PIPE_PAUSED) {
            return run;
        }
    }
    panic!("every short pause marked the run");
}

#[test]
fn the_pace_of_a_pipe_changes_nothing() {
    let scratch = Scratch::with("linux");
    // The writer has ended before the profiler starts.
    let fast = scratch
        .shell("exec < <(printf 'a\\nb\\n'); wait $!; exec $EMUMASSIF --massif-out-file=out/%p sort -r");
    let slow = sort_slow_input(&scratch);
    assert_eq!(slow.stdout, "b\na\n");
    assert_eq!(slow.profile(), fast.profile());
    assert!(!slow.stderr.contains("not reproducible"));
}

#[test]
fn a_conversation_through_pipes_works_and_is_marked() {
    let scratch = Scratch::with("linux");
    let mut cat = scratch.start_emumassif("cat");
    for _ in 0..2 {
        cat.send("ping\n");
        assert_eq!(cat.next_line(), "ping\n");
    }
    cat.finish().assert_said(PIPE_PAUSED);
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
def wait_for(text):
    global seen
    while text not in seen:
        seen += os.read(terminal, 100)
for prompt, typed in (b"Name? ", b"secret\n"), (b"ready", b"\x03"):
    wait_for(prompt)
    # bash misses a signal that comes just before it reads, so wait until the profiler is asleep.
    while ") S " not in open(f"/proc/{pid}/stat").read():
        time.sleep(0.01)
    os.write(terminal, typed)
wait_for(b"bye secret")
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
    let mut perl = scratch.start_emumassif(&format!("perl -e '{script}'"));
    assert_eq!(perl.next_line(), "ready\n");
    for name in names {
        perl.signal(name);
        assert_eq!(perl.next_line().trim(), name);
    }
    perl.signal("TERM");
    let run = perl.finish();
    assert_eq!((run.status, run.profiles.len()), (-15, 1));
    run.assert_said("signal 15 (SIGTERM)");
}

/// Watches a process for a second. One that spins is never asleep, even if load leaves it little CPU time.
fn idles(process: &Background) -> bool {
    const WINDOW: Duration = Duration::from_secs(1);
    let before = process.cpu_time();
    std::thread::sleep(WINDOW);
    process.cpu_time() - before < WINDOW / 2 && process.is_asleep()
}

#[test]
fn redis_serves_a_native_client_and_idles_without_spinning() {
    let scratch = Scratch::with("linux");
    let port = Port::reserve();
    let mut redis = scratch
        .start_emumassif(&format!("redis-server --bind 127.0.0.1 --port {port} --save '' --logfile log"));
    redis.wait_until("it listened", |_| port.accepts_connections());
    scratch.prepare(&format!("redis-benchmark -h 127.0.0.1 -p {port} -q -t incr,lpush -n 2000 -c 20"));
    let counter = scratch.prepare(&format!("redis-cli -h 127.0.0.1 -p {port} get counter:__rand_int__"));
    assert_eq!(counter, "2000\n");
    redis.wait_until("it idled", |redis| idles(redis));

    redis.signal("INT");
    let run = redis.finish();
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert!(run.profile().contains("heap_tree=peak"));
    run.assert_said("not reproducible: it accepted a connection from outside");
}

#[test]
fn a_guest_reaches_a_native_server() {
    let scratch = Scratch::with("linux");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let mut client = scratch.start_emumassif(&format!("bash -c 'cat < /dev/tcp/127.0.0.1/{port}; true'"));
    client.wait_until("it connected", |_| {
        let Ok((mut connection, _)) = server.accept() else { return false };
        connection.write_all(b"from outside").unwrap();
        true
    });
    assert_eq!(client.finish().behaviour(), (0, "from outside"));
}

#[test]
fn the_host_sees_the_guests_locks_and_real_file_times() {
    let scratch = Scratch::with("linux");
    let mut holder = scratch.start_emumassif("flock made sh -c 'touch made; echo locked; cat'");
    assert_eq!(holder.next_line(), "locked\n");
    scratch.prepare("if flock -n made true; then exit 1; fi; touch -d tomorrow future; test made -ot future");
    assert_eq!(holder.finish().status, 0);
}

#[test]
fn the_translation_buffer_is_within_reach_of_direct_calls() {
    let scratch = Scratch::with("linux");
    let mut profiler = scratch.start_emumassif("sh -c 'echo; read line'");
    profiler.next_line();
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", profiler.pid())).unwrap();
    profiler.finish();
    let start_of = |mark: &str| {
        let mapping = maps.lines().find(|line| line.contains(mark)).unwrap();
        let (start, _) = mapping.split_once('-').unwrap();
        u64::from_str_radix(start, 16).unwrap()
    };
    assert!(start_of("rwxp").abs_diff(start_of("/emumassif")) < 2 << 30, "{maps}");
}
