//! Builds guests in a scratch directory, and runs them natively, under Valgrind or under emumassif.
//!
//! Every test starts its children through `Scratch`, which gives each a deadline. A test never sleeps to let
//! something happen: it calls `Background::wait_until` with the condition that it needs.

mod background;
mod port;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub use background::Background;
pub use port::Port;

pub const EMUMASSIF: &str = env!("CARGO_BIN_EXE_emumassif");
pub const REPORT: &str = env!("CARGO_BIN_EXE_emumassif-report");
/// The options for a guest that takes the date or secure bytes, and must repeat all the same.
pub const PINNED: &str = "--clock=virtual --seed=0";
pub const MEMORY_PATHS: [&str; 2] = ["window", "tlb"];

/// A temporary directory, in which all of a test's commands run.
pub struct Scratch(tempfile::TempDir);

/// What a finished command left behind.
#[derive(Debug)]
pub struct Run {
    /// The exit code, or minus the signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// The files written to out/, sorted by name without the pid and then by contents.
    pub profiles: Vec<String>,
}

impl Run {
    pub fn behaviour(&self) -> (i32, &str) {
        (self.status, &self.stdout)
    }

    #[track_caller]
    pub fn profile(&self) -> &str {
        assert_eq!(self.profiles.len(), 1, "{}", self.stderr);
        &self.profiles[0]
    }

    /// The guest may have taken the date or secure bytes, but nothing outside has marked the run.
    #[track_caller]
    pub fn assert_self_contained(&self) {
        let mut marks = self.stderr.lines().filter(|line| line.contains("not reproducible"));
        assert!(
            self.stderr.contains("Peak") && marks.all(|mark| mark.contains("--hermetic pins")),
            "{}",
            self.stderr
        );
    }

    #[track_caller]
    pub fn assert_said(&self, text: &str) {
        assert!(self.stderr.contains(text), "expected {text:?} in:\n{}", self.stderr);
    }

    /// A guest's ephemeral ports count up from 32768, and any host process may hold those. The warning that
    /// says so is about the machine and not the guest, so it is the only one allowed.
    #[track_caller]
    pub fn assert_no_warning(&self) {
        for line in self.stderr.lines() {
            let is_about_a_host_port = line.contains("is taken on this machine");
            assert!(!line.contains("Warning") || is_about_a_host_port, "{}", self.stderr);
        }
    }
}

/// A shell that ignores no signal, even if the tests were started by `nohup` or in the background.
fn bash() -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal", "bash"]);
    command
}

