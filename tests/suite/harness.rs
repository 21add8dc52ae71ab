//! Builds guests in a scratch directory, and runs them natively, under Valgrind or under emumassif.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub const EMUMASSIF: &str = env!("CARGO_BIN_EXE_emumassif");
pub const REPORT: &str = env!("CARGO_BIN_EXE_emumassif-report");
/// Only so that a hang ends.
const TIMEOUT: &str = "120";

pub struct Scratch(tempfile::TempDir);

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

    #[track_caller]
    pub fn assert_said(&self, text: &str) {
        assert!(self.stderr.contains(text), "expected {text:?} in:\n{}", self.stderr);
    }
}

impl Scratch {
    /// Holds a copy of every guest source in one directory of tests/guests.
    pub fn with(guests: &str) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for source in
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests").join(guests)).unwrap()
        {
            let source = source.unwrap();
            fs::copy(source.path(), scratch.path(source.file_name())).unwrap();
        }
        scratch
    }

    /// The same, after a shell command has built something there.
    pub fn built(guests: &str, command: &str) -> Self {
        let scratch = Self::with(guests);
        scratch.prepare(command);
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell command that must succeed, in the tests' own environment.
    #[track_caller]
    pub fn prepare(&self, command: &str) -> String {
        let output = Command::new("bash").args(["-ec", command]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// A shell command line, with a small fixed environment. `$EMUMASSIF` is the profiler.
    pub fn command(&self, line: &str) -> Command {
        let _ = fs::remove_dir_all(self.path("out"));
        fs::create_dir(self.path("out")).unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-c", &format!("ulimit -c 0; {line}")])
            .current_dir(&self.0)
            .stdin(Stdio::null())
            .env_clear();
        command
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path())
            .env("LC_ALL", "C")
            .env("EMUMASSIF", EMUMASSIF);
        command
    }

    pub fn finish(&self, Output { status, stdout, stderr }: Output) -> Run {
        let read = |path: PathBuf| {
            (
                path.file_stem().unwrap().to_owned(),
                String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
            )
        };
        let mut files: Vec<_> =
            fs::read_dir(self.path("out")).unwrap().map(|entry| read(entry.unwrap().path())).collect();
        files.sort_by_key(|(stem, text)| (stem.clone(), without_addresses(text)));
        Run {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            profiles: files.into_iter().map(|file| file.1).collect(),
        }
    }

    pub fn shell(&self, line: &str) -> Run {
        self.finish(self.command(line).output().unwrap())
    }

    pub fn native(&self, line: &str) -> Run {
        self.shell(&format!("exec timeout --foreground -s KILL {TIMEOUT} {line}"))
    }

    /// `line` is options, then the program.
    pub fn emumassif(&self, line: &str) -> Run {
        self.native(&format!("$EMUMASSIF --massif-out-file=out/massif.%p {line}"))
    }

    pub fn report(&self, line: &str) -> Run {
        self.native(&format!("{REPORT} {line}"))
    }

    pub fn valgrind(&self, line: &str) -> Run {
        let run = self.native(&format!("valgrind --tool=massif --massif-out-file=out/massif.%p {line}"));
        assert!(!run.profiles.is_empty(), "Valgrind wrote no profile: {}", run.stderr);
        run
    }

    /// Checks that a command behaves under the profiler as it does natively, and returns the profiled run.
    #[track_caller]
    pub fn assert_native_behaviour(&self, line: &str) -> Run {
        let (native, emulated) = (self.native(line), self.emumassif(line));
        assert!(!native.stdout.is_empty(), "it printed nothing natively: {}", native.stderr);
        assert_same_lines(&native.stdout, &emulated.stdout, &emulated.stderr);
        assert_eq!(native.status, emulated.status, "{}", emulated.stderr);
        emulated
    }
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

pub fn without_addresses(profile: &str) -> String {
    let strip = |line: &str| match line
        .split_once(" 0x")
        .and_then(|(before, rest)| Some((before, rest.split_once(": ")?.1)))
    {
        Some((before, after)) => format!("{before} {after}\n"),
        None => format!("{line}\n"),
    };
    profile.lines().map(strip).collect()
}

/// The peak snapshot, from its `time=` line to the end of its tree.
#[track_caller]
pub fn peak_snapshot(profile: &str) -> &str {
    profile
        .split("#-----------\n")
        .find(|snapshot| snapshot.contains("heap_tree=peak"))
        .expect("a peak snapshot")
}

#[track_caller]
pub fn number_after(text: &str, label: &str) -> u64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label} in {text}")).1;
    rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}
