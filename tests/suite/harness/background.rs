//! Child processes with a deadline. `Scratch` starts every child through this, so that no test can hang,
//! and none leaves a process behind.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use super::{Run, Scratch};

/// How long a child may live. This only ends a hang, so it allows for a heavily loaded machine.
const DEADLINE: Duration = Duration::from_secs(600);
/// How long a failing test waits for the standard error of a child that it has killed.
const LAST_WORDS: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A process group whose members are killed when this is dropped, or when the tests themselves die.
struct ProcessGroup {
    /// A shell that kills its own group as soon as its input is closed.
    leader: Child,
}

impl ProcessGroup {
    fn new() -> Self {
        let mut leader = Command::new("sh");
        leader.args(["-c", "read -r line; kill -KILL 0"]).process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { leader: leader.spawn().unwrap() }
    }

    fn kill(&mut self) {
        // Waiting closes the leader's input first.
        self.leader.wait().unwrap();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A command that runs while the test goes on. Its standard output is a pipe that only `next_line` and
/// `finish` read, so it blocks once that is full.
pub struct Background<'a> {
    scratch: &'a Scratch,
    description: String,
    deadline: Instant,
    group: ProcessGroup,
    child: Child,
    /// A thread has it while a read is under way.
    stdout: Option<BufReader<ChildStdout>>,
    stderr: Receiver<Vec<u8>>,
}

impl<'a> Background<'a> {
    pub(super) fn spawn(scratch: &'a Scratch, mut command: Command) -> Self {
        let group = ProcessGroup::new();
        command.process_group(group.leader.id() as i32).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = child.stderr.take().unwrap();
        Self {
            scratch,
            description: command.get_args().last().unwrap().display().to_string(),
            deadline: Instant::now() + DEADLINE,
            group,
            child,
            stdout: Some(stdout),
            stderr: in_thread(move || read_to_end(stderr)),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Sends it the signal that `kill` knows by this name, such as `TERM`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        self.scratch.prepare(&format!("kill -{name} {}", self.pid()));
    }

    /// The next line of its standard output, with the newline.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        let mut stdout = self.stdout.take().unwrap();
        let reading = in_thread(move || {
            let mut line = String::new();
            stdout.read_line(&mut line).unwrap();
            (stdout, line)
        });
        let Ok((stdout, line)) = reading.recv_timeout(self.time_left()) else {
            self.fail("the deadline passed before the next line");
        };
        if line.is_empty() {
            self.fail("its output ended before the next line");
        }
        self.stdout = Some(stdout);
        line
    }

    /// Polls until a condition holds, and fails if the command ends first. `what` reads on from "before".
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        loop {
            // This comes first, since the command may meet the condition just before it ends.
            let ending = self.child.try_wait().unwrap();
            if condition(self) {
                return;
            }
            if let Some(status) = ending {
                self.fail(&format!("it ended with {status} before {what}"));
            }
            if self.time_left().is_zero() {
                self.fail(&format!("the deadline passed before {what}"));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Whether it is blocked in a host call. The profiler is so only when no guest can run.
    pub fn is_asleep(&self) -> bool {
        self.stat_field(3) == "S"
    }

    /// The CPU time that it has used, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        const TICK: Duration = Duration::from_millis(10);
        let user_ticks: u32 = self.stat_field(14).parse().unwrap();
        let kernel_ticks: u32 = self.stat_field(15).parse().unwrap();
        TICK * (user_ticks + kernel_ticks)
    }

    /// A field of /proc/PID/stat after the command's name, by its number in proc(5).
    fn stat_field(&self, number: usize) -> String {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).expect("a running command");
        let (_, from_third) = stat.rsplit_once(") ").unwrap();
        from_third.split(' ').nth(number - 3).unwrap().to_owned()
    }

    /// Closes its input and waits for its end. The run's output lacks the lines that were already read.
    #[track_caller]
    pub fn finish(self) -> Run {
        let scratch = self.scratch;
        scratch.finish(self.output())
    }

    #[track_caller]
    pub(super) fn output(mut self) -> Output {
        drop(self.child.stdin.take());
        let stdout = self.stdout.take().unwrap();
        let Ok(stdout) = in_thread(move || read_to_end(stdout)).recv_timeout(self.time_left()) else {
            self.fail("the deadline passed before its output ended");
        };
        self.wait_until("its end", |this| this.child.try_wait().unwrap().is_some());
        let Ok(stderr) = self.stderr.recv_timeout(self.time_left()) else {
            self.fail("the deadline passed before its standard error was closed");
        };
        Output { status: self.child.wait().unwrap(), stdout, stderr }
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    #[track_caller]
    fn fail(&mut self, reason: &str) -> ! {
        self.group.kill();
        let stderr = self.stderr.recv_timeout(LAST_WORDS).unwrap_or_default();
        panic!("{}: {reason}\n{}", self.description, String::from_utf8_lossy(&stderr));
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        // The child may have left the group. Both calls do nothing if it has already been waited for.
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Does blocking work in a thread of its own, so that the caller can stop waiting for the result.
fn in_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver
}

fn read_to_end(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
#[should_panic(expected = "the deadline passed before its output ended")]
fn a_child_that_hangs_fails_its_test() {
    let scratch = Scratch::with("survival");
    let mut hanging = scratch.start("sleep infinity & exit");
    hanging.deadline = Instant::now();
    hanging.finish();
}

#[test]
fn no_descendant_outlives_its_test() {
    let scratch = Scratch::with("survival");
    let mut holder = scratch.start("flock lock sh -c 'echo held; sleep infinity' & wait");
    assert_eq!(holder.next_line(), "held\n");
    drop(holder);
    scratch.prepare("flock lock true");
}
