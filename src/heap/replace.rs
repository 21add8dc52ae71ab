//! Serves the guest's allocator calls in place of its own allocator, as Massif does.

use emumassif_syscalls::{Addr, Errno, Memory, PAGE_SIZE, Registers};

use super::entry_points::EntryPoints;
use super::names::{Function, Helper};
use super::placement::{MINIMUM_ALIGNMENT, Placement};
use super::recorder::Recorder;
use crate::cpu::Reaction;
use crate::profile::Block;

/// A guest thread at an entry point.
pub struct Call<'a> {
    pub regs: &'a mut Registers,
    pub memory: &'a mut Memory,
    pub recorder: Recorder<'a>,
    /// Set if it passed a pointer that is no live block.
    pub invalid_pointer: Option<Addr>,
}

#[derive(Clone)]
pub struct Replacement {
    placement: Placement,
    /// `--alignment`.
    alignment: u64,
    /// `--realloc-zero-bytes-frees`.
    zero_size_frees: bool,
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
    pub fn new(alignment: u64, zero_size_frees: bool) -> Self {
        Self { placement: Placement::default(), alignment, zero_size_frees, failing: Vec::new() }
    }

    #[inline]
    pub fn serve(&mut self, function: Function, call: &mut Call, entry_points: &EntryPoints) -> Reaction {
        let value = if let Some(index) = self.failing.iter().position(|&stack| stack == call.regs.rsp) {
            self.failing.swap_remove(index);
            let _ = call.memory.write(Addr(call.regs.rax).into(), i32::from(Errno::ENOMEM.0));
            0
        } else {
            match self.reply(function, call) {
                Reply::Value(value) => value,
                Reply::OutOfMemory if self.ask_for_errno(call, entry_points) => return Reaction::Replaced,
                Reply::OutOfMemory => 0,
                Reply::Original => return Reaction::Proceed,
            }
        };
        (call.regs.rax, call.regs.rip, call.regs.rsp) =
            (value, (call.recorder.from.at + 1).0, call.recorder.from.sp.0);
        Reaction::Replaced
    }

    /// Only libc knows where `errno` is. Calls its function for that, which returns to the entry point.
    fn ask_for_errno(&mut self, call: &mut Call, entry_points: &EntryPoints) -> bool {
        let slot = Addr(call.regs.rsp) - 8;
        let helper = entry_points.helper(Helper::ErrnoLocation);
        let Some(helper) = helper.filter(|_| call.memory.write(slot.into(), call.regs.rip).is_ok()) else {
            return false;
        };
        self.failing.push(call.regs.rsp);
        (call.regs.rip, call.regs.rsp) = (helper.0, slot.0);
        true
    }

    fn reply(&mut self, function: Function, call: &mut Call) -> Reply {
        let Registers { rdi: first, rsi: second, rdx: third, .. } = *call.regs;
        match function {
            Function::Malloc => pointer_or_failure(self.allocate(call, first, self.alignment)),
            Function::Calloc => {
                let Some(size) = first.checked_mul(second) else { return Reply::OutOfMemory };
                let address = self.allocate(call, size, self.alignment);
                // It can only fail if the guest has unmapped or protected our memory.
                pointer_or_failure(
                    address.filter(|&address| call.memory.zero_anonymous(address, size).is_ok()),
                )
            }
            Function::Realloc => self.reallocate(call, Addr(first), second),
            Function::ReallocArray => second
                .checked_mul(third)
                .map_or(Reply::OutOfMemory, |size| self.reallocate(call, Addr(first), size)),
            Function::Memalign => pointer_or_failure(self.allocate(call, second, first)),
            Function::PosixMemalign if !second.is_power_of_two() || second < 8 => {
                Reply::Value(Errno::EINVAL.0.into())
            }
            Function::PosixMemalign => match self
                .allocate(call, third, second)
                .map(|address| call.memory.write(Addr(first).into(), address))
            {
                Some(Ok(())) => Reply::Value(0),
                Some(Err(_)) => Reply::Original,
                None => Reply::Value(Errno::ENOMEM.0.into()),
            },
            Function::Valloc => pointer_or_failure(self.allocate(call, first, PAGE_SIZE)),
            Function::Pvalloc => pointer_or_failure(
                first
                    .checked_next_multiple_of(PAGE_SIZE)
                    .and_then(|size| self.allocate(call, size, PAGE_SIZE)),
            ),
            Function::New { takes_alignment, throws } => {
                match self.allocate(call, first, if takes_alignment { second } else { self.alignment }) {
                    // The real operator will fail too, and knows how to call the handler and to throw.
                    None if throws => Reply::Original,
                    address => pointer_or_failure(address),
                }
            }
            Function::Free => self.free(call, Addr(first)),
            Function::UsableSize => {
                Reply::Value(self.placement.get(Addr(first)).map_or(0, |block| block.usable))
            }
            Function::Info { field_bytes } => {
                let (mapped, used) = self.placement.usage();
                // `arena`, `uordblks` and `fordblks`, in a struct that is returned through a hidden pointer.
                let fields = [mapped, 0, 0, 0, 0, 0, 0, used, mapped - used, 0];
                let bytes: Vec<u8> = fields
                    .iter()
                    .flat_map(|field| field.to_le_bytes().into_iter().take(field_bytes))
                    .collect();
                call.memory.write_bytes(Addr(first), &bytes).map_or(Reply::Original, |()| Reply::Value(first))
            }
            Function::Constant(value) => Reply::Value(value),
        }
    }

    fn allocate(&mut self, call: &mut Call, size: u64, alignment: u64) -> Option<Addr> {
        let alignment = alignment.max(MINIMUM_ALIGNMENT).checked_next_power_of_two()?;
        // A failure must leave no trace, so the site is found last.
        let (address, block) =
            self.placement.allocate(call.memory, size, alignment, |memory| call.recorder.site(memory))?;
        call.recorder.allocated(call.memory, address, block);
        Some(address)
    }

    fn free(&mut self, call: &mut Call, address: Addr) -> Reply {
        if !address.is_null() {
            match self.placement.release(call.memory, address) {
                Some(block) => call.recorder.released(call.memory, address, block),
                None => call.invalid_pointer = Some(address),
            }
        }
        Reply::Value(0)
    }

    fn reallocate(&mut self, call: &mut Call, address: Addr, size: u64) -> Reply {
        if address.is_null() {
            return pointer_or_failure(self.allocate(call, size, self.alignment));
        }
        let size = size.max((!self.zero_size_frees).into());
        // Freeing also reports a pointer that is no block.
        let Some(old) = self.placement.get(address).filter(|_| size > 0) else {
            return self.free(call, address);
        };
        let mut site = |memory: &Memory| call.recorder.site_after_resize(memory, old, size);
        let new = if size <= old.usable {
            let new = Block { site: site(call.memory), requested: size, ..old };
            self.placement.relabel(address, new);
            (address, new)
        } else {
            let Some(new) = self.placement.allocate(call.memory, size, self.alignment, site) else {
                return Reply::OutOfMemory;
            };
            // The guest may have used every byte that `malloc_usable_size` offered.
            let _ = call.memory.copy_anonymous(address, new.0, old.usable);
            self.placement.release(call.memory, address);
            new
        };
        call.recorder.resized(call.memory, (address, old), new);
        Reply::Value(new.0.0)
    }
}
