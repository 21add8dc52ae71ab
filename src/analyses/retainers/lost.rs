//! Finds the lost blocks that all the other lost ones hang from.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analyses::pointers::plan::LostCycle;
use crate::heap::graph::Graph;

/// `lost` are in the order in which they should be preferred. Of a cycle, only the first is among those returned.
pub fn leaders(graph: &Graph, lost: &[usize]) -> Vec<usize> {
    let mut is_unvisited = vec![false; graph.blocks.count()];
    lost.iter().for_each(|&block| is_unvisited[block] = true);
    let mut starts = Vec::new();
    for &start in lost {
        if !std::mem::take(&mut is_unvisited[start]) {
            continue;
        }
        starts.push(start);
        let mut pending = vec![start];
        while let Some(source) = pending.pop() {
            graph.for_each_successor(source, |block, _, _| {
                if std::mem::take(&mut is_unvisited[block]) {
                    pending.push(block);
                }
            });
        }
    }
    // No start leads to a later one, so one that has no owner when its turn comes in this order hangs from none.
    starts.reverse();
    starts
}

/// Finds the cycles of lost blocks, for `--track-pointers`.
pub struct LostCycles<'a> {
    graph: &'a Graph<'a>,
    /// The other lost blocks that point to each.
    sources: FxHashMap<usize, Vec<usize>>,
}

impl<'a> LostCycles<'a> {
    pub fn new(graph: &'a Graph<'a>, is_lost: impl Fn(usize) -> bool) -> Self {
        let mut sources: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        for source in (0..graph.blocks.count()).filter(|&block| is_lost(block)) {
            graph.for_each_successor(source, |block, _, _| {
                if block != source && is_lost(block) {
                    sources.entry(block).or_default().push(source);
                }
            });
        }
        Self { graph, sources }
    }

    /// All that leads to one of the [`leaders`] is in its cycle, if it `follows` that too. Any other has only a stale pointer to it.
    pub fn through(&self, leader: usize, follows: impl Fn(usize) -> bool) -> LostCycle {
        const MOST_BLOCKS: usize = 1000;
        let mut members = vec![leader];
        let mut stale_holders = Vec::new();
        let mut is_seen = FxHashSet::from_iter([leader]);
        let mut next = 0;
        while next < members.len() && members.len() <= MOST_BLOCKS {
            let sources = self.sources.get(&members[next]).into_iter().flatten();
            for &source in sources.filter(|&&source| is_seen.insert(source)) {
                if follows(source) {
                    members.push(source);
                } else {
                    stale_holders.push(source);
                }
            }
            next += 1;
        }
        let ids = |blocks: &[usize]| {
            blocks.iter().take(MOST_BLOCKS).map(|&block| self.graph.blocks.get(block).id).collect()
        };
        LostCycle {
            blocks: ids(&members),
            is_whole: members.len() <= MOST_BLOCKS,
            stale_holders: ids(&stale_holders),
        }
    }
}
