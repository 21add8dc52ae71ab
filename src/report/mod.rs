//! Profiles as people read them.

pub mod check;
pub mod diff;
pub mod export;
mod function;
pub mod html;
pub mod input;
mod massif_reader;
pub mod overview;
pub mod print;
pub mod summary;
mod timeline;

/// A number with commas between its thousands.
pub fn with_commas(number: u64) -> String {
    let mut text = number.to_string();
    (1..text.len()).rev().skip(2).step_by(3).for_each(|position| text.insert(position, ','));
    text
}
