//! The analysis of the second run. It passes each process's events to its tracks, and answers each row at its moment.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers, SpaceId};
use rustc_hash::FxHashMap;

use super::answers;
use super::keepers::Keeper;
use super::locals::Locals;
use super::plan::{Answers, Hop, Plan, PlannedRow};
use super::stamps::Stamps;
use super::tracks::{Step, Tracks};
use crate::cpu::{Trace, TraceFilter};
use crate::heap::events::{Analysis, BlockChange, Context, Interests, PerProcess, ProcessEvent, ProcessHeap};
use crate::heap::graph::word_at;
use crate::heap::{BlockId, Books, Duty};

/// One for each [`RowMoment`](crate::profile::pointers::RowMoment), by its number.
pub type ByMoment<T> = [T; 2];

/// How a block is kept at one moment.
#[derive(Default)]
pub struct Way {
    /// The blocks that it hangs from.
    above: Vec<Hop>,
    /// If what keeps it is an array of such blocks, the first slot of that.
    array: Option<Addr>,
}

impl Way {
    /// Whether a place is on this way, or in an earlier block of a container on it.
    pub fn has(&self, place: Addr, keeper: &Keeper, memory: &Memory) -> bool {
        let holder = self.above.first().map(|hop| hop.block);
        let is_in_array = self.array.is_some_and(|first| keeper.range.contains(&first) && place >= first);
        let is_on_way = self.above.iter().any(|hop| {
            let Some(slot) = hop.slot.map(Addr) else { return false };
            let is_earlier = keeper.block().is_some_and(|block| block != hop.block);
            slot == place || (is_earlier && keeper.range.contains(&Addr(word_at(slot, memory))))
        });
        is_on_way || (is_in_array && keeper.block() == holder)
    }
}

/// What the plan says of one block.
#[derive(Default)]
pub struct Wanted {
    /// The words that keep it in some row, each with how far into it they point.
    pub slots: Vec<(Addr, u64)>,
    pub ways: ByMoment<Way>,
    pub is_lost: bool,
    /// The first block of its cycle, if it is in one.
    pub cycle: Option<BlockId>,
    /// If it is that first block, see [`LostCycle::stale_holders`](super::plan::LostCycle::stale_holders).
    pub stale_holders: Vec<BlockId>,
}

impl Wanted {
    /// Then only pointers with the offsets of its slots matter, and not a collector's links or a cursor.
    pub fn is_known_by_slots(&self) -> bool {
        !self.is_lost && !self.slots.is_empty()
    }

    /// Whether the plan has this word keep the block, or one that it hangs from. A list's head has had all its nodes.
    pub fn has_slot_on_way(&self, place: Addr) -> bool {
        self.slots.iter().any(|&(slot, _)| slot == place)
            || self.ways.iter().flat_map(|way| &way.above).any(|hop| hop.slot == Some(place.0))
    }
}

/// What all the processes of the second run share.
pub struct Following {
    plan: Plan,
    pub(super) wanted: FxHashMap<BlockId, Wanted>,
    pub filter: Rc<TraceFilter>,
    pub(super) locals: RefCell<Locals>,
    answers: RefCell<Answers>,
}

/// The lowest and the highest of the slots that each holder has in a row. `None` stands for the root.
fn slots_by_holder(row: &PlannedRow) -> FxHashMap<Option<BlockId>, (u64, u64)> {
    let mut spans = FxHashMap::default();
    for hops in row.samples.iter().map(|sample| &sample.hops) {
        for (index, slot) in hops.iter().enumerate().filter_map(|(index, hop)| Some((index, hop.slot?))) {
            let (lowest, highest) =
                spans.entry(hops.get(index + 1).map(|hop| hop.block)).or_insert((slot, slot));
            (*lowest, *highest) = (slot.min(*lowest), slot.max(*highest));
        }
    }
    spans
}

fn add_wanted(row: &PlannedRow, wanted: &mut FxHashMap<BlockId, Wanted>) {
    let spans = slots_by_holder(row);
    for sample in &row.samples {
        for (index, hop) in sample.hops.iter().enumerate() {
            let known = wanted.entry(hop.block).or_default();
            known.is_lost |= sample.cycle.is_some();
            let Some(slot) = hop.slot.map(|slot| (Addr(slot), hop.offset)) else { continue };
            if !known.slots.contains(&slot) {
                known.slots.push(slot);
            }
            let above = &sample.hops[index + 1..];
            let way = &mut known.ways[row.moment as usize];
            if way.above.is_empty() {
                let (lowest, highest) = spans[&above.first().map(|hop| hop.block)];
                *way = Way { above: above.to_vec(), array: (lowest < highest).then_some(Addr(lowest)) };
            }
        }
    }
    for cycle in &row.cycles {
        for &block in &cycle.blocks {
            let known = wanted.entry(block).or_default();
            known.is_lost = true;
            known.cycle = cycle.blocks.first().copied();
            if known.cycle == Some(block) {
                known.stale_holders.clone_from(&cycle.stale_holders);
            }
        }
    }
}

