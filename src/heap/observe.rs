//! Records the calls of an allocator that runs as it is. Only a thread's outermost call counts.
//!
//! The guest's stack is never rewritten: a return is noticed by watching the return address. A call that is
//! left by an exception or `longjmp` is noticed at the thread's next one.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::FxHashMap;

use super::LARGEST_BLOCK;
use super::duty::Duty;
use super::heaps::{HeapFunction, HeapId, Heaps};
use super::live_blocks::{BlockId, BlockOwner, LiveBlock};
use super::placement::MINIMUM_ALIGNMENT;
use super::recorder::Recorder;
use super::signature::{Returns, Signature, arguments_in};
use crate::profile::{Block, SiteId};
use crate::stacks::Cursor;

/// A call that has been entered, and has not yet returned.
#[derive(Clone, Copy)]
struct OpenCall {
    entry: Addr,
    caller: Cursor,
    returns: Returns,
    is_doubted: bool,
    /// Its block holds nothing yet that the caller may rely on, unless that is zeros.
    is_blank: bool,
    size: u64,
    /// Where it will store the size that it really gave, or null.
    granted: Addr,
    heap: HeapId,
    first_argument: Addr,
    /// A block being resized. It is out of the table, since another thread may be given its address.
    old: Option<(Addr, Observed)>,
}

impl OpenCall {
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

    /// The size of the block that it gave.
    fn new_size(&self, address: Addr, memory: &mut Memory) -> u64 {
        if self.returns == Returns::String {
            memory.read_string(address, LARGEST_BLOCK as usize).map_or(0, |text| text.len() as u64 + 1)
        } else if !self.granted.is_null() && !address.is_null() {
            memory.read(self.granted.into()).unwrap_or(self.size)
        } else {
            self.size
        }
    }
}

/// What the table keeps of a block. Its usable size follows from the requested one.
#[derive(Clone, Copy)]
struct Observed {
    id: BlockId,
    requested: u64,
    site: SiteId,
    heap: HeapId,
}

impl Observed {
    fn at(self, address: Addr) -> LiveBlock {
        let usable = self.requested.next_multiple_of(MINIMUM_ALIGNMENT);
        LiveBlock {
            id: self.id,
            address,
            block: Block { site: self.site, requested: self.requested, usable },
        }
    }
}

#[derive(Clone, Default)]
pub struct Observer {
    open_calls: FxHashMap<Pid, OpenCall>,
    blocks: FxHashMap<Addr, Observed>,
    pub heaps: Heaps,
    /// A leak check must not find a freed block's pointers in the next one.
    clears_blocks: bool,
}

impl Observer {
    pub fn new(clears_blocks: bool) -> Self {
        Self { clears_blocks, ..Self::default() }
    }

    /// Whether a thread is within an allocator that we know, rather than one that the user has described.
    pub fn is_in_known_call(&self, thread: Pid) -> bool {
        self.open_calls.get(&thread).is_some_and(|call| !call.is_doubted)
    }

    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// The threads and callers of the calls that are under way, in any order.
    pub fn open_calls(&self) -> impl Iterator<Item = (Pid, Cursor)> {
        self.open_calls.iter().map(|(&thread, call)| (thread, call.caller))
    }

    /// Whether the call that the recorder is at, to `entry`, is made from within an observed one.
    #[inline]
    pub fn is_inside(&mut self, thread: Pid, entry: Addr, memory: &Memory, recorder: &Recorder) -> bool {
        let Some(open) = self.open_calls.get(&thread) else { return false };
        let scene = recorder.scene;
        // With the same caller it is a tail call, unless it is the same call made again.
        let is_repeated = recorder.from.sp == open.caller.sp && entry == open.entry;
        let was_left = is_repeated
            || !open.caller.has_return_address(memory)
            || scene.frames.borrow_mut().has_left(scene.modules, memory, recorder.from, open.caller);
        if was_left && let Some(OpenCall { old: Some((address, old)), .. }) = self.open_calls.remove(&thread)
        {
            self.blocks.insert(address, old);
        }
        !was_left
    }

    pub fn has_block(&self, address: Addr) -> bool {
        self.blocks.contains_key(&address)
    }

    pub fn block_at(&self, address: Addr) -> Option<LiveBlock> {
        self.blocks.get(&address).map(|observed| observed.at(address))
    }

    fn take(&mut self, address: Addr) -> Option<(Addr, Observed)> {
        self.blocks.remove_entry(&address)
    }

    fn release(&mut self, address: Addr, memory: &Memory, recorder: &Recorder) {
        if let Some(observed) = self.blocks.remove(&address) {
            recorder.released(memory, observed.at(address));
        }
    }

