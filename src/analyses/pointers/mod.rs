//! `--track-pointers`: finds the line at which a block was put into what keeps it, or at which its last pointer went.
//!
//! It takes two runs. In the first, the retainers choose some blocks of their largest rows, which makes a [`Plan`]. The
//! second is a replay, in which a [`Follower`] hears of every store of those blocks' addresses.

mod answers;
mod arrays;
mod followed;
mod follower;
mod hands;
mod keepers;
mod links;
mod locals;
pub mod plan;
mod removals;
mod stamps;
mod tracks;
mod wording;

pub use follower::{Follower, Following};

use crate::report::{AnalysisView, Unrecorded};

pub const VIEW: AnalysisView = AnalysisView {
    sections: wording::sections,
    tabs: |run, _| vec![wording::tab(run)],
    measures: |_| Vec::new(),
    unrecorded: |json| {
        let is_lacking = json.retention.retainers_at_exit.is_some() && json.pointers.is_none();
        let question = "Which line stored it, or lost it?";
        is_lacking.then_some(Unrecorded { question, option: "--track-pointers=yes" })
    },
};
