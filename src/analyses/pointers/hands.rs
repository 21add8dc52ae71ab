//! Follows a block that may be only in a thread's registers and locals, until that thread lets go of it.
//!
//! Stacks and registers are full of stale copies, so only a variable that debug information names counts, and a
//! function's result. They are looked at whenever the function that has the block calls, jumps or returns.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};

use super::locals::{Holding, Locals};
use super::stamps::{Stamp, Stamps};
use crate::cpu::{Jump, Mark, Trace, TraceFilter};
use crate::heap::events::Context;
use crate::heap::graph::{WORD_BYTES, word_at};
use crate::profile::pointers::{EventKind, PointerEvent, SourceCall};
use crate::stacks::Activation;
use crate::symbols::LocalVariable;

/// After this many looks at a function, only its return is awaited.
const MOST_LOOKS: u32 = 100;
/// An instruction that calls has up to this many bytes.
const LONGEST_CALL: u64 = 8;
/// A function that goes on for more looks than this after an exception has caught it.
const MOST_CLEANUPS: u32 = 16;
/// An allocator that we replace shows no return either, but takes no instructions, where unwinding takes more than this many.
const SHORTEST_THROW: u64 = 1000;
const MOST_OUTPUTS: usize = 8;

/// A thread that is about to call, jump or return.
pub struct Glance<'a> {
    pub transfer: Trace,
    pub regs: &'a Registers,
    /// The innermost comes first, and there is at least that.
    pub calls: &'a [Activation],
    pub memory: &'a Memory,
    pub context: &'a Context<'a>,
    pub filter: &'a TraceFilter,
    pub locals: &'a mut Locals,
    pub stamps: &'a mut Stamps,
}

impl Glance<'_> {
    fn is_in_library(&self) -> bool {
        self.stamps.calls(self.calls[0].frame, self.context).last().is_some_and(|call| call.is_library)
    }

    /// Whether the block may have outlived `loss` in a variable that we cannot see.
    pub fn may_miss_variables(&mut self, loss: &PointerEvent) -> bool {
        if self.context.process.has_interpreter() {
            return loss.variable.is_none();
        }
        !self.is_in_library()
            && self.locals.declared_in(&self.calls[0], self.context).returned_bytes.is_none()
    }
}

/// A variable that is no owner, since it has kept its pointer from before that was stored elsewhere, or from before its scope ended.
#[derive(Clone)]
pub struct Leftover {
    frame: Option<Addr>,
    name: String,
    pub place: Option<Addr>,
    /// The variable's other words are stale too, such as the second of a `shared_ptr`.
    is_whole: bool,
}

impl Leftover {
    pub fn of(holding: &Holding, calls: &[Activation]) -> Self {
        Self {
            frame: calls[holding.depth].cfa,
            name: holding.variable.name.clone(),
            place: holding.place,
            is_whole: false,
        }
    }

    fn is(&self, holding: &Holding, calls: &[Activation]) -> bool {
        self.frame == calls[holding.depth].cfa
            && self.name == holding.variable.name
            && (self.is_whole || self.place == holding.place)
    }
}

/// The last time that a variable had the block.
#[derive(Clone)]
struct Sighting {
    variable: Rc<LocalVariable>,
    stamp: Stamp,
    /// The line of the last sighting on another line.
    earlier_line: Option<SourceCall>,
    /// It was made at a call that has not returned yet.
    is_in_call: bool,
    code: Addr,
    is_part: bool,
    /// It was in memory and is no longer declared, so it has held nothing since.
    has_left_scope: bool,
    /// A variable in memory is watched.
    place: Option<(Addr, Rc<Mark>)>,
}

impl Sighting {
    /// An inlined function, or one that ends in a tail call, has no instruction that returns. Only this line is known.
    fn unseen_return(&self) -> PointerEvent {
        let event = self.stamp.event(EventKind::Returned, Some(&self.variable.name));
        PointerEvent { earlier: self.stamp.line().cloned(), ..event }
    }
}