impl Scratch {
    /// Holds a copy of every guest source in one directory of tests/guests.
    pub fn with(guests: &str) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests").join(guests);
        for source in fs::read_dir(sources).unwrap() {
            let source = source.unwrap();
            fs::copy(source.path(), scratch.path(source.file_name())).unwrap();
        }
        scratch
    }

    /// The same, after a shell command has built something there.
    #[track_caller]
    pub fn built(guests: &str, command: &str) -> Self {
        let scratch = Self::with(guests);
        scratch.prepare(command);
        scratch
    }

    /// Holds the guests of tests/guests/linux, with `NAME.c` built as `./guest`.
    #[track_caller]
    pub fn linux_guest(name: &str) -> Self {
        Self::built("linux", &format!("gcc -g -O1 -w -fno-builtin -mno-red-zone {name}.c -o guest -lm"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell command that must succeed, in the tests' own environment, and returns its output. It leaves
    /// out/ alone, so it suits the clients of a run in the background.
    #[track_caller]
    pub fn prepare(&self, line: &str) -> String {
        let mut command = bash();
        command.args(["-ec", line]).current_dir(&self.0).stdin(Stdio::null());
        let output = Background::spawn(self, command).output();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Empties out/, and makes a shell command with a small fixed environment. `$EMUMASSIF` is the profiler.
    pub fn command(&self, line: &str) -> Command {
        let _ = fs::remove_dir_all(self.path("out"));
        fs::create_dir(self.path("out")).unwrap();
        let mut command = bash();
        command.args(["-c", &format!("ulimit -c 0; {line}")]).current_dir(&self.0).stdin(Stdio::null());
        command.env_clear();
        command.env("PATH", "/usr/bin:/bin");
        command.env("HOME", self.0.path());
        command.env("LC_ALL", "C");
        command.env("EMUMASSIF", EMUMASSIF);
        command
    }

    /// Joins a command's output with the profiles that it left in out/.
    pub fn finish(&self, Output { status, stdout, stderr }: Output) -> Run {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path("out")).unwrap() {
            let path = entry.unwrap().path();
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
            files.push((path.file_stem().unwrap().to_owned(), text));
        }
        files.sort_by_key(|(stem, text)| (stem.clone(), without_addresses(text)));
        Run {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            profiles: files.into_iter().map(|(_, text)| text).collect(),
        }
    }

    /// Runs a shell command line to its end, with no input.
    #[track_caller]
    pub fn shell(&self, line: &str) -> Run {
        Background::spawn(self, self.command(line)).finish()
    }

    /// Starts a shell command line in the background, with a pipe for its input.
    pub fn start(&self, line: &str) -> Background<'_> {
        let mut command = self.command(line);
        command.stdin(Stdio::piped());
        Background::spawn(self, command)
    }

    /// Starts the profiler in the background. `line` is options, then the program.
    pub fn start_emumassif(&self, line: &str) -> Background<'_> {
        self.start(&format!("exec $EMUMASSIF --massif-out-file=out/massif.%p {line}"))
    }

    /// Runs a program in the shell's place, so that the status is its own.
    #[track_caller]
    pub fn native(&self, line: &str) -> Run {
        self.shell(&format!("exec {line}"))
    }

    /// Runs the profiler. `line` is options, then the program.
    #[track_caller]
    pub fn emumassif(&self, line: &str) -> Run {
        self.native(&format!("$EMUMASSIF --massif-out-file=out/massif.%p {line}"))
    }

    /// The same, with every process taking one of the [`MEMORY_PATHS`].
    #[track_caller]
    pub fn emumassif_by(&self, path: &str, line: &str) -> Run {
        self.shell(&format!(
            "EMUMASSIF_MEMORY_PATH={path} exec $EMUMASSIF --massif-out-file=out/massif.%p {line}"
        ))
    }

    /// Checks that both paths to memory give the same output, status and profiles, and returns the first run.
    #[track_caller]
    pub fn emumassif_by_both_paths(&self, line: &str) -> Run {
        let [first, second] = MEMORY_PATHS.map(|path| self.emumassif_by(path, line));
        assert_same_lines(&first.stdout, &second.stdout, "between the paths' outputs");
        assert_eq!(first.status, second.status, "{}{}", first.stderr, second.stderr);
        assert_same_lines(&first.profiles.concat(), &second.profiles.concat(), "between the paths' profiles");
        first
    }

    #[track_caller]
    pub fn report(&self, line: &str) -> Run {
        self.native(&format!("{REPORT} {line}"))
    }

    #[track_caller]
    pub fn valgrind(&self, line: &str) -> Run {
        let run = self.native(&format!("valgrind --tool=massif --massif-out-file=out/massif.%p {line}"));
        assert!(!run.profiles.is_empty(), "Valgrind wrote no profile: {}", run.stderr);
        run
    }

    /// Checks that a command behaves under the profiler as it does natively, by both paths to memory.
    /// Returns the first profiled run.
    #[track_caller]
    pub fn assert_native_behaviour(&self, line: &str) -> Run {
        let [first, _] = self.compare_with_native(line);
        first
    }

    #[track_caller]
    fn compare_with_native(&self, line: &str) -> [Run; 2] {
        let native = self.native(line);
        assert!(!native.stdout.is_empty(), "it printed nothing natively: {}", native.stderr);
        MEMORY_PATHS.map(|path| {
            let emulated = self.emumassif_by(path, line);
            assert_same_lines(&native.stdout, &emulated.stdout, &format!("{path}: {}", emulated.stderr));
            assert_eq!(native.status, emulated.status, "{path}: {}", emulated.stderr);
            emulated
        })
    }

    /// The same, and checks that it gets no warning, and gives the same profiles by both paths.
    #[track_caller]
    pub fn assert_like_linux(&self, line: &str) -> Run {
        let [first, second] = self.compare_with_native(line);
        first.assert_no_warning();
        assert!(!first.profiles.is_empty(), "it wrote no profile: {}", first.stderr);
        assert_same_lines(&first.profiles.concat(), &second.profiles.concat(), "between the paths' profiles");
        first
    }
}

/// Builds tests/guests/linux/NAME.c, and checks it with `Scratch::assert_like_linux`.
#[track_caller]
pub fn check_linux_guest(name: &str) -> Run {
    Scratch::linux_guest(name).assert_like_linux("./guest")
}

/// Shows the first few lines that differ, rather than two whole files.
#[track_caller]
pub fn assert_same_lines(expected: &str, actual: &str, context: &str) {
    let differing =
        expected.lines().zip(actual.lines()).enumerate().filter(|(_, (expected, actual))| expected != actual);
    let shown: String = differing
        .take(12)
        .map(|(index, (expected, actual))| format!("{}:\n- {expected}\n+ {actual}\n", index + 1))
        .collect();
    assert!(
        expected == actual,
        "expected {} lines, got {}\n{shown}{context}",
        expected.lines().count(),
        actual.lines().count()
    );
}

/// A massif.out without the code address in each line of its trees.
pub fn without_addresses(profile: &str) -> String {
    let mut stripped = String::new();
    for line in profile.lines() {
        if let Some((before, rest)) = line.split_once(" 0x")
            && let Some((_address, after)) = rest.split_once(": ")
        {
            stripped += &format!("{before} {after}\n");
        } else {
            stripped += &format!("{line}\n");
        }
    }
    stripped
}

/// The peak snapshot, from its `time=` line to the end of its tree.
#[track_caller]
pub fn peak_snapshot(profile: &str) -> &str {
    profile
        .split("#-----------\n")
        .find(|snapshot| snapshot.contains("heap_tree=peak"))
        .expect("a peak snapshot")
}

/// The number that follows the first `label` in a text. It may have commas.
#[track_caller]
pub fn number_after(text: &str, label: &str) -> u64 {
    let Some((_, rest)) = text.split_once(label) else { panic!("no {label} in {text}") };
    rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}
