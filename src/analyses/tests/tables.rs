//! Tells when one of Python's dicts moves to a new table.
//!
//! The interpreter's own dicts, such as that of all names, fill up with every test that a file defines. The test that
//! happens to add the entry which makes one move must not pay for the new table.

const SMALLEST_LOG: u32 = 3;
const GREATEST_LOG: u32 = 32;
/// These differ between versions, and between dicts of strings and others.
const HEADER_BYTES: [u64; 2] = [32, 40];
const ENTRY_BYTES: [u64; 2] = [16, 24];

/// Whether a dict's table of keys may have this size. It has an index for each bucket, and entries for two thirds of them.
pub fn is_table_size(bytes: u64) -> bool {
    let possible = (SMALLEST_LOG..GREATEST_LOG).take_while(|&log| 1 << log < bytes);
    possible.into_iter().any(|log| {
        let buckets: u64 = 1 << log;
        let indices = buckets * u64::from(log / u8::BITS + 1).next_power_of_two();
        ENTRY_BYTES
            .iter()
            .any(|entry| HEADER_BYTES.contains(&bytes.wrapping_sub(indices + buckets * 2 / 3 * entry)))
    })
}
