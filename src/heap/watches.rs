//! The addresses at which somebody wants to hear of a thread. Each process has one table, which `calls` reads.
//!
//! An address may have several subscribers, and each hears of it, so no option hides another. An allocator's entry
//! points are in a table of their own, which a plain `malloc` needs alone.

use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub struct Subscribers: u8 {
        /// A call to an observed allocator returns here.
        const RETURN = 1;
        /// It is the entry of `exit`.
        const EXIT = 2;
        const ANALYSIS = 4;
        const RUNTIME = 8;
    }
}

#[derive(Clone, Default)]
pub struct Watches {
    subscribers: FxHashMap<Addr, Subscribers>,
    /// The CPU has yet to be told of these.
    new: Vec<Addr>,
}

impl Watches {
    #[inline]
    pub fn subscribe(&mut self, address: Addr, subscriber: Subscribers) {
        let subscribers = self.subscribers.entry(address).or_default();
        if subscribers.is_empty() {
            self.new.push(address);
        }
        *subscribers |= subscriber;
    }

    #[inline]
    pub fn at(&self, address: Addr) -> Subscribers {
        self.subscribers.get(&address).copied().unwrap_or_default()
    }

    #[inline]
    pub fn take_new(&mut self, addresses: &mut Vec<Addr>) {
        if !self.new.is_empty() {
            addresses.append(&mut self.new);
        }
    }

    /// Call this when code is unmapped, since other code at the same address has yet to be watched.
    pub fn remove(&mut self, range: &Range<Addr>) {
        self.subscribers.retain(|address, _| !range.contains(address));
    }
}
