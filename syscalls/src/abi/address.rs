//! Guest addresses, pointers and page protections, which every part of the kernel and the profiler uses.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, Sub};

pub use emumassif_loader::PAGE_SIZE;

super::guest_struct! {
    /// A guest virtual address. Arithmetic wraps, as the guest's does; a wild result is just unmapped.
    #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Addr(pub u64);
}

impl Addr {
    pub const NULL: Self = Self(0);

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn page_start(self) -> Self {
        Self(self.0 & !(PAGE_SIZE - 1))
    }

    pub fn page_offset(self) -> usize {
        (self.0 % PAGE_SIZE) as usize
    }

    /// Rounds up to the start of a page.
    pub fn page_up(self) -> Self {
        (self + (PAGE_SIZE - 1)).page_start()
    }
}

impl Add<u64> for Addr {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for Addr {
    type Output = Self;
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Addr {
    type Output = u64;
    fn sub(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "0x{:X}", self.0)
    }
}

/// The guest address of a `T`.
pub struct Ptr<T> {
    pub addr: Addr,
    target: PhantomData<T>,
}

impl<T> Ptr<T> {
    pub fn is_null(self) -> bool {
        self.addr.is_null()
    }

    /// The address of an element, when this is the start of an array.
    pub fn at(self, index: usize) -> Self {
        (self.addr + (index as u64).wrapping_mul(size_of::<T>() as u64)).into()
    }
}

impl<T> From<Addr> for Ptr<T> {
    fn from(addr: Addr) -> Self {
        Self { addr, target: PhantomData }
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

bitflags::bitflags! {
    /// The `PROT_*` bits of `mmap` and `mprotect`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Prot: u32 {
        const READ = 1;
        const WRITE = 2;
        const EXEC = 4;
    }
}

/// What an instruction or a syscall does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

impl Prot {
    pub const READ_WRITE: Self = Self::READ.union(Self::WRITE);

    /// x86 page tables cannot forbid reading a page that allows anything else.
    pub fn allows(self, access: Access) -> bool {
        match access {
            Access::Read => !self.is_empty(),
            Access::Write => self.contains(Self::WRITE),
            Access::Execute => self.contains(Self::EXEC),
        }
    }
}
