//! Finds the objects that Python's collector would free, as it does: all their references come from each other.
//!
//! An object with a reference that nothing explains is in native code's hands, or has been leaked by it.

use emumassif_syscalls::Addr;

use super::census::Heap;
use crate::heap::graph::Graph;
use crate::heap::graph::objects::Hold;

pub fn find(heap: Heap, graph: &Graph, is_reached: &[bool]) -> Vec<usize> {
    let candidates = Vec::from_iter(heap.live_objects().filter(|object| !is_reached[object.block]));
    let blocks = Vec::from_iter(candidates.iter().map(|object| object.block));
    let mut explained = vec![0_u32; is_reached.len()];
    // Native blocks, such as a C++ object's, may be links in a cycle too.
    graph.mark_from(blocks.clone(), &mut is_reached.to_vec(), |next, pointer: Addr, hold| {
        if hold != Some(Hold::Guess) && heap.object_in(next).is_some_and(|object| object.address == pointer) {
            explained[next] = explained[next].saturating_add(1);
        }
    });

    let held = candidates.iter().filter(|&&object| {
        heap.count_of_references(object).is_none_or(|count| count > explained[object.block])
    });
    let mut is_held = is_reached.to_vec();
    graph.mark_from(held.map(|object| object.block).collect(), &mut is_held, |_, _, _| {});
    blocks.into_iter().filter(|&block| !is_held[block]).collect()
}
