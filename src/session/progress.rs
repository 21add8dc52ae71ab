//! A line of progress on the user's terminal, once a run has lasted a while.

use std::io::IsTerminal;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use emumassif_syscalls::status_line;

use crate::options::{Options, Verbosity};
use crate::profile::LiveProfile;

const FIRST_AFTER: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(250);

pub struct Progress {
    began: Instant,
    /// When the speed was last taken, and the instructions then.
    last: (Instant, u64),
}

impl Progress {
    pub fn new(options: &Options) -> Option<Self> {
        // Whatever reads a pipe may write to the terminal, at moments that we cannot know.
        let is_piped = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.file_type().is_fifo());
        let is_wanted = options.verbosity > Verbosity::Quiet
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        (is_wanted && !is_piped && std::io::stderr().is_terminal())
            .then(|| Self { began: Instant::now(), last: (Instant::now(), 0) })
    }

    pub fn update(&mut self, instructions: u64, profile: Option<&LiveProfile>) {
        let (now, (then, before)) = (Instant::now(), self.last);
        if now - then < INTERVAL {
            return;
        }
        self.last = (now, instructions);
        let (millions, speed) =
            (instructions / 1_000_000, (instructions - before) as f64 / (now - then).as_micros() as f64);
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let heap =
            profile.map(|profile| (mebibytes(profile.totals().heap), mebibytes(profile.peak().totals.heap)));
        let heap =
            heap.map(|(heap, peak)| format!(", heap {heap:.1} MiB, peak {peak:.1} MiB")).unwrap_or_default();
        if now - self.began >= FIRST_AFTER {
            status_line::show(&format!("emumassif: {millions} M instructions, {speed:.0} M/s{heap}"));
        }
    }
}
