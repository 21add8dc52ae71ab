// Containers of each kind are filled from one call stack, and all are dropped before the exit.
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::rc::Rc;

struct Reply {
    body: Vec<u8>,
}

enum Stored {
    Inline(Reply),
    Boxed { reply: Box<Reply> },
}

#[derive(Default)]
struct Server {
    sessions: HashMap<u32, Reply>,
    recent: VecDeque<Reply>,
    ordered: BTreeMap<u32, Rc<Reply>>,
    stored: Vec<Stored>,
}

#[inline(never)]
fn render(key: u32) -> Reply {
    Reply { body: vec![1 + (key % 26) as u8; 10_000] }
}

fn main() {
    let mut server = Server::default();
    let mut batch = Vec::with_capacity(50);
    for key in 0..1000 {
        let reply = render(key);
        match key % 25 {
            0 => batch.push(reply),
            1 => server.stored.push(Stored::Inline(reply)),
            2..=3 => server.stored.push(Stored::Boxed { reply: Box::new(reply) }),
            4..=7 => drop(server.ordered.insert(key, Rc::new(reply))),
            8..=14 => server.recent.push_back(reply),
            _ => drop(server.sessions.insert(key, reply)),
        }
    }
    // These leave their pointers behind in the deque's spare room.
    batch.extend(server.recent.drain(..5));
    let largest = vec![0_u8; 200_000];
    server.stored.push(Stored::Inline(Reply { body: largest }));
    for spin in 0..500_000 {
        black_box((spin, &server, &batch));
    }
}
