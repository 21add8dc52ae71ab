//! Records the calls of an allocator that runs as it is. Only a thread's outermost call counts.
//!
//! The guest's stack is never rewritten: a return is noticed by watching the return address. A call that is
//! left by an exception or `longjmp` is noticed at the thread's next one.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::{Outcome, Signature};
use super::placement::MINIMUM_ALIGNMENT;
use super::recorder::Recorder;
use crate::cpu::Reaction;
use crate::profile::{Block, SiteId};
use crate::stacks::Cursor;

#[derive(Clone, Copy)]
struct OpenCall {
    entry: Addr,
    caller: Cursor,
    result: Outcome,
    size: u64,
    first_argument: Addr,
    /// A block being resized. It is out of the table, since another thread may be given its address.
    old: Option<(Addr, Block)>,
}

#[derive(Clone, Default)]
pub struct Observer {
    open_calls: FxHashMap<Pid, OpenCall>,
    /// Each block's requested size and site.
    blocks: FxHashMap<Addr, (u64, SiteId)>,
    watched_returns: FxHashSet<Addr>,
}

fn block((requested, site): (u64, SiteId)) -> Block {
    Block { site, requested, usable: requested.next_multiple_of(MINIMUM_ALIGNMENT) }
}

impl Observer {
    /// Whether the call that the recorder is at, to `entry`, is made from within an observed one.
    #[inline]
    pub fn is_inside(&mut self, thread: Pid, entry: Addr, memory: &Memory, recorder: &mut Recorder) -> bool {
        let Some(open) = self.open_calls.get(&thread) else { return false };
        let (inner, outer) = (recorder.from, open.caller);
        let still_returns =
            Cursor::caller_at_entry(&Registers { rsp: (outer.sp - 8).0, ..Registers::default() }, memory);
        // With the same caller, it is a tail call, unless it is the same call made again.
        let is_left = (inner.sp == outer.sp && entry == open.entry)
            || still_returns.is_none_or(|caller| caller.at != outer.at)
            || recorder.frames.has_left(recorder.modules, memory, inner, outer);
        if is_left {
            let old = self.open_calls.remove(&thread).and_then(|open| open.old);
            self.put_back(old);
        }
        !is_left
    }

    fn put_back(&mut self, old: Option<(Addr, Block)>) {
        self.blocks.extend(old.map(|(address, block)| (address, (block.requested, block.site))));
    }

    pub fn enter(
        &mut self,
        thread: Pid,
        signature: Signature,
        regs: &Registers,
        memory: &Memory,
        recorder: &mut Recorder,
    ) -> Reaction {
        let arguments = [regs.rdi, regs.rsi, regs.rdx, regs.rcx, regs.r8, regs.r9];
        // An unknown pointer is no mistake: `delete` has passed it on to `free`, say.
        let old = signature
            .old
            .map(|old| Addr(arguments[old]))
            .and_then(|address| Some((address, block(self.blocks.remove(&address)?))));
        if signature.result == Outcome::Nothing {
            old.into_iter().for_each(|(address, block)| recorder.released(memory, address, block));
            return Reaction::Proceed;
        }
        let size = signature.size.map_or(0, |(size, factor)| {
            arguments[size].saturating_mul(factor.map_or(1, |factor| arguments[factor]))
        });
        let (caller, result) = (recorder.from, signature.result);
        self.open_calls.insert(
            thread,
            OpenCall { entry: Addr(regs.rip), caller, result, size, first_argument: Addr(regs.rdi), old },
        );
        if self.watched_returns.insert(caller.at + 1) {
            Reaction::AlsoWatch(caller.at + 1)
        } else {
            Reaction::Proceed
        }
    }

    /// Whether the thread has just returned from its open call.
    pub fn has_returned(&self, thread: Pid, regs: &Registers) -> bool {
        self.open_calls
            .get(&thread)
            .is_some_and(|open| (open.caller.at + 1, open.caller.sp) == (Addr(regs.rip), Addr(regs.rsp)))
    }

    pub fn finish(&mut self, thread: Pid, regs: &Registers, memory: &mut Memory, recorder: &mut Recorder) {
        // No real block is larger than the address space, so sums cannot overflow.
        const LARGEST: u64 = 1 << 47;
        let Some(OpenCall { result, mut size, first_argument, old, caller, .. }) =
            self.open_calls.remove(&thread)
        else {
            return;
        };
        recorder.from = caller;
        let address = match result {
            Outcome::Stored if regs.rax as u32 == 0 => {
                memory.read(first_argument.into()).unwrap_or(Addr::NULL)
            }
            Outcome::NewSize if regs.rax >= size => first_argument,
            Outcome::Stored | Outcome::NewSize | Outcome::Nothing => Addr::NULL,
            Outcome::String => {
                size = memory
                    .read_string(Addr(regs.rax), LARGEST as usize)
                    .map_or(0, |text| text.len() as u64 + 1);
                Addr(regs.rax)
            }
            Outcome::Block | Outcome::BlockOrFreed => Addr(regs.rax),
        };
        if address.is_null() || size > LARGEST {
            return match old {
                Some((address, block)) if size == 0 || result == Outcome::BlockOrFreed => {
                    recorder.released(memory, address, block)
                }
                _ => self.put_back(old),
            };
        }
        // An arena that was reset hands its addresses out again without a free.
        if let Some(earlier) = self.blocks.remove(&address) {
            recorder.released(memory, address, block(earlier));
        }
        let site = match old {
            Some((_, old)) => recorder.site_after_resize(memory, old, size),
            None => recorder.site(memory),
        };
        self.blocks.insert(address, (size, site));
        match old {
            Some(old) => recorder.resized(memory, old, (address, block((size, site)))),
            None => recorder.allocated(memory, address, block((size, site))),
        }
    }

    /// Call when code is unmapped: other code at the same address has yet to be watched.
    pub fn forget_returns(&mut self) {
        self.watched_returns.clear();
    }
}
