//! Profiles as people read them. `emumassif-report` and the public API call this, and so does a session for
//! the summary that ends a run.
//!
//! `input` turns a file of either format into the one model of `model` and `frame`. Every report works on that
//! model, and makes text only as its last step.

pub mod check;
pub mod diff;
pub mod export;
mod frame;
mod graph;
pub mod grouping;
mod holder;
mod holder_table;
pub mod html;
pub mod input;
mod json_reader;
mod library;
mod markdown;
mod massif_reader;
mod model;
mod names;
pub mod overview;
mod package;
mod pairing;
mod pprof;
pub mod print;
pub mod processes;
pub mod resident;
pub mod retainers;
pub mod scope_table;
pub mod section;
pub mod summary;
mod titles;
mod tree;
mod wrappers;

pub use names::{FunctionPath, object_name, without_copy_marks};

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
