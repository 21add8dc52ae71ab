//! The words outside the stack that point to one block, and the store that each of those goes back to.
//!
//! A container moves its pointers about as it grows, and that is not the store which the user wants. So a new link takes
//! over the origin of an earlier one if there is a sign that both lie in one container.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::follower::ByMoment;
use super::keepers::{Keeper, KeeperKind};
use super::stamps::Stamp;
use crate::cpu::Mark;
use crate::heap::{BlockId, LiveBlock};

/// While it is moved, a pointer may be in no container for this many instructions.
const LONGEST_MOVE: u64 = 2000;
const MOST_ENDED: usize = 4;
/// Of a block that is shared more widely, only the first links and the latest are looked at as the source of a move.
const MOST_SOURCES: usize = 8;

#[derive(Clone)]
pub struct Store {
    pub stamp: Stamp,
    pub keeper: Keeper,
    /// This block and the later ones did not exist yet.
    pub first_newer: BlockId,
    /// What the word held before.
    pub old_value: Addr,
    /// The pointer is far into its block, so it may be a cursor and no owner.
    pub is_deep: bool,
}

/// How a link came to be, as one of the plan's moments sees it. A block may be in one container at the peak, and in another
/// at exit.
#[derive(Clone)]
pub struct Origin {
    /// The store that put the block into the container which has this link.
    pub store: Rc<Store>,
    /// The link is known to have been in the container that the plan has the block in, so every copy from it is a move.
    is_in_container: bool,
    /// It is not sure which of the stores were moves.
    pub is_guess: bool,
}

impl Origin {
    fn inherit(&mut self, earlier: &Self) {
        if earlier.store.stamp.instructions <= self.store.stamp.instructions {
            self.store = earlier.store.clone();
            self.is_guess = earlier.is_guess;
        }
        self.is_in_container |= earlier.is_in_container;
    }
}

#[derive(Clone)]
pub struct Link {
    pub place: Addr,
    pub store: Rc<Store>,
    pub origins: ByMoment<Origin>,
    /// It has gone, and its word points elsewhere now, as when its node has joined another list.
    pub is_redirected: bool,
    /// While it lasts, these have the CPU report stores over it, and the moves of its container's bounds.
    pub _marks: Vec<Rc<Mark>>,
}

/// How surely a store only moves a pointer within one container.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    Guessed,
    Likely,
    Certain,
}

impl Link {
    /// `is_guess` says that earlier links may have been missed, so this may be a move.
    pub fn new(place: Addr, store: Rc<Store>, marks: Vec<Rc<Mark>>, is_guess: bool) -> Self {
        let origin = Origin { store: store.clone(), is_in_container: false, is_guess };
        Self { place, store, origins: [origin.clone(), origin], is_redirected: false, _marks: marks }
    }

    /// Whether `later` moves this link's pointer to `block`.
    fn move_by(&self, later: &Self, block: &LiveBlock, moment: usize) -> Option<Move> {
        if self.origins[moment].is_in_container {
            return Some(Move::Certain);
        }
        let source = &self.store.keeper;
        let is_from_node = source.is_like(block);
        // A node has been taken out of a chain, and the one after it has its place.
        if source.range.contains(&later.store.old_value) && is_from_node && !self.is_redirected {
            return Some(Move::Likely);
        }
        let sureness = self.look_of(later)?;
        if later.store.stamp.at.is_in_library || is_from_node {
            return Some(sureness);
        }
        // The target is known to be the plan's container, and the source never was.
        (!later.origins[moment].is_in_container).then_some(Move::Guessed)
    }

