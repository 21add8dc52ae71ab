//! Two constructors and two closures that are inlined under equal bare names. The arguments are their sizes in KiB.

use std::hint::black_box;

struct Cache(Vec<u8>);
struct Index(Vec<u8>);

impl Cache {
    #[inline(always)]
    fn new(kibibytes: usize) -> Self {
        Self(vec![1; kibibytes << 10])
    }
}

impl Index {
    #[inline(always)]
    fn new(kibibytes: usize) -> Self {
        Self(vec![2; kibibytes << 10])
    }
}

fn main() {
    let sizes: Vec<usize> = std::env::args().skip(1).map(|word| word.parse().unwrap()).collect();
    let rows = || vec![3_u8; sizes[2] << 10];
    let columns = || vec![4_u8; sizes[3] << 10];
    let cache = Cache::new(sizes[0]);
    let index = Index::new(sizes[1]);
    black_box((&cache.0, &index.0, &rows(), &columns()));
}
