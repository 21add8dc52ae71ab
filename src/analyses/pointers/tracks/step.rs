//! What each allocation, release, store and call does to the followed blocks' links and hands.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Registers};

use super::Tracks;
use crate::analyses::pointers::arrays::Doubt;
use crate::analyses::pointers::followed::Followed;
use crate::analyses::pointers::follower::{Following, Wanted};
use crate::analyses::pointers::hands::{Glance, Hand, Leftover};
use crate::analyses::pointers::keepers::{Keeper, KeeperKind, extent};
use crate::analyses::pointers::links::{Link, Store};
use crate::analyses::pointers::locals::innermost_calls;
use crate::analyses::pointers::removals::{is_removal, passed_over};
use crate::analyses::pointers::stamps::{Buffer, Stamp, Stamps};
use crate::cpu::{Jump, Trace, WordChange};
use crate::heap::events::{BlockChange, Context};
use crate::heap::graph::WORD_BYTES;
use crate::heap::{BlockId, LiveBlock};
use crate::profile::pointers::{EventKind, PointerEvent};
use crate::stacks::Cursor;

/// One event in one process.
pub struct Step<'a> {
    pub tracks: &'a mut Tracks,
    pub shared: &'a Following,
    pub stamps: &'a mut Stamps,
    pub memory: &'a Memory,
    pub context: &'a Context<'a>,
}

