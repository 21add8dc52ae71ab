//! Records the calls of an allocator that runs as it is. Only a thread's outermost call counts.
//!
//! The guest's stack is never rewritten: a return is noticed by watching the return address. A call that is
//! left by an exception or `longjmp` is noticed at the thread's next one.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::LARGEST_BLOCK;
use super::live_blocks::{BlockOwner, LiveBlock};
use super::placement::MINIMUM_ALIGNMENT;
use super::recorder::Recorder;
use super::signature::{Returns, Signature};
use crate::cpu::Reaction;
use crate::profile::{Block, SiteId};
use crate::stacks::Cursor;

/// A call that has been entered, and has not yet returned.
#[derive(Clone, Copy)]
struct OpenCall {
    entry: Addr,
    caller: Cursor,
    returns: Returns,
    size: u64,
    first_argument: Addr,
    /// A block being resized. It is out of the table, since another thread may be given its address.
    old: Option<LiveBlock>,
}

impl OpenCall {
    fn return_address(&self) -> Addr {
        self.caller.at + 1
    }

    /// Whether its return address is still on the stack.
    fn can_return(&self, memory: &Memory) -> bool {
        const RETURN_ADDRESS_BYTES: u64 = 8;
        let at_entry = Registers { rsp: (self.caller.sp - RETURN_ADDRESS_BYTES).0, ..Registers::default() };
        Cursor::caller_at_entry(&at_entry, memory).is_some_and(|caller| caller.at == self.caller.at)
    }

    /// The block that it gave, or null, now that it has returned `result`.
    fn new_address(&self, result: u64, memory: &mut Memory) -> Addr {
        match self.returns {
            Returns::Block | Returns::BlockOrFreed | Returns::String => Addr(result),
            Returns::Stored if result as u32 == 0 => {
                memory.read(self.first_argument.into()).unwrap_or(Addr::NULL)
            }
            Returns::NewSize if result >= self.size => self.first_argument,
            Returns::Stored | Returns::NewSize | Returns::Nothing => Addr::NULL,
        }
    }
}

/// What the table keeps of a block. Its usable size follows from the requested one.
#[derive(Clone, Copy)]
struct Observed {
    requested: u64,
    site: SiteId,
}

impl Observed {
    fn at(self, address: Addr) -> LiveBlock {
        let usable = self.requested.next_multiple_of(MINIMUM_ALIGNMENT);
        LiveBlock { address, block: Block { site: self.site, requested: self.requested, usable } }
    }
}

#[derive(Clone, Default)]
pub struct Observer {
    open_calls: FxHashMap<Pid, OpenCall>,
    blocks: FxHashMap<Addr, Observed>,
    watched_returns: FxHashSet<Addr>,
}

impl Observer {
    /// Whether the call that the recorder is at, to `entry`, is made from within an observed one.
    #[inline]
    pub fn is_inside(&mut self, thread: Pid, entry: Addr, memory: &Memory, recorder: &Recorder) -> bool {
        let Some(open) = self.open_calls.get(&thread) else { return false };
        let scene = recorder.scene;
        // With the same caller it is a tail call, unless it is the same call made again.
        let is_repeated = recorder.from.sp == open.caller.sp && entry == open.entry;
        let was_left = is_repeated
            || !open.can_return(memory)
            || scene.frames.borrow_mut().has_left(scene.modules, memory, recorder.from, open.caller);
        if was_left && let Some(OpenCall { old: Some(old), .. }) = self.open_calls.remove(&thread) {
            self.put_back(old);
        }
        !was_left
    }

    fn take(&mut self, address: Addr) -> Option<LiveBlock> {
        self.blocks.remove(&address).map(|observed| observed.at(address))
    }

    fn put_back(&mut self, old: LiveBlock) {
        self.blocks.insert(old.address, Observed { requested: old.block.requested, site: old.block.site });
    }

    pub fn enter(
        &mut self,
        thread: Pid,
        signature: Signature,
        regs: &Registers,
        memory: &Memory,
        recorder: &Recorder,
    ) -> Reaction {
        let arguments = [regs.rdi, regs.rsi, regs.rdx, regs.rcx, regs.r8, regs.r9];
        // An unknown pointer is no mistake: `delete` has passed it on to `free`, say.
        let old = signature.old.and_then(|old| self.take(Addr(arguments[old])));
        if signature.returns == Returns::Nothing {
            if let Some(old) = old {
                recorder.released(memory, old);
            }
            return Reaction::Proceed;
        }
        let call = OpenCall {
            entry: Addr(regs.rip),
            caller: recorder.from,
            returns: signature.returns,
            size: signature.size.map_or(0, |size| size.bytes(&arguments)),
            first_argument: Addr(regs.rdi),
            old,
        };
        self.open_calls.insert(thread, call);
        if self.watched_returns.insert(call.return_address()) {
            Reaction::AlsoWatch(call.return_address())
        } else {
            Reaction::Proceed
        }
    }

    /// Whether the thread has just returned from its open call.
    pub fn has_returned(&self, thread: Pid, regs: &Registers) -> bool {
        let Some(open) = self.open_calls.get(&thread) else { return false };
        open.return_address() == Addr(regs.rip) && open.caller.sp == Addr(regs.rsp)
    }

    /// Records the result of the call that the thread has just returned from.
    pub fn finish(&mut self, thread: Pid, regs: &Registers, memory: &mut Memory, recorder: &mut Recorder) {
        let Some(call) = self.open_calls.remove(&thread) else { return };
        recorder.from = call.caller;
        let address = call.new_address(regs.rax, memory);
        let size = if call.returns == Returns::String { string_size(memory, address) } else { call.size };
        if address.is_null() || size > LARGEST_BLOCK {
            match call.old {
                Some(old) if size == 0 || call.returns == Returns::BlockOrFreed => {
                    recorder.released(memory, old)
                }
                Some(old) => self.put_back(old),
                None => {}
            }
            return;
        }
        // An arena that was reset hands its addresses out again without a free.
        if let Some(earlier) = self.take(address) {
            recorder.released(memory, earlier);
        }
        let site = match call.old {
            Some(old) => recorder.site_after_resize(memory, old.block, size),
            None => recorder.site(memory),
        };
        let new = Observed { requested: size, site };
        self.blocks.insert(address, new);
        match call.old {
            Some(old) => recorder.resized(memory, old, new.at(address)),
            None => recorder.allocated(memory, new.at(address)),
        }
    }

    /// Call this when code is unmapped: other code at the same address has yet to be watched.
    pub fn forget_returns(&mut self) {
        self.watched_returns.clear();
    }
}

/// The size of a string with its terminator, or 0 if it cannot be read.
fn string_size(memory: &mut Memory, start: Addr) -> u64 {
    memory.read_string(start, LARGEST_BLOCK as usize).map_or(0, |text| text.len() as u64 + 1)
}

impl BlockOwner for Observer {
    fn list_blocks(&self, all: &mut Vec<LiveBlock>) {
        all.extend(self.blocks.iter().map(|(&address, observed)| observed.at(address)));
        all.extend(self.open_calls.values().filter_map(|call| call.old));
    }
}
