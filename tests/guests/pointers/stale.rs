//! Variables have stale copies of a pointer: one that was moved from, and an enum's unused bytes. A number has a live one.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;

struct Node {
    links: RefCell<Vec<Rc<Node>>>,
    _text: [u8; 2000],
}

#[inline(always)]
fn add(root: &mut Option<Rc<Node>>) {
    let node = Rc::new(Node { links: RefCell::default(), _text: [1; 2000] });
    if let Some(top) = root {
        node.links.borrow_mut().push(top.clone());
        top.links.borrow_mut().push(node);
    } else {
        *root = Some(node);
    }
}

#[inline(never)]
fn grow_trees() {
    let mut root = None;
    for _ in 0..30 {
        add(&mut root);
        add(&mut root);
        root = None; // [uprooted]
        black_box(&mut root);
    }
}

#[allow(dead_code)]
enum Event {
    Key(u8),
    Resize([usize; 4]),
}

#[inline(never)]
fn next_event(number: usize) -> Option<Event> {
    (number < 30).then_some(Event::Key(1))
}

#[inline(never)]
fn keep(texts: &mut Vec<*mut i8>) {
    texts.push(std::ffi::CString::new("x".repeat(5000)).unwrap().into_raw());
}

#[inline(never)]
fn drop_handle() {
    let mut handle = Box::into_raw(Box::new([1u8; 30000])) as usize;
    black_box(&mut handle);
    black_box(next_event(black_box(0)));
    handle = 0; // [numbered]
    black_box(&mut handle);
}

fn main() {
    grow_trees();
    drop_handle();
    let mut texts = Vec::new();
    let mut number = 0;
    while let Some(event) = next_event(number) {
        black_box(&event);
        if number % 2 == 0 {
            keep(&mut texts);
        } else {
            texts = Vec::new(); // [emptied]
        }
        number += 1;
    }
}
