//! Has the interpreter take every object from `malloc`, where the profiler sees it.
//!
//! Python serves objects of up to 512 B from arenas of its own, in code that is inlined wherever it is hot.
//! `PYTHONMALLOC=malloc` turns that off, but the script and its children would see the variable, and `-E`, `-I`
//! and programs that embed Python ignore it. So before the first object is made, we borrow the thread to call
//! `PyMem_GetAllocator` and `PyMem_SetAllocator`, as an embedding program may.

use emumassif_syscalls::{Addr, Errno, Memory, Registers};

use super::build::Build;

const WORD: u64 = 8;
/// The bytes below the stack pointer that the interrupted code may be using.
const RED_ZONE: u64 = 128;
const STACK_ALIGNMENT: u64 = 16;

/// `PyMemAllocatorEx`: a context, and then `malloc`, `calloc`, `realloc` and `free`.
type Allocator = [u64; 5];

/// `PyMemAllocatorDomain`. The raw one goes to `malloc`, and the other two to the arenas.
#[derive(Clone, Copy)]
enum Domain {
    Raw = 0,
    Memory = 1,
    Object = 2,
}

const DOMAINS: [Domain; 3] = [Domain::Raw, Domain::Memory, Domain::Object];

impl Domain {
    /// Under `-X dev`, a domain's context is this letter, followed by the allocator that its checks wrap.
    fn debug_letter(self) -> u8 {
        match self {
            Self::Raw => b'r',
            Self::Memory => b'm',
            Self::Object => b'o',
        }
    }
}

#[derive(Clone, Copy)]
enum GuestCall {
    /// Fetch this domain's allocator to its place on the stack.
    Get(Domain),
    /// Set it from there.
    Set(Domain),
}

const CALLS: [GuestCall; 5] = [
    GuestCall::Get(Domain::Raw),
    GuestCall::Get(Domain::Memory),
    GuestCall::Get(Domain::Object),
    GuestCall::Set(Domain::Memory),
    GuestCall::Set(Domain::Object),
];

pub enum Progress {
    /// The thread is in one of our calls.
    Calling,
    /// The thread is back where we borrowed it.
    Done { has_switched_all: bool },
}

/// A thread that is borrowed at a watched address. Each of our calls returns to that address.
#[derive(Clone)]
pub struct Switch {
    borrowed_at: Registers,
    calls_made: usize,
    has_switched_all: bool,
}

impl Switch {
    pub fn new(regs: &Registers) -> Self {
        Self { borrowed_at: *regs, calls_made: 0, has_switched_all: true }
    }

    /// The stack pointer around our calls. The three allocators lie from here upwards.
    fn stack(&self) -> Addr {
        let room = RED_ZONE + size_of::<[Allocator; DOMAINS.len()]>() as u64;
        Addr(self.borrowed_at.rsp.wrapping_sub(room) & !(STACK_ALIGNMENT - 1))
    }

    fn place_of(&self, domain: Domain) -> Addr {
        self.stack() + domain as u64 * size_of::<Allocator>() as u64
    }

    pub fn has_returned(&self, regs: &Registers) -> bool {
        regs.rip == self.borrowed_at.rip && Addr(regs.rsp) == self.stack()
    }

    /// Starts the next call, or gives the thread back. `is_pythons` says whether a function is the interpreter's.
    pub fn advance(
        &mut self,
        build: &Build,
        regs: &mut Registers,
        memory: &mut Memory,
        is_pythons: &dyn Fn(Addr) -> bool,
    ) -> Progress {
        if let Some(&call) = CALLS.get(self.calls_made) {
            self.calls_made += 1;
            if self.start(call, build, regs, memory, is_pythons).is_ok() {
                return Progress::Calling;
            }
            self.has_switched_all = false;
        }
        *regs = self.borrowed_at;
        Progress::Done { has_switched_all: self.has_switched_all }
    }

    fn start(
        &mut self,
        call: GuestCall,
        build: &Build,
        regs: &mut Registers,
        memory: &mut Memory,
        is_pythons: &dyn Fn(Addr) -> bool,
    ) -> Result<(), Errno> {
        let (function, domain) = match call {
            GuestCall::Get(domain) => (build.get_allocator, domain),
            GuestCall::Set(domain) => {
                self.redirect(domain, memory, is_pythons)?;
                (build.set_allocator, domain)
            }
        };
        let return_slot = self.stack() - WORD;
        memory.write(return_slot.into(), self.borrowed_at.rip)?;
        regs.rdi = domain as u64;
        regs.rsi = self.place_of(domain).0;
        regs.rsp = return_slot.0;
        regs.rip = function.0;
        Ok(())
    }

    /// Overwrites a domain's allocator with the raw one, unless the program has chosen one of its own.
    fn redirect(
        &mut self,
        domain: Domain,
        memory: &mut Memory,
        is_pythons: &dyn Fn(Addr) -> bool,
    ) -> Result<(), Errno> {
        let raw_place = self.beneath_checks(Domain::Raw, memory, is_pythons)?;
        let raw: Allocator = memory.read(raw_place.into())?;
        let place = self.beneath_checks(domain, memory, is_pythons)?;
        let [context, malloc, ..]: Allocator = memory.read(place.into())?;
        if context == 0 && is_pythons(Addr(malloc)) {
            memory.write(place.into(), raw)?;
        } else {
            self.has_switched_all = false;
        }
        Ok(())
    }

    /// Where the allocator is that really serves a domain.
    fn beneath_checks(
        &self,
        domain: Domain,
        memory: &mut Memory,
        is_pythons: &dyn Fn(Addr) -> bool,
    ) -> Result<Addr, Errno> {
        let place = self.place_of(domain);
        let [context, malloc, ..]: Allocator = memory.read(place.into())?;
        let has_checks =
            is_pythons(Addr(malloc)) && memory.read(Addr(context).into()) == Ok(domain.debug_letter());
        Ok(if has_checks { Addr(context) + WORD } else { place })
    }
}
