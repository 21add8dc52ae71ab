//! Every call stack that has allocated, as a tree in which a node's children are its callers.

use rustc_hash::FxHashMap;

/// A code address in some object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

impl FrameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A frame without its inlined calls: the real function, and the innermost line with its file's whole path.
pub struct Position {
    pub function: Option<String>,
    pub file_and_line: Option<(String, u64)>,
}

pub trait FrameNames {
    fn position(&self, frame: FrameId) -> Position;

    fn address(&self, frame: FrameId) -> u64;

    /// One for each function that the address lies in, from the innermost inlined one to the real one.
    fn labels(&self, frame: FrameId) -> Vec<String>;
}

/// A node, standing for the stack from the root to it. Nodes are numbered as they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

impl SiteId {
    /// The allocation functions themselves.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone)]
pub struct CallTree {
    /// Each node's parent and frame.
    nodes: Vec<(SiteId, FrameId)>,
    ids: FxHashMap<(SiteId, FrameId), SiteId>,
}

impl CallTree {
    pub(super) fn new() -> Self {
        Self { nodes: vec![(SiteId::ROOT, FrameId(0))], ids: FxHashMap::default() }
    }

    /// `stack` starts with the innermost frame.
    pub fn intern(&mut self, stack: &[FrameId]) -> SiteId {
        stack.iter().fold(SiteId::ROOT, |callee, &frame| {
            *self.ids.entry((callee, frame)).or_insert_with(|| {
                self.nodes.push((callee, frame));
                SiteId(self.nodes.len() as u32 - 1)
            })
        })
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn sites(&self) -> impl Iterator<Item = SiteId> + use<> {
        (0..self.nodes.len() as u32).map(SiteId)
    }

    pub(super) fn callee(&self, site: SiteId) -> Option<SiteId> {
        (site != SiteId::ROOT).then(|| self.nodes[site.index()].0)
    }

    pub(super) fn frame(&self, site: SiteId) -> FrameId {
        self.nodes[site.index()].1
    }

    /// A site's frames, from the outermost caller.
    pub(super) fn inwards(&self, site: SiteId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(site), |&site| self.callee(site))
            .take_while(|&site| site != SiteId::ROOT)
            .map(|site| self.frame(site))
    }

    /// Turns a figure for each of the first nodes into one that includes their subtrees.
    pub(super) fn add_callers(&self, sums: &mut [u64]) {
        for index in (1..sums.len()).rev() {
            sums[self.nodes[index].0.index()] += sums[index];
        }
    }
}
