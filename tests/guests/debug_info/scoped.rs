//! Methods and closures whose bare names are the same, inlined and not.

use std::hint::black_box;

struct Cache(Vec<u8>);
struct Index(Vec<u8>);

impl Cache {
    #[inline(always)]
    fn new(size: usize) -> Self {
        Self(vec![1; size])
    }
}

impl Index {
    #[inline(always)]
    fn new(size: usize) -> Self {
        Self(vec![2; size])
    }
}

#[inline(never)]
fn call(make: &dyn Fn() -> Vec<u8>) -> Vec<u8> {
    black_box(make)()
}

fn main() {
    let size = black_box(100_000);
    let cache = Cache::new(size);
    let index = Index::new(2 * size);
    let inlined = || vec![3_u8; 3 * size];
    let real = || vec![4_u8; 4 * size];
    black_box((cache.0, index.0, inlined(), call(&real)));
}
