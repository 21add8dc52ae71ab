//! Reads the runtime's records of goroutines and threads, and finds where each goroutine has stopped.

use std::ops::Range;

use emumassif_syscalls::Addr;

use super::image::Image;
use super::records::Records;
use crate::heap::graph::{Pause, ThreadRoots, WORD_BYTES};

// These are values of `atomicstatus`, which never change their meanings.
const IDLE: u32 = 0;
const RUNNABLE: u32 = 1;
const RUNNING: u32 = 2;
const DEAD: u32 = 6;
const COPYING_STACK: u32 = 8;
const PREEMPTED: u32 = 9;
const WAITING: u32 = 4;
const LEAKED: u32 = 10;
const DEAD_FOR_C: u32 = 11;
/// The collector adds this while it looks at a goroutine.
const SCANNING: u32 = 0x1000;

/// Go allows no larger stack unless it is told to, and a damaged record may claim any.
const LARGEST_STACK: u64 = 4 << 30;

#[derive(Clone, Copy)]
pub struct Goroutine<'a> {
    pub record: Addr,
    records: &'a Records,
    image: Image<'a>,
}

/// Where a goroutine's innermost frame is.
pub enum Stop {
    /// It is in a call, or has not begun, so its stack maps hold.
    AtCall { pc: Addr, sp: Addr },
    /// A thread is running its code.
    Anywhere { pc: Addr, sp: Addr },
    /// Its thread has left it without saying where, as for a signal.
    Unknown,
}

impl<'a> Goroutine<'a> {
    pub fn new(record: Addr, records: &'a Records, image: Image<'a>) -> Self {
        Self { record, records, image }
    }

    fn field(self, offset: u64) -> Addr {
        self.image.pointer(self.record + offset)
    }

    fn threads_field(self, offset: u64) -> Addr {
        self.image.pointer(self.field(self.records.goroutine.thread) + offset)
    }

    fn status(self) -> u32 {
        self.image.half_word(self.record + self.records.goroutine.status) & !SCANNING
    }

    /// The runtime keeps a finished one's record for the next.
    pub fn is_alive(self) -> bool {
        !matches!(self.status(), IDLE | DEAD | DEAD_FOR_C)
    }

    pub fn can_run(self) -> bool {
        matches!(self.status(), RUNNABLE | RUNNING | COPYING_STACK | PREEMPTED)
    }

    /// A waker gives its reason before it changes the status.
    pub fn is_asleep(self) -> bool {
        matches!(self.status(), WAITING | LEAKED) && self.field(self.records.goroutine.wake_reason).is_null()
    }

    pub fn stack(self) -> Range<Addr> {
        let start = self.field(self.records.goroutine.stack_start);
        let end = self.field(self.records.goroutine.stack_end);
        if start < end && end - start <= LARGEST_STACK { start..end } else { Range::default() }
    }

    /// The address after the call that its `go` statement made.
    pub fn started_at(self) -> Addr {
        self.field(self.records.goroutine.started_at)
    }

    /// The channels that it waits on, if that is what it waits for.
    pub fn channels(self) -> Vec<Addr> {
        let fields = &self.records.wait;
        let waits = self.image.list(self.field(self.records.goroutine.waits), fields.next);
        waits.map(|wait| self.image.pointer(wait + fields.channel)).collect()
    }

    /// The pointers in its record that may lead into its stack, and those of its deferred calls, which may lie there.
    pub fn loose_pointers(self) -> Vec<Addr> {
        let Records { goroutine, deferral, .. } = self.records;
        let mut pointers = vec![self.field(goroutine.saved_closure), self.field(goroutine.panic)];
        for record in self.image.list(self.field(goroutine.deferrals), deferral.next) {
            pointers.extend([record, self.image.pointer(record + deferral.function)]);
        }
        pointers
    }

    /// One of the two goroutines whose stacks its thread uses for the runtime's work.
    fn helper(self, field: u64) -> Self {
        Self { record: self.threads_field(field), ..self }
    }

