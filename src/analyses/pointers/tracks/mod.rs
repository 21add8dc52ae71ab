//! One process's followed blocks, with their links and hands. A [`Step`] changes them.

mod step;

use std::collections::{BTreeMap, BTreeSet};

use emumassif_syscalls::{Addr, Pid};
use rustc_hash::FxHashMap;
pub use step::Step;

use super::arrays::Arrays;
use super::followed::Followed;
use super::hands::Hand;
use super::keepers::Keepers;
use crate::cpu::TraceFilter;
use crate::heap::BlockId;
use crate::profile::pointers::PointerEvent;

#[derive(Clone, Default)]
pub struct Tracks {
    keepers: Keepers,
    arrays: Arrays,
    followed: FxHashMap<BlockId, Followed>,
    by_address: BTreeMap<Addr, BlockId>,
    /// The block that each link points to.
    places: BTreeMap<Addr, BlockId>,
    hands: FxHashMap<(Pid, BlockId), Hand>,
    /// The same, in the order of their marks, since one function's array may have a thousand.
    marks: BTreeSet<(Pid, Addr, BlockId)>,
    /// The hands that watch a variable in memory, by its place.
    variables: BTreeSet<(Addr, Pid, BlockId)>,
}

impl Tracks {
    pub fn followed(&self, block: BlockId) -> Option<&Followed> {
        self.followed.get(&block)
    }

    /// The latest event that may have lost a block.
    pub fn loss(&self, block: BlockId) -> Option<PointerEvent> {
        let followed = self.followed(block)?;
        let loss = followed.loss.clone()?;
        let may_be_stale = followed.doubt.is_some_and(|doubt| self.arrays.confirms(doubt));
        Some(PointerEvent { is_guess: loss.is_guess || may_be_stale, ..loss })
    }

    fn marks_of(&self, thread: Pid) -> impl Iterator<Item = (Addr, BlockId)> {
        let from_first = self.marks.range((thread, Addr::NULL, BlockId::FIRST)..);
        from_first.take_while(move |entry| entry.0 == thread).map(|&(_, mark, block)| (mark, block))
    }

    pub fn lowest_mark(&self, thread: Pid) -> Addr {
        self.marks_of(thread).next().map_or(TraceFilter::NO_STACK_MARK, |(mark, _)| mark)
    }

    /// A call is returning to the function that has this stack pointer.
    fn note_return(&mut self, thread: Pid, stack_pointer: Addr, now: u64) {
        let onwards = self.marks.range((thread, stack_pointer, BlockId::FIRST)..);
        for &(_, _, block) in onwards.take_while(|entry| (entry.0, entry.1) == (thread, stack_pointer)) {
            self.hands.entry((thread, block)).and_modify(|hand| hand.note_end_of_call(now));
        }
    }

    fn take_hand(&mut self, thread: Pid, block: BlockId) -> Option<Hand> {
        let hand = self.hands.remove(&(thread, block))?;
        self.marks.remove(&(thread, hand.mark, block));
        if let Some(place) = hand.watched_place() {
            self.variables.remove(&(place, thread, block));
        }
        Some(hand)
    }

    fn put_hand(&mut self, thread: Pid, block: BlockId, hand: Hand) {
        self.take_hand(thread, block);
        self.marks.insert((thread, hand.mark, block));
        self.variables.extend(hand.watched_place().map(|place| (place, thread, block)));
        self.hands.insert((thread, block), hand);
    }

    /// A forked child has only the thread that forked, under a new id.
    pub fn pass_hands(&mut self, forking_thread: Pid, child: Pid) {
        let hands = std::mem::take(&mut self.hands);
        self.marks.clear();
        self.variables.clear();
        for ((_, block), hand) in hands.into_iter().filter(|&((thread, _), _)| thread == forking_thread) {
            self.put_hand(child, block, hand);
        }
    }
}
