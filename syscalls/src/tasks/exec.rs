//! `execve`, and the start of the first program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emumassif_loader::Executable;

use super::image::{self, Binary, ParsedBinary};
use super::{NAME_LIMIT, Resource, Task};
use crate::abi::{Addr, AltStack, Context, Errno, Fd, PAGE_SIZE, Ptr};
use crate::files::{AtFlags, PathPtr};
use crate::memory::SpaceId;
use crate::signals::TaskSignals;
use crate::{CpuLevel, Event, Kernel, Sys};

/// Linux's limit on scripts that name scripts.
const SCRIPT_DEPTH: usize = 4;
/// Linux's limit on the length of one argument: `MAX_ARG_STRLEN`.
const STRING_LIMIT: usize = 32 * PAGE_SIZE as usize;
/// Linux's limit on all arguments and variables together, however large the stack may be.
const TOTAL_LIMIT: u64 = 6 << 20;

/// A program as `execve` was asked for it.
#[derive(Clone)]
pub struct Program {
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// It has no dynamic linker.
    pub is_static: bool,
    /// The libraries that `LD_PRELOAD` names.
    pub preloads: Vec<Vec<u8>>,
    /// Its environment has a setting that stops glibc's `malloc` from adapting its thresholds.
    pub fixes_malloc_thresholds: bool,
}

/// mallopt(3) lists these. Each is also a tunable, in lower case.
fn fixes_malloc_thresholds(environment: &[Vec<u8>]) -> bool {
    const SETTINGS: [&str; 4] = ["TRIM_THRESHOLD", "TOP_PAD", "MMAP_THRESHOLD", "MMAP_MAX"];
    let sets = |variable: &str, setting: &str| match variable.strip_prefix("GLIBC_TUNABLES=") {
        Some(tunables) => tunables.contains(&format!("glibc.malloc.{}=", setting.to_lowercase())),
        None => variable.starts_with(&format!("MALLOC_{setting}_=")),
    };
    let likely = environment
        .iter()
        .filter(|variable| variable.starts_with(b"MALLOC_") || variable.starts_with(b"GLIBC_"));
    let mut variables = likely.filter_map(|variable| str::from_utf8(variable).ok());
    variables.any(|variable| SETTINGS.iter().any(|setting| sets(variable, setting)))
}

