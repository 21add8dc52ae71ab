//! One guest page in a view of a file. `memory` makes all of its own accesses to such pages through this, since
//! other processes use them at the same time, and any access may find the page lost.
#![allow(unsafe_code)]

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use zerocopy::{FromBytes, IntoBytes};

use super::lost_pages::{LostPage, guarded};
#[cfg(target_os = "linux")]
use super::tape;
use super::view::View;
use crate::abi::PAGE_SIZE;

/// A change is atomic if its bytes lie in one aligned piece of this size.
pub const ATOMIC_SIZE: usize = size_of::<u128>();

#[derive(Clone)]
pub struct HostPage {
    view: Rc<View>,
    start: *mut u8,
}

/// What an atomic change found.
pub struct Exchanged {
    pub old: u128,
    /// Another process wrote to the piece while we were changing it.
    pub was_contended: bool,
}

impl HostPage {
    /// The page at `offset` in a view.
    pub(super) fn new(view: Rc<View>, offset: u64) -> Self {
        assert!(offset.is_multiple_of(PAGE_SIZE) && offset + PAGE_SIZE <= view.len());
        Self { start: view.start().wrapping_add(offset as usize), view }
    }

    /// The page stays there as long as `self` lives.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn is_writable(&self) -> bool {
        self.view.is_writable()
    }

    fn locate(&self, bytes: Range<usize>) -> *mut u8 {
        assert!(bytes.start <= bytes.end && bytes.end as u64 <= PAGE_SIZE);
        self.start.wrapping_add(bytes.start)
    }

    /// An aligned word is read in one access.
    pub fn read(&self, at: usize, buffer: &mut [u8]) -> Result<(), LostPage> {
        let source = self.locate(at..at + buffer.len());
        // SAFETY: the bytes lie in the view, and each atomic is aligned.
        guarded(self.start, || unsafe {
            match word_size(at, buffer.len()) {
                Some(1) => buffer[0] = AtomicU8::from_ptr(source).load(SeqCst),
                Some(2) => buffer.copy_from_slice(AtomicU16::from_ptr(source.cast()).load(SeqCst).as_bytes()),
                Some(4) => buffer.copy_from_slice(AtomicU32::from_ptr(source.cast()).load(SeqCst).as_bytes()),
                Some(8) => buffer.copy_from_slice(AtomicU64::from_ptr(source.cast()).load(SeqCst).as_bytes()),
                _ => source.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()),
            }
        })
    }

    /// An aligned word is written in one access, where `memcpy` may store it twice.
    pub fn write(&self, at: usize, bytes: &[u8]) -> Result<(), LostPage> {
        assert!(self.is_writable());
        let target = self.locate(at..at + bytes.len());
        // SAFETY: the bytes lie in the view, which is writable, and each atomic is aligned.
        guarded(self.start, || unsafe {
            match word_size(at, bytes.len()) {
                Some(1) => AtomicU8::from_ptr(target).store(bytes[0], SeqCst),
                Some(2) => AtomicU16::from_ptr(target.cast()).store(word(bytes), SeqCst),
                Some(4) => AtomicU32::from_ptr(target.cast()).store(word(bytes), SeqCst),
                Some(8) => AtomicU64::from_ptr(target.cast()).store(word(bytes), SeqCst),
                _ => target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
        })
    }

    /// Replaces the aligned piece at `at` by a function of itself, atomically. The function may be called again.
    pub fn update(&self, at: usize, change: impl Fn(u128) -> u128) -> Result<Exchanged, LostPage> {
        assert!(self.is_writable() && at.is_multiple_of(ATOMIC_SIZE));
        let piece = self.locate(at..at + ATOMIC_SIZE).cast::<u128>();
        // SAFETY: the piece is aligned and lies in the view, which is writable. The exchange catches a torn read.
        guarded(self.start, || unsafe {
            let mut outcome = Exchanged { old: piece.read_volatile(), was_contended: false };
            loop {
                let found = compare_exchange(piece, outcome.old, change(outcome.old));
                if found == outcome.old {
                    return outcome;
                }
                outcome = Exchanged { old: found, was_contended: true };
            }
        })
    }

    /// Wakes up to `count` of the host's threads that wait on the futex at `at`, and says how many there were.
    #[cfg(target_os = "linux")]
    pub fn wake(&self, at: usize, bits: u32, count: usize) -> usize {
        tape::ask(("wake", count), || {
            let word = self.locate(at..at + size_of::<u32>());
            let count = count.min(i32::MAX as usize);
            // SAFETY: the host only uses the address to find the waiters, and fails if the page is lost.
            let woken =
                unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE_BITSET, count, 0, 0, bits) };
            woken.max(0) as usize
        })
    }

    /// Only Linux has futexes.
    #[cfg(not(target_os = "linux"))]
    pub fn wake(&self, _: usize, _: u32, _: usize) -> usize {
        0
    }
}

/// The length, if bytes at `at` are aligned to it.
fn word_size(at: usize, length: usize) -> Option<usize> {
    at.is_multiple_of(length).then_some(length)
}

fn word<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_bytes(bytes).expect("the caller has matched the size")
}

/// Stores `new` if the piece is `expected`, and returns what it was. It is a full barrier. Stable Rust has no
/// atomic of this size.
///
/// # Safety
/// The piece must be aligned and writable.
#[cfg(target_arch = "x86_64")]
unsafe fn compare_exchange(piece: *mut u128, expected: u128, new: u128) -> u128 {
    let (low, high): (u64, u64);
    // SAFETY: the caller vouches for the piece. RBX cannot be named as an operand, so it is swapped in and back.
    unsafe {
        std::arch::asm!(
            "xchg rsi, rbx",
            "lock cmpxchg16b [rdi]",
            "mov rbx, rsi",
            in("rdi") piece,
            inout("rsi") new as u64 => _,
            in("rcx") (new >> 64) as u64,
            inout("rax") expected as u64 => low,
            inout("rdx") (expected >> 64) as u64 => high,
            options(nostack),
        );
    }
    u128::from(high) << 64 | u128::from(low)
}

/// The same for Arm.
#[cfg(target_arch = "aarch64")]
unsafe fn compare_exchange(piece: *mut u128, expected: u128, new: u128) -> u128 {
    let (low, high): (u64, u64);
    // SAFETY: the caller vouches for the piece. A pair is only read atomically if a store to it then succeeds, so
    // one that differs is stored back.
    unsafe {
        std::arch::asm!(
            "2: ldxp {low}, {high}, [{piece}]",
            "cmp {low}, {expected_low}",
            "ccmp {high}, {expected_high}, #0, eq",
            "csel {stored_low}, {new_low}, {low}, eq",
            "csel {stored_high}, {new_high}, {high}, eq",
            "stlxp {failed:w}, {stored_low}, {stored_high}, [{piece}]",
            "cbnz {failed:w}, 2b",
            "dmb ish",
            piece = in(reg) piece,
            expected_low = in(reg) expected as u64,
            expected_high = in(reg) (expected >> 64) as u64,
            new_low = in(reg) new as u64,
            new_high = in(reg) (new >> 64) as u64,
            low = out(reg) low,
            high = out(reg) high,
            stored_low = out(reg) _,
            stored_high = out(reg) _,
            failed = out(reg) _,
            options(nostack),
        );
    }
    u128::from(high) << 64 | u128::from(low)
}
