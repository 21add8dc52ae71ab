// Has the shape that the page's checks expect of each language. Its arguments are the sizes of the two lines of `fill`.
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Mutex;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

struct Node {
    next: RefCell<Option<Rc<Node>>>,
}

fn descend(depth: u32) -> Vec<u8> {
    if depth == 0 { vec![1; 3_000_000] } else { descend(depth - 1) }
}

fn fill(first: usize, second: usize) -> usize {
    let first = vec![2; first]; // first
    let second = vec![3; second]; // second
    let scratch = vec![4_u8; 4_000_000]; // scratch
    *KEPT.lock().unwrap() = Vec::from([first, second, descend(12)]);
    scratch.len()
}

fn lose_a_cycle() {
    let node = Rc::new(Node { next: RefCell::new(None) });
    *node.next.borrow_mut() = Some(Rc::new(Node { next: RefCell::new(Some(node.clone())) }));
}

fn main() {
    let size = |index| std::env::args().nth(index).unwrap().parse().unwrap();
    lose_a_cycle();
    fill(size(1), size(2));
}
