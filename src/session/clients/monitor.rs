//! Monitor commands from outside: Massif's, and ours for choosing a process and for JSON snapshots.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emumassif_syscalls::{Pid, SpaceId};

use super::requests::DONE;
use crate::heap::{Findings, MonitorCommand};
use crate::live::commands::{FAILURE, JSON_SNAPSHOT, LIST_PROCESSES, RETAINERS_SNAPSHOT, SELECT_PROCESS};
use crate::live::packets::to_hex;
use crate::options::Pattern;
use crate::profile::one_line;
use crate::report::with_commas;
use crate::session::output::Destination;
use crate::session::space::SpaceRecord;
use crate::session::{Session, leftovers};

/// The most text in one packet.
const PIECE_BYTES: usize = 4000;

const HELP: &str = "\
Massif's monitor commands. A relative FILE lies in the directory where the run began.
  snapshot [FILE]            write the totals of now [massif.vgdb.out]
  detailed_snapshot [FILE]   write the call tree of now [massif.vgdb.out]
  all_snapshots [FILE]       write the snapshots taken so far [massif.vgdb.out]
  xtmemory [FILE]            write the xtree so far; needs --xtree-memory [xtmemory.kcg.%p.%n]
emumassif's own:
  json_snapshot FILE         write a JSON profile of now, for emumassif-report
  retainers_snapshot FILE    the same, with the leaks and retainers of now
  processes                  list the run's processes
  process PID                make the commands that follow act on this one, as in 1234-2
";

impl Session {
    pub(super) fn answer_monitor_command(&mut self, line: &[u8]) {
        let mut text =
            self.obey(line.trim_ascii_start()).unwrap_or_else(|reason| format!("{FAILURE}{reason}"));
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        for piece in text.as_bytes().chunks(PIECE_BYTES) {
            self.clients.reply(format!("O{}", to_hex(piece)));
        }
        self.clients.reply(DONE);
    }

    /// Returns what to print.
    fn obey(&mut self, line: &[u8]) -> Result<String, String> {
        let name_length = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
        let (name, argument) = line.split_at(name_length);
        let argument = OsStr::from_bytes(argument.trim_ascii_start());
        match &*String::from_utf8_lossy(name) {
            "help" | "" => Ok(HELP.to_owned()),
            LIST_PROCESSES => Ok(self.list_processes()),
            SELECT_PROCESS => {
                // A wrong choice stands, so that the commands after it fail too and do not act on another process.
                let label = argument.to_string_lossy().trim().to_owned();
                self.clients.conversation.process = if label.is_empty() { None } else { Some(label) };
                self.chosen_process().map(|_| String::new())
            }
            JSON_SNAPSHOT => self.write_json_snapshot(Path::new(argument), false),
            RETAINERS_SNAPSHOT => self.write_json_snapshot(Path::new(argument), true),
            _ => {
                let command = MonitorCommand::parse(&String::from_utf8_lossy(line))
                    .map_err(|reason| format!("{reason}; `help` lists more"))?;
                self.write_for_massif_command(command)
            }
        }
    }

    /// Every process that has its memory still, from the oldest on.
    fn processes(&self) -> impl Iterator<Item = (Pid, &str, SpaceId)> {
        self.labels.iter().filter_map(|(&pid, label)| Some((pid, label.as_str(), self.kernel.space_of(pid)?)))
    }

    fn list_processes(&self) -> String {
        let mut lines = String::new();
        for (_, label, id) in self.processes() {
            let space = self.records.space(id);
            let heap = match self.profilers.get(&id) {
                Some(profiler) => {
                    format!("{} B", with_commas(profiler.books().borrow().profile.totals().heap))
                }
                None => "not profiled".to_owned(),
            };
            lines += &format!("  {label:<12} {heap:>16}  {}\n", one_line(&space.command()));
        }
        lines
    }

    /// The process that the client has named, or else the one that is being debugged, or else the oldest, with a
    /// profile if any has one.
    pub(super) fn chosen_process(&self) -> Result<(Pid, SpaceId), String> {
        let debugged = self.clients.debugger.as_ref().map(|debugger| debugger.process);
        let waiting = self.clients.stops.reached.map(|stop| stop.process);
        let found = match (&self.clients.conversation.process, debugged.or(waiting)) {
            (Some(wanted), _) => self.processes().find(|(_, label, _)| label == wanted),
            (None, Some(wanted)) => self.processes().find(|&(pid, ..)| pid == wanted),
            (None, None) => self.processes().min_by_key(|(.., id)| !self.profilers.contains_key(id)),
        };
        if self.processes().next().is_none() {
            return Err("the run has ended; its last profile is where its options said".to_owned());
        }
        let Some((pid, _, id)) = found else {
            let label = self.clients.conversation.process.as_deref().unwrap_or("to ask");
            return Err(format!(
                "there is no process {label}; the run has these:\n{}",
                self.list_processes()
            ));
        };
        Ok((pid, id))
    }

