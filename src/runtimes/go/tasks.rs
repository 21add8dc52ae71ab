//! Reports goroutines as tasks: which one starts which, and which one each thread is running.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::FxHashMap;

use super::layout::word;
use crate::heap::Recorder;
use crate::heap::tasks::{Running, Starter, TaskId};
use crate::stacks::Cursor;
use crate::symbols::Module;

/// Its argument points to a pointer to the new goroutine's function, and it returns the `g`.
const START: &[u8] = b"runtime.newproc1";
/// A thread takes up every goroutine through this. Its argument, on the stack, is a `gobuf`.
const RESUME: &[u8] = b"runtime.gogo";
/// A thread looks for work in this.
const SCHEDULE: &[u8] = b"runtime.schedule";
/// This is the only function of the runtime's own that a goroutine starts in to run the program's code at its call.
const ITERATOR_START: &[u8] = b"runtime.corostart";
/// The offset of a function's first argument from the stack pointer at its entry.
const FIRST_STACK_ARGUMENT: u64 = 8;
/// The offset of the `g` in a `gobuf`.
const BUFFER_GOROUTINE: u64 = 16;

#[derive(Clone)]
pub struct GoTasks {
    module: Module,
    start: Addr,
    resume: Addr,
    schedule: Addr,
    /// The address that each thread within [`START`] will return to, and whose goroutine it is making.
    starting: FxHashMap<Pid, (Addr, Starter)>,
}

impl GoTasks {
    pub fn find(module: Module) -> Option<Self> {
        let tables = module.object.go_tables()?;
        let entry = |name: &[u8]| {
            let function =
                tables.functions().find(|function| function.name() == name && !function.is_generated())?;
            Some(module.loaded(function.code.start))
        };
        Some(Self {
            module,
            start: entry(START)?,
            resume: entry(RESUME)?,
            schedule: entry(SCHEDULE)?,
            starting: FxHashMap::default(),
        })
    }

    /// The rest are watched only once an analysis is known to want them.
    pub fn first_watched(&self) -> Addr {
        self.start
    }

    pub fn reached(&mut self, regs: &Registers, memory: &Memory, recorder: &Recorder) -> Option<()> {
        if !recorder.wants_tasks() {
            return None;
        }
        let (here, thread) = (Addr(regs.rip), recorder.scene.thread.id);
        if here == self.resume {
            let buffer = Addr(word(memory, Addr(regs.rsp) + FIRST_STACK_ARGUMENT)?);
            recorder.switched_to(Running::Task(TaskId(Addr(word(memory, buffer + BUFFER_GOROUTINE)?))));
        } else if here == self.schedule {
            recorder.switched_to(Running::Scheduler);
        } else if here == self.start {
            let return_address = Addr(word(memory, Addr(regs.rsp))?);
            let starter = self.starter_of(Addr(word(memory, Addr(regs.rax))?));
            self.starting.insert(thread, (return_address, starter));
            for address in [return_address, self.resume, self.schedule] {
                recorder.watch_for_runtime(address);
            }
        } else if let Some(&(_, starter)) = self.starting.get(&thread).filter(|(awaited, _)| *awaited == here)
        {
            self.starting.remove(&thread);
            let caller = recorder.at(Cursor { at: here - 1, ..Cursor::new(regs) });
            caller.task_started(TaskId(Addr(regs.rax)), starter, memory);
        }
        Some(())
    }

    /// The collector's workers, say, are started by whichever allocation first needs them.
    fn starter_of(&self, entry: Addr) -> Starter {
        let function =
            self.module.object.go_tables().and_then(|tables| tables.function_at(self.module.linked(entry)));
        let is_runtimes = function.is_some_and(|function| {
            function.name().starts_with(b"runtime.") && function.name() != ITERATOR_START
        });
        if is_runtimes { Starter::Runtime } else { Starter::Program }
    }
}
