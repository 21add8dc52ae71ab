// One 20 MiB Vec, from whichever global allocator the features choose.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "tikv-jemallocator")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[inline(never)]
fn make_table() -> Vec<u8> {
    let mut table = Vec::with_capacity(1000);
    table.resize(20 << 20, 1);
    table
}

fn main() {
    println!("{}", std::hint::black_box(make_table()).len());
}
