//! Every call stack that has allocated, as a tree in which a node's children are its callers.
//!
//! `stacks` interns each stack here, and the writers walk the tree.

use rustc_hash::FxHashMap;

/// A code address in some object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

impl FrameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A frame without its inlined calls: the real function, and the innermost line with its file's whole path.
pub struct FramePosition {
    pub function: Option<String>,
    pub file_and_line: Option<(String, u64)>,
}

/// What the writers need to know of frames, so that this module needs no symbols.
pub trait FrameNames {
    fn position(&self, frame: FrameId) -> FramePosition;

    fn address(&self, frame: FrameId) -> u64;

    /// A label for each function that the address lies in, from the innermost inlined one to the real one.
    fn labels(&self, frame: FrameId) -> Vec<String>;
}

/// A node, standing for the stack from the root to it. Nodes are numbered as they are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);

impl SiteId {
    /// The allocation functions themselves.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
}

/// A site is its parent's stack with one more caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteLink {
    callee: SiteId,
    frame: FrameId,
}

#[derive(Clone)]
pub struct CallTree {
    nodes: Vec<SiteLink>,
    /// Most nodes come straight after their parents, as the rest of a new stack does. This has the others.
    ids: FxHashMap<SiteLink, SiteId>,
}

impl CallTree {
    pub fn new() -> Self {
        let root = SiteLink { callee: SiteId::ROOT, frame: FrameId(0) };
        Self { nodes: vec![root], ids: FxHashMap::default() }
    }

    /// `stack` starts with the innermost frame.
    pub fn intern(&mut self, stack: &[FrameId]) -> SiteId {
        stack.iter().fold(SiteId::ROOT, |site, &frame| self.called_from(site, frame))
    }

    /// The site that is `callee`'s stack with one more frame outside it.
    pub fn called_from(&mut self, callee: SiteId, frame: FrameId) -> SiteId {
        let link = SiteLink { callee, frame };
        let successor = SiteId(callee.0 + 1);
        match self.nodes.get(successor.index()) {
            Some(&next) if next == link => successor,
            Some(_) => *self.ids.entry(link).or_insert_with(|| {
                self.nodes.push(link);
                SiteId(self.nodes.len() as u32 - 1)
            }),
            None => {
                self.nodes.push(link);
                successor
            }
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> + use<> {
        (0..self.nodes.len() as u32).map(SiteId)
    }

    pub fn callee(&self, site: SiteId) -> Option<SiteId> {
        if site == SiteId::ROOT { None } else { Some(self.nodes[site.index()].callee) }
    }

    pub fn frame(&self, site: SiteId) -> FrameId {
        self.nodes[site.index()].frame
    }

    /// A site's frames, from the outermost caller.
    pub fn inwards(&self, site: SiteId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(site), |&site| self.callee(site))
            .take_while(|&site| site != SiteId::ROOT)
            .map(|site| self.frame(site))
    }

    /// A site's frames, from the innermost outwards.
    pub fn stack_of(&self, site: SiteId) -> Vec<FrameId> {
        let mut frames: Vec<FrameId> = self.inwards(site).collect();
        frames.reverse();
        frames
    }

    /// Turns a figure for each of the first nodes into one that includes their subtrees.
    pub fn add_callers(&self, sums: &mut [u64]) {
        for index in (1..sums.len()).rev() {
            sums[self.nodes[index].callee.index()] += sums[index];
        }
    }
}