impl Step<'_> {
    fn thread(&self) -> Pid {
        self.context.scene.thread.id
    }

    fn stamp(&mut self, from: Cursor) -> Stamp {
        self.stamps.at(from, self.memory, self.context)
    }

    fn put_hand(&mut self, block: BlockId, hand: Hand) {
        let mark = &self.shared.filter.stack_mark;
        mark.set(mark.get().min(hand.mark));
        self.tracks.put_hand(self.thread(), block, hand);
    }

    pub fn block_changed(&mut self, change: &BlockChange) {
        self.tracks.note_return(self.thread(), change.from.sp, self.context.scene.now.instructions);
        if let Some(old) = &change.old {
            self.tracks.keepers.remove(old);
        }
        if let Some(new) = change.new {
            self.tracks.keepers.add(new);
        }
        if let Some(old) = &change.old {
            self.release(old, change.new, change.from);
        }
        if let Some(new) = &change.new
            && let Some(wanted) = self.shared.wanted.get(&new.id)
        {
            self.follow(new, wanted, change.from);
        }
    }

    fn follow(&mut self, live: &LiveBlock, wanted: &Wanted, from: Cursor) {
        let mut followed = Followed::new(live, wanted, &self.shared.filter);
        if wanted.is_lost {
            followed.loss = Some(self.stamp(from).event(EventKind::LastSeen, None));
            self.put_hand(live.id, Hand::new(true));
        }
        self.tracks.by_address.insert(live.address, live.id);
        self.tracks.followed.insert(live.id, followed);
    }

    /// The links in a block that is resized go with it, and keep their origins.
    fn release(&mut self, old: &LiveBlock, new: Option<LiveBlock>, from: Cursor) {
        if let Some(followed) = self.tracks.followed.remove(&old.id) {
            self.tracks.by_address.remove(&old.address);
            followed.links.live.iter().for_each(|link| _ = self.tracks.places.remove(&link.place));
        }
        let within = Vec::from_iter(self.tracks.places.extract_if(extent(old), |_, _| true));
        if within.is_empty() {
            return;
        }
        let from = self.tail_caller(from).unwrap_or(from);
        let resized = new.map(|new| (new, self.stamp(from)));
        for (place, block) in within {
            let offset = place - old.address;
            match resized.as_ref().filter(|(new, _)| offset + WORD_BYTES <= new.block.requested) {
                Some((new, stamp)) => self.move_link(block, place, (*new, new.address + offset), stamp),
                None => self.end_link(block, place, Addr::NULL, (EventKind::HolderFreed, from)),
            }
        }
    }

    /// A function that ends in `free` may jump there, and then the stack has only its caller.
    fn tail_caller(&self, caller: Cursor) -> Option<Cursor> {
        let Jump { from, to } = self.shared.filter.last_jump.get()?;
        let scene = self.context.scene;
        (scene.function_at(from) != scene.function_at(to)).then_some(Cursor {
            at: from,
            sp: caller.sp - WORD_BYTES,
            ..caller
        })
    }

    fn move_link(
        &mut self,
        block: BlockId,
        old_place: Addr,
        (live, place): (LiveBlock, Addr),
        stamp: &Stamp,
    ) {
        let Some(followed) = self.tracks.followed.get_mut(&block) else { return };
        let Some(link) = followed.links.take(old_place) else { return };
        let kind =
            KeeperKind::Block { live, allocated: self.stamps.allocation(live.block.site, self.context) };
        let store = Store {
            stamp: stamp.clone(),
            keeper: Keeper { range: extent(&live), kind },
            first_newer: self.context.process.next_id(),
            old_value: Addr::NULL,
            is_deep: link.store.is_deep,
        };
        let mark = self.shared.filter.places.mark_word(place);
        followed.links.live.push(Link { place, store: store.into(), _marks: vec![mark], ..link });
        self.tracks.places.insert(place, block);
        self.take_back_from_outside(block);
    }

    /// An array within a cycle seems to be outside it until it has grown into its last block. So the variables that had the
    /// block all along may be what keeps it.
    fn take_back_from_outside(&mut self, block: BlockId) {
        let links = &self.tracks.followed[&block].links.live;
        if !links.is_empty()
            && links.iter().all(|link| self.is_inner(block, &link.store.keeper))
            && let Some(followed) = self.tracks.followed.get_mut(&block)
        {
            followed.leftovers.clear();
            self.put_hand(block, Hand::new(false));
        }
    }

    fn end_link(&mut self, block: BlockId, place: Addr, new_value: Addr, (kind, from): (EventKind, Cursor)) {
        let Some(followed) = self.tracks.followed.get_mut(&block) else { return };
        let Some(link) = followed.links.end(place, new_value, self.context.scene.now.instructions) else {
            return;
        };
        let wanted = &self.shared.wanted[&block];
        if wanted.is_lost && !link.store.keeper.is_stack() {
            let stamp = match kind {
                EventKind::HolderFreed => self.stamps.at(from, self.memory, self.context),
                _ => self.stamps.of_store(from, self.memory, self.context),
            };
            followed.doubt = Doubt::about(&link.store, kind, &stamp);
            followed.loss = Some(loss_of(&link.store, kind, &stamp));
            self.put_hand(block, Hand::new(false));
            self.take_back_from_outside(block);
        } else if followed.marks.is_empty() {
            followed.mark(wanted, &self.shared.filter);
        }
    }

    pub fn stored(&mut self, change: WordChange, regs: &Registers) {
        let WordChange { place, old_value, value } = change;
        self.overwrite_variables(change, regs);
        self.remove_elements(change, regs);
        if let Some(&block) = self.tracks.places.get(&place) {
            let range = &self.tracks.followed[&block].range;
            if range.contains(&value) {
                return;
            }
            // A syscall may have overwritten it unseen.
            let kind = if range.contains(&old_value) { EventKind::Overwritten } else { EventKind::Unknown };
            self.tracks.places.remove(&place);
            self.end_link(block, place, value, (kind, Cursor::new(regs)));
        }
        let Some((_, &block)) = self.tracks.by_address.range(..=value).next_back() else { return };
        let wanted = &self.shared.wanted[&block];
        let Some(followed) = self.tracks.followed.get_mut(&block) else { return };
        if followed.marks.is_empty() || !followed.range.contains(&value) {
            return;
        }
        // A block's pointer to itself, as a short string has, neither keeps it nor stores it.
        if followed.range.contains(&place) {
            return;
        }
        if !followed.is_owners_pointer(value, wanted) {
            if wanted.is_lost && followed.takes_deep_pointer(wanted, &self.shared.filter) {
                self.add_deep_link(block, change, regs);
            }
            return;
        }
        let is_interior = value != followed.range.start;
        let is_placed = wanted.slots.iter().all(|(slot, _)| self.tracks.places.get(slot) == Some(&block));
        if !wanted.is_lost && !followed.takes_store(place, is_placed, wanted) {
            return;
        }
        let keeper = self.tracks.keepers.of(place, Addr(regs.rsp), self.stamps, self.memory, self.context);
        if wanted.is_lost && keeper.is_stack() {
            self.note_on_stack(block, place);
        }
        match keeper.kind {
            _ if wanted.has_slot_on_way(place) => self.add_link(block, change, keeper, regs),
            KeeperKind::Stack => {}
            KeeperKind::Unknown if !wanted.is_lost => {}
            // `strtok` keeps such a cursor until it is next called.
            KeeperKind::Global { is_librarys: true, .. } if is_interior => {}
            _ => self.add_link(block, change, keeper, regs),
        }
    }

    /// Ends the links to lost blocks that a container leaves behind, if the store moves one of its bounds.
    fn remove_elements(&mut self, change: WordChange, regs: &Registers) {
        let passed = passed_over(change);
        // Most stores fill or clear a word, and would seem to pass over every link.
        if passed.start.is_null() {
            return;
        }
        let Some((&first, block)) = self.tracks.places.range(passed.clone()).next() else { return };
        let Some(link) = self.tracks.followed[block].links.live.iter().rfind(|link| link.place == first)
        else {
            return;
        };
        let keeper = &link.store.keeper;
        if keeper.buffer().is_none() || !is_removal(change, &keeper.range, &self.tracks.keepers, self.memory)
        {
            return;
        }
        let is_lost = |_: &Addr, block: &mut BlockId| self.shared.wanted[block].is_lost;
        for (place, block) in Vec::from_iter(self.tracks.places.extract_if(passed, is_lost)) {
            self.end_link(block, place, Addr::NULL, (EventKind::Removed, Cursor::new(regs)));
        }
    }

    fn add_deep_link(&mut self, block: BlockId, change: WordChange, regs: &Registers) {
        let keeper =
            self.tracks.keepers.of(change.place, Addr(regs.rsp), self.stamps, self.memory, self.context);
        if matches!(keeper.kind, KeeperKind::Block { .. } | KeeperKind::Global { is_librarys: false, .. }) {
            self.add_link(block, change, keeper, regs);
        }
    }

    fn overwrite_variables(&mut self, WordChange { place, value, .. }: WordChange, regs: &Registers) {
        let watching = self.tracks.variables.range((place, Pid(0), BlockId::FIRST)..);
        for (_, thread, block) in Vec::from_iter(watching.take_while(|entry| entry.0 == place).copied()) {
            if thread == self.thread()
                && self.tracks.followed(block).is_some_and(|followed| !followed.range.contains(&value))
                && let Some(mut hand) = self.tracks.take_hand(thread, block)
            {
                hand.note_overwritten(self.stamps.of_store(Cursor::new(regs), self.memory, self.context));
                self.put_hand(block, hand);
            }
        }
    }

    /// Whether a link leaves the block to the hands, since it is on the stack, in a block of the same cycle, or known to be stale.
    fn is_inner(&self, block: BlockId, keeper: &Keeper) -> bool {
        let Some(holder) = keeper.block() else { return keeper.is_stack() };
        let cycle_of = |block| self.shared.wanted.get(&block)?.cycle;
        let Some(cycle) = cycle_of(block) else { return holder == block };
        cycle_of(holder) == Some(cycle) || self.shared.wanted[&cycle].stale_holders.contains(&holder)
    }

    fn note_on_stack(&mut self, block: BlockId, place: Addr) {
        let Some(followed) = self.tracks.followed.get_mut(&block) else { return };
        followed.leftovers.retain(|leftover| leftover.place != Some(place));
        let is_loose = || {
            self.tracks.followed[&block]
                .links
                .live
                .iter()
                .all(|link| self.is_inner(block, &link.store.keeper))
        };
        // Another thread may have read the pointer before its last link went.
        let new = (!self.tracks.hands.contains_key(&(self.thread(), block)) && is_loose())
            .then(|| Hand::new(false));
        if let Some(mut hand) = new.or_else(|| self.tracks.take_hand(self.thread(), block)) {
            hand.note_on_stack(place);
            self.put_hand(block, hand);
        }
    }

    fn add_link(
        &mut self,
        block: BlockId,
        WordChange { place, old_value, value }: WordChange,
        keeper: Keeper,
        regs: &Registers,
    ) {
        let wanted = &self.shared.wanted[&block];
        let is_handed_over = wanted.is_lost && !self.is_inner(block, &keeper);
        let is_deep = !self.tracks.followed[&block].is_owners_pointer(value, wanted);
        let memory = self.memory;
        let mut marks = vec![self.shared.filter.places.mark_word(place)];
        if wanted.is_lost && keeper.buffer().is_some_and(Buffer::has_pointers_for_bounds) {
            marks.push(self.shared.filter.values.mark(keeper.range.clone()));
        }
        if wanted.is_lost {
            self.tracks.arrays.note_store(block, &keeper, place, Addr(regs.rip));
        }
        let stamp = self.stamps.of_store(Cursor::new(regs), memory, self.context);
        let store =
            Rc::new(Store { stamp, keeper, first_newer: self.context.process.next_id(), old_value, is_deep });
        if is_handed_over {
            self.tracks.take_hand(self.thread(), block);
        }
        let Some(followed) = self.tracks.followed.get_mut(&block) else { return };
        let is_in_container =
            |link: &Link, moment: usize| wanted.ways[moment].has(link.place, &link.store.keeper, memory);
        followed.links.add(
            Link::new(place, store, marks, followed.is_hot()),
            &followed.live,
            is_in_container,
        );
        self.tracks.places.insert(place, block);
        if is_handed_over {
            let calls = innermost_calls(regs, self.memory, self.context);
            let holdings =
                self.shared.locals.borrow_mut().holding(&followed.range, &calls, self.memory, self.context);
            followed.leftovers = holdings.iter().map(|holding| Leftover::of(holding, &calls)).collect();
            followed.loss = None;
        }
    }

    /// The thread is about to call, jump or return.
    pub fn look(&mut self, transfer: Trace, regs: &Registers) {
        let thread = self.thread();
        if transfer == Trace::Return {
            self.tracks.note_return(thread, Addr(regs.rsp) + WORD_BYTES, self.context.scene.now.instructions);
        }
        let due = Vec::from_iter(self.tracks.marks_of(thread).take_while(|&(mark, _)| mark.0 <= regs.rsp));
        let calls =
            if due.is_empty() { Vec::new() } else { innermost_calls(regs, self.memory, self.context) };
        let mut glance = Glance {
            transfer,
            regs,
            calls: &calls,
            memory: self.memory,
            context: self.context,
            filter: &self.shared.filter,
            locals: &mut self.shared.locals.borrow_mut(),
            stamps: self.stamps,
        };
        for (_, block) in due {
            let hand = self.tracks.take_hand(thread, block);
            let (Some(mut hand), Some(followed)) = (hand, self.tracks.followed.get_mut(&block)) else {
                continue;
            };
            let outcome = hand.look(&followed.range, &mut followed.leftovers, &mut glance);
            if outcome.loss.is_some() {
                followed.loss = outcome.loss;
                followed.doubt = None;
            }
            if let Some(loss) = &mut followed.loss {
                loss.is_guess |= glance.may_miss_variables(loss);
            }
            if !outcome.is_over {
                self.tracks.put_hand(thread, block, hand);
            }
        }
        self.shared.filter.stack_mark.set(self.tracks.lowest_mark(thread));
    }
}

fn loss_of(store: &Store, kind: EventKind, stamp: &Stamp) -> PointerEvent {
    if kind == EventKind::Unknown {
        return PointerEvent { instructions: stamp.instructions, ..PointerEvent::default() };
    }
    let keeper = &store.keeper;
    let is_reused = kind != EventKind::Removed && keeper.block().is_some() && stamp.at.is_appending;
    // A cursor of the user's may look like a container's bound.
    let may_be_cursor = kind == EventKind::Removed && !stamp.at.is_in_library;
    let is_unsure_link = store.is_deep || matches!(keeper.kind, KeeperKind::Unknown);
    PointerEvent {
        is_part: keeper.name().is_some() && keeper.size() > WORD_BYTES,
        is_guess: is_reused || may_be_cursor || is_unsure_link,
        ..stamp.event(if is_reused { EventKind::Reused } else { kind }, keeper.name())
    }
}
