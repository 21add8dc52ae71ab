//! Indexes made-up words in the standard collections.
use std::collections::{BTreeMap, HashMap};

fn main() {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for place in 0..600_000_usize {
        places.entry(format!("word{}", place * 2_654_435_761 % 100_003)).or_default().push(place);
    }
    let sorted: BTreeMap<String, usize> = places.iter().map(|(word, list)| (word.to_uppercase(), list.len())).collect();
    println!("{} {:?}", sorted.len(), sorted.first_key_value());
}
