//! A vector within a cycle grows, and a later line loses the cycle.

use std::cell::RefCell;
use std::rc::Rc;

#[derive(Default)]
struct Section {
    parts: RefCell<Vec<(Rc<Section>, String)>>,
}

#[inline(never)]
fn on_event(section: &mut Option<Rc<Section>>, number: usize) {
    if number % 7 == 0 {
        *section = Some(Rc::default()); // [replaced]
    } else if let Some(open) = section {
        open.parts.borrow_mut().push((open.clone(), "x".repeat(2000)));
    }
}

fn main() {
    let mut section = None;
    for number in 0..=700 {
        on_event(std::hint::black_box(&mut section), number);
    }
}
