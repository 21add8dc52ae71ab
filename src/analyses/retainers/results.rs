//! The retainers and the waste of one instant, gathered process by process.
//!
//! A stack's number is known only when the profile is written. Until then, every `StackBytes` has its site's index.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rows::MOST_STACKS;
use super::{inventory, savings};
use crate::analyses::pointers::plan::{Plan, PlannedRow};
use crate::heap::events::Context;
use crate::profile::retainers::{GraphMoment, Retainer, Retention, StackBytes, Waste, WastedBytes};
use crate::profile::tasks::TaskGroup;
use crate::profile::types::{HeapType, Saving};
use crate::profile::{Draft, LiveProfile, SiteId};

#[derive(Clone, Default)]
pub struct Results {
    roots: Vec<Retainer>,
    waste: Waste,
    types: Vec<HeapType>,
    /// Each process has a list.
    savings: Vec<Vec<Saving>>,
    tasks: Vec<TaskGroup>,
    pub plan: Plan,
}

impl Results {
    /// In a profile of several processes, one's roots go under a row for it.
    pub fn add_roots(&mut self, roots: Vec<Retainer>, context: &Context) {
        let Some(shares) = &context.books.processes else { return self.roots.extend(roots) };
        if roots.is_empty() {
            return;
        }
        let process = shares.process(context.space());
        self.roots.push(Retainer {
            name: process.root_name(),
            bytes: roots.iter().map(|root| root.bytes).sum(),
            blocks: roots.iter().map(|root| root.blocks).sum(),
            guessed_bytes: roots.iter().map(|root| root.guessed_bytes).sum(),
            children: roots,
            ..Retainer::default()
        });
    }

    pub fn add_plan(&mut self, plan: Plan, instructions: u64, context: &Context) {
        let process =
            context.books.processes.as_ref().map(|shares| shares.process(context.space()).root_name());
        for mut row in plan {
            if !row.is_lost() {
                row.path.splice(..0, process.clone());
            }
            self.plan.push(PlannedRow { space: context.space().into(), instructions, ..row });
        }
    }

    pub fn add_types(&mut self, types: Vec<HeapType>) {
        self.types.extend(types);
    }

    pub fn add_savings(&mut self, savings: Vec<Saving>) {
        self.savings.push(savings);
    }

    pub fn add_waste(&mut self, waste: Waste) {
        self.waste.spare.stacks.extend(waste.spare.stacks);
        self.waste.unwritten.stacks.extend(waste.unwritten.stacks);
        self.waste.duplicate.stacks.extend(waste.duplicate.stacks);
        self.waste.unreferred.stacks.extend(waste.unreferred.stacks);
    }

    pub fn add_tasks(&mut self, groups: Vec<TaskGroup>, context: &Context) {
        let process =
            context.books.processes.as_ref().map(|shares| shares.process(context.space()).root_name());
        self.tasks.extend(groups.into_iter().map(|group| TaskGroup { process: process.clone(), ..group }));
    }

    /// The stuck ones come first, and then the largest.
    pub fn tasks(&self) -> Vec<TaskGroup> {
        let mut groups = self.tasks.clone();
        groups.sort_by_key(|group| Reverse((group.kind.is_stuck, group.bytes())));
        groups
    }

    /// The largest comes first.
    pub fn roots(&self, draft: &Draft) -> Vec<Retainer> {
        let mut roots = self.roots.clone();
        roots.sort_by_key(|root| Reverse(root.bytes));
        let mut pending = Vec::from_iter(&mut roots);
        while let Some(row) = pending.pop() {
            row.allocated_at = numbered(row.allocated_at.iter().copied(), draft);
            pending.extend(&mut row.children);
        }
        roots
    }

    pub fn types(&self, draft: &Draft) -> Vec<HeapType> {
        let mut types = inventory::merged(&self.types);
        for heap_type in &mut types {
            heap_type.stacks = summed_stacks(&heap_type.stacks, draft);
        }
        types
    }

    fn savings(&self, draft: &Draft, profile: &LiveProfile) -> Vec<Saving> {
        let mut savings = savings::merged(&self.savings);
        savings::other_peaks::limit(&mut savings, profile);
        for saving in &mut savings {
            saving.stacks = summed_stacks(&saving.stacks, draft);
            saving.stacks.truncate(MOST_STACKS);
        }
        savings
    }

    /// The peak's part of a profile, given that this is the peak's instant.
    pub fn as_peak(&self, instructions: u64, draft: &Draft, profile: &LiveProfile) -> Retention {
        let bytes = self.roots.iter().map(|root| root.bytes).sum();
        let blocks = self.roots.iter().map(|root| root.blocks).sum();
        Retention {
            retainers: Some(self.roots(draft)),
            retainers_moment: Some(GraphMoment { bytes, blocks, instructions }),
            waste: Some(Waste {
                unwritten: summed(&self.waste.unwritten, draft),
                duplicate: summed(&self.waste.duplicate, draft),
                unreferred: summed(&self.waste.unreferred, draft),
                spare: summed(&self.waste.spare, draft),
            }),
            types: Some(self.types(draft)),
            savings: self.savings(draft, profile),
            ..Retention::default()
        }
    }
}

fn numbered(stacks: impl Iterator<Item = StackBytes>, draft: &Draft) -> Vec<StackBytes> {
    let number = |held: StackBytes| {
        Some(StackBytes { stack: draft.stack_of_site(SiteId::from_index(held.stack))?, ..held })
    };
    stacks.filter_map(number).collect()
}

/// Processes that run one program have their stacks in common.
fn summed_stacks(stacks: &[StackBytes], draft: &Draft) -> Vec<StackBytes> {
    let mut by_site: BTreeMap<usize, u64> = BTreeMap::new();
    for held in stacks {
        *by_site.entry(held.stack).or_default() += held.bytes;
    }
    let mut stacks = numbered(by_site.into_iter().map(|(stack, bytes)| StackBytes { stack, bytes }), draft);
    stacks.sort_by_key(|held| Reverse(held.bytes));
    stacks
}

fn summed(wasted: &WastedBytes, draft: &Draft) -> WastedBytes {
    let stacks = summed_stacks(&wasted.stacks, draft);
    WastedBytes { bytes: stacks.iter().map(|held| held.bytes).sum(), stacks }
}