    pub fn enter(
        &mut self,
        thread: Pid,
        signature: Signature,
        regs: &Registers,
        memory: &Memory,
        recorder: &Recorder,
    ) {
        let arguments = arguments_in(regs);
        // An unknown pointer is no mistake: `delete` has passed it on to `free`, say.
        let old = signature.old.and_then(|old| self.take(Addr(arguments[usize::from(old)])));
        if signature.returns == Returns::Nothing {
            if let Some((address, old)) = old {
                recorder.released(memory, old.at(address));
            }
            return;
        }
        let first_argument = Addr(regs.rdi);
        let call = OpenCall {
            entry: Addr(regs.rip),
            caller: recorder.from,
            returns: signature.returns,
            is_doubted: signature.is_doubted,
            is_blank: signature.old.is_none()
                && signature.returns != Returns::String
                && !signature.is_doubted,
            size: signature.size.map_or(0, |size| size.bytes(&arguments)),
            granted: signature.granted.map_or(Addr::NULL, |granted| Addr(arguments[usize::from(granted)])),
            heap: self.heaps.chosen(signature.heap, thread, first_argument),
            first_argument,
            old,
        };
        self.open_calls.insert(thread, call);
        recorder.watch_return();
    }

    /// Whether the thread has just returned from its open call.
    pub fn has_returned(&self, thread: Pid, regs: &Registers) -> bool {
        let Some(open) = self.open_calls.get(&thread) else { return false };
        open.caller.at + 1 == Addr(regs.rip) && open.caller.sp == Addr(regs.rsp)
    }

    /// Records the result of the call that the thread has just returned from.
    pub fn finish(
        &mut self,
        thread: Pid,
        regs: &Registers,
        memory: &mut Memory,
        recorder: &mut Recorder,
    ) -> Option<Duty> {
        let call = self.open_calls.remove(&thread)?;
        recorder.from = call.caller;
        recorder.custom_function = call.is_doubted.then_some(call.entry);
        recorder.is_from_known_allocator = !call.is_doubted;
        let address = call.new_address(regs.rax, memory);
        let size = call.new_size(address, memory);
        if call.is_doubted && !address.is_null() && !is_mapped(memory, address, size) {
            self.undo(&call);
            return Some(outside_mappings(&call, recorder));
        }
        if !address.is_null() && size <= LARGEST_BLOCK {
            if self.clears_blocks && call.is_blank {
                let _ = memory.zero_unshared(address, size);
            }
            self.record(&call, address, size, memory, recorder);
        } else if let Some((address, old)) = call.old
            && (size == 0 || call.returns == Returns::BlockOrFreed)
        {
            recorder.released(memory, old.at(address));
        } else {
            self.undo(&call);
        }
        None
    }

    /// The call has left its old block as it was.
    fn undo(&mut self, call: &OpenCall) {
        self.blocks.extend(call.old);
    }

    fn record(&mut self, call: &OpenCall, address: Addr, size: u64, memory: &Memory, recorder: &Recorder) {
        // An arena that was reset hands its addresses out again without a free.
        self.release(address, memory, recorder);
        let mut new =
            Observed { id: recorder.new_id(), requested: size, site: SiteId::ROOT, heap: call.heap };
        if let Some((old_address, old)) = call.old {
            if old_address == address {
                new.heap = old.heap;
            }
            new.site = recorder.site_after_resize(memory, old.at(old_address).block, size);
            recorder.resized(memory, old.at(old_address), new.at(address));
        } else {
            new.site = recorder.site(memory);
            recorder.allocated(memory, new.at(address));
        }
        self.blocks.insert(address, new);
        self.heaps.note_block(new.heap, address);
    }

    /// A thread has called a function that acts on a whole heap.
    pub fn act_on_heap(
        &mut self,
        function: HeapFunction,
        thread: Pid,
        heap: Addr,
        memory: &Memory,
        recorder: &Recorder,
    ) {
        match function {
            HeapFunction::SetDefault => self.heaps.set_default(thread, heap),
            HeapFunction::Delete => _ = self.heaps.remove(heap),
            HeapFunction::Destroy => {
                let Some((id, addresses)) = self.heaps.remove(heap) else { return };
                for address in addresses {
                    if self.blocks.get(&address).is_some_and(|observed| observed.heap == id) {
                        self.release(address, memory, recorder);
                    }
                }
            }
            // Its result is what matters.
            HeapFunction::GetThreadPart => {}
        }
    }
}

/// Whether the program has a mapping at every byte of a block.
fn is_mapped(memory: &Memory, start: Addr, size: u64) -> bool {
    let end = Addr(start.0.saturating_add(size));
    let mut next = start;
    while next < end {
        match memory.extent_of(next) {
            Some(mapping) => next = mapping.end,
            None => return false,
        }
    }
    true
}

#[cold]
fn outside_mappings(call: &OpenCall, recorder: &Recorder) -> Duty {
    let function = recorder.scene.function_at(call.entry);
    Duty::WarnOnce(format!(
        "{function} returned blocks that lie outside the program's mappings, so they are left out, and the rest \
         may be wrong too; check its argument numbers, and that it passes them as C does, which Go does not"
    ))
}

impl BlockOwner for Observer {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        let settled = self.blocks.iter().map(|(&address, &observed)| (address, observed));
        let being_resized = self.open_calls.values().filter_map(|call| call.old);
        settled.chain(being_resized).map(|(address, observed)| observed.at(address)).for_each(visit);
    }
}