    /// The thread that it has, while it runs or is in a syscall or in C.
    pub fn thread(self, threads: &[ThreadRoots]) -> Option<&ThreadRoots> {
        let record = self.field(self.records.goroutine.thread);
        let id = self.image.word(record + self.records.thread.id);
        threads.iter().find(|thread| !record.is_null() && u64::try_from(thread.thread.id.0) == Ok(id))
    }

    /// Whether its thread is between goroutines and not idle. It may then be firing a timer that nothing else holds.
    pub fn is_scheduling(self) -> bool {
        let fields = &self.records.thread;
        self.threads_field(fields.goroutine).is_null() && !self.threads_field(fields.processor).is_null()
    }

    pub fn stop(self, thread: Option<&ThreadRoots>) -> Stop {
        let fields = &self.records.goroutine;
        let saved = Stop::AtCall { pc: self.field(fields.saved_pc), sp: self.field(fields.saved_sp) };
        if !self.field(fields.syscall_sp).is_null() {
            return Stop::AtCall { pc: self.field(fields.syscall_pc), sp: self.field(fields.syscall_sp) };
        }
        let Some(thread) = thread else {
            return if self.status() == RUNNING { Stop::Unknown } else { saved };
        };
        let (pc, sp) = (Addr(thread.regs.rip), Addr(thread.regs.rsp));
        if self.stack().contains(&sp) {
            return if thread.pause == Pause::AtCall {
                Stop::AtCall { pc, sp }
            } else {
                Stop::Anywhere { pc, sp }
            };
        }
        let vdso_sp = self.threads_field(self.records.thread.vdso_sp);
        if !vdso_sp.is_null() {
            return Stop::AtCall { pc: self.threads_field(self.records.thread.vdso_pc), sp: vdso_sp };
        }
        // Each other way onto the scheduler's stack saves the goroutine's place.
        let is_in_scheduler = self.helper(self.records.thread.scheduler).stack().contains(&sp);
        if is_in_scheduler && self.status() != COPYING_STACK { saved } else { Stop::Unknown }
    }

    /// What its thread has on another stack while it works for the goroutine. C's frames are the graph's to scan.
    pub fn threads_frames(self, thread: &ThreadRoots) -> Option<Range<Addr>> {
        if !self.field(self.records.goroutine.syscall_sp).is_null() {
            return None;
        }
        let helpers = [self.records.thread.scheduler, self.records.thread.signal_handler];
        let stack = helpers
            .into_iter()
            .map(|field| self.helper(field).stack())
            .find(|stack| stack.contains(&Addr(thread.regs.rsp)))?;
        Some(thread.lowest_live()..stack.end)
    }

    /// With cgo, the scheduler's stack is the thread's own, and has the leavings of C's calls below the part in use.
    pub fn threads_dead_stack(self, threads: &[ThreadRoots]) -> Option<Range<Addr>> {
        let thread = self.thread(threads)?;
        let scheduler = self.helper(self.records.thread.scheduler);
        let stack = scheduler.stack();
        let end = match Addr(thread.regs.rsp) {
            sp if stack.contains(&sp) => thread.lowest_live(),
            sp if self.stack().contains(&sp) => scheduler.field(self.records.goroutine.saved_sp),
            _ => return None,
        };
        let mapping = self.image.memory.extent_of(end).filter(|_| stack.contains(&end))?;
        Some(stack.start.max(mapping.start)..end)
    }
}

/// The record that a thread is running on, which is the scheduler's if the thread has no goroutine. Go keeps it in R14,
/// and just below the thread's pointer unless it is a library.
pub fn current<'a>(thread: &ThreadRoots, records: &'a Records, image: Image<'a>) -> Option<Goroutine<'a>> {
    let candidates = [image.pointer(thread.thread.pointer - WORD_BYTES), Addr(thread.regs.r14)];
    let mut candidates = candidates.into_iter().map(|record| Goroutine::new(record, records, image));
    candidates.find(|candidate| candidate.thread(std::slice::from_ref(thread)).is_some())
}
