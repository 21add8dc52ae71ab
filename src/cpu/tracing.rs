//! Tells the watcher of the stores, calls and returns that pass a [`TraceFilter`], which the watcher changes as it goes.
//!
//! Only a CPU that has been given a filter translates its code with these tests. They change no count and no block.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Access, Addr, PAGE_SIZE, Registers};

use super::decode;
use super::run::{Cpu, CpuRun};

const WORD_BYTES: u64 = 8;
const PAGE_WORDS: usize = (PAGE_SIZE / WORD_BYTES) as usize;
/// Pages that lie a multiple of this many apart share their counts, which only costs a needless report.
const COUNTED_PAGES: usize = 1 << 16;

/// What the instruction at RIP does.
#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    /// Memory may show the change already, or not yet.
    Store(WordChange),
    Call,
    Return,
    /// It is a direct and unconditional one.
    Jump,
}

/// What a store does to one aligned word.
#[derive(Clone, Copy, PartialEq)]
pub struct WordChange {
    pub place: Addr,
    pub old_value: Addr,
    pub value: Addr,
}

#[derive(Clone, Copy)]
pub struct Jump {
    pub from: Addr,
    pub to: Addr,
}

/// How many marks cover a whole page, and how many each of its words.
#[derive(Default)]
struct PageCounts {
    whole: Cell<u32>,
    words: OnceCell<Box<[Cell<u32>; PAGE_WORDS]>>,
}

/// A set of words. It may seem to have some that nobody has marked.
pub struct WordSet {
    /// No mark has ever been outside these.
    lowest: Cell<Addr>,
    end: Cell<Addr>,
    pages: Box<[PageCounts]>,
}

/// It keeps some words in a set until it is dropped.
pub struct Mark {
    set: Rc<WordSet>,
    range: Range<Addr>,
}

impl WordSet {
    fn new() -> Rc<Self> {
        let pages = std::iter::repeat_with(PageCounts::default).take(COUNTED_PAGES).collect();
        Rc::new(Self { lowest: Cell::new(Addr(u64::MAX)), end: Cell::new(Addr::NULL), pages })
    }

    #[inline(always)]
    fn page_of(&self, address: Addr) -> &PageCounts {
        &self.pages[(address.0 / PAGE_SIZE) as usize % COUNTED_PAGES]
    }

    #[inline(always)]
    fn has(&self, address: Addr) -> bool {
        if address < self.lowest.get() || address >= self.end.get() {
            return false;
        }
        let page = self.page_of(address);
        page.whole.get() > 0 || page.words.get().is_some_and(|words| words[word_in_page(address)].get() > 0)
    }

    /// `range` must not be empty. A mark is shared, so that a forked process's copy of it costs nothing.
    pub fn mark(self: &Rc<Self>, range: Range<Addr>) -> Rc<Mark> {
        self.lowest.set(self.lowest.get().min(range.start));
        self.end.set(self.end.get().max(range.end));
        self.count(&range, 1);
        Rc::new(Mark { set: self.clone(), range })
    }

    pub fn mark_word(self: &Rc<Self>, address: Addr) -> Rc<Mark> {
        self.mark(address..address + 1)
    }

    fn count(&self, range: &Range<Addr>, change: i32) {
        let add = |count: &Cell<u32>| count.set(count.get().wrapping_add_signed(change));
        for start in (range.start.page_start().0..range.end.0).step_by(PAGE_SIZE as usize).map(Addr) {
            let page = self.page_of(start);
            let first = range.start.max(start);
            let last = (range.end - 1).min(start + (PAGE_SIZE - 1));
            if last - first == PAGE_SIZE - 1 {
                add(&page.whole);
            } else {
                let words = page.words.get_or_init(|| Box::new([const { Cell::new(0) }; PAGE_WORDS]));
                words[word_in_page(first)..=word_in_page(last)].iter().for_each(add);
            }
        }
    }
}

#[inline(always)]
fn word_in_page(address: Addr) -> usize {
    address.page_offset() / WORD_BYTES as usize
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.set.count(&self.range, -1);
    }
}

/// One filter serves all processes.
pub struct TraceFilter {
    /// A store is reported if its value points into one of these words.
    pub values: Rc<WordSet>,
    /// So is any store to one of these.
    pub places: Rc<WordSet>,
    /// A call or a jump is reported if the stack pointer is at least this, and a return if it will be.
    pub stack_mark: Cell<Addr>,
    /// The CPU keeps the latest jump here, until the next call or return.
    pub last_jump: Cell<Option<Jump>>,
}

impl TraceFilter {
    pub const NO_STACK_MARK: Addr = Addr(u64::MAX);

    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            values: WordSet::new(),
            places: WordSet::new(),
            stack_mark: Cell::new(Self::NO_STACK_MARK),
            last_jump: Cell::new(None),
        })
    }
}

