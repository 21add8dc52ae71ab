//! Finds the interpreted thread that a native thread works for, so that a pool's stacks can end in that thread's line.
//! A process that has an interpreter tells it of each turn, and of each thread that starts or wakes another.
//!
//! That one thread waits while another works proves nothing. So a worker has a *client* only if all of these hold:
//!
//! - The client started or woke it from within a native library, itself or through other workers.
//! - The client is still at that line, and the worker has not since woken for a reason of its own, such as a timer.
//! - The worker is in that library, and no other interpreted thread is.
//! - No other worker was still busy with what an earlier line had left in the queue.
//!
//! A worker that polls for work, as Rayon's do between jobs, needs no waking. It has a job again whenever its client
//! waits at the futex by which the pool answered an earlier job.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Pid, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::Frames;
use super::unwind::Cursor;
use crate::profile::FrameId;
use crate::symbols::Object;

/// How the names start of the libraries that every thread runs and waits in, whoever it works for.
const THREADING_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libpthread", "libstdc++", "libc++", "ld-linux"];

/// Where an interpreted thread is.
#[derive(Default)]
pub struct NativeCall {
    /// The libraries that it has entered since it last left the interpreter. There may be none.
    libraries: Vec<&'static Object>,
    /// Its stack from the innermost interpreted function outwards.
    pub(super) callers: Vec<FrameId>,
}

impl NativeCall {
    pub(super) fn add_library(&mut self, object: &'static Object) {
        let name = object.path().file_name().unwrap_or_default().to_string_lossy();
        if !self.is_in(object) && !THREADING_LIBRARIES.iter().any(|start| name.starts_with(start)) {
            self.libraries.push(object);
        }
    }

    fn is_interpreted(&self) -> bool {
        !self.callers.is_empty()
    }

    fn is_in(&self, object: &Object) -> bool {
        self.libraries.iter().any(|&library| std::ptr::eq(library, object))
    }
}

/// The thread that a worker may be working for during one turn.
pub struct Client {
    /// The worker's thread pointer.
    pub(super) worker: Addr,
    call: Rc<NativeCall>,
    /// The other interpreted threads that are in native libraries.
    rivals: Vec<Rc<NativeCall>>,
}

impl Client {
    /// Adds the client's frames to a worker's stack, if that is its work. The worker's outermost frames give way, so
    /// that the client's line lies within `depth`.
    pub(super) fn extend(&self, stack: &mut Vec<FrameId>, frames: &Frames, depth: usize) {
        let shares_library = |call: &NativeCall| {
            stack.iter().filter_map(|&frame| frames.object(frame)).any(|object| call.is_in(object))
        };
        if shares_library(&self.call) && !self.rivals.iter().any(|rival| shares_library(rival)) {
            let callers = &self.call.callers;
            stack.truncate(depth.saturating_sub(callers.len()).max(depth.div_ceil(2)));
            stack.extend(callers);
        }
    }
}

/// The call from which a worker was started or woken.
#[derive(Clone)]
struct Job {
    client: Pid,
    call: Rc<NativeCall>,
    /// The client has been seen at another line.
    is_over: bool,
    /// The pool has woken the client since.
    is_answered: bool,
}

/// How a worker's pool has told a client that a job was done.
#[derive(Clone, Copy)]
struct Answer {
    client: Pid,
    futex: Addr,
}

/// A thread as its last turn left it.
struct RestingThread {
    pointer: Addr,
    cursor: Cursor,
    /// If it waits at a futex, this is the futex.
    first_argument: Addr,
    is_at_futex: bool,
    /// This is read when it is first needed. Its callers are empty for a thread that runs no interpreted function.
    call: Option<Rc<NativeCall>>,
}

/// Reads the stack of the thread with this thread pointer and innermost frame.
pub type CallReader<'a> = &'a mut dyn FnMut(Addr, Cursor) -> NativeCall;

impl RestingThread {
    fn call(&mut self, read: CallReader) -> &Rc<NativeCall> {
        self.call.get_or_insert_with(|| Rc::new(read(self.pointer, self.cursor)))
    }
}

/// Who works for whom in one process.
#[derive(Default)]
pub struct Pools {
    threads: FxHashMap<Pid, RestingThread>,
    jobs: FxHashMap<Pid, Job>,
    answers: FxHashMap<Pid, Answer>,
    /// The threads that have yielded, which is how a worker polls.
    pollers: FxHashSet<Pid>,
}

