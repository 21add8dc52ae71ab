//! `--fail-allocations` within one run: numbers the allocations that can fail, and makes the chosen one do so.
//!
//! A call fails because its size is changed to one that no allocator can give. So the allocator, ours or the program's own,
//! does all that it would do in a real failure.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::duty::Duty;
use super::entry_points::EntryPoint;
use super::events::Interests;
use super::observe::Observer;
use super::recorder::Recorder;
use super::signature::{Returns, Signature, SizeArguments, arguments_in};
use crate::profile::numbers::with_commas;
use crate::profile::{FrameId, SiteId};
use crate::stacks::Cursor;

/// It is above `PTRDIFF_MAX`, so allocators refuse it without asking the kernel.
const IMPOSSIBLE_SIZE: u64 = 1 << 63;
/// A static glibc allocates below this before any of the program's code runs, and crashes if that fails.
const STATIC_START: &str = "_dl_non_dynamic_init";

/// `--fail-allocations`.
#[derive(Clone, Copy, PartialEq)]
pub enum FailureChoice {
    /// A run with this fails nothing, and finds the first allocation of each call stack.
    Each,
    Number(u64),
}

/// What all of a run's processes share.
pub struct FailurePlan {
    pub choice: FailureChoice,
    /// How many allocations have been numbered.
    pub count: Cell<u64>,
    /// The number of each call stack's first allocation.
    pub firsts: RefCell<FxHashMap<Vec<FrameId>, u64>>,
    /// The call stack that has been made to fail.
    pub failed: OnceCell<Vec<FrameId>>,
    /// A program's own `operator new` may never call `malloc`, and then nothing has really failed.
    pub has_failed: Cell<bool>,
}

impl FailurePlan {
    pub fn new(choice: FailureChoice) -> Self {
        Self {
            choice,
            count: Cell::new(0),
            firsts: RefCell::default(),
            failed: OnceCell::new(),
            has_failed: Cell::new(false),
        }
    }
}

/// One process's part in the plan.
#[derive(Clone)]
pub(super) struct Failures {
    plan: Rc<FailurePlan>,
    seen: FxHashSet<SiteId>,
    /// A thread is within a C++ operator, called from here, whose own call to `malloc` is to fail. So the
    /// operator's next attempt succeeds, after its new-handler has returned.
    within_new: Option<(Pid, Cursor)>,
    /// The addresses that an observed allocator has been given back.
    freed: FxHashSet<Addr>,
    /// The entry point and the caller of the latest such call.
    latest_free: Option<(Addr, Cursor)>,
}

/// A call that asks for memory.
struct Request {
    size: SizeArguments,
    forwards: bool,
}

impl Request {
    fn at(entry_point: EntryPoint) -> Option<Self> {
        let signature = match entry_point {
            EntryPoint::Replaced { function, .. } => function.signature()?,
            EntryPoint::Observed(signature) => signature,
            _ => return None,
        };
        // Nobody knows what the user's own allocator makes of such a size.
        let can_fail = !signature.is_doubted && signature.returns != Returns::NewSize;
        Some(Self { size: signature.size.filter(|_| can_fail)?, forwards: signature.forwards })
    }
}

/// What is to become of a call.
pub(super) enum Fate {
    Usual,
    /// Its own code must run, even if we would replace it.
    RunsItself,
}

impl Failures {
    pub fn new(plan: Rc<FailurePlan>) -> Self {
        Self {
            plan,
            seen: FxHashSet::default(),
            within_new: None,
            freed: FxHashSet::default(),
            latest_free: None,
        }
    }

