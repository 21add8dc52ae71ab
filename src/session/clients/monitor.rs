//! Monitor commands from outside: Massif's, and ours for choosing a process and for JSON snapshots.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use emumassif_syscalls::{OwnFiles, Pid, SpaceId};

use super::requests::DONE;
use super::snapshots::{Snapshots, SuspendedTurn, time_of};
use super::{Attendant, pointers};
use crate::files::leftovers;
use crate::files::output::Destination;
use crate::heap::MonitorCommand;
use crate::live::commands::{FAILURE, JSON_SNAPSHOT, LIST_PROCESSES, RETAINERS_SNAPSHOT, SELECT_PROCESS};
use crate::live::packets::to_hex;
use crate::profile::{Measure, one_line};
use crate::report::with_commas;
use crate::session::records::Records;
use crate::session::space::ProfileId;

/// The most text in one packet.
const PIECE_BYTES: usize = 4000;

const HELP: &str = "\
Massif's monitor commands. A relative FILE lies in the directory where the run began.
  snapshot [FILE]            write the totals of now [massif.vgdb.out]
  detailed_snapshot [FILE]   write the call tree of now [massif.vgdb.out]
  all_snapshots [FILE]       write the snapshots taken so far [massif.vgdb.out]
  xtmemory [FILE]            write the xtree so far; needs --xtree-memory [xtmemory.kcg.%p.%n]
Memcheck's:
  who_points_at ADDR [LEN]   list the words and registers that point to these bytes
emumassif's own:
  json_snapshot FILE         write a JSON profile of now, of every process unless one is chosen
  retainers_snapshot FILE    the same, with the leaks and retainers of now
  processes                  list the run's processes
  process PID                make the commands that follow act on this one, as in 1234-2, or by its own pid
";

