//! A line of progress on the user's terminal, once a run has lasted a while.

use std::io::IsTerminal;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use emumassif_syscalls::status_line;

use crate::heap::Books;
use crate::options::{Options, Verbosity};

const FIRST_AFTER: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(250);

pub struct ProgressLine {
    began: Instant,
    /// When the speed was last taken.
    measured_at: Instant,
    instructions_then: u64,
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl ProgressLine {
    /// Returns `None` if there is nobody to show it to.
    pub fn new(options: &Options) -> Option<Self> {
        // Whatever reads a pipe may write to the terminal, at moments that we cannot know.
        let is_piped = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.file_type().is_fifo());
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if options.verbosity == Verbosity::Quiet || is_piped || is_dumb || !std::io::stderr().is_terminal() {
            return None;
        }
        let began = Instant::now();
        Some(Self { began, measured_at: began, instructions_then: 0 })
    }

    /// `books` are those of the process that has just run.
    pub fn update(&mut self, instructions: u64, books: Option<&Books>) {
        let now = Instant::now();
        let elapsed = now - self.measured_at;
        if elapsed < INTERVAL {
            return;
        }
        let speed = (instructions - self.instructions_then) as f64 / elapsed.as_micros() as f64;
        self.measured_at = now;
        self.instructions_then = instructions;
        if now - self.began < FIRST_AFTER {
            return;
        }
        let mut line = format!("emumassif: {} M instructions, {speed:.0} M/s", instructions / 1_000_000);
        if let Some(books) = books {
            let heap = mebibytes(books.profile.totals().heap);
            let peak = mebibytes(books.profile.peak().totals.heap);
            line += &format!(", heap {heap:.1} MiB, peak {peak:.1} MiB");
        }
        status_line::show(&line);
    }
}
