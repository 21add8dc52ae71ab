//! The roots in the runtime's own records: what finalizers, cleanups and weak pointers need, and unfinished objects.

use emumassif_syscalls::Addr;

use super::heap::{Evidence, Heap};
use super::image::Image;
use super::paths::Lead;
use super::roots::{Rank, RankedRoots};
use super::types::step;
use crate::heap::graph::objects::{Hold, Root};
use crate::heap::graph::{Graph, WORD_BYTES, for_each_word};

const FINALIZERS: &str = "(finalizers and cleanups)";
const UNFINISHED: &str = "(being allocated)";
/// The pointers of a finalizer, a cleanup or a weak pointer lie among this many words after its header. Whatever else
/// lies there is no address in the heap.
const SPECIAL_WORDS: u64 = 3;

/// A record that the runtime has attached to an object.
struct Special {
    object: Addr,
    is_finalizer: bool,
    /// This follows its header.
    body: Addr,
}

fn specials(heap: &Heap, image: Image) -> Vec<Special> {
    let fields = &heap.records.special;
    let mut specials = Vec::new();
    for span in &heap.spans {
        for record in image.list(image.pointer(span.record + heap.records.span.specials), fields.next) {
            let offset = image.word(record + fields.offset);
            let is_narrow = fields.offset_bytes < WORD_BYTES;
            specials.push(Special {
                object: span.shape.start + if is_narrow { (offset as u16).into() } else { offset },
                is_finalizer: image.byte(record + fields.kind) == heap.landmarks.release.finalizer_kind,
                body: record + fields.size,
            });
        }
    }
    specials
}

/// An object with a finalizer outlives the next collection even if nothing leads to it, and so does all that it holds.
fn held_for_finalizers(heap: &Heap, graph: &Graph) -> Vec<Addr> {
    let image = heap.paths(graph).image;
    let mut held = Vec::new();
    for Special { object, is_finalizer, body } in specials(heap, image) {
        held.extend(is_finalizer.then_some(object));
        held.extend((0..SPECIAL_WORDS).map(|index| image.pointer(body + index * WORD_BYTES)));
    }
    // The runtime clears each entry of a queue once it has run.
    for queue in &heap.landmarks.queues {
        for_each_word(queue.clone(), graph.memory, |_, pointer| held.push(pointer));
    }
    held
}

/// The objects that have weak pointers. Such a pointer's record leads to a handle, which has the object's address.
pub fn weakly_held(heap: &Heap, graph: &Graph) -> Vec<Addr> {
    let image = heap.paths(graph).image;
    let is_weak = |special: &Special| image.pointer(image.pointer(special.body)) == special.object;
    specials(heap, image).into_iter().filter(is_weak).map(|special| special.object).collect()
}

pub fn roots(heap: &Heap, graph: &Graph) -> RankedRoots {
    let lead = Some(Lead { hold: Hold::Incidental, ..Lead::UNTYPED });
    let mut roots = Vec::new();
    for (name, pointers) in
        [(FINALIZERS, &held_for_finalizers(heap, graph)), (UNFINISHED, &heap.landmarks.unfinished)]
    {
        let name = step(name, None);
        let targets =
            pointers.iter().filter_map(|&pointer| heap.target(graph, pointer, Evidence::Pointer, lead));
        roots.extend(targets.map(|target| (Rank::Bookkeeping, Root { steps: vec![name.clone()], target })));
    }
    roots
}
