//! Serves the guest's allocator calls in place of its own allocator, as Massif does.

use emumassif_syscalls::{Addr, Errno, Memory, PAGE_SIZE, Registers};

use super::entry_points::{EntryPoints, Function, Helper};
use super::placement::{MINIMUM_ALIGNMENT, Placement};
use crate::cpu::Action;
use crate::profile::{Block, Moment, Profile, SiteId};
use crate::stacks::Stack;

/// What serving a call needs to know about whoever made it.
pub trait Caller {
    /// `None` if allocations from here are ignored.
    fn site(&mut self, regs: &Registers, memory: &Memory, profile: &mut Profile) -> Option<SiteId>;
    fn passed_invalid_pointer(&mut self, regs: &Registers, memory: &Memory, pointer: Addr);
}

/// A guest thread at an entry point.
pub struct Call<'a, C> {
    pub regs: &'a mut Registers,
    pub memory: &'a mut Memory,
    pub profile: &'a mut Profile,
    pub now: Moment,
    pub caller: C,
}

#[derive(Clone)]
pub struct Heap {
    pub entry_points: EntryPoints,
    placement: Placement,
    /// `--alignment`.
    alignment: u64,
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

/// An ignored block is filed under the root, and never reaches the profile.
fn counted(block: Block) -> Option<Block> {
    (block.site != SiteId::ROOT).then_some(block)
}

impl Heap {
    pub fn new(alignment: u64) -> Self {
        Self {
            entry_points: EntryPoints::default(),
            placement: Placement::default(),
            alignment,
            failing: Vec::new(),
        }
    }

    pub fn serve<C: Caller>(&mut self, at: Addr, mut call: Call<C>) -> Action {
        let Some(function) = self.entry_points.function_at(at) else { return Action::Proceed };
        // With a bad stack, let the function's own code fault.
        let Some(return_address) = Stack::new(call.memory).word(Addr(call.regs.rsp)) else {
            return Action::Proceed;
        };
        let value = if let Some(index) = self.failing.iter().position(|&stack| stack == call.regs.rsp) {
            self.failing.swap_remove(index);
            let _ = call.memory.write(Addr(call.regs.rax).into(), i32::from(Errno::ENOMEM.0));
            0
        } else {
            match self.reply(function, &mut call) {
                Reply::Value(value) => value,
                Reply::OutOfMemory if self.ask_for_errno(at, &mut call) => return Action::Replaced,
                Reply::OutOfMemory => 0,
                Reply::Original => return Action::Proceed,
            }
        };
        (call.regs.rax, call.regs.rip, call.regs.rsp) =
            (value, return_address.0, call.regs.rsp.wrapping_add(8));
        Action::Replaced
    }

    /// Only libc knows where `errno` is. Calls its function for that, which returns to the entry point.
    fn ask_for_errno<C>(&mut self, entry: Addr, call: &mut Call<C>) -> bool {
        let slot = Addr(call.regs.rsp) - 8;
        let helper = self.entry_points.helper(Helper::ErrnoLocation);
        let Some(helper) = helper.filter(|_| call.memory.write(slot.into(), entry).is_ok()) else {
            return false;
        };
        self.failing.push(call.regs.rsp);
        (call.regs.rip, call.regs.rsp) = (helper.0, slot.0);
        true
    }

    fn reply<C: Caller>(&mut self, function: Function, call: &mut Call<C>) -> Reply {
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

    /// Places a block for the caller's site. A failure must leave no trace, so the site is found after.
    fn place<C: Caller>(
        &mut self,
        call: &mut Call<C>,
        size: u64,
        alignment: u64,
        is_ignored: bool,
    ) -> Option<(Addr, Block)> {
        let alignment = alignment.max(MINIMUM_ALIGNMENT).checked_next_power_of_two()?;
        let mut site = |memory: &Memory| {
            if is_ignored { None } else { call.caller.site(call.regs, memory, call.profile) }
        };
        self.placement.allocate(call.memory, size, alignment, |memory| site(memory).unwrap_or(SiteId::ROOT))
    }

    fn allocate<C: Caller>(&mut self, call: &mut Call<C>, size: u64, alignment: u64) -> Option<Addr> {
        let (address, block) = self.place(call, size, alignment, false)?;
        counted(block).into_iter().for_each(|block| call.profile.allocate(call.now, block));
        Some(address)
    }

    fn free<C: Caller>(&mut self, call: &mut Call<C>, address: Addr) -> Reply {
        if !address.is_null() {
            match self.placement.release(call.memory, address) {
                Some(block) => {
                    counted(block).into_iter().for_each(|block| call.profile.release(call.now, block))
                }
                None => call.caller.passed_invalid_pointer(call.regs, call.memory, address),
            }
        }
        Reply::Value(0)
    }

    fn reallocate<C: Caller>(&mut self, call: &mut Call<C>, address: Addr, size: u64) -> Reply {
        if address.is_null() {
            return pointer_or_failure(self.allocate(call, size, self.alignment));
        }
        // Freeing also reports a pointer that is no block.
        let Some(old) = self.placement.get(address).filter(|_| size > 0) else {
            return self.free(call, address);
        };
        let is_ignored = counted(old).is_none();
        if size < old.requested && !is_ignored {
            call.profile.before_shrinking(call.now);
        }
        let (moved_to, new) = if size <= old.usable {
            let site = if is_ignored { None } else { call.caller.site(call.regs, call.memory, call.profile) };
            let new = Block { site: site.unwrap_or(SiteId::ROOT), requested: size, ..old };
            self.placement.relabel(address, new);
            (address, new)
        } else {
            let Some((moved_to, new)) = self.place(call, size, self.alignment, is_ignored) else {
                return Reply::OutOfMemory;
            };
            // The guest may have used every byte that `malloc_usable_size` offered.
            let _ = call.memory.copy_anonymous(address, moved_to, old.usable);
            self.placement.release(call.memory, address);
            (moved_to, new)
        };
        match (counted(old), counted(new)) {
            (Some(old), Some(new)) => call.profile.resize(call.now, old, new),
            (Some(old), None) => call.profile.release(call.now, old),
            (None, _) => {}
        }
        Reply::Value(moved_to.0)
    }
}
