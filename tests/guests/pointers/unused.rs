//! A lost enum's unused bytes point to a cycle that was lost before it. Another cycle is built by a long call.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;

struct Scope<const SIZE: usize> {
    links: RefCell<Vec<Rc<Self>>>,
    _text: [u8; SIZE],
}

fn new_scope<const SIZE: usize>() -> Rc<Scope<SIZE>> {
    Rc::new(Scope { links: RefCell::default(), _text: [1; SIZE] })
}

#[allow(dead_code)]
enum Value {
    Small(u8),
    Large([usize; 32]),
}

#[inline(never)]
fn lose_cycle() {
    let scope = new_scope::<3000>();
    scope.links.borrow_mut().push(scope.clone());
    black_box([Rc::as_ptr(&scope); 64]);
} // [cycled]

#[inline(never)]
fn new_value() -> *mut Value {
    Box::into_raw(Box::new(black_box(Value::Small(1))))
}

#[inline(never)]
fn add_child(parent: &Rc<Scope<5000>>) {
    let child = new_scope();
    child.links.borrow_mut().push(parent.clone());
    parent.links.borrow_mut().push(child);
}

#[inline(never)]
fn lose_tree() {
    let root = new_scope();
    add_child(&root);
} // [rooted]

static mut LATEST: *mut Value = std::ptr::null_mut();

fn main() {
    for _ in 0..20 {
        lose_cycle();
        let value = new_value();
        unsafe { (&raw mut LATEST).write_volatile(value) };
    }
    lose_tree();
}
