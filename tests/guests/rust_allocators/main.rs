// Holds a large table and many small blocks, from whichever global allocator the features choose.
// With the feature `syn` it holds the syntax trees of the files that it is given instead.
use std::hint::black_box;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "snmalloc-rs")]
#[global_allocator]
static ALLOCATOR: snmalloc_rs::SnMalloc = snmalloc_rs::SnMalloc;

#[cfg(feature = "tikv-jemallocator")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[repr(align(64))]
struct CacheLine(#[allow(dead_code)] [u8; 64]);

#[inline(never)]
fn make_table() -> Vec<u8> {
    let mut table = Vec::with_capacity(1000);
    table.resize(20 << 20, 1);
    table
}

#[inline(never)]
fn make_boxes() -> [(Box<[u8; 96]>, Box<CacheLine>); 1000] {
    std::array::from_fn(|_| (Box::new([1; 96]), Box::new(CacheLine([1; 64]))))
}

fn main() {
    #[cfg(feature = "syn")]
    if std::env::args().len() > 1 {
        let parse = |path| syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap();
        let trees: Vec<syn::File> = std::env::args().skip(1).map(parse).collect();
        return println!("{}", black_box(trees).len());
    }
    let boxes = black_box(make_boxes());
    println!("{} {}", black_box(make_table()).len(), boxes.len());
}