impl Following {
    pub fn new(plan: Plan) -> Self {
        let mut wanted = FxHashMap::default();
        plan.iter().for_each(|row| add_wanted(row, &mut wanted));
        let answers = vec![Vec::new(); plan.len()].into();
        Self { plan, wanted, filter: TraceFilter::new(), locals: Locals::new().into(), answers }
    }

    pub fn take_answers(&self) -> Answers {
        self.answers.take()
    }
}

#[derive(Clone)]
pub struct Follower {
    shared: Rc<Following>,
    stamps: Stamps,
    heaps: PerProcess<Tracks>,
    /// The indices of the rows that have no answer yet, of this account's processes. The earliest comes last.
    open_rows: Vec<usize>,
}

impl Follower {
    pub fn new(shared: Rc<Following>) -> Self {
        Self { shared, stamps: Stamps::new(), heaps: PerProcess::default(), open_rows: Vec::new() }
    }

    fn answer(&self, index: usize) {
        let row = &self.shared.plan[index];
        let space = self.heaps.spaces().into_iter().find(|&space| u64::from(space) == row.space);
        if let Some(heap) = space.and_then(|space| self.heaps.get(space)) {
            self.shared.answers.borrow_mut()[index] = answers::of_row(row, heap);
        }
    }

    fn open_rows_of(&mut self, space: SpaceId) {
        let plan = &self.shared.plan;
        self.open_rows.extend((0..plan.len()).filter(|&index| plan[index].space == u64::from(space)));
        self.open_rows.sort_by_key(|&index| Reverse(plan[index].instructions));
    }

    /// First answers the rows whose moment has come.
    fn step<'a>(&'a mut self, memory: &'a Memory, context: &'a Context<'a>) -> Step<'a> {
        let now = context.scene.now.instructions;
        while let Some(index) = self.open_rows.pop_if(|index| self.shared.plan[*index].instructions <= now) {
            self.answer(index);
        }
        Step {
            tracks: self.heaps.of(context.space()),
            shared: &self.shared,
            stamps: &mut self.stamps,
            memory,
            context,
        }
    }
}

impl Analysis for Follower {
    fn interests(&self) -> Interests {
        Interests::BLOCKS | Interests::TRACES | Interests::TURNS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(Self { open_rows: Vec::new(), ..self.clone() })
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        if !change.is_nested {
            self.step(change.memory, context).block_changed(change);
        }
    }

    fn traced(&mut self, trace: Trace, regs: &Registers, memory: &Memory, context: &Context) {
        let mut step = self.step(memory, context);
        match trace {
            Trace::Store(change) => step.stored(change, regs),
            Trace::Call | Trace::Jump | Trace::Return => step.look(trace, regs),
        }
    }

    fn turn_began(&mut self, context: &Context) {
        self.shared
            .filter
            .stack_mark
            .set(self.heaps.of(context.space()).lowest_mark(context.scene.thread.id));
        self.shared.filter.last_jump.set(None);
    }

    fn turn_ended(&mut self, _: &Context) {
        self.shared.filter.stack_mark.set(TraceFilter::NO_STACK_MARK);
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        let space = context.space();
        match event {
            ProcessEvent::Started => self.open_rows_of(space),
            ProcessEvent::Forked(fork) => {
                self.heaps.fork(fork, space).pass_hands(fork.forking_thread, fork.child);
                self.open_rows_of(space);
            }
            ProcessEvent::Gone(_) => {
                let plan = &self.shared.plan;
                let own = Vec::from_iter(
                    self.open_rows.extract_if(.., |index| plan[*index].space == u64::from(space)),
                );
                own.into_iter().for_each(|index| self.answer(index));
                self.heaps.remove(space);
            }
            ProcessEvent::ThreadStarted(..) | ProcessEvent::ThreadEnded(_) | ProcessEvent::Exiting => {}
        }
    }

    fn conclude(&self, _: &Books) -> Vec<Duty> {
        self.open_rows.iter().for_each(|&index| self.answer(index));
        Vec::new()
    }
}
