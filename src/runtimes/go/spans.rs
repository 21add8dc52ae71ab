//! Our copy of Go's heap: each span, with the site of the object in each of its slots.
//!
//! A block is a whole slot, as in Go's own figures.

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::layout::{self, GO_PAGE_SIZE, SpanLayout, SpanShape};
use crate::heap::{BlockId, LiveBlock, Recorder};
use crate::profile::{Block, SiteId};

#[derive(Clone)]
struct Span {
    shape: SpanShape,
    objects: Vec<Option<Object>>,
}

#[derive(Clone, Copy)]
struct Object {
    id: BlockId,
    site: SiteId,
}

fn block_in(shape: SpanShape, index: usize, Object { id, site }: Object) -> LiveBlock {
    let block = Block { site, requested: shape.slot_size, usable: shape.slot_size };
    LiveBlock { id, address: shape.slot_address(index), block }
}

/// A span as it was when its sweep began.
#[derive(Clone, Copy)]
struct Sweep {
    record: Addr,
    shape: SpanShape,
    marks: Addr,
    taken: u16,
}

/// A slot in which we know of no object.
pub struct VacantSlot<'a> {
    span: &'a mut Span,
    index: usize,
}

impl VacantSlot<'_> {
    pub fn fill(self, memory: &Memory, recorder: &Recorder) {
        let object = Object { id: recorder.new_id(), site: recorder.site(memory) };
        recorder.allocated(memory, block_in(self.span.shape, self.index, object));
        self.span.objects[self.index] = Some(object);
    }
}

#[derive(Clone)]
pub struct Spans {
    layout: SpanLayout,
    /// A span that Go has given up is empty, and stays here until another starts at its address.
    by_start: FxHashMap<Addr, Span>,
    /// The start of the newest span of small objects that each page has been in, by the page's number.
    starts: FxHashMap<u64, Addr>,
    /// There is at most one for each thread.
    sweeps: Vec<Sweep>,
    missed_bytes: u64,
    has_met_nonsense: bool,
}

impl Spans {
    pub fn new(layout: SpanLayout) -> Self {
        Self {
            layout,
            by_start: FxHashMap::default(),
            starts: FxHashMap::default(),
            sweeps: Vec::new(),
            missed_bytes: 0,
            has_met_nonsense: false,
        }
    }

    /// The bytes that Go has freed without our having seen them allocated.
    pub fn missed_bytes(&self) -> u64 {
        self.missed_bytes
    }

    /// Whether the runtime has done something that the one we know never does.
    pub fn has_met_nonsense(&self) -> bool {
        self.has_met_nonsense
    }

    /// Notes the new span that the `mspan` at `record` describes. If it is for one large object, returns that.
    ///
    /// Such an object counts from now. By the time that its allocation returns, a whole collection may have run.
    pub fn add(&mut self, record: Addr, memory: &Memory) -> Option<Addr> {
        // Go is out of memory.
        if record == Addr::NULL {
            return None;
        }
        let is_vacant = |shape: &SpanShape| {
            self.by_start.get(&shape.start).is_none_or(|old| old.objects.iter().all(Option::is_none))
        };
        let Some(shape) = self.layout.shape(record, memory).filter(is_vacant) else {
            self.has_met_nonsense = true;
            return None;
        };
        self.by_start.insert(shape.start, Span { shape, objects: vec![None; shape.slots.into()] });
        let first = shape.start.0 / GO_PAGE_SIZE;
        // A large object is only ever known by its start.
        let pages = if shape.is_for_one_large_object() { 1 } else { shape.pages };
        self.starts.extend((first..first + pages).map(|page| (page, shape.start)));
        shape.is_for_one_large_object().then_some(shape.start)
    }

    /// The slot that `object` lies in, unless it is counted already. An object of no size lies in none.
    #[inline]
    pub fn vacant_slot(&mut self, object: Addr) -> Option<VacantSlot<'_>> {
        let start = self.starts.get(&(object.0 / GO_PAGE_SIZE))?;
        let span = self.by_start.get_mut(start)?;
        let index = ((object - *start) / span.shape.slot_size) as usize;
        span.objects.get(index)?.is_none().then_some(VacantSlot { span, index })
    }

    /// The sweeper has been called with this argument.
    pub fn begin_sweep(&mut self, argument: Addr, memory: &Memory) {
        let Some(sweep) = self.read_sweep(argument, memory) else {
            self.has_met_nonsense = true;
            return;
        };
        // A function starts again after it has grown its stack.
        self.sweeps.retain(|other| other.record != sweep.record);
        self.sweeps.push(sweep);
    }

    fn read_sweep(&self, argument: Addr, memory: &Memory) -> Option<Sweep> {
        let record = Addr(layout::word(memory, argument)?);
        let shape = self.layout.shape(record, memory)?;
        let sweep = Sweep {
            record,
            shape,
            marks: self.layout.marks(record, memory)?,
            taken: self.layout.taken(record, memory)?,
        };
        (self.by_start.get(&shape.start)?.shape == shape).then_some(sweep)
    }

    /// Releases the unmarked objects of each span whose sweep has got far enough.
    ///
    /// The sweeper adds marks of its own, as for objects with finalizers. They are final once it has given the span a
    /// clean set for the next collection, which it does before any slot can be used again.
    #[inline]
    pub fn finish_sweeps(&mut self, memory: &Memory, recorder: &Recorder) {
        let layout = self.layout;
        let is_final = |sweep: &Sweep| layout.marks(sweep.record, memory) != Some(sweep.marks);
        while let Some(position) = self.sweeps.iter().position(is_final) {
            let sweep = self.sweeps.remove(position);
            self.release_unmarked(sweep, memory, recorder);
        }
    }

    fn release_unmarked(&mut self, sweep: Sweep, memory: &Memory, recorder: &Recorder) {
        let Some(span) = self.by_start.get_mut(&sweep.shape.start) else { return };
        let marks = layout::read_marks(sweep.marks, sweep.shape.slots, memory);
        let mut explained = 0;
        for (index, (slot, is_marked)) in span.objects.iter_mut().zip(marks).enumerate() {
            if is_marked {
                explained += 1;
            } else if let Some(object) = slot.take() {
                recorder.released(memory, block_in(span.shape, index, object));
                explained += 1;
            }
        }
        // Go's own count checks ours, at every sweep.
        match sweep.taken.checked_sub(explained) {
            Some(missed) => {
                self.missed_bytes =
                    self.missed_bytes.saturating_add(u64::from(missed) * sweep.shape.slot_size);
            }
            None => self.has_met_nonsense = true,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = LiveBlock> {
        self.by_start.values().flat_map(|span| {
            let objects = span.objects.iter().enumerate();
            objects.filter_map(|(index, &object)| Some(block_in(span.shape, index, object?)))
        })
    }
}
