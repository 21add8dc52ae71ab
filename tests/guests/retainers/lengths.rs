// Each container has 300 elements.
use std::any::Any;
use std::collections::{BTreeSet, BinaryHeap, HashSet};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Reply {
    key: u32,
    body: Vec<u8>,
}

struct All {
    hashed: HashSet<Reply>,
    ordered: BTreeSet<Reply>,
    heap: BinaryHeap<Reply>,
    boxed: Box<[Reply]>,
    counted: Rc<[Reply]>,
    shared: Arc<[Reply]>,
    any: Arc<dyn Any>,
}

fn render(key: u32) -> Reply {
    Reply { key, body: vec![1; 10_000] }
}

fn filled<T: FromIterator<Reply>>() -> T {
    (0..300).map(render).collect()
}

fn main() {
    let all = All {
        hashed: filled(),
        ordered: filled(),
        heap: filled(),
        boxed: filled(),
        counted: filled(),
        shared: filled(),
        any: Arc::new(render(0)),
    };
    black_box(&all);
    // This makes a peak that no earlier moment is near.
    drop(black_box(vec![1_u8; 10_000_000]));
    black_box(&all);
}
