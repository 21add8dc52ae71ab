//! Names as people read them, and the holder of a call stack: the function that the user would change.
//!
//! The analyses and the reports both ask here, so that a row has one name wherever it is shown.

pub mod frame;
pub mod holder;
pub mod library;
pub mod line_match;
mod live;
pub mod names;
pub mod paths;
pub mod wrappers;

pub use live::{FrameCache, own_function};

/// A number with commas between its thousands.
pub fn with_commas(number: u64) -> String {
    let mut text = number.to_string();
    let mut end = text.len();
    while end > 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

/// A number with its noun, as in `1 block` and `1,000 blocks`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count), if count == 1 { "" } else { "s" })
}