    /// The chosen process, and the space whose record has its profile, which is brought up to date.
    fn profiled_process(&mut self) -> Result<(Pid, SpaceId), String> {
        let (pid, id) = self.chosen_process()?;
        let space = self.records.profile_of(id);
        if space.books.is_none() {
            return Err(format!(
                "process {} runs {}, which is not profiled; --trace-children=yes profiles it",
                space.label,
                space.program_path()
            ));
        }
        self.records.catch_up(&mut self.kernel, &space);
        Ok((pid, space.id))
    }

    /// Refuses a place where writing could block the run, and keeps a new file from changing what the guest sees.
    fn prepare_to_write(&mut self, path: &Path) -> Result<(), String> {
        let Destination::File(real) = Destination::of(path) else {
            return Err(format!(
                "cannot write {}, which is no regular file; choose another place",
                path.display()
            ));
        };
        if let (Some(directory), Some(name)) = (real.parent(), real.file_name())
            && !real.exists()
        {
            let name = name.as_bytes().to_vec();
            let matches =
                move |found: &[u8]| found == name || found.starts_with(leftovers::FILE_PREFIX.as_bytes());
            self.kernel.hide_new_file(directory, matches);
        }
        Ok(())
    }

    fn write_for_massif_command(&mut self, command: MonitorCommand) -> Result<String, String> {
        let (_, id) = self.profiled_process()?;
        let space = self.records.space(id);
        // A client's file must not advance `%n`, which would change the names of the final ones.
        let names_counted = space.names_counted.get();
        let path = match &command {
            MonitorCommand::Snapshot { file, .. } | MonitorCommand::AllSnapshots { file } => file.into(),
            MonitorCommand::XTree { pattern } => {
                self.clients.names_counted = self.clients.names_counted.max(names_counted);
                space.names_counted.set(self.clients.names_counted);
                Pattern::new(pattern)?.expand(
                    &space.label,
                    &space.program.path,
                    &mut self.clients.names_counted,
                )
            }
        };
        let written = self
            .prepare_to_write(&path)
            .and_then(|()| self.records.write_on_request(command, &space, space.time_at(self.kernel.now())));
        space.names_counted.set(names_counted);
        written.map(|()| format!("Wrote {}", std::path::absolute(&path).unwrap_or(path).display()))
    }

    fn scan_now(&mut self, pid: Pid, space: &SpaceRecord) -> Result<Findings, String> {
        if let Some(option) = self.records.options.obstacle_to_scans() {
            return Err(format!("a run with {option} cannot be scanned; leave out --retainers"));
        }
        let threads = self.kernel.contexts_of(pid);
        let scene = self.records.scene(space, self.kernel.now());
        let profiler = &self.profilers[&space.id];
        let findings = self.kernel.with_memory_of(pid, |memory| profiler.scan_now(&threads, memory, scene));
        let findings = findings.ok_or_else(|| format!("process {} has ended", space.label))?;
        findings.or(Err("a signal to the run has interrupted the scan".to_owned()))
    }

    fn write_json_snapshot(&mut self, path: &Path, with_retainers: bool) -> Result<String, String> {
        if path.as_os_str().is_empty() {
            return Err("name the file to write".to_owned());
        }
        let (pid, id) = self.profiled_process()?;
        self.prepare_to_write(path)?;
        let space = self.records.space(id);
        let Some(books) = space.books() else { return Ok(String::new()) };
        let snapshots = books.profile.snapshots_until(space.time_at(self.kernel.now()));
        let heap = books.profile.totals().heap;
        drop(books);
        if with_retainers {
            let findings = self.scan_now(pid, &space)?;
            space.set_findings(findings);
        }
        let written = self.records.write_json(path, &space, &snapshots, None);
        // Later saves must not carry them.
        space.set_findings(Findings::default());
        written?;
        let holder = if id == SpaceId::WHOLE_TREE {
            "The whole tree".to_owned()
        } else {
            format!("Process {}", space.label)
        };
        Ok(format!(
            "{holder} holds {} B after {} instructions",
            with_commas(heap),
            with_commas(space.instructions)
        ))
    }
}
