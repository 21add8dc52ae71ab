//! Serves the guest's allocator calls in place of its own allocator, as Massif does.

use std::ops::Range;

use emumassif_syscalls::{Addr, Errno, Memory, PAGE_SIZE, Registers};

use super::helpers::{Helper, Helpers};
use super::live_blocks::{BlockOwner, LiveBlock};
use super::placement::{MINIMUM_ALIGNMENT, Placement};
use super::quarantine::Quarantine;
use super::recorder::Recorder;
use super::standard::StandardFunction;
use crate::cpu::Reaction;
use crate::profile::Block;

const POINTER_BYTES: u64 = 8;

/// A guest thread at an entry point.
pub struct AllocatorCall<'a> {
    pub regs: &'a mut Registers,
    pub memory: &'a mut Memory,
    pub recorder: &'a Recorder<'a>,
    /// This is set if the thread passed a pointer that is no live block.
    pub invalid_pointer: Option<Addr>,
}

impl AllocatorCall<'_> {
    /// Does what the function's `ret` would.
    fn return_with(&mut self, value: u64) -> Reaction {
        let caller = self.recorder.from;
        self.regs.rax = value;
        self.regs.rip = (caller.at + 1).0;
        self.regs.rsp = caller.sp.0;
        Reaction::Replaced
    }
}

#[derive(Clone)]
pub struct Replacement {
    placement: Placement,
    /// `--alignment`.
    alignment: u64,
    /// `--realloc-zero-bytes-frees`.
    zero_size_frees: bool,
    /// Only a run that is prepared for scans has one. It also clears new blocks, so that none has a freed one's pointers.
    quarantine: Option<Quarantine>,
    /// The stack pointers of failed calls that are away asking where `errno` is.
    failing: Vec<u64>,
}

enum Reply {
    Value(u64),
    /// Null, with `errno` set to ENOMEM.
    OutOfMemory,
    /// Run the function's own code.
    Original,
}

fn pointer_or_failure(address: Option<Addr>) -> Reply {
    address.map_or(Reply::OutOfMemory, |address| Reply::Value(address.0))
}

impl Replacement {
    pub fn new(alignment: u64, zero_size_frees: bool, is_scanned: bool) -> Self {
        Self {
            placement: Placement::default(),
            alignment,
            zero_size_frees,
            quarantine: is_scanned.then(Quarantine::new),
            failing: Vec::new(),
        }
    }

    pub fn block_at(&self, address: Addr) -> Option<LiveBlock> {
        self.placement.get(address)
    }

    /// The mappings that its blocks are in.
    pub fn regions(&self) -> impl Iterator<Item = Range<Addr>> {
        self.placement.regions()
    }

    pub fn is_prepared_for_scans(&self) -> bool {
        self.quarantine.is_some()
    }

    /// Call this after each call that is served. `registers` gives those of all the process's threads.
    #[inline]
    pub fn sweep_if_due<R: Iterator<Item = Addr>>(
        &mut self,
        memory: &mut Memory,
        registers: impl FnOnce() -> R,
    ) {
        if let Some(quarantine) = self.quarantine.as_mut().filter(|quarantine| quarantine.is_sweep_due()) {
            quarantine.sweep(&mut self.placement, memory, registers());
        }
    }

    #[inline]
    fn release(&mut self, memory: &mut Memory, address: Addr) -> Option<LiveBlock> {
        match &mut self.quarantine {
            Some(quarantine) => quarantine.take(&mut self.placement, memory, address),
            None => self.placement.release(memory, address),
        }
    }

    #[inline]
    pub fn serve(
        &mut self,
        function: StandardFunction,
        call: &mut AllocatorCall,
        helpers: &Helpers,
    ) -> Reaction {
        if let Some(index) = self.failing.iter().position(|&stack| stack == call.regs.rsp) {
            self.failing.swap_remove(index);
            let errno_location = Addr(call.regs.rax);
            let _ = call.memory.write(errno_location.into(), i32::from(Errno::ENOMEM.0));
            return call.return_with(0);
        }
        match self.reply(function, call) {
            Reply::Value(value) => call.return_with(value),
            Reply::OutOfMemory => self.fail(call, helpers),
            Reply::Original => Reaction::Proceed,
        }
    }

    /// Whether a thread is at an entry point only because it is back from asking where `errno` is.
    pub fn is_failing(&self, regs: &Registers) -> bool {
        self.failing.contains(&regs.rsp)
    }

    /// Only libc knows where `errno` is. So this calls its function for that, which returns to the entry point.
    fn fail(&mut self, call: &mut AllocatorCall, helpers: &Helpers) -> Reaction {
        let Some(helper) = helpers.address_of(Helper::ErrnoLocation) else { return call.return_with(0) };
        let return_slot = Addr(call.regs.rsp) - POINTER_BYTES;
        if call.memory.write(return_slot.into(), call.regs.rip).is_err() {
            return call.return_with(0);
        }
        self.failing.push(call.regs.rsp);
        call.regs.rip = helper.0;
        call.regs.rsp = return_slot.0;
        Reaction::Replaced
    }