    /// A thread is at an entry point, and the recorder at its caller.
    pub fn consider(
        &mut self,
        entry_point: EntryPoint,
        regs: &mut Registers,
        memory: &Memory,
        recorder: &Recorder,
    ) -> (Fate, Option<Duty>) {
        let Some(request) = Request::at(entry_point) else { return (Fate::Usual, None) };
        let thread = recorder.scene.thread.id;
        if let Some((_, outer)) = self.within_new.take_if(|&mut (waiting, _)| waiting == thread)
            && is_within(outer, memory, recorder)
        {
            return (self.fail(&request, regs, recorder), None);
        }
        // For no bytes, null is no failure.
        let bytes = request.size.bytes(&arguments_in(regs));
        if self.plan.failed.get().is_some()
            || bytes == 0
            || recorder.is_nested
            || !is_in_scope(memory, recorder)
        {
            return (Fate::Usual, None);
        }
        let number = self.plan.count.get() + 1;
        self.plan.count.set(number);
        match self.plan.choice {
            FailureChoice::Each => self.note_stack(number, memory, recorder),
            FailureChoice::Number(chosen) if chosen == number => {
                let stack = recorder.process.backtrace(recorder.from, memory, recorder.scene);
                self.plan.failed.get_or_init(|| stack.clone());
                let text = format!(
                    "Allocation {number}, of {} B, is made to fail, after {} instructions",
                    with_commas(bytes),
                    with_commas(recorder.scene.now.instructions)
                );
                return (self.fail(&request, regs, recorder), Some(Duty::Report { text, stack }));
            }
            FailureChoice::Number(_) => {}
        }
        (Fate::Usual, None)
    }

    /// The block that a call to an observed `free` gives back once more, if it does. Many allocators would not notice.
    pub fn second_free(
        &mut self,
        signature: Signature,
        regs: &Registers,
        observer: &Observer,
        memory: &Memory,
        recorder: &Recorder,
    ) -> Option<Addr> {
        let argument = signature.old.filter(|_| signature.returns == Returns::Nothing)?;
        let block = Addr(arguments_in(regs)[usize::from(argument)]);
        let entry = Addr(regs.rip);
        // An allocator of the program's own may hand a block out again through a function that we do not see.
        if !recorder.scene.modules.find(entry)?.object.is_system_library() {
            return None;
        }
        if observer.has_block(block) {
            self.freed.insert(block);
            self.latest_free = Some((entry, recorder.from));
            return None;
        }
        let is_passed_on = self
            .latest_free
            .is_some_and(|(outer_entry, outer)| outer_entry != entry && is_within(outer, memory, recorder));
        (!is_passed_on && self.freed.contains(&block)).then_some(block)
    }

    fn note_stack(&mut self, number: u64, memory: &Memory, recorder: &Recorder) {
        let site = recorder.site(memory);
        if site != SiteId::ROOT && self.seen.insert(site) {
            let stack = recorder.account.books.borrow().profile.stack_of(site);
            let frames = recorder.scene.frames.borrow();
            if stack.iter().all(|&frame| frames.function(frame) != Some(STATIC_START)) {
                self.plan.firsts.borrow_mut().entry(stack).or_insert(number);
            }
        }
    }

    fn fail(&mut self, request: &Request, regs: &mut Registers, recorder: &Recorder) -> Fate {
        if request.forwards {
            self.within_new = Some((recorder.scene.thread.id, recorder.from));
            return Fate::RunsItself;
        }
        request.size.set(regs, IMPOSSIBLE_SIZE);
        self.plan.has_failed.set(true);
        Fate::Usual
    }
}

/// Whether the recorder's call is made before an earlier one, from `outer`, has returned.
fn is_within(outer: Cursor, memory: &Memory, recorder: &Recorder) -> bool {
    recorder.from.sp <= outer.sp && outer.has_return_address(memory)
}

fn is_in_scope(memory: &Memory, recorder: &Recorder) -> bool {
    let Recorder { account, process, scene, from, .. } = *recorder;
    let mut is_in_scope = process.switch.as_ref().is_none_or(|switch| switch.get());
    account.analyses.tell(
        Interests::BLOCKS,
        (&account.books.borrow(), process, scene),
        |analysis, context| {
            is_in_scope &= analysis.is_in_scope(from, memory, context);
        },
    );
    is_in_scope
}
