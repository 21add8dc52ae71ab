//! `execve`, and the start of the first program.

use super::image::{self, Binary};
use super::{Resource, Task};
use crate::abi::{Addr, Errno, Fd, PAGE_SIZE, Pid, Ptr};
use crate::files::{AtFlags, PathPtr};
use crate::signals::TaskSignals;
use crate::{CpuLevel, Event, Kernel, Sys};

use emumassif_loader::Executable;

/// Linux's limits on scripts that name scripts, and on the length of one argument.
const SCRIPT_DEPTH: usize = 4;
const STRING_LIMIT: usize = 32 * PAGE_SIZE as usize;

/// A program as `execve` was asked for it.
#[derive(Clone)]
pub struct Program {
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// It has no dynamic linker.
    pub is_static: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotExecutable(String),
    #[error("cannot reserve memory for the program: {0}; raise `ulimit -v`")]
    NoMemory(Errno),
}

/// What the guest is told, and what the user would be. The reason reads on from the program's name.
pub(super) struct Refusal {
    pub errno: Errno,
    pub reason: String,
    /// An x86-64 machine might have run it, so the user should hear of it.
    pub is_our_limit: bool,
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        let reason = match errno {
            Errno::ENOENT => "does not exist; check the path".into(),
            Errno::EACCES => "is not an executable file; check the path, or use `chmod +x`".into(),
            _ => format!("cannot be loaded: {errno}"),
        };
        Self { errno, reason, is_our_limit: false }
    }
}

impl Refusal {
    /// Blames the interpreter at `path`.
    fn of_interpreter(self, path: &[u8]) -> Self {
        let name = path.escape_ascii();
        let reason = match self.errno {
            Errno::ENOENT if path.ends_with(b"\r") => {
                "has Windows (CRLF) line endings in its #! line; convert it with `dos2unix`".into()
            }
            Errno::ENOENT => format!(
                "needs the interpreter {name}, which does not exist; install it, or name an x86-64 system that has it with --sysroot"
            ),
            _ => format!("needs the interpreter {name}, which {}", self.reason),
        };
        Self { reason, ..self }
    }
}

impl Kernel {
    pub(crate) fn execute_first(
        &mut self,
        name: &[u8],
        arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
    ) -> Result<(), StartError> {
        let shown = String::from_utf8_lossy(name).into_owned();
        let path = self.search_path(name, &environment).ok_or_else(|| {
            StartError::NotFound(format!(
                "{shown}: command not found; for a file in this directory, write ./{shown}"
            ))
        })?;
        self.execute(Fd::CWD, &path, AtFlags::empty(), arguments, &environment).map_err(|refusal| {
            let kind =
                if refusal.errno == Errno::ENOENT { StartError::NotFound } else { StartError::NotExecutable };
            kind(format!("{shown} {}", refusal.reason))
        })
    }

    /// The first executable file of this name in `PATH`, or else the first file of any kind.
    fn search_path(&mut self, name: &[u8], environment: &[Vec<u8>]) -> Option<Vec<u8>> {
        if name.contains(&b'/') {
            return Some(name.to_vec());
        }
        let list =
            environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(b"/bin:/usr/bin");
        let mut forbidden = None;
        for directory in list.split(|&byte| byte == b':').filter(|_| !name.is_empty()) {
            let path = [if directory.is_empty() { b"." } else { directory }, b"/", name].concat();
            match Binary::find(self, Fd::CWD, &path, AtFlags::empty()) {
                Ok(_) => return Some(path),
                Err(Errno::EACCES) => forbidden = forbidden.or(Some(path)),
                Err(_) => {}
            }
        }
        forbidden
    }

