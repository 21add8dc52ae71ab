//! Finds the lost blocks that all the other lost ones hang from.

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
