//! Profiles as people read them. `emumassif-report` and the public API call this, and so does a session for
//! the summary that ends a run.
//!
//! `input` turns a file of either format into the one model of `model`. Every report works on that
//! model, and makes text only as its last step. No analysis is named here: the caller passes their views in.

pub mod by_type;
pub mod check;
pub mod diff;
pub mod export;
pub mod figures;
mod graph;
pub mod grouping;
pub mod holder_table;
pub mod html;
pub mod input;
mod json_reader;
mod line_pairs;
mod markdown;
mod massif_reader;
pub mod model;
mod moved_lines;
pub mod overview;
mod package;
mod pairing;
mod pprof;
pub mod print;
pub mod section;
pub mod summary;
mod test_run;
mod titles;
mod tree;
mod usable;

use html::data::SiteMeasure;
pub use html::notices::Unrecorded;
use html::tabs::Tab;
use model::RunRecord;
use section::{Section, SectionView};

use crate::profile::json::JsonProfile;
pub use crate::profile::numbers::with_commas;

/// How one analysis shows its part of a profile. Each function gives nothing for a profile that lacks the part.
pub struct AnalysisView {
    pub sections: fn(&JsonProfile, &SectionView) -> Vec<Section>,
    /// The second run is the baseline. A tab with no parts is left out.
    pub tabs: fn(&RunRecord, Option<&RunRecord>) -> Vec<Tab>,
    /// What it adds to the page's flame graph.
    pub measures: fn(&RunRecord) -> Vec<SiteMeasure>,
    pub unrecorded: fn(&JsonProfile) -> Option<Unrecorded>,
}