#[derive(Clone)]
pub struct Hand {
    /// It must be looked at whenever the stack pointer is at least this.
    pub mark: Addr,
    /// The end of the frame of the function that has it.
    frame: Option<Addr>,
    sighting: Option<Sighting>,
    /// The last call that an exception has left for this function, and the count of looks then.
    landing: Option<(Stamp, u32)>,
    /// The store that has changed the sighted variable since the last look.
    overwritten: Option<Stamp>,
    /// The places on the stack where it has been stored, which may be a function's result.
    outputs: Vec<Addr>,
    /// It has only just been allocated, so a function whose type is unknown may be taken to return it.
    is_new: bool,
    looks: u32,
}

/// What has come of a look.
pub struct Outcome {
    /// This is what has lost the block, unless a later event shows that it was still held.
    pub loss: Option<PointerEvent>,
    pub is_over: bool,
}

impl Hand {
    pub fn new(is_new: bool) -> Self {
        Self {
            mark: Addr::NULL,
            frame: None,
            sighting: None,
            landing: None,
            overwritten: None,
            outputs: Vec::new(),
            is_new,
            looks: 0,
        }
    }

    pub fn watched_place(&self) -> Option<Addr> {
        Some(self.sighting.as_ref()?.place.as_ref()?.0)
    }

    pub fn note_overwritten(&mut self, stamp: Stamp) {
        self.overwritten.get_or_insert(stamp);
        self.mark = Addr::NULL;
    }

    pub fn note_on_stack(&mut self, place: Addr) {
        if self.frame.is_none_or(|frame| place >= frame) && !self.outputs.contains(&place) {
            self.outputs.truncate(MOST_OUTPUTS - 1);
            self.outputs.insert(0, place);
        }
    }

    /// A variable lasts as long as a call that its function has made.
    pub fn note_end_of_call(&mut self, now: u64) {
        if let Some(sighting) = self.sighting.as_mut().filter(|sighting| sighting.is_in_call) {
            sighting.is_in_call = false;
            sighting.stamp.instructions = now;
        }
    }

    pub fn look(
        &mut self,
        block: &Range<Addr>,
        leftovers: &mut Vec<Leftover>,
        glance: &mut Glance,
    ) -> Outcome {
        let Glance { calls, memory, context, transfer, .. } = *glance;
        let is_return = transfer == Trace::Return;
        let mut holdings = glance.locals.holding(block, calls, memory, context).into_iter();
        let holding = holdings.find(|holding| {
            // Once a block has been stored, a reference only borrows it.
            let borrows = !self.is_new && glance.locals.is_reference(&holding.variable);
            !borrows && !leftovers.iter().any(|leftover| leftover.is(holding, calls))
        });
        let overwritten = self.overwritten.take();
        let mut loss = None;
        match holding {
            Some(holding) if holding.depth > 0 || !is_return => {
                self.hold(holding, glance);
                return Outcome { loss: None, is_over: false };
            }
            Some(holding) if self.sighting.is_none() => self.hold(holding, glance),
            Some(_) => {}
            // A compiler counts its jumps to whichever scope it likes.
            None if overwritten.is_none() && self.watched_place().is_some() && self.is_inner_jump(glance) => {
            }
            None => loss = self.miss(overwritten, leftovers, glance),
        }
        if !is_return {
            self.stay_in(&calls[0]);
            return Outcome { loss, is_over: false };
        }
        let returned =
            self.sighting.take().map(|sighting| returned(&sighting, self.looks <= MOST_LOOKS, glance));
        let is_passed = self.is_passed_back(block, glance);
        let Some(caller) = calls.get(1).filter(|_| is_passed || glance.is_in_library()) else {
            return Outcome { loss: returned.or(loss), is_over: true };
        };
        // A library that hands a pointer back does so on the line that has taken it out.
        if is_passed && (self.is_new || !glance.is_in_library()) {
            loss = Some(glance.stamps.at(caller.cursor(), memory, context).event(EventKind::LastSeen, None));
        }
        self.stay_in(caller);
        Outcome { loss, is_over: false }
    }