impl Pools {
    pub fn turn_ended(&mut self, thread: Pid, pointer: Addr, regs: &Registers) {
        const SYS_FUTEX: u64 = 202;
        let resting = RestingThread {
            pointer,
            cursor: Cursor::new(regs),
            first_argument: Addr(regs.rdi),
            is_at_futex: regs.rax == SYS_FUTEX,
            call: None,
        };
        self.threads.insert(thread, resting);
    }

    pub fn thread_yielded(&mut self, thread: Pid) {
        self.pollers.insert(thread);
    }

    pub fn thread_ended(&mut self, thread: Pid) {
        self.threads.remove(&thread);
        self.pollers.remove(&thread);
        self.dismiss(thread);
    }

    fn dismiss(&mut self, worker: Pid) {
        self.jobs.remove(&worker);
        self.answers.remove(&worker);
    }

    /// `waker` has started `thread`, or woken it at a futex. If there is none, the thread has woken by itself.
    pub fn woken(&mut self, thread: Pid, waker: Option<(Pid, Addr)>, read: CallReader) {
        let Some((waker, futex)) = waker else { return self.dismiss(thread) };
        let Some(call) = self.call_of(waker, read) else { return };
        if call.is_interpreted() {
            let is_over = self.has_backlog(&call);
            self.jobs.insert(thread, Job { client: waker, call, is_over, is_answered: false });
        } else if self.call_of(thread, read).is_some_and(|call| call.is_interpreted()) {
            self.note_answer(waker, Answer { client: thread, futex });
        } else {
            self.dismiss(thread);
            self.jobs.extend(self.jobs.get(&waker).cloned().map(|job| (thread, job)));
            self.answers.extend(self.answers.get(&waker).copied().map(|answer| (thread, answer)));
        }
    }

    /// Whether a worker is busy for another line, which did not wait for it. Any worker may then take up that line's work.
    fn has_backlog(&self, call: &NativeCall) -> bool {
        self.jobs.iter().any(|(worker, job)| {
            !job.is_answered
                && job.call.callers != call.callers
                && job.call.libraries.iter().any(|library| call.is_in(library))
                && self.threads.get(worker).is_some_and(|worker| !worker.is_at_futex)
        })
    }

    fn call_of(&mut self, thread: Pid, read: CallReader) -> Option<Rc<NativeCall>> {
        Some(self.threads.get_mut(&thread)?.call(read).clone())
    }

    /// One worker answers for all whose last job came from the same line.
    fn note_answer(&mut self, worker: Pid, answer: Answer) {
        let Some(job) = self.jobs.get(&worker).filter(|job| job.client == answer.client) else { return };
        let call = job.call.clone();
        for (&fellow, job) in &mut self.jobs {
            if job.client == answer.client && job.call.callers == call.callers {
                job.is_answered = true;
                self.answers.insert(fellow, answer);
            }
        }
    }

    /// The job that a polling worker has, if its client is waiting for the pool's answer again.
    fn polled_job(&mut self, worker: Pid, read: CallReader) -> Option<Job> {
        let &Answer { client, futex } =
            self.answers.get(&worker).filter(|_| self.pollers.contains(&worker))?;
        let waiting = self.threads.get_mut(&client).filter(|waiting| waiting.first_argument == futex)?;
        Some(Job { client, call: waiting.call(read).clone(), is_over: false, is_answered: false })
    }

    fn present_job(&mut self, worker: Pid, read: CallReader) -> Option<Job> {
        let job = self.jobs.get_mut(&worker)?;
        // The library may have called the interpreter back from the job's line.
        let is_at_the_line =
            |client: &mut RestingThread| client.call(read).callers.ends_with(&job.call.callers);
        job.is_over = job.is_over || !self.threads.get_mut(&job.client).is_some_and(is_at_the_line);
        if !job.is_over {
            return Some(job.clone());
        }
        let job = self.polled_job(worker, read)?;
        self.jobs.insert(worker, job.clone());
        Some(job)
    }

    /// `worker` is about to have a turn, during which no other thread moves.
    pub fn client_of(&mut self, worker: Pid, pointer: Addr, read: CallReader) -> Option<Client> {
        let job = self.present_job(worker, read).filter(|job| !job.call.libraries.is_empty())?;
        let others = self.threads.iter_mut().filter(|(thread, _)| ![job.client, worker].contains(thread));
        let calls = others.map(|(_, other)| other.call(read).clone());
        let rivals = calls.filter(|call| !call.libraries.is_empty()).collect();
        Some(Client { worker: pointer, call: job.call, rivals })
    }
}