/// A store in translated code: from the low bits up, its instruction's address, how many instructions its block has
/// from there on, and its size.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StoreSite(u64);

impl StoreSite {
    const ADDRESS_BITS: u32 = 48;

    fn instruction(self) -> Addr {
        Addr(self.0 & ((1 << Self::ADDRESS_BITS) - 1))
    }

    fn instructions_left(self) -> u64 {
        u64::from((self.0 >> Self::ADDRESS_BITS) as u8)
    }

    fn size(self) -> u64 {
        self.0 >> (Self::ADDRESS_BITS + u8::BITS)
    }
}

impl Cpu {
    /// Call this before any code has run.
    pub fn trace(&mut self, filter: Rc<TraceFilter>) {
        self.planner.filter = Some(filter);
    }
}

/// The aligned words that some bytes lie in.
pub(super) fn words_under(start: Addr, size: u64) -> impl Iterator<Item = Addr> {
    let first = Addr(start.0 & !(WORD_BYTES - 1));
    (0..(start - first + size).div_ceil(WORD_BYTES)).map(move |index| first + index * WORD_BYTES)
}

impl CpuRun<'_> {
    /// The engine is about to store the low bytes of `value`.
    #[inline(always)]
    pub(super) fn trace_store(&mut self, address: Addr, value: Addr, site: StoreSite) {
        let Some(filter) = &self.planner.filter else { return };
        let size = site.size();
        let first = Addr(address.0 & !(WORD_BYTES - 1));
        let is_wanted = match size {
            WORD_BYTES if address == first => filter.values.has(value),
            // Pointers are copied by words or by bytes. Two numbers side by side would make one only by chance.
            WORD_BYTES => true,
            1 => (address + 1).0.is_multiple_of(WORD_BYTES) && value.0 as u8 == 0,
            _ => false,
        };
        if is_wanted || filter.places.has(first) {
            self.trace_bytes(address, &value.0.to_le_bytes()[..size.min(WORD_BYTES) as usize], site);
        }
    }

    #[inline(never)]
    fn trace_bytes(&mut self, start: Addr, bytes: &[u8], site: StoreSite) {
        for place in words_under(start, bytes.len() as u64) {
            let old_value = self.word_at(place);
            let mut word = old_value.0.to_le_bytes();
            for (address, byte) in (0..).map(|index| place + index).zip(&mut word) {
                *byte = bytes.get((address - start) as usize).copied().unwrap_or(*byte);
            }
            let change = WordChange { place, old_value, value: Addr(u64::from_le_bytes(word)) };
            if self.is_wanted(change) {
                self.report(Trace::Store(change), site.instruction(), site.instructions_left());
            }
        }
    }

    #[inline(always)]
    fn is_wanted(&self, change: WordChange) -> bool {
        self.planner
            .filter
            .as_ref()
            .is_some_and(|filter| filter.values.has(change.value) || filter.places.has(change.place))
    }

    /// An instruction that we have run ourselves may have changed this word.
    #[inline(always)]
    pub(super) fn trace_word(&mut self, place: Addr, old_value: Addr, instruction: Addr) {
        let change = WordChange { place, old_value, value: self.word_at(place) };
        if self.is_wanted(change) {
            let block = self.engine.counter().running;
            let total = block.instructions();
            let done = decode::instructions_before(self.memory, block.start(instruction), total, instruction);
            self.report(Trace::Store(change), instruction, u64::from(total - done.unwrap_or(0)));
        }
    }

    #[inline(always)]
    pub(super) fn word_at(&mut self, place: Addr) -> Addr {
        let cached =
            self.cached_bytes(place, WORD_BYTES as usize, Access::Read).and_then(|bytes| bytes.first_chunk());
        Addr(cached.copied().or_else(|| self.memory.peek_in_page(place)).map_or(0, u64::from_le_bytes))
    }

    /// Such an instruction is the last of its block.
    #[inline(always)]
    pub(super) fn trace_transfer(&mut self, trace: Trace, instruction: Addr, target: Addr) {
        let popped = if trace == Trace::Return { WORD_BYTES } else { 0 };
        let stack_pointer = Addr(self.engine.registers().rsp) + popped;
        if self.planner.filter.as_ref().is_some_and(|filter| stack_pointer >= filter.stack_mark.get()) {
            self.report(trace, instruction, 1);
        }
        if let Some(filter) = &self.planner.filter {
            filter.last_jump.set((trace == Trace::Jump).then_some(Jump { from: instruction, to: target }));
        }
    }

    #[inline(never)]
    fn report(&mut self, trace: Trace, instruction: Addr, instructions_left: u64) {
        let regs = Registers { rip: instruction.0, ..*self.engine.registers() };
        let executed = self.executed().saturating_sub(instructions_left);
        self.watcher.traced(trace, &regs, self.memory, executed);
    }
}