/// ld.so(8) takes spaces and colons as separators.
fn preloads_in(environment: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let lists = environment.iter().filter_map(|variable| variable.strip_prefix(b"LD_PRELOAD="));
    let names = lists.flat_map(|list| list.split(|byte| b" :".contains(byte)));
    names.filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect()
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
        let cure = match self.config.container {
            Some(_) => {
                "the image's PATH lacks it. Arguments for its entry point follow the name of that".to_owned()
            }
            None => format!("for a file in this directory, write ./{shown}"),
        };
        let path = self
            .search_path(name, &environment)
            .ok_or_else(|| StartError::NotFound(format!("{shown}: command not found; {cure}")))?;
        let place = if self.config.container.is_some() { "in the image, " } else { "" };
        self.execute(Fd::CWD, &path, AtFlags::empty(), arguments, &environment).map_err(|refusal| {
            let kind =
                if refusal.errno == Errno::ENOENT { StartError::NotFound } else { StartError::NotExecutable };
            kind(format!("{place}{shown} {}", refusal.reason))
        })
    }

    /// The first executable file of this name in `PATH`, or else the first file of any kind.
    fn search_path(&mut self, name: &[u8], environment: &[Vec<u8>]) -> Option<Vec<u8>> {
        if name.contains(&b'/') {
            return Some(name.to_vec());
        }
        if name.is_empty() {
            return None;
        }
        let mut forbidden = None;
        for directory in search_directories(environment) {
            let directory = if directory.is_empty() { b"." } else { directory };
            let path = [directory, b"/", name].concat();
            match Binary::find(self, Fd::CWD, &path, AtFlags::empty()) {
                Ok(_) => return Some(path),
                Err(Errno::EACCES) => forbidden = forbidden.or(Some(path)),
                Err(_) => {}
            }
        }
        forbidden
    }

    /// Warns if a search has found a program of the host's at `path`, where the sysroot has one of that name.
    fn warn_of_hidden_program(&mut self, path: &[u8], arguments: &[Vec<u8>], environment: &[Vec<u8>]) {
        let Some(sysroot) = &self.config.sysroot else { return };
        let path = Path::new(OsStr::from_bytes(path));
        let is_in_search_path = search_directories(environment)
            .any(|directory| path.parent() == Some(OsStr::from_bytes(directory).as_ref()));
        let was_searched = is_in_search_path || arguments.first().is_some_and(|name| !name.contains(&b'/'));
        if was_searched
            && !sysroot.owns(path)
            && let Some(hidden) = path.file_name().and_then(|name| sysroot.program_named(name))
        {
            self.warn(format!(
                "the host's {} hides the sysroot's {}; give that path, or use --image",
                path.display(),
                hidden.display()
            ));
        }
    }

    /// Replaces the current process's program. A failure leaves the process as it was.
    fn execute(
        &mut self,
        directory: Fd,
        path: &[u8],
        flags: AtFlags,
        mut arguments: Vec<Vec<u8>>,
        environment: &[Vec<u8>],
    ) -> Result<(), Refusal> {
        let binary = Binary::find(self, directory, path, flags)?;
        let path = openable_name(directory, path);
        self.warn_of_hidden_program(&path, &arguments, environment);
        let given_arguments = arguments.clone();
        let main = self.follow_scripts(binary, &path, &mut arguments)?;
        let linker = self.linker_of(&main)?;
        let program = Program {
            path: path.clone(),
            arguments: given_arguments,
            is_static: linker.is_none(),
            preloads: preloads_in(environment),
            fixes_malloc_thresholds: fixes_malloc_thresholds(environment),
        };
        let strings = image::Strings { path: &path, arguments: &arguments, environment };
        let first_event = self.events.len();
        let (space, context) = self.load_new_space(program, &main, linker.as_ref(), &strings)?;

        // Nothing can fail from here on.
        self.become_only_thread();
        self.renew_process(space, main, linker);
        // Linux drops the old memory before it maps the new program, so the two never count together.
        if matches!(self.events.last(), Some(Event::Dropped { .. })) {
            self.events[first_event + 1..].rotate_right(1);
        }
        self.renew_task(&path, context);
        Ok(())
    }

    /// Follows `#!` lines until an ELF file, and puts what they say before `arguments`.
    fn follow_scripts(
        &mut self,
        mut binary: Binary,
        path: &[u8],
        arguments: &mut Vec<Vec<u8>>,
    ) -> Result<ParsedBinary, Refusal> {
        let mut format = binary.parse()?;
        let mut script_path = path.to_vec();
        let mut depth = 0;
        loop {
            let script = match format {
                Executable::Elf(elf) => return Ok(ParsedBinary { binary, elf }),
                Executable::Script(_) if depth == SCRIPT_DEPTH => return Err(Errno::ELOOP.into()),
                Executable::Script(script) => script,
            };
            (binary, format) = self.interpreter(&script.interpreter)?;
            let inserted = [Some(script.interpreter.clone()), script.argument, Some(script_path)];
            arguments.splice(..1, inserted.into_iter().flatten());
            script_path = script.interpreter;
            depth += 1;
        }
    }

    /// The dynamic linker that a program names, or `None` for a static one.
    fn linker_of(&mut self, main: &ParsedBinary) -> Result<Option<ParsedBinary>, Refusal> {
        let Some(path) = &main.elf.interpreter else { return Ok(None) };
        match self.interpreter(path) {
            Ok((binary, Executable::Elf(elf))) => Ok(Some(ParsedBinary { binary, elf })),
            Ok((_, Executable::Script(_))) => Err(Errno::ENOEXEC.into()),
            // The guest would learn only of ENOENT, which looks as if the program itself were missing.
            Err(refusal) => Err(Refusal { is_our_limit: true, ..refusal }),
        }
    }

    fn interpreter(&mut self, path: &[u8]) -> Result<(Binary, Executable), Refusal> {
        let binary = Binary::find(self, Fd::CWD, path, AtFlags::empty())
            .map_err(|errno| Refusal::from(errno).of_interpreter(path))?;
        let format = binary.parse().map_err(|refusal| refusal.of_interpreter(path))?;
        Ok((binary, format))
    }

    fn has_program(&self) -> bool {
        !self.process().inherited.executable.is_empty()
    }

    /// Builds and announces the new program's memory. Returns it with the registers to start with.
    fn load_new_space(
        &mut self,
        program: Program,
        main: &ParsedBinary,
        linker: Option<&ParsedBinary>,
        strings: &image::Strings,
    ) -> Result<(SpaceId, Context), Errno> {
        let old_space = self.memory.current();
        let space = self.memory.create_space();
        let earlier_events = self.events.len();
        let previous = self.has_program().then_some(old_space);
        self.report(Event::Started { space, pid: self.task().process, program, previous });
        self.memory.switch_to(space);
        let loaded = image::load(self, main, linker, strings);
        self.memory.switch_to(old_space);
        if loaded.is_err() {
            self.memory.drop_space(space);
            self.events.truncate(earlier_events);
        }
        Ok((space, loaded?))
    }

    /// Moves the current process to its new memory, and drops what does not survive `execve`.
    fn renew_process(&mut self, space: SpaceId, main: ParsedBinary, linker: Option<ParsedBinary>) {
        let old_space = self.memory.current();
        let had_program = self.has_program();
        let needs_v3 = main.needs_v3() || linker.as_ref().is_some_and(ParsedBinary::needs_v3);
        let cpu_level = self.config.cpu_level.unwrap_or(if needs_v3 { CpuLevel::V3 } else { CpuLevel::V2 });

        if had_program {
            self.remember_max_rss(self.task().process);
        }
        let process = self.process_mut();
        process.space = space;
        process.borrows_memory = false;
        process.has_executed = true;
        process.inherited.executable = main.binary.path;
        process.inherited.linker = linker.map(|linker| linker.binary.path).unwrap_or_default();
        process.inherited.cpu_level = cpu_level;
        process.descriptors.close_on_exec();
        process.signals.reset_handlers();
        process.sharing.handlers = None;
        process.inherited.credentials.follow_exec();
        self.delete_timers(self.task().process, false);
        if had_program {
            self.release_space(old_space);
        }
        self.memory.switch_to(space);
    }

    /// Starts the current thread afresh, with only what survives `execve`.
    fn renew_task(&mut self, path: &[u8], context: Context) {
        let file_name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let task = self.task_mut();
        *task = Task {
            signals: TaskSignals { alt_stack: AltStack::default(), ..std::mem::take(&mut task.signals) },
            name: file_name[..file_name.len().min(NAME_LIMIT)].to_vec(),
            cpus: task.cpus,
            priority: task.priority,
            cpu_time: task.cpu_time,
            switches: task.switches,
            ..Task::new(task.process, context)
        };
    }

    /// Ends the other threads, and takes over the process's id if the caller had another.
    fn become_only_thread(&mut self) {
        let (tid, pid) = self.current_ids();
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

fn search_directories(environment: &[Vec<u8>]) -> impl Iterator<Item = &[u8]> {
    let list = environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(b"/bin:/usr/bin");
    list.split(|&byte| byte == b':')
}

/// A name by which a script's interpreter can open what `execveat` was given.
fn openable_name(directory: Fd, path: &[u8]) -> Vec<u8> {
    if path.starts_with(b"/") || directory == Fd::CWD {
        return path.to_vec();
    }
    let descriptor = format!("/dev/fd/{}", directory.0).into_bytes();
    if path.is_empty() { descriptor } else { [&descriptor[..], b"/", path].concat() }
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
    let mut room = (k.limit(Resource::STACK) / 4).clamp(STRING_LIMIT as u64, TOTAL_LIMIT) as usize;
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

/// Reads `argv` or `envp`, and takes the stack space that it will need from `room`.
fn read_strings(k: &mut Kernel, list: Ptr<Addr>, room: &mut usize) -> Result<Vec<Vec<u8>>, Errno> {
    let mut strings = Vec::new();
    if list.is_null() {
        return Ok(strings);
    }
    loop {
        let address = k.memory.read(list.at(strings.len()))?;
        if address.is_null() {
            break;
        }
        let text = match k.memory.read_string(address, STRING_LIMIT) {
            Err(Errno::ENAMETOOLONG) => return Err(Errno::E2BIG),
            other => other?,
        };
        *room = room.checked_sub(text.len() + 1 + size_of::<Addr>()).ok_or(Errno::E2BIG)?;
        strings.push(text);
    }
    Ok(strings)
}
