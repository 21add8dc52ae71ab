//! Enters each block in the inventory, with what the edge that has taken it says of its contents.

use super::{Edge, Owners};
use crate::analyses::retainers::views::View;

impl Owners<'_> {
    pub(super) fn take_stock(&mut self, edge: &Edge) {
        let graph = self.graph;
        let live = graph.blocks.get(edge.block);
        if !self.search.is_counted[edge.block] || live.is_ignored() {
            return;
        }
        self.runs.clear();
        let storage = match edge.contents.view {
            View::Object(object) => {
                let runtime = &graph.runtimes[object.runtime];
                runtime.storage(graph, edge.block, object.entry, edge.from.block(), &mut self.runs)
            }
            _ => {
                let types = &mut self.layouts.types;
                self.native_layouts.storage(live, edge.contents, types, graph.memory, &mut self.runs)
            }
        };
        if let Some(storage) = storage {
            self.inventory.note(edge.block, storage, &self.runs, graph);
        }
    }
}
