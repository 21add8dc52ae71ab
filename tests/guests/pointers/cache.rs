//! Two lines fill each container, and a third forgets a buffer.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;

#[derive(Default)]
struct Cache {
    log: Vec<String>,
    by_key: HashMap<u32, Vec<u8>>,
    sorted: BTreeMap<u32, Box<[u8]>>,
}

#[inline(never)]
fn first_way(cache: &mut Cache, key: u32) {
    cache.log.push("l".repeat(500)); // [first log]
    cache.by_key.insert(key, vec![1; 1000]); // [first key]
    cache.sorted.insert(key.reverse_bits(), Box::new([1; 300])); // [first sorted]
}

#[inline(never)]
fn second_way(cache: &mut Cache, key: u32) {
    cache.log.insert(0, "l".repeat(500)); // [second log]
    cache.by_key.entry(key).or_insert(vec![2; 1000]); // [second key]
    cache.sorted.insert(key.reverse_bits(), Box::new([2; 300])); // [second sorted]
}

#[inline(never)]
fn forget() {
    let scratch = Box::into_raw(Box::new([3u8; 200]));
    black_box(scratch);
}

fn main() {
    let mut cache = Cache::default();
    for key in 0..300 {
        if key % 3 == 0 { second_way(&mut cache, key) } else { first_way(&mut cache, key) }
        forget();
    }
    black_box(&cache);
}
