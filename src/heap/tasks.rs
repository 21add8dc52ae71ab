//! The tasks that a runtime runs on its threads, such as goroutines. The runtime reports them through a `Recorder`.
//! An analysis hears of each start in `task_started`, and asks its `Process` which one is running.

use emumassif_syscalls::{Addr, Memory, Pid};

use super::events::Interests;
use super::process::Process;
use super::recorder::Recorder;

/// The address of the runtime's record of a task. Another task may have it once this one has ended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TaskId(pub Addr);

/// Whose work a thread is doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    /// No runtime gives it tasks.
    Thread,
    Task(TaskId),
    /// It is between two tasks.
    Scheduler,
}

/// How a task has come to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    /// The code at the event's call stack has asked for it.
    Program,
    /// The runtime needs it for itself, whichever code happened to be running.
    Runtime,
}

impl Process {
    /// This is known only while an analysis has an interest in tasks.
    #[inline]
    pub fn running_on(&self, thread: Pid) -> Running {
        self.running.borrow().get(&thread).copied().unwrap_or(Running::Thread)
    }
}

impl Recorder<'_> {
    pub fn wants_tasks(&self) -> bool {
        self.account.wants(Interests::TASKS)
    }

    /// The scene's thread now does this work.
    pub fn switched_to(&self, running: Running) {
        self.process.running.borrow_mut().insert(self.scene.thread.id, running);
    }

    /// What is running on the scene's thread, at the recorder's call stack, has started `task`.
    pub fn task_started(&self, task: TaskId, starter: Starter, memory: &Memory) {
        let place = (&*self.account.books.borrow(), self.process, self.scene);
        self.account.analyses.tell(Interests::TASKS, place, |analysis, context| {
            analysis.task_started(task, starter, self.from, memory, context);
        });
    }
}
