//! `--stop-after` and `--vgdb-error=0`: the counts at which a process waits for a debugger.

use std::path::Path;

use emumassif_syscalls::Pid;

use super::Attendant;
use super::unpacked::LIBRARIES;
use crate::live::LiveOptions;
use crate::report::with_commas;

pub struct PlannedStops {
    waits_at_start: bool,
    count: Option<PlannedCount>,
    /// Where the run waits, until a debugger attaches.
    pub reached: Option<ReachedStop>,
}

struct PlannedCount {
    instructions: u64,
    /// The label of the process whose instructions count. With `None`, those of the whole tree do.
    label: Option<String>,
}

#[derive(Clone, Copy)]
pub struct ReachedStop {
    pub process: Pid,
    pub thread: Pid,
}

impl PlannedStops {
    pub fn new(options: &LiveOptions, profiles_whole_tree: bool) -> Result<Self, String> {
        if options.stop_in != 0 && options.stop_after.is_none() {
            return Err(
                "--stop-in only says where --stop-after counts; add that, as in --stop-after=0".to_owned()
            );
        }
        let label = match options.stop_in {
            0 if profiles_whole_tree => None,
            0 => Some(std::process::id().to_string()),
            number => Some(format!("{}-{number}", std::process::id())),
        };
        Ok(Self {
            waits_at_start: options.waits_at_start && !options.is_refused,
            count: options.stop_after.map(|instructions| PlannedCount { instructions, label }),
            reached: None,
        })
    }

    pub fn is_empty(&self) -> bool {
        !self.waits_at_start && self.count.is_none()
    }
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), |quoted| quoted.into_owned())
}

impl Attendant<'_> {
    /// How many instructions the current turn may run before a planned stop.
    pub(super) fn instructions_until_stop(&self) -> Option<u64> {
        let stops = &self.clients.stops;
        if stops.waits_at_start {
            return Some(0);
        }
        let planned = stops.count.as_ref()?;
        let Some(label) = &planned.label else {
            return Some(
                planned
                    .instructions
                    .saturating_sub(self.records.profile(self.records.whole_tree()?).instructions),
            );
        };
        let space = self.records.space(self.kernel.current_space());
        if space.owner.label != *label || space.profile.is_none() {
            return None;
        }
        // A forked child starts with its parent's count, which may be past the stop.
        Some(planned.instructions.saturating_sub(space.instructions))
    }

    /// The current thread has come to the stop that [`Self::instructions_until_stop`] told of, `position` instructions into its turn.
    pub(super) fn on_planned_stop(&mut self, position: u64) {
        let stops = &mut self.clients.stops;
        let planned = if std::mem::take(&mut stops.waits_at_start) { None } else { stops.count.take() };
        let (thread, process) = self.kernel.current_ids();
        if self.clients.debugger.as_ref().is_some_and(|debugger| debugger.process == process) {
            return self.halt_at_planned_stop(thread);
        }
        self.clients.stops.reached = Some(ReachedStop { process, thread });
        let space = self.records.space(self.kernel.current_space());
        let log = &self.records.log;
        let is_trees_count = planned.is_some_and(|planned| planned.label.is_none());
        let tree = self.records.whole_tree().filter(|_| is_trees_count);
        let before_turn = tree.map_or(space.instructions, |tree| self.records.profile(tree).instructions);
        let instructions = with_commas(before_turn + position);
        log.always(&format!(
            "Process {} waits for gdb after {instructions} instructions. Attach with:",
            space.owner.label
        ));
        log.always(&format!("  {}", self.attach_command(process, &space.owner.label)));
    }

    fn attach_command(&mut self, process: Pid, label: &str) -> String {
        let options = &self.records.options;
        let report = std::env::current_exe().unwrap_or_default().with_file_name("emumassif-report");
        let mut relay = format!("{} relay {label}", quoted(&report));
        if options.live.prefix.is_some() || std::env::var_os("TMPDIR").is_some() {
            relay += &format!(" --vgdb-prefix={}", quoted(&options.live.prefix().path()));
        }
        let program = self.executable_of(process).unwrap_or_default();
        let unpacked = self.unpack_files_of(process);
        let root = unpacked.as_deref().or(self.kernel.container_root()).or(options.sysroot.as_deref());
        let sysroot = root.and_then(|root| std::path::absolute(root).ok());
        let mut commands = vec![format!("set sysroot {}", sysroot.unwrap_or("/".into()).display())];
        // Under --hermetic, the guest knows two directories by names that the host lacks.
        if let Some(root) = &unpacked {
            commands.push(format!("set solib-search-path {}", root.join(LIBRARIES).display()));
        } else if options.is_hermetic
            && options.image.is_none()
            && let (Some(beside_program), Ok(here)) = (program.parent(), std::env::current_dir())
        {
            commands.push(format!("set solib-search-path {}:{}", beside_program.display(), here.display()));
        }
        commands.push(format!("target remote | {relay}"));
        let mut line = format!("gdb {}", quoted(&program));
        for command in commands {
            line += &format!(" -ex {}", quoted(Path::new(&command)));
        }
        line
    }

    pub(super) fn warn_of_missed_stop(&self) {
        let Some(planned) = &self.clients.stops.count else { return };
        let count = with_commas(planned.instructions);
        let reason = match &planned.label {
            Some(label) => format!(
                "no profiled process {label} ran {count} instructions; --stop-in=N counts in the process PID-N"
            ),
            None => format!("all processes together ran fewer than {count} instructions"),
        };
        self.records.log.warn(&format!("there was no stop, since {reason}"));
    }
}
