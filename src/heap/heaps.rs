//! mimalloc's heaps, which can be destroyed with all their blocks. The observer asks which blocks those are.

use emumassif_syscalls::{Addr, Pid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::signature::HeapChoice;

/// A function that takes a heap as its first argument, and neither allocates nor frees a single block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeapFunction {
    /// It frees the heap and its blocks.
    Destroy,
    /// It frees the heap, and its blocks live on in the main one.
    Delete,
    /// The thread's plain calls go to this heap from now on.
    SetDefault,
    /// It returns the calling thread's part of the heap, which other functions take in the heap's place.
    GetThreadPart,
}

/// Unlike a heap's address, this is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HeapId(u32);

impl HeapId {
    /// The heap of every block that was not asked of a particular one.
    pub const MAIN: Self = Self(0);
}

#[derive(Clone, Default)]
pub struct Heaps {
    /// By the address of the heap, or of a thread's part of it.
    ids: FxHashMap<Addr, HeapId>,
    heaps: FxHashMap<HeapId, Heap>,
    defaults: FxHashMap<Pid, HeapId>,
    made: u32,
}

#[derive(Clone, Default)]
struct Heap {
    handles: Vec<Addr>,
    /// Every address that it has given out. Freeing a block leaves this alone, and so costs nothing more.
    addresses: FxHashSet<Addr>,
}

impl Heaps {
    fn id_of(&mut self, handle: Addr) -> HeapId {
        if handle.is_null() {
            return HeapId::MAIN;
        }
        if let Some(&id) = self.ids.get(&handle) {
            return id;
        }
        self.made = self.made.wrapping_add(1).max(1);
        self.add_handle(HeapId(self.made), handle);
        HeapId(self.made)
    }

    fn add_handle(&mut self, id: HeapId, handle: Addr) {
        if self.ids.insert(handle, id) != Some(id) {
            self.heaps.entry(id).or_default().handles.push(handle);
        }
    }

    /// The heap that a call allocates from.
    #[inline]
    pub fn chosen(&mut self, choice: HeapChoice, thread: Pid, first_argument: Addr) -> HeapId {
        match choice {
            HeapChoice::Main => HeapId::MAIN,
            HeapChoice::Default => self.defaults.get(&thread).copied().unwrap_or(HeapId::MAIN),
            HeapChoice::FirstArgument => self.id_of(first_argument),
        }
    }

    #[inline]
    pub fn note_block(&mut self, id: HeapId, address: Addr) {
        if id != HeapId::MAIN
            && let Some(heap) = self.heaps.get_mut(&id)
        {
            heap.addresses.insert(address);
        }
    }

    pub fn set_default(&mut self, thread: Pid, handle: Addr) {
        let id = self.id_of(handle);
        self.defaults.insert(thread, id);
    }

    pub fn note_thread_part(&mut self, heap: Addr, part: Addr) {
        let id = self.id_of(heap);
        self.add_handle(id, part);
    }

    /// Forgets a heap. Returns its id and, in order, the addresses at which it may still have blocks.
    pub fn remove(&mut self, handle: Addr) -> Option<(HeapId, Vec<Addr>)> {
        let id = *self.ids.get(&handle)?;
        let heap = self.heaps.remove(&id)?;
        for handle in heap.handles {
            if self.ids.get(&handle) == Some(&id) {
                self.ids.remove(&handle);
            }
        }
        self.defaults.retain(|_, default| *default != id);
        let mut addresses: Vec<Addr> = heap.addresses.into_iter().collect();
        addresses.sort();
        Some((id, addresses))
    }
}
