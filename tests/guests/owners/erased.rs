//! Owners that only a vtable, a future's state or the call that allocated explains.
use std::cell::{Cell, RefCell};
use std::future::{Future, pending};
use std::hint::black_box;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

trait Store { fn size(&self) -> usize; }
struct Disk { pages: Vec<u8> }
#[repr(align(32))]
struct Memory { rows: Vec<u8> }
impl Store for Disk { fn size(&self) -> usize { self.pages.len() } }
impl Store for Memory { fn size(&self) -> usize { self.rows.len() } }

async fn session() {
    let body = vec![1u8; 500_000];
    pending::<()>().await;
    black_box(&body);
}

async fn spawned() {
    let backlog = vec![2u8; 450_000];
    pending::<()>().await;
    black_box(&backlog);
}

// As an async runtime does, this points to a task by its header alone.
struct Header { state: usize }
#[repr(C)]
struct Task<F> { header: Header, future: F }
struct Database { entries: Vec<u8> }
thread_local! {
    static QUEUE: Cell<*const Header> = const { Cell::new(std::ptr::null()) };
    static SCRATCH: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
}

#[inline(never)]
fn spawn<F: Future>(future: F) {
    let task = Box::leak(Box::new(Task { header: Header { state: 0 }, future }));
    let _ = unsafe { Pin::new_unchecked(&mut task.future) }.poll(&mut Context::from_waker(Waker::noop()));
    QUEUE.set(&task.header);
}

struct Node { next: Option<Rc<RefCell<Node>>>, data: Vec<u8> }

#[inline(never)]
fn lose_cycle() {
    let node = Rc::new(RefCell::new(Node { next: None, data: vec![3; 200_000] }));
    node.borrow_mut().next = Some(node.clone());
    black_box(&node);
}

#[inline(never)]
fn scrub() { black_box([0u8; 8192]); }

#[inline(never)]
fn set_up() {
    for _ in 0..3 { lose_cycle(); }
    spawn(spawned());
}

fn main() {
    set_up();
    scrub();
    let stores: Vec<Box<dyn Store>> = vec![Box::new(Disk { pages: vec![4; 800_000] })];
    let shared: Arc<dyn Store> = Arc::new(Memory { rows: vec![5; 700_000] });
    let mut task: Pin<Box<dyn Future<Output = ()>>> = Box::pin(session());
    let _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    let db = Arc::new(Database { entries: vec![6; 900_000] });
    SCRATCH.set(vec![Arc::as_ptr(&db) as usize - 16].leak().as_ptr().cast());
    black_box((&stores, &shared, &task, &db, QUEUE.get(), SCRATCH.get()));
    drop(black_box(Box::new(1)));
    black_box((&stores, &shared, &task, &db));
}
