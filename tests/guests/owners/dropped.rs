//! The heap is at its peak when `main` drops its variable, which is just outside that variable's scope.

struct Ledger {
    pages: Vec<u8>,
}

fn main() {
    let ledger = Ledger { pages: vec![1; 600_000] };
    std::hint::black_box(&ledger.pages);
}
