//! Turns a JSON profile into the reports' model. `input` calls this.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::{FrameFacts, ReportFrame};
use super::library::looks_like_system_library;
use super::model::{AllocationSite, Moment, RunRecord, StoredLeakCheck, StoredProfile, TreeNode};
use crate::profile::json::{JsonFrame, JsonProfile, JsonSnapshot};
use crate::profile::{TimeUnit, Totals};

/// An error reads on from the file's name.
pub fn read(name: &str, text: &str) -> Result<StoredProfile, String> {
    let json = JsonProfile::parse(text)?;
    let frames: Vec<_> = json.frames.iter().map(|frame| report_frames(&json, frame)).collect();
    let sites = sites(&json, &frames);
    let root_label = json.mode.measure.root_label();
    let root = Rc::new(ReportFrame::stand_in(root_label, root_label, true));
    let trees = TreeGrower { root, sites: &sites };
    let snapshots = json.timeline.iter().map(|snapshot| snapshot_moment(snapshot, &trees)).collect();
    let exact_peak = exact_peak(&json, &trees);
    let end = end(&json, &trees);
    let leak_check = leak_check(&json, &end, &trees);
    let options = if json.options.is_empty() { "(none)".to_owned() } else { json.options.join(" ") };
    Ok(StoredProfile {
        name: name.to_owned(),
        warning: (!json.finished).then(|| format!("{name} was saved before its program ended")),
        descriptions: vec![format!(" {options}")],
        command: json.command.join(" "),
        time_unit: json.time_unit,
        frames: frames.concat(),
        has_full_names: json.full_names,
        snapshots,
        run: Some(RunRecord {
            exact_peak,
            end,
            leak_check,
            sites,
            allocations: json.allocations,
            instructions: json.instructions,
            options: json.options,
            mode: json.mode,
            objects: json.objects,
            exit: json.exit,
            is_finished: json.finished,
            is_reproducible: json.reproducible,
            outside_influence: json.outside_influence,
        }),
    })
}

/// The file's stacks, in which each inlined call becomes a frame of its own.
fn sites(json: &JsonProfile, frames: &[Vec<Rc<ReportFrame>>]) -> Vec<AllocationSite> {
    let sites = json.stacks.iter().map(|stack| AllocationSite {
        frames: stack.frames.iter().flat_map(|&index| &frames[index]).cloned().collect(),
        allocations: stack.allocations,
        allocated_bytes: stack.allocated_bytes,
    });
    sites.collect()
}

fn report_frames(json: &JsonProfile, frame: &JsonFrame) -> Vec<Rc<ReportFrame>> {
    let object = frame.object.map(|index| &json.objects[index]);
    // Early profiles took an executable under /usr/lib for a system library.
    let is_misjudged = !json.full_names
        && object.is_some_and(|object| object.system_library && !looks_like_system_library(&object.path));
    let facts = frame.calls.iter().map(|call| FrameFacts {
        address: Some(&frame.address),
        symbol: call.function.as_deref(),
        full_name: call.full_name.as_deref(),
        file_and_line: call.file.as_deref().zip(call.line),
        defined_in: call.defined_in.as_deref(),
        object: object.map(|object| object.path.as_str()),
        is_library: call.library && !is_misjudged,
        is_judged_by_source: (call.file.is_some() || call.defined_in.is_some()) && !is_misjudged,
    });
    facts.map(ReportFrame::new).map(Rc::new).collect()
}

fn snapshot_moment(snapshot: &JsonSnapshot, trees: &TreeGrower) -> Moment {
    Moment {
        time: snapshot.time,
        totals: Totals {
            heap: snapshot.heap_bytes,
            extra: snapshot.extra_bytes,
            stacks: snapshot.stack_bytes,
        },
        is_peak: snapshot.massif_peak,
        tree: match &snapshot.tree {
            Some(held) => trees.grow(held.iter().copied()),
            None => Vec::new(),
        },
    }
}

fn exact_peak(json: &JsonProfile, trees: &TreeGrower) -> Moment {
    // The first of the largest snapshots supplies what the file does not record about the peak.
    let nearest = json.timeline.iter().min_by_key(|snapshot| Reverse(snapshot.heap_bytes));
    Moment {
        time: time_of(json, json.peak.instructions, nearest),
        totals: Totals {
            heap: json.peak.bytes,
            extra: json.peak.extra_bytes,
            stacks: nearest.map_or(0, |snapshot| snapshot.stack_bytes),
        },
        is_peak: true,
        tree: trees.grow_from_each(json.stacks.iter().map(|stack| stack.peak_bytes)),
    }
}

/// The file does not record the overhead or the stacks at its end, so they are zero.
fn end(json: &JsonProfile, trees: &TreeGrower) -> Moment {
    Moment {
        time: time_of(json, json.instructions, json.timeline.last()),
        totals: Totals { heap: json.at_exit.bytes, ..Totals::default() },
        is_peak: false,
        tree: trees.grow_from_each(json.stacks.iter().map(|stack| stack.at_exit_bytes)),
    }
}

fn leak_check(json: &JsonProfile, end: &Moment, trees: &TreeGrower) -> Option<StoredLeakCheck> {
    let totals = json.leaks?;
    let lost_by_stack = json.stacks.iter().map(|stack| stack.leaks.map_or(0, |leaks| leaks.lost_bytes()));
    let lost = Moment {
        time: end.time,
        totals: Totals { heap: totals.lost_bytes(), ..Totals::default() },
        is_peak: false,
        tree: trees.grow_from_each(lost_by_stack),
    };
    Some(StoredLeakCheck { totals, lost })
}

/// The file times its peak and its end in instructions only. In another unit, a snapshot's time must do.
fn time_of(json: &JsonProfile, instructions: u64, nearest: Option<&JsonSnapshot>) -> u64 {
    if json.time_unit == TimeUnit::Instructions.symbol() {
        instructions
    } else {
        nearest.map_or(0, |snapshot| snapshot.time)
    }
}

/// Merges the stacks that hold bytes at a moment into a tree.
struct TreeGrower<'a> {
    root: Rc<ReportFrame>,
    sites: &'a [AllocationSite],
}

/// A node of a tree that is still growing.
struct Branch<'a> {
    frame: &'a Rc<ReportFrame>,
    depth: usize,
    bytes: u64,
    children: Vec<usize>,
}

impl TreeGrower<'_> {
    /// `bytes` has a figure for every site.
    fn grow_from_each(&self, bytes: impl Iterator<Item = u64>) -> Vec<TreeNode> {
        self.grow(bytes.enumerate().filter(|&(_, bytes)| bytes > 0))
    }

    /// `held` pairs a site's index with its bytes.
    fn grow(&self, held: impl Iterator<Item = (usize, u64)>) -> Vec<TreeNode> {
        let mut branches = vec![Branch { frame: &self.root, depth: 0, bytes: 0, children: Vec::new() }];
        let mut child_indices = FxHashMap::default();
        for (site, bytes) in held {
            let mut index = 0;
            branches[index].bytes = branches[index].bytes.saturating_add(bytes);
            for (depth, frame) in (1..).zip(&self.sites[site].frames) {
                let parent = index;
                index = *child_indices.entry((parent, Rc::as_ptr(frame))).or_insert(branches.len());
                if index == branches.len() {
                    branches[parent].children.push(index);
                    branches.push(Branch { frame, depth, bytes: 0, children: Vec::new() });
                }
                branches[index].bytes = branches[index].bytes.saturating_add(bytes);
            }
        }
        in_preorder(&branches)
    }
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
