//! Follows the roots and references that a language runtime reports, in place of words and debug information.

use emumassif_syscalls::Addr;

use super::{Edge, Owners, Source};
use crate::analyses::retainers::contents::Contents;
use crate::analyses::retainers::rows::RowId;
use crate::analyses::retainers::slots::Claim;
use crate::analyses::retainers::views::{Object, View};
use crate::heap::graph::objects::{Entry, Hold, Shape, Step, Target};

impl Owners<'_> {
    /// Garbage comes first, so that no stale word can claim it.
    pub fn offer_runtimes(&mut self) {
        let graph = self.graph;
        for garbage in graph.garbage() {
            let row = self.root(garbage.row_name, None);
            for &block in &garbage.blocks {
                let contents = self.as_object(block, graph.blocks.get(block).address);
                self.take(self.plain_edge(block, row, contents.unwrap_or(Contents::UNTYPED)));
                self.taken.clear();
            }
        }
        for (runtime, groups) in graph.runtime_roots().iter().enumerate() {
            for group in groups {
                for root in group {
                    self.follow_reference(runtime, Source::Variable(RowId::TOP), &root.steps, root.target);
                }
                self.settle(Claim::Owning);
            }
        }
        // What a runtime knows to be a reference goes before the pointers of its own code, whatever their types.
        self.settle(Claim::Borrowed);
    }

    /// Gives the garbage whatever nothing else leads to, if its collector would free that too.
    pub(super) fn follow_garbage(&mut self) {
        let graph = self.graph;
        for garbage in graph.garbage().iter().filter(|garbage| garbage.frees_others) {
            let row = self.root(garbage.row_name, None);
            let mut pending = garbage.blocks.clone();
            while let Some(block) = pending.pop() {
                graph.for_each_successor(block, |next, _, target| {
                    if self.owners[next].is_none() {
                        self.owners[next] = Some(row);
                        pending.extend(target.is_none_or(|target| !target.is_leaf).then_some(next));
                    }
                });
            }
        }
    }

    fn plain_edge(&self, block: usize, row: RowId, contents: Contents) -> Edge {
        let from = Source::Variable(row);
        let claim = Claim::Owning;
        Edge { block, row, contents, is_librarys: false, is_part: false, claim, from, round: self.round }
    }

    /// What a block holds if it is a runtime's, and was reached by a word that the runtime did not report.
    pub(super) fn as_object(&self, block: usize, pointer: Addr) -> Option<Contents> {
        let (runtime, _) = self.graph.manager_of(block)?;
        let object = Object { runtime, entry: Entry::untyped(pointer), is_leaf: false };
        Some(Contents { view: View::Object(object), ..Contents::UNTYPED })
    }

    pub(super) fn follow_object(&mut self, edge: Edge, Object { runtime, entry, .. }: Object) {
        let graph = self.graph;
        if graph.interruption.is_due() {
            return;
        }
        graph.runtimes[runtime].references(graph, edge.block, entry, &mut |steps, target| {
            self.follow_reference(runtime, Source::Block(edge.row, edge.block), steps, target);
        });
    }

    fn row_after(&mut self, row: RowId, steps: &[Step]) -> RowId {
        steps.iter().fold(row, |row, step| {
            let parent = if step.is_root && !self.is_following_lost { RowId::TOP } else { row };
            self.rows.child(parent, &step.name, step.type_name.clone())
        })
    }

    fn follow_reference(&mut self, runtime: usize, source: Source, steps: &[Step], target: Target) {
        let Target { entry, hold, is_leaf, length } = target;
        let Some(block) = self.graph.blocks.index_containing(entry.pointer) else { return };
        if hold > Hold::Guess {
            self.slices.note(block, self.graph.blocks.get(block), entry.pointer, length);
            self.inventory.note_reference(
                block,
                entry.pointer - self.graph.blocks.get(block).address,
                length,
            );
        }
        let claim = match hold {
            Hold::Guess => Claim::Untyped,
            Hold::Incidental | Hold::Partial => Claim::Borrowed,
            Hold::Sure => Claim::Owning,
        };
        let starts_path = source.row() == RowId::TOP || steps.iter().any(|step| step.is_root);
        if let Some(owner) = self.owners[block] {
            // What is reached only incidentally, as a call's arguments are, is no second owner.
            if hold >= Hold::Partial && self.weakest == Claim::Owning {
                let rival = if starts_path { self.row_after(source.row(), steps) } else { source.row() };
                self.rivals
                    .extend(self.rival_of(owner, Source::Variable(rival)).map(|rival| (block as u32, rival)));
            }
            return;
        }
        if hold < Hold::Sure && self.claims[block] >= Some(claim) {
            return;
        }
        let contents = match self.graph.manager_of(block) {
            Some((manager, _)) if manager != runtime => self.as_object(block, entry.pointer),
            None if entry.shape == Shape::UNKNOWN && !is_leaf => None,
            _ => {
                let view = View::Object(Object { runtime, entry, is_leaf });
                Some(Contents { view, ..Contents::UNTYPED })
            }
        };
        let mut row = self.row_after(source.row(), steps);
        if self.graph.runtimes[runtime].is_unexplained(entry) {
            let is_in_source = source.block().is_some() && steps.is_empty();
            row = self.labelled_row(if is_in_source { source } else { Source::Unnamed(row) }, block, row);
        }
        let mut edge = Edge { claim, ..self.plain_edge(block, row, contents.unwrap_or(Contents::UNTYPED)) };
        if let Some(item) = self.item_of(&edge).filter(|item| item.is_users) {
            edge.row = self.rows.holder_of(&item, row);
        }
        if let Some(holder) = source.block() {
            edge.from = Source::Block(edge.row, holder);
        }
        // A variable that names the block itself may be waiting, and is the better answer.
        if hold == Hold::Sure && edge.row == source.row() && self.claims[block] < Some(claim) {
            self.take(edge);
        } else {
            self.wait(edge);
        }
    }
}