    fn reply(&mut self, function: StandardFunction, call: &mut AllocatorCall) -> Reply {
        let Registers { rdi: first, rsi: second, rdx: third, .. } = *call.regs;
        match function {
            StandardFunction::Malloc => pointer_or_failure(self.allocate(call, first, self.alignment)),
            StandardFunction::Calloc => pointer_or_failure(self.calloc(call, first, second)),
            StandardFunction::Realloc => self.realloc(call, Addr(first), second),
            StandardFunction::ReallocArray => match second.checked_mul(third) {
                Some(size) => self.realloc(call, Addr(first), size),
                None => Reply::OutOfMemory,
            },
            StandardFunction::Memalign => pointer_or_failure(self.allocate(call, second, first)),
            StandardFunction::PosixMemalign => self.posix_memalign(call, Addr(first), second, third),
            StandardFunction::Valloc => pointer_or_failure(self.allocate(call, first, PAGE_SIZE)),
            StandardFunction::Pvalloc => match first.checked_next_multiple_of(PAGE_SIZE) {
                Some(size) => pointer_or_failure(self.allocate(call, size, PAGE_SIZE)),
                None => Reply::OutOfMemory,
            },
            StandardFunction::New { takes_alignment } => {
                let alignment = if takes_alignment { second } else { self.alignment };
                match self.allocate(call, first, alignment) {
                    Some(address) => Reply::Value(address.0),
                    // The real operator will fail too, and knows how to call the handler and whether to throw.
                    None => Reply::Original,
                }
            }
            StandardFunction::Free => self.free(call, Addr(first)),
            StandardFunction::UsableSize => {
                Reply::Value(self.placement.get(Addr(first)).map_or(0, |live| live.block.usable))
            }
            StandardFunction::Info { field_bytes } => self.mallinfo(call, Addr(first), field_bytes),
            StandardFunction::Constant(value) => Reply::Value(value),
        }
    }

    fn allocate(&mut self, call: &mut AllocatorCall, size: u64, alignment: u64) -> Option<Addr> {
        let alignment = alignment.max(MINIMUM_ALIGNMENT).checked_next_power_of_two()?;
        // A failure must leave no trace, so the site is found last.
        let label = |memory: &Memory| (call.recorder.new_id(), call.recorder.site(memory));
        let new = self.placement.allocate(call.memory, size, alignment, label)?;
        self.clear(call.memory, new);
        call.recorder.allocated(call.memory, new);
        Some(new.address)
    }

    #[inline]
    fn clear(&self, memory: &mut Memory, new: LiveBlock) {
        if self.is_prepared_for_scans() {
            let _ = memory.zero_anonymous(new.address, new.block.usable);
        }
    }

    fn calloc(&mut self, call: &mut AllocatorCall, count: u64, element_size: u64) -> Option<Addr> {
        let size = count.checked_mul(element_size)?;
        let address = self.allocate(call, size, self.alignment)?;
        // This can only fail if the guest has unmapped or protected our memory.
        call.memory.zero_anonymous(address, size).ok()?;
        Some(address)
    }

    fn posix_memalign(&mut self, call: &mut AllocatorCall, out: Addr, alignment: u64, size: u64) -> Reply {
        if !alignment.is_power_of_two() || alignment < POINTER_BYTES {
            return Reply::Value(Errno::EINVAL.0.into());
        }
        let Some(address) = self.allocate(call, size, alignment) else {
            return Reply::Value(Errno::ENOMEM.0.into());
        };
        match call.memory.write(out.into(), address) {
            Ok(()) => Reply::Value(0),
            // The function's own code will fault on the pointer.
            Err(_) => Reply::Original,
        }
    }

    /// The struct is returned through the hidden pointer `out`.
    fn mallinfo(&self, call: &mut AllocatorCall, out: Addr, field_bytes: usize) -> Reply {
        let arena = self.placement.mapped_bytes();
        let uordblks = self.placement.used_bytes();
        let fordblks = arena - uordblks;
        let mut bytes = Vec::new();
        for field in [arena, 0, 0, 0, 0, 0, 0, uordblks, fordblks, 0] {
            bytes.extend(&field.to_le_bytes()[..field_bytes]);
        }
        match call.memory.write_bytes(out, &bytes) {
            Ok(()) => Reply::Value(out.0),
            Err(_) => Reply::Original,
        }
    }

    fn free(&mut self, call: &mut AllocatorCall, address: Addr) -> Reply {
        if !address.is_null() {
            match self.release(call.memory, address) {
                Some(old) => call.recorder.released(call.memory, old),
                None => call.invalid_pointer = Some(address),
            }
        }
        Reply::Value(0)
    }

    fn realloc(&mut self, call: &mut AllocatorCall, address: Addr, size: u64) -> Reply {
        if address.is_null() {
            return pointer_or_failure(self.allocate(call, size, self.alignment));
        }
        if size == 0 && self.zero_size_frees {
            return self.free(call, address);
        }
        let Some(old) = self.placement.get(address) else {
            call.invalid_pointer = Some(address);
            return Reply::Value(0);
        };
        let size = size.max(1);
        let usable = old.block.usable;
        let label = |memory: &Memory| {
            (call.recorder.new_id(), call.recorder.site_after_resize(memory, old.block, size))
        };
        let new = if size <= usable {
            let (id, site) = label(call.memory);
            let new = LiveBlock { id, address, block: Block { site, requested: size, usable } };
            self.placement.relabel(new);
            new
        } else {
            let Some(new) = self.placement.allocate(call.memory, size, self.alignment, label) else {
                return Reply::OutOfMemory;
            };
            self.clear(call.memory, new);
            // The guest may have used every byte that `malloc_usable_size` offered.
            let _ = call.memory.copy_anonymous(address, new.address, usable);
            self.release(call.memory, address);
            new
        };
        call.recorder.resized(call.memory, old, new);
        Reply::Value(new.address.0)
    }
}

impl BlockOwner for Replacement {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        self.placement.blocks().for_each(visit);
    }
}
