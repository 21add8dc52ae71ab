//! Keeps memory in the ways of a tokio server, and exits while its tasks wait. Its argument says how.

use std::collections::HashMap;
use std::future::pending;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::{unbounded_channel, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::sleep;

const HOUR: Duration = Duration::from_secs(3600);

struct Order {
    lines: Vec<u8>,
}

struct Accounts {
    balances: Mutex<HashMap<u32, Vec<u8>>>,
}

struct Index {
    keys: Vec<Bytes>,
}

async fn take_orders(queue: UnboundedSender<Order>) {
    for _ in 0..500 {
        queue.send(Order { lines: vec![1; 2000] }).unwrap();
    }
    sleep(HOUR).await;
}

async fn ship(mut backlog: UnboundedReceiver<Order>) {
    sleep(HOUR).await;
    while let Some(order) = backlog.recv().await {
        black_box(order.lines);
    }
}

async fn audit(accounts: Arc<Accounts>) {
    pending::<()>().await;
    black_box(accounts);
}

async fn render() -> Vec<u8> {
    vec![2; 7000]
}

async fn supervise() {
    let mut finished = JoinSet::new();
    for _ in 0..100 {
        finished.spawn(render());
    }
    sleep(HOUR).await;
    black_box(finished);
}

/// Within the runtime, a thread-local variable leads to the tasks. Outside it, only the local does.
fn serve(exits_within: bool) {
    let accounts = Arc::new(Accounts { balances: Mutex::default() });
    accounts.balances.lock().unwrap().insert(0, vec![3; 800_000]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (queue, backlog) = unbounded_channel();
    runtime.spawn(take_orders(queue));
    runtime.spawn(ship(backlog));
    runtime.spawn(audit(accounts.clone()));
    runtime.spawn(supervise());
    runtime.block_on(async {
        sleep(Duration::from_millis(50)).await;
        if exits_within {
            leave();
        }
    });
    leave();
    black_box((&accounts, &runtime));
}

#[inline(never)]
fn leave() {
    black_box(vec![4_u8; 300_000]);
    if black_box(true) {
        std::process::exit(0);
    }
}

fn slice() {
    let mut index = Index { keys: Vec::with_capacity(40) };
    for number in 0..20 {
        index.keys.push(Bytes::from(vec![number + 1; 50_000]).slice(1000..1100));
        index.keys.push(Bytes::from(vec![number + 1; 10_000]));
    }
    black_box(&index);
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("slice") => slice(),
        way => serve(way == Some("within")),
    }
}
