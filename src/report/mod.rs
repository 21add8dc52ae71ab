//! Profiles as people read them.

pub mod check;
pub mod diff;
pub mod input;
mod massif_reader;
pub mod summary;

/// A number with commas between its thousands.
pub fn with_commas(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
