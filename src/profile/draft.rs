//! A JSON profile in the making. The session starts one, and each analysis adds its part.
//!
//! Its frames have numbers but no names yet, since naming them all is slow and the summary needs few.

use rustc_hash::FxHashMap;

use super::json::{JsonProfile, JsonStack};
use super::{FrameId, SiteId};

pub struct Draft {
    pub json: JsonProfile,
    /// Advice for the end of the summary of a run, which no file stores.
    pub hints: Vec<String>,
    /// The site of each of its stacks, in rising order.
    sites: Vec<SiteId>,
    /// The frame that each number stands for. They are numbered afresh, since other processes share the run's numbers.
    frames: Vec<FrameId>,
    frame_numbers: FxHashMap<FrameId, usize>,
}

impl Draft {
    /// `json` has no stacks yet.
    pub fn new(json: JsonProfile) -> Self {
        Self {
            json,
            hints: Vec::new(),
            sites: Vec::new(),
            frames: Vec::new(),
            frame_numbers: FxHashMap::default(),
        }
    }

    /// Sites must come in rising order.
    pub fn add_stack(&mut self, site: SiteId, frames: Vec<FrameId>, figures: JsonStack) {
        self.add_other_stack(frames, figures);
        self.sites.push(site);
    }

    /// Adds a stack with no site. Those with one must all come first.
    pub fn add_other_stack(&mut self, frames: Vec<FrameId>, figures: JsonStack) {
        let frames = frames.into_iter().map(|id| self.number_of_frame(id)).collect();
        self.json.stacks.push(JsonStack { frames, ..figures });
    }

    pub fn sites(&self) -> &[SiteId] {
        &self.sites
    }

    pub fn frames(&self) -> &[FrameId] {
        &self.frames
    }

    /// The index among `stacks`, which the site of ignored blocks lacks.
    pub fn stack_of_site(&self, site: SiteId) -> Option<usize> {
        self.sites.binary_search_by_key(&site.index(), |site| site.index()).ok()
    }

    pub fn number_of_frame(&mut self, id: FrameId) -> usize {
        *self.frame_numbers.entry(id).or_insert_with(|| {
            self.frames.push(id);
            self.frames.len() - 1
        })
    }
}
