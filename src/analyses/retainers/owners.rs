//! Gives each block one owner, breadth first.
//!
//! A pointer that stays within a row, as a list's links do, is followed before any other. So a container is whole
//! before a pointer from elsewhere can take a part of it. There is no recursion, since lists are millions long.

use std::collections::VecDeque;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::classes::Classes;
use super::rows::{Item, RowId, Rows};
use super::search::Search;
use super::slots::{Claim, Count, Layouts, Position, Slot, Target, ValueReader};
use super::views::{BlockWord, Span, View};
use crate::heap::graph::{Graph, word_at};
use crate::profile::retainers::Retainer;
use crate::symbols::{TypeId, Types};

const LOST: &str = "(lost)";

/// What a pointer lies in.
#[derive(Clone, Copy)]
pub enum Source {
    Variable(RowId),
    /// A root whose name says little, so its blocks get rows of their own.
    Unnamed(RowId),
    Block(RowId, usize),
}

impl Source {
    fn row(self) -> RowId {
        let (Self::Variable(row) | Self::Unnamed(row) | Self::Block(row, _)) = self;
        row
    }
}

/// A pointer's claim to a block.
#[derive(Clone, Copy)]
struct Edge {
    block: usize,
    row: RowId,
    view: View,
    /// The offset in the block at which the view starts.
    start: u64,
    count: Option<Count>,
    is_librarys: bool,
}

pub struct Owners<'a> {
    search: &'a Search<'a>,
    graph: &'a Graph<'a>,
    layouts: Layouts,
    classes: Classes,
    rows: Rows,
    owners: Vec<Option<RowId>>,
    /// The best claim to each block that is waiting.
    claims: Vec<Option<Claim>>,
    /// The waiting edges, by claim.
    waiting: [VecDeque<Edge>; 3],
    /// These have taken their blocks, whose own words are still to be followed.
    taken: Vec<Edge>,
    /// The blocks of [`Search::growth`], and the edge by which a library's container has taken one of them.
    growing: Option<[usize; 2]>,
    grown_from: Option<Edge>,
    last_source: Option<(usize, Rc<str>)>,
}

impl<'a> Owners<'a> {
    pub fn new(search: &'a Search<'a>) -> Self {
        let graph = search.graph;
        let blocks = &graph.blocks;
        let growing = search.growth.and_then(|growth| {
            let old = blocks.index_containing(growth.old)?;
            let new = blocks.index_containing(growth.new)?;
            (blocks.get(new).block.requested > blocks.get(old).block.requested).then_some([old, new])
        });
        Self {
            search,
            graph,
            layouts: Layouts::new(Types::new(graph.modules.iter().map(|module| module.object).collect())),
            classes: Classes::new(graph),
            rows: Rows::new(),
            owners: vec![None; blocks.count()],
            claims: vec![None; blocks.count()],
            waiting: Default::default(),
            taken: Vec::new(),
            growing,
            grown_from: None,
            last_source: None,
        }
    }

    pub fn types(&mut self) -> &mut Types {
        &mut self.layouts.types
    }

    pub fn root(&mut self, name: &str, type_id: Option<TypeId>) -> RowId {
        let type_name = type_id.map(|id| self.layouts.types.name(id));
        self.rows.child(RowId::TOP, &name.into(), type_name)
    }

    fn unclaimed_block(&self, pointer: Addr) -> Option<usize> {
        self.graph.blocks.index_containing(pointer).filter(|&block| self.owners[block].is_none())
    }

    /// Whether it points to a block that has no owner yet.
    pub fn is_unclaimed(&self, pointer: Addr) -> bool {
        self.unclaimed_block(pointer).is_some()
    }

    /// Offers a root's word that has no type.
    pub fn offer_word(&mut self, source: Source, pointer: Addr) {
        self.follow(source, pointer, |_| Slot::UNTYPED);
    }

    /// Offers the word at an offset in a variable.
    pub fn offer_typed(
        &mut self,
        row: RowId,
        type_id: TypeId,
        offset: u64,
        pointer: Addr,
        read: ValueReader,
    ) {
        let position = Position { type_id, start: 0, offset };
        self.follow(Source::Variable(row), pointer, |layouts| layouts.slot_at(position, read));
    }

    /// Hands out every block that the waiting claims of at least this strength lead to.
    pub fn settle(&mut self, weakest: Claim) {
        loop {
            if let Some(edge) = self.taken.pop() {
                self.follow_words(edge);
                continue;
            }
            // All that one weak claim leads to is handed out before the next, which may point into the same structure.
            let mut strongest_first = self.waiting[weakest as usize..].iter_mut().rev();
            let Some(edge) = strongest_first.find_map(VecDeque::pop_front) else { return };
            self.take(edge);
        }
    }

    /// While a container moves to a larger block, it points to one of the two and only its own code to the other.
    pub fn finish_growth(&mut self) {
        let (Some([old, new]), Some(edge)) = (self.growing, self.grown_from) else { return };
        let (block, view) = match edge.view {
            View::Array { element, .. } if edge.block == old => {
                (new, View::Array { element, live: Span { first: 0, count: u64::MAX } })
            }
            _ => (if edge.block == old { new } else { old }, View::Untyped),
        };
        self.take(Edge { block, view, start: 0, count: None, ..edge });
        self.settle(Claim::Owning);
    }

