//! Call trees, as a massif.out has them, and the ways between a tree and its stacks. `model` calls this.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::model::HeldStack;
use crate::naming::frame::ReportFrame;

/// A node's children are its callers, and its bytes include theirs.
#[derive(Clone)]
pub struct TreeNode {
    pub bytes: u64,
    pub frame: Rc<ReportFrame>,
    /// The root, which stands for the allocation functions, has depth 0.
    pub depth: usize,
}

/// Each stack that holds bytes of its own. A stack comes after the longer ones that start with it.
pub fn stacks_of(tree: &[TreeNode]) -> impl Iterator<Item = HeldStack> {
    TreeWalk { unread: tree, frames: Vec::new(), own_bytes: Vec::new() }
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
        let stack = (bytes > 0).then(|| HeldStack { frames: self.frames[..].into(), bytes, site: None });
        self.frames.pop();
        stack
    }
}

/// A node of a tree that is still growing.
struct Branch<'a> {
    frame: &'a Rc<ReportFrame>,
    depth: usize,
    bytes: u64,
    children: Vec<usize>,
}

/// Merges stacks into a tree, whose nodes are in preorder.
pub fn grow(root: &Rc<ReportFrame>, stacks: &[HeldStack]) -> Vec<TreeNode> {
    let mut branches = vec![Branch { frame: root, depth: 0, bytes: 0, children: Vec::new() }];
    let mut child_indices = FxHashMap::default();
    for HeldStack { frames, bytes, .. } in stacks {
        let mut index = 0;
        branches[index].bytes = branches[index].bytes.saturating_add(*bytes);
        for (depth, frame) in (1..).zip(frames.iter()) {
            let parent = index;
            index = *child_indices.entry((parent, Rc::as_ptr(frame))).or_insert(branches.len());
            if index == branches.len() {
                branches[parent].children.push(index);
                branches.push(Branch { frame, depth, bytes: 0, children: Vec::new() });
            }
            branches[index].bytes = branches[index].bytes.saturating_add(*bytes);
        }
    }
    in_preorder(&branches)
}

/// The largest child comes first, and of two equal ones the older.
fn in_preorder(branches: &[Branch]) -> Vec<TreeNode> {
    let mut tree = Vec::with_capacity(branches.len());
    let mut pending = vec![0];
    while let Some(index) = pending.pop() {
        let Branch { frame, depth, bytes, ref children } = branches[index];
        tree.push(TreeNode { bytes, frame: frame.clone(), depth });
        let first_child = pending.len();
        pending.extend(children);
        pending[first_child..].sort_by_key(|&child| (branches[child].bytes, Reverse(child)));
    }
    tree
}
