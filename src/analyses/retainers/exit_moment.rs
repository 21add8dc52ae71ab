//! Decides whether a program that is still at its peak as it calls `exit` is best looked at then. It has filled its newest
//! blocks and stored their addresses by now, but if `main` has returned, the variables of that are gone.

use emumassif_syscalls::{Interruption, Memory};

use crate::heap::LiveBlocks;
use crate::heap::events::{Context, ProcessHeap};
use crate::heap::graph::{Graph, ThreadRoots};

/// A larger heap is not worth another pass, since its last blocks say little about it.
const MOST_BLOCKS: u64 = 100_000;
/// One part in this many of the heap may be lost.
const LOST_PARTS: u64 = 100;

/// Whether the roots still lead to nearly all of the heap.
pub fn shows_the_owners(
    running: ThreadRoots,
    memory: &Memory,
    heap: &dyn ProcessHeap,
    context: &Context,
) -> bool {
    if context.books.profile.peak().blocks > MOST_BLOCKS {
        return false;
    }
    let mut pointers = Vec::from_iter(running.registers());
    let roots = heap.roots(vec![running]);
    let blocks = LiveBlocks::new(heap.list_blocks());
    let scene = context.scene;
    let graph = Graph::new(blocks, &roots, memory, scene.modules, scene.frames, Interruption::watch());
    for stretch in &graph.root_stretches {
        graph.for_each_root_word(stretch.clone(), |_, pointer| pointers.push(pointer));
    }
    // Among a program's globals, some number will seem to point into any large block.
    let block_from =
        |pointer| graph.block_behind(pointer).filter(|&block| graph.counts_as_start(pointer, block));
    let mut starts = Vec::from_iter(pointers.into_iter().filter_map(block_from));
    starts.sort_unstable();
    starts.dedup();
    let mut is_reached = vec![false; graph.blocks.count()];
    graph.mark_from(starts, &mut is_reached, |_, _, _| {});
    let lost = graph.blocks.iter().zip(is_reached).filter(|&(_, is_reached)| !is_reached);
    lost.map(|(live, _)| live.block.requested).sum::<u64>()
        <= context.books.profile.totals().heap / LOST_PARTS
}