    pub fn into_retainers(mut self) -> Vec<Retainer> {
        let lost = self.root(LOST, None);
        for block in 0..self.owners.len() {
            if self.owners[block].is_none() {
                let label = self.label(block);
                self.owners[block] = Some(self.rows.child(lost, &label, None));
            }
        }
        let owned =
            self.search.counted_blocks().filter_map(|(block, live)| Some((self.owners[block]?, live)));
        self.rows.into_retainers(owned)
    }

    fn take(&mut self, edge: Edge) {
        if self.owners[edge.block].is_some() {
            return;
        }
        self.owners[edge.block] = Some(edge.row);
        if self.search.is_counted[edge.block]
            && let Some(item) = edge.count.and_then(|count| Item::of(count, &mut self.layouts.types))
        {
            self.rows.count(edge.row, item);
        }
        if edge.is_librarys && self.growing.is_some_and(|pair| pair.contains(&edge.block)) {
            self.grown_from.get_or_insert(edge);
        }
        // A pool that was taken from `malloc` is in use as long as a block in it is.
        if let Some(block) = self.graph.blocks.enclosing(edge.block) {
            self.wait(Edge { block, view: View::Untyped, start: 0, count: None, ..edge }, Claim::Doubtful);
        }
        self.taken.push(edge);
    }

    fn wait(&mut self, edge: Edge, claim: Claim) {
        if self.claims[edge.block] < Some(claim) {
            self.claims[edge.block] = Some(claim);
            self.waiting[claim as usize].push_back(edge);
        }
    }

    fn follow_words(&mut self, edge: Edge) {
        let graph = self.graph;
        let live = graph.blocks.get(edge.block);
        let read = |offset| word_at(live.address + offset, graph.memory);
        graph.for_each_word_of(edge.block, |address, pointer| {
            let word = BlockWord {
                offset: address - live.address,
                start: edge.start,
                end: live.block.requested,
                read: &read,
            };
            self.follow(Source::Block(edge.row, edge.block), pointer, |layouts| {
                edge.view.slot_at(&word, layouts)
            });
        });
    }

    fn follow(&mut self, source: Source, pointer: Addr, find_slot: impl FnOnce(&mut Layouts) -> Slot) {
        let Some(block) = self.unclaimed_block(pointer) else { return };
        self.layouts.fields.clear();
        let slot = find_slot(&mut self.layouts);
        let mut claim = slot.claim;
        if claim == Claim::Owning && !slot.is_librarys && !self.graph.counts_as_start(pointer, block) {
            claim = Claim::Borrowed;
        }
        if claim != Claim::Owning && self.claims[block] >= Some(claim) {
            return;
        }
        let mut edge = self.edge_to(block, pointer, slot, source.row());
        for (name, type_id) in &self.layouts.fields {
            edge.row = self.rows.child(edge.row, name, Some(self.layouts.types.name(*type_id)));
        }
        if matches!(slot.target, Target::Unexplained) {
            edge.row = self.labelled_row(source, block, edge.row);
        }
        if let Some(item) = edge.count.and_then(|count| Item::of(count, &mut self.layouts.types)) {
            edge.row = self.rows.holder_of(&item, edge.row);
        }
        match source {
            Source::Block(row, _) if claim == Claim::Owning && row == edge.row => self.take(edge),
            _ => self.wait(edge, claim),
        }
    }

    /// Works out what the block holds.
    fn edge_to(&mut self, block: usize, pointer: Addr, slot: Slot, row: RowId) -> Edge {
        let live = self.graph.blocks.get(block);
        let start = pointer - live.address;
        let mut edge =
            Edge { block, row, view: View::Untyped, start, count: None, is_librarys: slot.is_librarys };
        let declared = match slot.target {
            Target::Contents(view, count) => return Edge { view, count, ..edge },
            Target::Value(declared) => Some(declared),
            Target::Opaque | Target::Unexplained => None,
        };
        let types = &mut self.layouts.types;
        let declared_size = declared.map_or(0, |declared| types.get(declared).size);
        if let Some(class) = self.classes.of(pointer, self.graph, types)
            && let Some(real) = class.type_id
            && let Some(start) = start.checked_sub(class.base_offset)
            && types.get(real).size > declared_size
        {
            return Edge {
                view: View::Single(real),
                start,
                count: Some(Count { type_id: real, count: 1 }),
                ..edge
            };
        }
        if let Some(declared) = declared {
            let room = live.block.requested.saturating_sub(start);
            (edge.view, edge.count) = View::through_pointer(declared, room, &mut self.layouts);
        }
        if matches!(edge.view, View::Untyped) {
            edge.start = 0;
        }
        edge
    }

    /// Without types, blocks of one class or from one function count as one structure.
    fn labelled_row(&mut self, source: Source, block: usize, row: RowId) -> RowId {
        let from = match source {
            Source::Variable(_) => return row,
            Source::Block(_, from) => Some(from),
            Source::Unnamed(_) => None,
        };
        let label = self.label(block);
        if from.is_some_and(|from| *self.source_label(from) == label) {
            return row;
        }
        self.rows.child(row, &label, None)
    }

    /// A block's words are followed one after the other, so its label is worth keeping.
    fn source_label(&mut self, block: usize) -> &Rc<str> {
        let known = self.last_source.take().filter(|&(last, _)| last == block);
        let labelled = known.unwrap_or_else(|| (block, self.label(block)));
        &self.last_source.insert(labelled).1
    }

    fn label(&mut self, block: usize) -> Rc<str> {
        let live = self.graph.blocks.get(block);
        match self.classes.of(live.address, self.graph, &mut self.layouts.types) {
            Some(class) => class.label.clone(),
            None => self.search.sites.label(live.block.site),
        }
    }
}
