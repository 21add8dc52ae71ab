//! A stored profile, whichever kind of file it came from. The two readers make it, and every report reads it.

use std::rc::Rc;

use super::frame::ReportFrame;
use crate::profile::json::{JsonExit, JsonMode, JsonObject};
use crate::profile::{Leaks, Totals};

pub struct StoredProfile {
    /// What messages call the file.
    pub name: String,
    /// Says that the file does not describe a whole run.
    pub warning: Option<String>,
    /// What follows each `desc:` in a massif.out.
    pub descriptions: Vec<String>,
    pub command: String,
    pub time_unit: String,
    /// Every frame that any stack has.
    pub frames: Vec<Rc<ReportFrame>>,
    /// Inlined functions have their whole paths. They do not in a massif.out or an early JSON profile.
    pub has_full_names: bool,
    /// Massif's snapshots, in order of time.
    pub snapshots: Vec<Moment>,
    /// A massif.out has none.
    pub run: Option<RunRecord>,
}

/// What a JSON profile knows of the run as a whole.
pub struct RunRecord {
    pub exact_peak: Moment,
    /// The exit, or the instant of an unfinished save.
    pub end: Moment,
    /// Only a run with `--leak-check` has this.
    pub leak_check: Option<StoredLeakCheck>,
    /// Every stack that ever allocated, even if it holds nothing at any moment.
    pub sites: Vec<AllocationSite>,
    pub allocations: u64,
    pub instructions: u64,
    pub options: Vec<String>,
    pub mode: JsonMode,
    pub objects: Vec<JsonObject>,
    pub exit: JsonExit,
    pub is_finished: bool,
    pub is_reproducible: bool,
    pub outside_influence: Option<String>,
}

pub struct StoredLeakCheck {
    pub totals: Leaks,
    /// The bytes that are definitely or indirectly lost at the end.
    pub lost: Moment,
}

/// All that one call stack allocated during the run.
pub struct AllocationSite {
    /// The innermost frame comes first.
    pub frames: Vec<Rc<ReportFrame>>,
    pub allocations: u64,
    pub allocated_bytes: u64,
}

/// The bytes held by each call stack at one instant.
pub struct Moment {
    pub time: u64,
    pub totals: Totals,
    /// It is the exact peak, or the snapshot that Massif marks as its peak.
    pub is_peak: bool,
    /// The call tree's nodes in preorder. A snapshot that is not detailed has none.
    pub tree: Vec<TreeNode>,
}

/// A node's children are its callers, and its bytes include theirs.
#[derive(Clone)]
pub struct TreeNode {
    pub bytes: u64,
    pub frame: Rc<ReportFrame>,
    /// The root, which stands for the allocation functions, has depth 0.
    pub depth: usize,
}

/// One call stack at a moment.
pub struct HeldStack {
    /// The innermost frame comes first.
    pub frames: Vec<Rc<ReportFrame>>,
    pub bytes: u64,
}

/// Which of a profile's moments a report is about.
#[derive(Clone, Copy, PartialEq)]
pub enum MomentChoice {
    /// The exact peak, or Massif's, or else the largest detailed snapshot.
    Peak,
    /// The snapshot with this number.
    Snapshot(usize),
    /// The end of a JSON profile's run, or a massif.out's last snapshot.
    End,
}

impl MomentChoice {
    /// Its name at the start of a heading.
    pub fn title(self) -> String {
        match self {
            Self::Peak => "Peak".to_owned(),
            Self::Snapshot(number) => format!("Snapshot {number}"),
            Self::End => "End".to_owned(),
        }
    }

    /// Its name within a sentence.
    pub fn phrase(self) -> String {
        match self {
            Self::Peak => "the peak".to_owned(),
            Self::Snapshot(number) => format!("snapshot {number}"),
            Self::End => "the end".to_owned(),
        }
    }
}

impl StoredProfile {
    /// The chosen moment, which always has its call stacks.
    pub fn moment(&self, choice: MomentChoice) -> Result<&Moment, String> {
        let moment = match (choice, &self.run) {
            (MomentChoice::Peak, Some(run)) => Some(&run.exact_peak),
            (MomentChoice::Peak, None) => {
                let detailed = self.snapshots.iter().filter(|snapshot| snapshot.is_detailed());
                detailed.max_by_key(|snapshot| (snapshot.is_peak, snapshot.totals.heap))
            }
            (MomentChoice::Snapshot(number), _) => Some(self.snapshot(number)?),
            (MomentChoice::End, Some(run)) => Some(&run.end),
            (MomentChoice::End, None) => self.snapshots.last(),
        };
        let lack = match moment {
            Some(moment) if moment.is_detailed() => return Ok(moment),
            Some(_) => format!("no call stacks for {}", choice.phrase()),
            None => "no detailed snapshot".to_owned(),
        };
        Err(format!("{} has {lack}; profile the program again with --detailed-freq=1", self.name))
    }

    /// A snapshot, detailed or not.
    pub fn snapshot(&self, number: usize) -> Result<&Moment, String> {
        self.snapshots.get(number).ok_or_else(|| {
            format!("{} has only {} snapshots, numbered from 0", self.name, self.snapshots.len())
        })
    }
}

impl Moment {
    pub fn is_detailed(&self) -> bool {
        !self.tree.is_empty()
    }

    /// Each stack that holds bytes of its own. A stack comes after the longer ones that start with it.
    pub fn stacks(&self) -> impl Iterator<Item = HeldStack> {
        TreeWalk { unread: &self.tree, frames: Vec::new(), own_bytes: Vec::new() }
    }
}

/// A walk through a tree. A node is open from when it is read until its last descendant has been.
struct TreeWalk<'a> {
    unread: &'a [TreeNode],
    /// The open nodes' frames, without the root's.
    frames: Vec<Rc<ReportFrame>>,
    /// What each open node holds that its children so far do not.
    own_bytes: Vec<u64>,
}

impl Iterator for TreeWalk<'_> {
    type Item = HeldStack;

    fn next(&mut self) -> Option<HeldStack> {
        loop {
            let next_depth = self.unread.first().map_or(0, |node| node.depth);
            if self.own_bytes.len() <= next_depth {
                let node = self.unread.split_off_first()?;
                self.open(node);
            } else if let Some(stack) = self.close() {
                return Some(stack);
            }
        }
    }
}

impl TreeWalk<'_> {
    fn open(&mut self, node: &TreeNode) {
        if let Some(parent_bytes) = self.own_bytes.last_mut() {
            *parent_bytes = parent_bytes.saturating_sub(node.bytes);
            self.frames.push(node.frame.clone());
        }
        self.own_bytes.push(node.bytes);
    }

    /// Closes the deepest open node, and returns its stack if that holds anything.
    fn close(&mut self) -> Option<HeldStack> {
        let bytes = self.own_bytes.pop()?;
        let stack = (bytes > 0).then(|| HeldStack { frames: self.frames.clone(), bytes });
        self.frames.pop();
        stack
    }
}
