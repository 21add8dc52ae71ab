//! The blocks that processes have in common since a `fork`. In a whole tree each counts once, until its last holder
//! lets go.
//!
//! Ids rise, so a fork only notes the next id, whatever the size of the heap. After it, a process notes only the blocks
//! that it gives up while a relative still has them.

use std::collections::BTreeMap;

use emumassif_syscalls::SpaceId;
use rustc_hash::FxHashSet;

use super::live_blocks::BlockId;

/// A process, and the line of processes whose memory it is a copy of.
#[derive(Clone)]
pub struct Lineage {
    pub space: SpaceId,
    /// The oldest comes first. Each has the first id that was given out after the line left it.
    ancestors: Vec<(SpaceId, BlockId)>,
}

impl Lineage {
    pub fn new(space: SpaceId) -> Self {
        Self { space, ancestors: Vec::new() }
    }

    pub fn child(&self, space: SpaceId, next_id: BlockId) -> Self {
        Self { space, ancestors: [&self.ancestors[..], &[(self.space, next_id)]].concat() }
    }

    /// The process that allocated one of this one's blocks.
    #[inline]
    pub fn allocator_of(&self, id: BlockId) -> SpaceId {
        self.ancestors.iter().find(|&&(_, end)| id < end).map_or(self.space, |&(ancestor, _)| ancestor)
    }

    /// The blocks before this one are inherited.
    pub fn first_own_id(&self) -> BlockId {
        self.ancestors.last().map_or(BlockId::FIRST, |&(_, end)| end)
    }

    /// Whether it has had every block that `other` has inherited.
    fn covers_inheritance_of(&self, other: &Self) -> bool {
        let Some(&(parent, end)) = other.ancestors.last() else { return true };
        self.space == parent
            || self.ancestors.iter().any(|&(ancestor, left)| ancestor == parent && left >= end)
    }
}

/// The blocks that may have no holder left if one process goes.
pub struct Unkept {
    from: BlockId,
    older: FxHashSet<BlockId>,
}

impl Unkept {
    pub fn all() -> Self {
        Self { from: BlockId::FIRST, older: FxHashSet::default() }
    }

    #[inline]
    pub fn may_include(&self, id: BlockId) -> bool {
        id >= self.from || self.older.contains(&id)
    }
}

struct Relative {
    lineage: Lineage,
    /// The blocks that it has freed, and that another still holds.
    given_up: FxHashSet<BlockId>,
}

/// The living processes whose memory comes from one program's start. The blocks in question are always ones that the
/// process `space` holds.
pub struct Family(BTreeMap<SpaceId, Relative>);

impl Family {
    pub fn new(founder: &Lineage) -> Self {
        Self([(founder.space, Relative { lineage: founder.clone(), given_up: FxHashSet::default() })].into())
    }

    pub fn add_child(&mut self, parent: SpaceId, child: &Lineage) {
        let given_up = self.0[&parent].given_up.clone();
        self.0.insert(child.space, Relative { lineage: child.clone(), given_up });
    }

    pub fn remove(&mut self, space: SpaceId) {
        self.0.remove(&space);
    }

    fn others(&self, space: SpaceId) -> impl Iterator<Item = &Relative> {
        self.0.values().filter(move |relative| relative.lineage.space != space)
    }

    pub fn is_held_by_others(&self, space: SpaceId, id: BlockId) -> bool {
        let allocator = self.0[&space].lineage.allocator_of(id);
        self.others(space)
            .any(|other| other.lineage.allocator_of(id) == allocator && !other.given_up.contains(&id))
    }

    /// Usually one relative, its parent, holds all that a process has inherited, but for a few blocks.
    pub fn unkept_of(&self, space: SpaceId) -> Unkept {
        let own = &self.0[&space].lineage;
        let covering = self.others(space).filter(|other| other.lineage.covers_inheritance_of(own));
        let keeper = covering.min_by_key(|other| other.given_up.len());
        keeper.map_or_else(Unkept::all, |keeper| Unkept {
            from: own.first_own_id(),
            older: keeper.given_up.clone(),
        })
    }

    /// A process gives a block up. Returns whether another still holds it.
    pub fn give_up(&mut self, space: SpaceId, id: BlockId) -> bool {
        let is_held = self.is_held_by_others(space, id);
        if !is_held {
            for relative in self.0.values_mut() {
                relative.given_up.remove(&id);
            }
        } else if let Some(own) = self.0.get_mut(&space) {
            own.given_up.insert(id);
        }
        is_held
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use emumassif_syscalls::Random;

    use super::*;

    /// The judge gives each process a whole copy of its blocks.
    #[test]
    fn a_block_is_held_for_as_long_as_any_copy_has_it() {
        for seed in 0..100 {
            let mut random = Random::new(seed);
            let mut spaces = (1..).map(SpaceId::from_number);
            let founder = Lineage::new(spaces.next().unwrap());
            let mut family = Family::new(&founder);
            let mut processes = vec![(founder, BTreeSet::new())];
            let mut next_id = BlockId::FIRST;
            for _ in 0..300 {
                let (lineage, mut held) = processes.swap_remove(random.draw() as usize % processes.len());
                let space = lineage.space;
                let is_in_others = |id: &BlockId| processes.iter().any(|(_, other)| other.contains(id));
                match random.draw() % 8 {
                    0 if !processes.is_empty() => {
                        let unkept = family.unkept_of(space);
                        for id in held {
                            let is_released = unkept.may_include(id) && !family.is_held_by_others(space, id);
                            assert_eq!(is_released, !is_in_others(&id), "seed {seed}");
                            if is_released {
                                family.give_up(space, id);
                            }
                        }
                        family.remove(space);
                        continue;
                    }
                    1 => {
                        let child = lineage.child(spaces.next().unwrap(), next_id);
                        family.add_child(space, &child);
                        processes.push((child, held.clone()));
                    }
                    2..5 if !held.is_empty() => {
                        let id = *held.iter().nth(random.draw() as usize % held.len()).unwrap();
                        held.remove(&id);
                        assert_eq!(family.give_up(space, id), is_in_others(&id), "seed {seed}");
                    }
                    _ => {
                        held.insert(next_id);
                        next_id = next_id.next();
                    }
                }
                processes.push((lineage, held));
            }
        }
    }
}
