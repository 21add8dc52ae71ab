//! A stored profile's snapshots and trees, whichever kind of file they came from.

use std::cell::OnceCell;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::function::Function;
use crate::profile::Totals;
use crate::profile::json::JsonProfile;

/// A tree is its nodes in preorder. A node's children are its callers.
#[derive(Clone, Copy)]
pub struct Node {
    pub bytes: u64,
    pub label: u32,
    pub depth: u32,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub time: u64,
    pub totals: Totals,
    pub is_peak: bool,
    /// Empty unless it is detailed.
    pub tree: Vec<Node>,
}

pub struct Label {
    /// As in massif.out, with its address.
    pub text: Box<str>,
    /// Only a JSON profile says.
    is_library: Option<bool>,
    function: OnceCell<Function>,
}

impl Label {
    pub(super) fn new(text: &str, is_library: Option<bool>) -> Self {
        Self { text: text.into(), is_library, function: OnceCell::new() }
    }

    /// `None` for the root and for collapsed leaves.
    fn address_and_rest(&self) -> Option<(&str, &str)> {
        self.text.split_once(": ").filter(|_| self.text.starts_with("0x"))
    }

    fn function(&self) -> &Function {
        self.function.get_or_init(|| {
            let text = self.address_and_rest().map_or("(below the threshold)", |parts| parts.1);
            Function::new(text, self.is_library == Some(true))
        })
    }
}

#[derive(Default)]
pub struct Timeline {
    /// What follows each `desc:`.
    pub descriptions: Vec<String>,
    pub command: String,
    pub time_unit: String,
    pub labels: Vec<Label>,
    pub snapshots: Vec<Snapshot>,
}

impl Timeline {
    /// Calls `visit` with each stack that holds bytes of its own, innermost frame first.
    pub fn for_each_stack(&self, tree: &[Node], mut visit: impl FnMut(&[Function], u64)) {
        // What each open node holds that its children so far do not. The root has no function.
        let (mut stack, mut own): (Vec<Function>, Vec<u64>) = Default::default();
        for index in 0..=tree.len() {
            while own.len() > tree.get(index).map_or(0, |node| node.depth as usize) {
                if let Some(bytes @ 1..) = own.pop() {
                    visit(&stack, bytes);
                }
                stack.pop();
            }
            let Some(node) = tree.get(index) else { break };
            if let Some(parent) = own.last_mut() {
                *parent = parent.saturating_sub(node.bytes);
                stack.push(self.function_at(&tree[index..]));
            }
            own.push(node.bytes);
        }
    }

    /// massif.out gives an inlined function only a bare name. It is the user's if it is in the real one's file.
    fn function_at(&self, onwards: &[Node]) -> Function {
        let label = |node: &Node| &self.labels[node.label as usize];
        let (first, address) =
            (label(&onwards[0]), |node: &Node| label(node).address_and_rest().map(|parts| parts.0));
        let is_inlined = |pair: &&[Node]| {
            pair[1].depth > pair[0].depth
                && pair[1].label != onwards[0].label
                && address(&pair[1]) == address(&pair[0])
        };
        let mut function = first.function().clone();
        if let Some(real) =
            onwards.windows(2).take_while(is_inlined).last().filter(|_| first.is_library.is_none())
        {
            let (real, file) = (label(&real[1]).function(), |function: &Function| {
                function.file_and_line().map(|place| place.0.to_owned())
            });
            function.is_library |= real.is_library || file(real) != file(&function);
        }
        function
    }

    /// Also returns the exact peak.
    pub(super) fn from_json(profile: &JsonProfile) -> (Self, Snapshot) {
        let mut labels = vec![Label::new(profile.mode.measure.root_label(), None)];
        let mut frames = Vec::new();
        for frame in &profile.frames {
            let first = labels.len() as u32;
            labels.extend(frame.calls.iter().map(|call| {
                Label::new(&format!("{}: {}", frame.address, profile.label(frame, call)), Some(call.library))
            }));
            frames.push(first..labels.len() as u32);
        }
        let tree = |held: &mut dyn Iterator<Item = (usize, u64)>| {
            grow_tree(held.map(|(stack, bytes)| {
                (profile.stacks[stack].frames.iter().flat_map(|&frame| frames[frame].clone()), bytes)
            }))
        };
        let snapshots = profile.timeline.iter().map(|snapshot| Snapshot {
            time: snapshot.time,
            totals: Totals {
                heap: snapshot.heap_bytes,
                extra: snapshot.extra_bytes,
                stacks: snapshot.stack_bytes,
            },
            is_peak: snapshot.massif_peak,
            tree: snapshot.tree.as_ref().map(|held| tree(&mut held.iter().copied())).unwrap_or_default(),
        });
        let snapshots: Vec<Snapshot> = snapshots.collect();
        // The file has the peak's time in instructions only.
        let nearest = snapshots
            .iter()
            .min_by_key(|snapshot| Reverse(snapshot.totals.heap))
            .cloned()
            .unwrap_or_default();
        let peak = Snapshot {
            time: if profile.time_unit == "i" { profile.peak.instructions } else { nearest.time },
            totals: Totals { heap: profile.peak.bytes, extra: profile.peak.extra_bytes, ..nearest.totals },
            is_peak: true,
            tree: tree(
                &mut profile
                    .stacks
                    .iter()
                    .map(|stack| stack.peak_bytes)
                    .enumerate()
                    .filter(|held| held.1 > 0),
            ),
        };
        let descriptions = vec![format!(
            " {}",
            if profile.options.is_empty() { "(none)".to_owned() } else { profile.options.join(" ") }
        )];
        (
            Self {
                descriptions,
                command: profile.command.join(" "),
                time_unit: profile.time_unit.clone(),
                labels,
                snapshots,
            },
            peak,
        )
    }
}

/// Merges stacks of labels into a tree, with the largest child first.
fn grow_tree(stacks: impl Iterator<Item = (impl Iterator<Item = u32>, u64)>) -> Vec<Node> {
    let (mut nodes, mut ids) =
        (vec![(Node { bytes: 0, label: 0, depth: 0 }, Vec::new())], FxHashMap::default());
    for (stack, bytes) in stacks {
        let mut parent = 0;
        for label in stack.map(Some).chain([None]) {
            nodes[parent].0.bytes = nodes[parent].0.bytes.saturating_add(bytes);
            let Some(label) = label else { break };
            parent = *ids.entry((parent, label)).or_insert_with(|| {
                let (id, depth) = (nodes.len(), nodes[parent].0.depth + 1);
                nodes[parent].1.push(id);
                nodes.push((Node { bytes: 0, label, depth }, Vec::new()));
                id
            });
        }
    }
    let (mut tree, mut pending) = (Vec::new(), vec![0]);
    while let Some(id) = pending.pop() {
        let mut children: Vec<usize> = std::mem::take(&mut nodes[id].1);
        children.sort_by_key(|&child| (nodes[child].0.bytes, Reverse(child)));
        tree.push(nodes[id].0);
        pending.extend(children);
    }
    tree
}