    fn hold(&mut self, Holding { depth, variable, place, is_part }: Holding, glance: &mut Glance) {
        let call = &glance.calls[depth];
        self.stay_in(call);
        let stamp = glance.stamps.in_call(call.cursor(), variable.inlining, glance.memory, glance.context);
        let old = self.sighting.take();
        let has_thrown = |old: &&Sighting| {
            old.is_in_call
                && depth == 0
                && stamp.instructions.saturating_sub(old.stamp.instructions) >= SHORTEST_THROW
        };
        if let Some(old) = old.as_ref().filter(has_thrown) {
            self.landing = Some((old.stamp.clone(), self.looks));
        }
        let earlier_line = old.and_then(|old| {
            if old.stamp.line() == stamp.line() { old.earlier_line } else { old.stamp.line().cloned() }
        });
        self.sighting = Some(Sighting {
            stamp,
            earlier_line,
            is_in_call: depth > 0 || glance.transfer == Trace::Call,
            variable,
            code: call.at,
            is_part,
            has_left_scope: false,
            place: place.map(|place| (place, glance.filter.places.mark_word(place))),
        });
    }

    /// Whether the thread is about to jump within the function that has the block. A tail call gives its frame up first.
    fn is_inner_jump(&self, glance: &Glance) -> bool {
        let has_frame = self.frame.is_some_and(|frame| Addr(glance.regs.rsp) < frame - WORD_BYTES);
        glance.transfer == Trace::Jump && has_frame
    }

    fn stay_in(&mut self, call: &Activation) {
        self.looks = if self.frame == call.cfa { self.looks + 1 } else { 0 };
        self.frame = call.cfa;
        self.landing.take_if(|&mut (_, then)| !(then..=then + MOST_CLEANUPS).contains(&self.looks));
        self.mark = call.stack_pointer;
        if self.looks > MOST_LOOKS {
            self.await_return();
        }
    }

    fn await_return(&mut self) {
        self.mark = self.frame.map_or(TraceFilter::NO_STACK_MARK, |frame| frame - WORD_BYTES);
    }

    /// No variable has the block any more. Returns what has become of the one that had.
    fn miss(
        &mut self,
        overwritten: Option<Stamp>,
        leftovers: &mut Vec<Leftover>,
        glance: &Glance,
    ) -> Option<PointerEvent> {
        let sighting = self.sighting.take()?;
        let here = &glance.calls[0];
        let name = Some(sighting.variable.name.as_str());
        if self.frame.is_some_and(|frame| here.stack_pointer >= frame) {
            let instructions = glance.context.scene.now.instructions;
            // The calls that clean up after an exception have the line of a closing brace.
            let throwing = self.landing.take().map_or(sighting.stamp, |(stamp, _)| stamp);
            return Some(PointerEvent {
                instructions,
                is_guess: self.looks > MOST_LOOKS,
                ..throwing.event(EventKind::Unwound, name)
            });
        }
        // Once an inlined function has returned, another may have its variable's place.
        let is_in_function = |stamp: &Stamp| {
            stamp.at.calls.iter().any(|call| Some(&*call.function) == sighting.stamp.function())
        };
        if let Some(stamp) =
            overwritten.filter(|stamp| sighting.variable.inlining == 0 || is_in_function(stamp))
        {
            return Some(PointerEvent {
                is_part: sighting.is_part,
                ..stamp.event(EventKind::Overwritten, name)
            });
        }
        let place = sighting.place.as_ref().map(|&(place, _)| place);
        let has_left_scope = place.is_some() && sighting.variable.is_nested && self.looks <= MOST_LOOKS;
        // It still has the pointer when a loop declares it anew.
        if has_left_scope {
            leftovers.push(Leftover {
                frame: self.frame,
                name: sighting.variable.name.clone(),
                place,
                is_whole: true,
            });
        }
        if !is_running(&sighting, glance) {
            return Some(sighting.unseen_return());
        }
        let loss = sighting.stamp.event(EventKind::LastSeen, name);
        // An optimiser forgets a variable after its last use. It lasts until the return, unless a loop has come round.
        // A sighting from within a call has the end of the calling instruction.
        let has_come_round = (sighting.code - LONGEST_CALL..=sighting.code).contains(&here.at);
        if !has_come_round && (self.looks < MOST_LOOKS || place.is_some()) {
            let has_left_scope = has_left_scope || sighting.has_left_scope;
            self.sighting = Some(Sighting { place: None, is_in_call: false, has_left_scope, ..sighting });
        }
        Some(loss)
    }

