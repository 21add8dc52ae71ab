//! Follows pointers from the roots, and then among the lost blocks. It keeps a list and does not recurse, since a
//! linked list may have millions of nodes.

use emumassif_syscalls::Addr;

use crate::heap::graph::objects::{Hold, Target};
use crate::heap::graph::{Graph, ThreadRoots};
use crate::profile::LeakKind;

/// Both are in the order of the graph's blocks.
pub struct Classes {
    pub kinds: Vec<LeakKind>,
    /// For a block that is indirectly lost, the one that is definitely lost and leads to it.
    leaders: Vec<u32>,
}

impl Classes {
    pub fn leader_of(&self, index: usize) -> Option<usize> {
        (self.kinds[index] == LeakKind::Indirect).then(|| self.leaders[index] as usize)
    }
}

pub fn classify(graph: &Graph) -> Classes {
    let kinds = vec![LeakKind::Definite; graph.blocks.count()];
    let mut scan =
        Scan { graph, kinds, leaders: Vec::from_iter(0..graph.blocks.count() as u32), pending: Vec::new() };
    for garbage in graph.garbage() {
        for &block in &garbage.blocks {
            scan.kinds[block] = LeakKind::Reachable;
        }
        if garbage.frees_others {
            scan.pending.extend(&garbage.blocks);
        }
    }
    for (block, target) in graph.runtime_targets() {
        scan.reach_block(block, target.entry.pointer, Some(target), LeakKind::Reachable);
    }
    for pointer in
        graph.roots.threads.iter().flat_map(ThreadRoots::registers).chain(graph.roots.left_behind())
    {
        scan.reach_from_root(pointer);
    }
    for stretch in &graph.root_stretches {
        graph.for_each_root_word(stretch.clone(), |_, pointer| scan.reach_from_root(pointer));
    }
    while let Some(index) = scan.pending.pop() {
        let kind = scan.kinds[index];
        graph
            .for_each_successor(index, |next, pointer, target| scan.reach_block(next, pointer, target, kind));
    }
    for index in 0..graph.blocks.count() {
        if scan.kinds[index] == LeakKind::Definite {
            scan.mark_indirect_from(index);
        }
    }
    // A leader may since have been found to follow a later one.
    for index in (0..graph.blocks.count()).rev() {
        let mut leader = scan.leaders[index];
        while scan.leaders[leader as usize] != leader {
            leader = scan.leaders[leader as usize];
        }
        // The whole way is shortened, or a long list would be walked again for each of its blocks.
        let mut follower = index;
        while follower != leader as usize {
            follower = std::mem::replace(&mut scan.leaders[follower], leader) as usize;
        }
    }
    Classes { kinds: scan.kinds, leaders: scan.leaders }
}

struct Scan<'a> {
    graph: &'a Graph<'a>,
    /// A block is definitely lost until something is found to point to it.
    kinds: Vec<LeakKind>,
    leaders: Vec<u32>,
    /// The blocks whose own words are still to be followed.
    pending: Vec<usize>,
}

impl Scan<'_> {
    fn reach_from_root(&mut self, pointer: Addr) {
        if let Some(index) = self.graph.block_behind(pointer) {
            self.reach_block(index, pointer, None, LeakKind::Reachable);
        }
    }

    /// A root, or a block of the kind `from`, points to a block. `target` is what a runtime says of that pointer.
    fn reach_block(&mut self, index: usize, pointer: Addr, target: Option<Target>, from: LeakKind) {
        if self.kinds[index] == LeakKind::Reachable {
            return;
        }
        // Chance does not hit a runtime's object at its very start, so that is live whatever holds the pointer.
        let is_live =
            from == LeakKind::Reachable || (target.is_none() && self.graph.manager_of(index).is_some());
        let is_declared = target.is_some_and(|target| target.hold > Hold::Guess);
        let is_certain = is_live && (is_declared || self.graph.counts_as_start(pointer, index));
        let kind = if is_certain { LeakKind::Reachable } else { LeakKind::Possible };
        let mut is_leaf = target.is_some_and(|target| target.is_leaf);
        // A pool that was taken from `malloc` is in use as long as a block in it is.
        let mut next = Some(index);
        while let Some(index) = next
            && self.kinds[index] < kind
        {
            self.kinds[index] = kind;
            if !std::mem::take(&mut is_leaf) {
                self.pending.push(index);
            }
            next = self.graph.blocks.enclosing(index);
        }
    }

    /// Every lost block that `leader` leads to is lost because of it. So of a cycle, the first block stays definite.
    fn mark_indirect_from(&mut self, leader: usize) {
        self.pending.push(leader);
        while let Some(source) = self.pending.pop() {
            self.graph.for_each_successor(source, |index, _, _| {
                if index != leader && self.kinds[index] == LeakKind::Definite {
                    self.kinds[index] = LeakKind::Indirect;
                    self.leaders[index] = leader as u32;
                    // An earlier leader has had its own turn.
                    if index > leader {
                        self.pending.push(index);
                    }
                }
            });
        }
    }
}
