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
use crate::profile::json::JsonProfile;
use crate::session::log::Log;
use crate::session::witness::{Evidence, Length};

/// A run to be made.
pub struct Order {
    /// It tells the sweep's runs apart.
    pub number: u64,
    /// These take the place of the sweep's own option.
    pub options: Vec<String>,
    pub bound: Option<Length>,
}

pub struct Launcher<'a> {
    pub options: &'a Options,
    directory: PathBuf,
    streams: Streams,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a Options, directory: PathBuf) -> io::Result<Self> {
        Ok(Self { options, streams: Streams::new(&directory)?, directory })
    }

    /// Our own arguments, with `run_options` just after the sweep's option. So they override it, and `desc:` is as the user would make it.
    fn arguments_with(&self, run_options: &[String]) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
        let option = if self.options.sweep.seeds.is_some() { "--seeds=" } else { "--fail-allocations=" };
        let position = self
            .options
            .words
            .iter()
            .rposition(|word| word.as_encoded_bytes().starts_with(option.as_bytes()));
        let place = position.map_or(0, |position| position + 1);
        arguments.splice(place..place, run_options.iter().map(OsString::from));
        arguments
    }

    pub fn start(&self, Order { number, mut options, bound }: Order) -> io::Result<Run> {
        let directory = self.directory.join(number.to_string());
        fs::create_dir(&directory)?;
        if let Some(bound) = bound {
            staging::write_bound(&directory, bound)?;
        }
        if self.streams.need_disguise() && !self.options.is_hermetic {
            options.push("--streams=pipes".to_owned());
        }
        let mut command = Command::new(std::env::current_exe()?);
        command.args(self.arguments_with(&options)).env(RUN_VARIABLE, &directory);
        end_with_this_process(&mut command);
        let capture = self.streams.connect(&mut command, &directory)?;
        Ok(Run { number, options, process: command.spawn()?, capture, directory, status: None, report: None })
    }
}

/// Dropping it ends its process and removes its files.
pub struct Run {
    pub number: u64,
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

    pub fn evidence(&self) -> Option<Evidence> {
        staging::read_evidence(&self.directory)
    }

    pub fn change_json(&self, change: impl Fn(&mut JsonProfile)) -> io::Result<()> {
        staging::change_json(&self.directory, change)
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