    /// Whether the function that is returning gives the block to its caller.
    fn is_passed_back(&self, block: &Range<Addr>, glance: &mut Glance) -> bool {
        let here = &glance.calls[0];
        let unknown = if self.is_new || glance.is_in_library() { 2 * WORD_BYTES } else { 0 };
        let returned_bytes =
            glance.locals.declared_in(here, glance.context).returned_bytes.unwrap_or(unknown);
        let results =
            [glance.regs.rax, glance.regs.rdx].into_iter().take((returned_bytes / WORD_BYTES) as usize);
        let outputs = self.outputs.iter().filter(|&&place| place > here.stack_pointer);
        results
            .chain(outputs.map(|&place| word_at(place, glance.memory)))
            .any(|value| block.contains(&Addr(value)))
    }
}

/// Whether the innermost frame is still in the function that had the block, which may be an inlined one.
fn is_running(sighting: &Sighting, glance: &Glance) -> bool {
    let calls = glance.stamps.calls(glance.calls[0].frame, glance.context);
    calls.iter().any(|call| Some(&*call.name) == sighting.stamp.function())
}

/// `is_latest` says that no look has been left out since the sighting.
fn returned(sighting: &Sighting, is_latest: bool, glance: &mut Glance) -> PointerEvent {
    if sighting.variable.inlining > 0 {
        return sighting.unseen_return();
    }
    let Glance { memory, context, .. } = *glance;
    let name = Some(sighting.variable.name.as_str());
    let here = glance.calls[0].cursor();
    let stamp = glance.stamps.in_call(here, 0, memory, context);
    let mut event = stamp.event(EventKind::Returned, name);
    // Otherwise a variable that has long gone would seem to be the last way into a cycle.
    if sighting.has_left_scope {
        event.instructions = sighting.stamp.instructions;
    }
    // All `return` statements may jump to one exit, which has the line of the closing brace. An optimiser merges such jumps.
    let is_in_memory = sighting.place.is_some() || sighting.has_left_scope;
    if let Some(Jump { from, to }) = glance.filter.last_jump.get().filter(|_| is_in_memory)
        && let [Some(statement), Some(exit)] = [from, to].map(|code| line_of(code, glance))
        && statement != exit
        && let Some(call) = event.calls.first_mut().filter(|call| call.line == Some(exit))
    {
        call.line = Some(statement);
        return event;
    }
    // Many ways through a function share its exit and its destructors, and the line before those tells them apart.
    let lines = [sighting.stamp.line(), sighting.earlier_line.as_ref()];
    let last_use = lines.into_iter().flatten().find(|&line| is_latest && Some(line) != stamp.line());
    PointerEvent { earlier: last_use.cloned(), ..event }
}

/// The line of the real function at an address.
fn line_of(code: Addr, glance: &Glance) -> Option<u64> {
    let scene = glance.context.scene;
    let frame = scene.frames.borrow_mut().intern(scene.modules, code);
    let frames = scene.frames.borrow();
    Some(frames.calls(frame).last()?.source.as_ref()?.line)
}
