//! One table of syscalls, which drives dispatch, tracing and the support page.

mod arguments;
mod files;
mod ipc;
mod memory;
mod net;
mod syntax;
mod system;
mod tasks;
mod time;

use std::sync::LazyLock;

pub use arguments::Argument;
use arguments::ArgumentRegisters;

use crate::abi::Errno;
use crate::tasks::OpenSyscall;
use crate::{Event, Halt, Kernel, Sys};

struct Syscall {
    number: u16,
    name: &'static str,
    support: Support,
}

enum Support {
    Full(Handler),
    /// The text says what is missing.
    Partial(Handler, &'static str),
    /// Programs expect this error from some kernels and carry on, so there is no warning.
    Refused(Errno, &'static str),
    /// The program gets ENOSYS, and the user a warning.
    Missing,
}

#[derive(Clone, Copy)]
struct Handler {
    run: fn(&mut Kernel, ArgumentRegisters) -> Sys<u64>,
    /// Spells out the arguments, for a trace.
    show: fn(&mut Kernel, ArgumentRegisters) -> String,
}

/// Every x86-64 Linux syscall.
fn all() -> impl Iterator<Item = &'static Syscall> {
    let areas =
        [files::TABLE, ipc::TABLE, memory::TABLE, net::TABLE, system::TABLE, tasks::TABLE, time::TABLE];
    areas.into_iter().flatten()
}

static BY_NUMBER: LazyLock<Vec<Option<&Syscall>>> = LazyLock::new(|| {
    const NUMBER_LIMIT: usize = 512;
    let mut index = vec![None; NUMBER_LIMIT];
    for syscall in all() {
        index[usize::from(syscall.number)] = Some(syscall);
    }
    index
});

fn find(number: u64) -> Option<&'static Syscall> {
    // Linux looks at EAX only.
    BY_NUMBER.get(number as u32 as usize).copied().flatten()
}

pub fn name(number: u64) -> Option<&'static str> {
    find(number).map(|syscall| syscall.name)
}

/// Makes one attempt at the current task's call.
pub(crate) fn dispatch(k: &mut Kernel) -> Sys<u64> {
    let OpenSyscall { number, arguments, .. } = *k.call();
    if k.config.trace { run_and_trace(k, number, arguments) } else { run(k, number, arguments) }
}

fn run_and_trace(k: &mut Kernel, number: u64, registers: ArgumentRegisters) -> Sys<u64> {
    /// A result from here up is probably an address.
    const LARGE: u64 = 0x100_0000;
    let tid = k.current;
    let name = match name(number) {
        Some(name) => name.to_owned(),
        None => format!("syscall_{number}"),
    };
    let arguments = match find(number).map(|syscall| &syscall.support) {
        Some(Support::Full(handler) | Support::Partial(handler, _)) => (handler.show)(k, registers),
        _ => "...".to_owned(),
    };
    let result = run(k, number, registers);
    // A stall depends on the host, and the call will be made again.
    if k.is_stalled() {
        return result;
    }
    let outcome = match &result {
        Ok(value) if *value < LARGE => format!("= {value}"),
        Ok(value) => format!("= {value:#x}"),
        Err(Halt::Failed(errno)) => format!("= -1 {errno:?}"),
        Err(Halt::Wait(_)) => "waits".to_owned(),
    };
    k.report(Event::Trace(format!("[{tid}] {name}({arguments}) {outcome}")));
    result
}

fn run(k: &mut Kernel, number: u64, registers: ArgumentRegisters) -> Sys<u64> {
    let errno = match find(number) {
        Some(Syscall { support: Support::Full(handler) | Support::Partial(handler, _), .. }) => {
            return (handler.run)(k, registers);
        }
        Some(Syscall { support: Support::Refused(errno, _), .. }) => *errno,
        Some(Syscall { name, .. }) => k.unsupported(format!("the syscall {name}"), Errno::ENOSYS),
        None => k.unsupported(format!("syscall number {}", number as u32), Errno::ENOSYS),
    };
    Err(errno.into())
}

/// The text of docs/syscalls.md.
pub fn support_page() -> String {
    let mut table: Vec<&Syscall> = all().collect();
    table.sort_by_key(|syscall| syscall.name);
    let mut full = Vec::new();
    let mut partial = String::new();
    let mut refused = String::new();
    let mut missing = Vec::new();
    for Syscall { name, support, .. } in table {
        match support {
            Support::Full(_) => full.push(format!("`{name}`")),
            Support::Partial(_, gap) => partial += &format!("| `{name}` | {gap} |\n"),
            Support::Refused(errno, reason) => refused += &format!("| `{name}` | {errno:?} | {reason} |\n"),
            Support::Missing => missing.push(format!("`{name}`")),
        }
    }
    let lines =
        |names: Vec<String>| names.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n");
    format!(
        "# Syscalls\n\n\
         Generated from `syscalls/src/table/` by `make docs`. `--strace` prints the calls that a program makes.\n\n\
         ## Supported\n\n{}\n\n\
         ## Partly supported\n\n\
         A flag or request that is left out gets the error Linux would give, and one warning that names it.\n\n\
         | Syscall | Limit |\n|---|---|\n{partial}\n\
         ## Refused without a warning\n\n| Syscall | Error | Reason |\n|---|---|---|\n{refused}\n\
         ## Not supported\n\nThese, and any not listed here, get ENOSYS and one warning.\n\n{}\n",
        lines(full),
        lines(missing)
    )
}
