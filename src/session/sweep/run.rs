//! One of a sweep's runs, as the sweep sees it: its options, its process and its directory.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use emumassif_syscalls::end_with_this_process;

use super::staging::{self, RunReport};
use super::streams::{Capture, Streams};
use crate::options::{Options, RUN_VARIABLE};
use crate::session::log::Log;

/// Seeds take these in turn. A seed alone spreads slices over two orders of magnitude, which misses short races.
const TIME_SLICES: [u64; 8] = [100_000, 500, 10_000, 2_000, 1_000_000, 200, 30_000, 1_000];

pub struct Launcher<'a> {
    pub options: &'a Options,
    directory: PathBuf,
    streams: Streams,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a Options, directory: PathBuf) -> io::Result<Self> {
        Ok(Self { options, streams: Streams::new(&directory)?, directory })
    }

    /// The options that make a single run the same as this seed's.
    fn options_for(&self, seed: u64) -> Vec<String> {
        let varied_slice = TIME_SLICES[(seed % TIME_SLICES.len() as u64) as usize];
        let time_slice = self.options.time_slice.unwrap_or(varied_slice);
        let mut options = vec![format!("--seed={seed}"), format!("--time-slice={time_slice}")];
        if self.streams.need_disguise() && !self.options.is_hermetic {
            options.push("--streams=pipes".to_owned());
        }
        options
    }

    /// Our own arguments, with `run_options` where `--seeds` stood, so that `desc:` is as the user would make it.
    fn arguments_with(&self, run_options: &[String]) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
        let place = self
            .options
            .words
            .iter()
            .position(|argument| argument.as_encoded_bytes().starts_with(b"--seeds="));
        let place = place.unwrap_or(0);
        arguments.splice(place..place, run_options.iter().map(OsString::from));
        arguments
    }

    pub fn start(&self, seed: u64) -> io::Result<Run> {
        let directory = self.directory.join(seed.to_string());
        fs::create_dir(&directory)?;
        let options = self.options_for(seed);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(self.arguments_with(&options)).env(RUN_VARIABLE, &directory);
        end_with_this_process(&mut command);
        let capture = self.streams.connect(&mut command, &directory)?;
        Ok(Run { options, process: command.spawn()?, capture, directory, status: None, report: None })
    }
}

/// Dropping it ends its process and removes its files.
pub struct Run {
    pub options: Vec<String>,
    process: Child,
    capture: Capture,
    directory: PathBuf,
    pub status: Option<ExitStatus>,
    /// A run has none if it never started the program, or did not reach its own end.
    pub report: Option<RunReport>,
}

impl Run {
    /// Returns whether it has finished.
    pub fn poll(&mut self) -> io::Result<bool> {
        if !self.is_finished()
            && let Some(status) = self.process.try_wait()?
        {
            self.capture.finish()?;
            self.report = staging::read_report(&self.directory);
            self.status = Some(status);
        }
        Ok(self.is_finished())
    }

    pub fn is_finished(&self) -> bool {
        self.status.is_some()
    }

    pub fn exit_code(&self) -> Option<u8> {
        self.status?.code().map(|code| code as u8)
    }

    pub fn was_refused(&self) -> bool {
        self.report.is_none() && self.exit_code().is_some()
    }

    /// Shows its output and its log, and puts its files in their places. Returns whether all were written.
    pub fn deliver(&self, log: &Log) -> io::Result<bool> {
        self.capture.replay()?;
        staging::deliver(&self.directory, log)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_dir_all(&self.directory);
    }
}
