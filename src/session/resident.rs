//! The session's side of `--explain-resident`: its part of a process's summary.

use crate::heap::Books;
use crate::profile::{FrameId, SiteId};
use crate::report::{resident, summary};
use crate::stacks::Frames;

/// There are none without the option.
pub fn summary_lines(books: &Books, frames: &Frames) -> Vec<String> {
    let Some(explanation) = books.final_resident() else { return Vec::new() };
    let sites: Vec<SiteId> = books.profile.allocating_sites().collect();
    let numbered = explanation.clone().numbered(&sites, FrameId::index);
    summary::section_lines(&books.profile, frames, |view| resident::sections(&numbered, view))
}