    fn execute(
        &mut self,
        directory: Fd,
        path: &[u8],
        flags: AtFlags,
        mut arguments: Vec<Vec<u8>>,
        environment: &[Vec<u8>],
    ) -> Result<(), Refusal> {
        let mut binary = Binary::find(self, directory, path, flags)?;
        // A script needs a name by which its interpreter can open it.
        let path = match path {
            [b'/', ..] => path.to_vec(),
            _ if directory == Fd::CWD => path.to_vec(),
            [] => format!("/dev/fd/{}", directory.0).into_bytes(),
            _ => [format!("/dev/fd/{}/", directory.0).as_bytes(), path].concat(),
        };
        let mut program = Program { path: path.clone(), arguments: arguments.clone(), is_static: false };
        let (mut format, mut script_path) = (binary.parse()?, path.clone());
        let mut depth = 0;
        let elf = loop {
            let script = match format {
                Executable::Elf(elf) => break elf,
                Executable::Script(_) if depth == SCRIPT_DEPTH => return Err(Errno::ELOOP.into()),
                Executable::Script(script) => script,
            };
            (binary, format) = self.interpreter(&script.interpreter)?;
            let inserted = [Some(script.interpreter.clone()), script.argument, Some(script_path)];
            arguments.splice(..1, inserted.into_iter().flatten());
            (script_path, depth) = (script.interpreter, depth + 1);
        };
        // All that the caller learns is ENOENT, which looks as if the program itself were missing.
        let linker = elf.interpreter.as_deref().map(|path| self.interpreter(path)).transpose();
        let linker = match linker.map_err(|refusal| Refusal { is_our_limit: true, ..refusal })? {
            Some((binary, Executable::Elf(elf))) => Some((binary, elf)),
            Some(_) => return Err(Errno::ENOEXEC.into()),
            None => None,
        };
        program.is_static = linker.is_none();
        let needed = linker.as_ref().map_or(0, |(_, linker)| linker.isa_level).max(elf.isa_level);
        let cpu_level =
            self.config.cpu_level.unwrap_or(if needed >= 3 { CpuLevel::V3 } else { CpuLevel::V2 });

        // The new memory is built first, so that a failure leaves the caller as it was.
        let (previous, space) = (self.memory.current(), self.memory.create_space());
        let (reported, pid) = (self.events.len(), self.task().process);
        let is_first = self.process().inherited.executable.is_empty();
        self.report(Event::Started { space, pid, program, previous: (!is_first).then_some(previous) });
        self.memory.switch_to(space);
        let strings = image::Strings { path: &path, arguments: &arguments, environment };
        let loaded =
            image::load(self, (&binary, &elf), linker.as_ref().map(|(binary, elf)| (binary, elf)), &strings);
        self.memory.switch_to(previous);
        let context = loaded.inspect_err(|_| {
            self.memory.drop_space(space);
            self.events.truncate(reported);
        })?;

        self.become_only_thread();
        let process = self.process_mut();
        (process.space, process.borrows_memory, process.has_executed) = (space, false, true);
        (process.inherited.executable, process.inherited.cpu_level) = (binary.path, cpu_level);
        process.inherited.linker = linker.map(|(binary, _)| binary.path).unwrap_or_default();
        process.descriptors.close_on_exec();
        process.signals.reset_handlers();
        self.delete_timers(pid, false);
        if !is_first {
            self.release_space(previous);
        }
        self.memory.switch_to(space);

        let task = self.task_mut();
        let signals = TaskSignals { alt_stack: Default::default(), ..std::mem::take(&mut task.signals) };
        let name =
            path.rsplit(|&byte| byte == b'/').next().unwrap_or_default().iter().take(15).copied().collect();
        *task = Task { signals, name, cpus: task.cpus, cpu_time: task.cpu_time, ..Task::new(pid, context) };
        Ok(())
    }

    fn interpreter(&mut self, path: &[u8]) -> Result<(Binary, Executable), Refusal> {
        let open = |k: &mut Self| {
            let binary = Binary::find(k, Fd::CWD, path, AtFlags::empty())?;
            binary.parse().map(|format| (binary, format))
        };
        open(self).map_err(|refusal| refusal.of_interpreter(path))
    }

    /// Ends the other threads, and takes over the process's id if the caller had another.
    fn become_only_thread(&mut self) {
        let (tid, pid): (Pid, Pid) = self.current_ids();
        self.end_other_threads(pid, tid);
        self.release_futexes(tid);
        if tid != pid
            && let Some(task) = self.tasks.remove(&tid)
        {
            self.scheduler.withdraw(tid);
            self.process_with(pid).threads.clear();
            self.add_task(pid, *task);
            self.current = pid;
        }
    }
}

pub fn execve(k: &mut Kernel, path: PathPtr, arguments: Ptr<Addr>, environment: Ptr<Addr>) -> Sys<()> {
    execveat(k, Fd::CWD, path, arguments, environment, AtFlags::empty())
}

pub fn execveat(
    k: &mut Kernel,
    directory: Fd,
    path: PathPtr,
    arguments: Ptr<Addr>,
    environment: Ptr<Addr>,
    flags: AtFlags,
) -> Sys<()> {
    let path = path.read(k)?;
    let mut room = (k.limit(Resource::STACK) / 4).clamp(STRING_LIMIT as u64, 6 << 20) as usize;
    let mut arguments = read_strings(k, arguments, &mut room)?;
    let environment = read_strings(k, environment, &mut room)?;
    if arguments.is_empty() {
        arguments.push(Vec::new());
    }
    k.execute(directory, &path, flags, arguments, &environment).map_err(|refusal| {
        if refusal.is_our_limit {
            k.warn(format!("{} {}", String::from_utf8_lossy(&path), refusal.reason));
        }
        refusal.errno.into()
    })
}

fn read_strings(k: &mut Kernel, list: Ptr<Addr>, room: &mut usize) -> Result<Vec<Vec<u8>>, Errno> {
    let mut strings = Vec::new();
    while !list.is_null() {
        let address = k.memory.read(list.at(strings.len()))?;
        if address.is_null() {
            break;
        }
        let too_long = |errno| if errno == Errno::ENAMETOOLONG { Errno::E2BIG } else { errno };
        let text = k.memory.read_string(address, STRING_LIMIT).map_err(too_long)?;
        *room = room.checked_sub(text.len() + 1 + size_of::<Addr>()).ok_or(Errno::E2BIG)?;
        strings.push(text);
    }
    Ok(strings)
}