impl Attendant<'_> {
    pub(super) fn answer_monitor_command(&mut self, line: &[u8], turn: Option<SuspendedTurn>) {
        let mut text =
            self.obey(line.trim_ascii_start(), turn).unwrap_or_else(|reason| format!("{FAILURE}{reason}"));
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        for piece in text.as_bytes().chunks(PIECE_BYTES) {
            self.clients.reply(format!("O{}", to_hex(piece)));
        }
        self.clients.reply(DONE);
    }

    /// Returns what to print.
    fn obey(&mut self, line: &[u8], turn: Option<SuspendedTurn>) -> Result<String, String> {
        let name_length = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
        let (name, argument) = line.split_at(name_length);
        let argument = OsStr::from_bytes(argument.trim_ascii_start());
        match &*String::from_utf8_lossy(name) {
            "help" | "" => Ok(HELP.to_owned()),
            LIST_PROCESSES => Ok(self.list_processes()),
            SELECT_PROCESS => {
                // A wrong choice stands, so that the commands after it fail too and do not act on another process.
                let label = argument.to_string_lossy().trim().to_owned();
                let means_all =
                    label.is_empty() || label == format!("{}-all", self.records.options.run_label());
                self.clients.conversation.process = if means_all { None } else { Some(label) };
                self.chosen_process().map(|_| String::new())
            }
            pointers::COMMAND => self.who_points_at(&argument.to_string_lossy()),
            JSON_SNAPSHOT => self.write_json_snapshot(Path::new(argument), false, turn),
            RETAINERS_SNAPSHOT => self.write_json_snapshot(Path::new(argument), true, turn),
            _ => {
                let command = MonitorCommand::parse(&String::from_utf8_lossy(line))
                    .map_err(|reason| format!("{reason}; `help` lists more"))?;
                self.write_for_massif_command(&command, turn)
            }
        }
    }

    fn list_processes(&mut self) -> String {
        let mut lines = String::new();
        for (pid, label, id) in self.processes.living(self.kernel) {
            let heap = match self.processes.profilers.get(&id) {
                Some(profiler) => format!("{} B", with_commas(profiler.held_bytes())),
                None => "not profiled".to_owned(),
            };
            let title =
                self.kernel.memory().title_of(id).unwrap_or_else(|| self.records.space(id).owner.command());
            lines += &format!("  {label:<12} {heap:>16}  {} (pid {pid})\n", one_line(&title));
        }
        lines
    }

    /// The process that is being debugged, or that waits for that.
    fn attended_process(&self) -> Option<Pid> {
        let debugged = self.clients.debugger.as_ref().map(|debugger| debugger.process);
        debugged.or(self.clients.stops.reached.map(|stop| stop.process))
    }

    /// The process that the client has named, or else the one that is being debugged, or else the oldest, with a
    /// profile if any has one.
    pub(super) fn chosen_process(&mut self) -> Result<(Pid, SpaceId), String> {
        let living = self.processes.living(self.kernel);
        if living.is_empty() {
            return Err("the run has ended; its last profile is where its options said".to_owned());
        }
        let with_pid = |wanted| living.iter().find(|(pid, ..)| *pid == wanted);
        let found = match (&self.clients.conversation.process, self.attended_process()) {
            (Some(wanted), _) => living
                .iter()
                .find(|(_, label, _)| label == wanted)
                .or_else(|| with_pid(Pid(wanted.parse().ok()?))),
            (None, Some(wanted)) => with_pid(wanted),
            (None, None) => living.iter().min_by_key(|(.., id)| !self.processes.profilers.contains_key(id)),
        };
        let Some(&(pid, _, id)) = found else {
            let list = self.list_processes();
            let name = self.clients.conversation.process.as_deref().unwrap_or("to ask");
            return Err(format!("there is no process {name}; the run has these:\n{list}"));
        };
        Ok((pid, id))
    }

    /// The profile that has the chosen process.
    pub(super) fn chosen_profile(&mut self) -> Result<ProfileId, String> {
        let (_, id) = self.chosen_process()?;
        let space = self.records.space(id);
        self.records.clock_of(&space).ok_or_else(|| {
            format!(
                "process {} runs {}, which is not profiled; --trace-children=yes profiles it",
                space.owner.label,
                space.owner.program_path()
            )
        })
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
            self.kernel
                .hide_clients_file(OwnFiles { directory: directory.to_owned(), matches: Rc::new(matches) });
        }
        Ok(())
    }

    fn write_for_massif_command(
        &mut self,
        command: &MonitorCommand,
        turn: Option<SuspendedTurn>,
    ) -> Result<String, String> {
        let records = self.records;
        let profile = records.profile(self.chosen_profile()?);
        // A client's file must not advance the profile's own `%n`, which would change the names of the final ones.
        let names_counted = &self.clients.names_counted;
        names_counted.set(names_counted.get().max(profile.names_counted.get()));
        let path = Records::requested_path(command, &profile, names_counted)?;
        self.prepare_to_write(&path)?;
        records.write_on_request(
            command,
            &path,
            &profile,
            time_of(&profile, self.kernel.now(), turn, records),
        )?;
        Ok(format!("Wrote {}", std::path::absolute(&path).unwrap_or(path).display()))
    }

    fn write_json_snapshot(
        &mut self,
        path: &Path,
        scans: bool,
        turn: Option<SuspendedTurn>,
    ) -> Result<String, String> {
        let records = self.records;
        if path.as_os_str().is_empty() {
            return Err("name the file to write".to_owned());
        }
        if scans && let Some(option) = records.options.obstacle_to_scans() {
            return Err(format!("a run with {option} cannot be scanned; leave out --retainers"));
        }
        let profile = records.profile(self.chosen_profile()?);
        self.prepare_to_write(path)?;
        let is_chosen = self.clients.conversation.process.is_some() || self.attended_process().is_some();
        let wants_several = !is_chosen && records.profiles.borrow().len() > 1;
        let processes = &*self.processes;
        let mut snapshots = Snapshots { kernel: self.kernel, records, processes, turn, scans };
        let mut reply = if wants_several && records.options.profile.measure == Measure::Blocks {
            snapshots.of_all(&profile, path)?
        } else if wants_several {
            snapshots.of_profile(&profile, path)?
                + ". The others are left out, since only --whole-tree=yes can tell which pages they share"
        } else {
            snapshots.of_profile(&profile, path)?
        };
        let unprofiled = records.spaces.borrow().values().filter(|space| space.profile.is_none()).count();
        if !is_chosen && unprofiled > 0 && records.options.trace_children != Some(true) {
            reply += &format!(
                ". It leaves out {unprofiled} that ran another program; --trace-children=yes profiles those too"
            );
        }
        Ok(reply)
    }
}