    /// How much the two keepers and the storing function look like those of a move.
    fn look_of(&self, later: &Self) -> Option<Move> {
        let (source, target) = (&self.store.keeper, &later.store.keeper);
        let at = &later.store.stamp.at;
        if source.range == target.range {
            return (at.is_in_library || at.is_rearranging).then_some(Move::Likely);
        }
        let (
            KeeperKind::Block { live: old, allocated: old_line },
            KeeperKind::Block { live: new, allocated: new_line },
        ) = (&source.kind, &target.kind)
        else {
            return None;
        };
        let is_newer = new.id >= self.store.first_newer;
        let is_successor = old_line.calls.first() == new_line.calls.first()
            && (old.block.site == new.block.site || old.block.requested != new.block.requested);
        if is_newer && is_successor {
            return Some(Move::Likely);
        }
        // A function that rearranges one container says nothing of a pointer, perhaps stale, in another.
        let [old_function, new_function] =
            [old_line, new_line].map(|line| line.calls.first().map(|call| &call.function));
        let is_related = source.is_like(new) || old_function == new_function;
        let is_rearranged = at.is_rearranging && (is_newer || at.is_in_library);
        is_rearranged.then_some(if is_related { Move::Likely } else { Move::Guessed })
    }
}

#[derive(Clone, Default)]
pub struct Links {
    /// The oldest comes first.
    pub live: Vec<Link>,
    /// The latest that have gone, each with when it went.
    ended: Vec<(Link, u64)>,
}

impl Links {
    /// `is_in_container` says whether a link lies in the container that a moment of the plan has the block in.
    pub fn add(&mut self, mut link: Link, block: &LiveBlock, is_in_container: impl Fn(&Link, usize) -> bool) {
        for moment in 0..link.origins.len() {
            // A container may name its new block only after it has filled that, so earlier links are asked again.
            for known in self.live.iter_mut().rev().take(MOST_SOURCES).chain([&mut link]) {
                known.origins[moment].is_in_container =
                    known.origins[moment].is_in_container || is_in_container(known, moment);
            }
            self.trace_back(&mut link, block, moment);
        }
        self.live.push(link);
    }

    fn trace_back(&self, link: &mut Link, block: &LiveBlock, moment: usize) {
        let now = link.store.stamp.instructions;
        let recent = self.ended.iter().filter(|&&(_, end)| now - end <= LONGEST_MOVE).map(|(link, _)| link);
        let (first, later) = self.live.split_at(self.live.len().min(MOST_SOURCES));
        let sources = first.iter().chain(later.iter().rev().take(MOST_SOURCES)).chain(recent);
        let moves =
            Vec::from_iter(sources.filter_map(|source| Some((source.move_by(link, block, moment)?, source))));
        let origin = &mut link.origins[moment];
        // The latest is the nearest on the block's way, where an older one may be in a container that it has passed through.
        match moves.iter().max_by_key(|(sureness, source)| (*sureness, source.store.stamp.instructions)) {
            Some((Move::Certain, _)) => {
                let certain = moves.iter().filter(|(sureness, _)| *sureness == Move::Certain);
                certain.for_each(|(_, source)| origin.inherit(&source.origins[moment]));
            }
            Some((sureness, source)) => {
                origin.inherit(&source.origins[moment]);
                origin.is_guess |=
                    *sureness == Move::Guessed && origin.store.stamp.line() != link.store.stamp.line();
            }
            None => {}
        }
    }

    pub fn take(&mut self, place: Addr) -> Option<Link> {
        let index = self.live.iter().rposition(|link| link.place == place)?;
        Some(self.live.remove(index))
    }

    /// The word at `place` has `new_value` now.
    pub fn end(&mut self, place: Addr, new_value: Addr, now: u64) -> Option<&Link> {
        let ended = self.take(place)?;
        // A node has been put into a chain, before this block.
        let points_to =
            |range: &Range<Addr>| range.contains(&new_value) && *range != ended.store.keeper.range;
        for link in
            self.live.iter_mut().rev().take(MOST_SOURCES).filter(|link| points_to(&link.store.keeper.range))
        {
            link.origins.iter_mut().zip(&ended.origins).for_each(|(origin, earlier)| origin.inherit(earlier));
        }
        if self.ended.len() == MOST_ENDED {
            self.ended.remove(0);
        }
        self.ended.push((Link { _marks: Vec::new(), is_redirected: !new_value.is_null(), ..ended }, now));
        self.ended.last().map(|(link, _)| link)
    }
}
