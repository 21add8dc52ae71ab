//! Finds the objects that Python's collector would free, as it does: all their references come from each other.
//!
//! An object with a reference that nothing explains is in native code's hands, or has been leaked by it.

use super::census::Heap;
use crate::heap::graph::Graph;

pub fn find(heap: Heap, graph: &Graph, is_reached: &[bool]) -> Vec<usize> {
    let candidates = Vec::from_iter(heap.live_objects().filter(|object| !is_reached[object.block]));
    let mut explained = vec![0_u32; is_reached.len()];
    // Native blocks, such as a C++ object's, may be links in a cycle too.
    let mut is_seen = is_reached.to_vec();
    let mut pending = Vec::from_iter(candidates.iter().map(|object| object.block));
    pending.iter().for_each(|&block| is_seen[block] = true);
    while let Some(block) = pending.pop() {
        graph.for_each_successor(block, |next, pointer, target| {
            if heap.object_in(next).is_some_and(|object| object.address == pointer) {
                explained[next] = explained[next].saturating_add(1);
            }
            if !std::mem::replace(&mut is_seen[next], true) && target.is_none_or(|target| !target.is_leaf) {
                pending.push(next);
            }
        });
    }

    let mut is_held = is_reached.to_vec();
    for object in &candidates {
        // One that nothing at all points to is about to be stored, or has been leaked.
        if heap.count_of_references(*object).is_none_or(|count| count > explained[object.block]) {
            is_held[object.block] = true;
            pending.push(object.block);
        }
    }
    while let Some(block) = pending.pop() {
        graph.for_each_successor(block, |next, _, target| {
            if !std::mem::replace(&mut is_held[next], true) && target.is_none_or(|target| !target.is_leaf) {
                pending.push(next);
            }
        });
    }
    candidates.iter().map(|object| object.block).filter(|&block| !is_held[block]).collect()
}
