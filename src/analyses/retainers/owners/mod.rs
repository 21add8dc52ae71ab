//! Gives each block one owner, breadth first, by the best evidence. All paths of one [`Claim`] are finished before any of
//! the next, whatever their roots.
//!
//! A pointer that stays within a row, as a list's links do, is followed before any other of its strength. So a container
//! is whole before a pointer from elsewhere can take a part of it. There is no recursion, since lists are millions long.

mod findings;
mod objects;
mod rivals;
mod stock;

use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use super::contents::{BlockTypes, Contents};
use super::erased::Erased;
use super::evidence::{Guesses, Queues};
use super::globals::module_extents;
use super::inventory::{Inventory, NativeLayouts};
use super::rows::{RowId, Rows, TallyId};
use super::search::Search;
use super::slices::Slices;
use super::slots::{Claim, Field, Layouts, Position, Slot, Target, ValueReader};
use super::views::{BlockWord, Span, View};
use crate::heap::graph::objects::Item;
use crate::heap::graph::values::Run;
use crate::heap::graph::{Graph, for_each_word, word_at};
use crate::symbols::{TypeId, TypeKind, Types};

const CLOSURE: &str = "(closure)";

/// What a pointer lies in.
#[derive(Clone, Copy)]
pub enum Source {
    Variable(RowId),
    /// A local of a function that is running, which may only be a cursor or a copy of an argument.
    Local(RowId),
    /// A root whose name says little, so its blocks get rows of their own.
    Unnamed(RowId),
    Block(RowId, usize),
}

impl Source {
    fn row(self) -> RowId {
        let (Self::Variable(row) | Self::Local(row) | Self::Unnamed(row) | Self::Block(row, _)) = self;
        row
    }

    fn block(self) -> Option<usize> {
        if let Self::Block(_, block) = self { Some(block) } else { None }
    }
}

/// A pointer's claim to a block.
#[derive(Clone, Copy)]
struct Edge<C = Contents> {
    block: usize,
    row: RowId,
    contents: C,
    is_librarys: bool,
    /// The block has been taken already, and this gives a later part of it a type.
    is_part: bool,
    claim: Claim,
    from: Source,
    /// Each group of roots has a round of its own, which the edges from it keep.
    round: u32,
}

impl<C> Edge<C> {
    /// Millions of edges may wait, and the contents that most lack are the larger part of one.
    fn map_contents<D>(self, change: impl FnOnce(C) -> D) -> Edge<D> {
        let Self { block, row, contents, is_librarys, is_part, claim, from, round } = self;
        Edge { block, row, contents: change(contents), is_librarys, is_part, claim, from, round }
    }
}

pub struct Owners<'a> {
    search: &'a Search<'a>,
    graph: &'a Graph<'a>,
    layouts: Layouts,
    block_types: BlockTypes<'a>,
    rows: Rows,
    owners: Vec<Option<RowId>>,
    /// The best claim to each block so far.
    claims: Vec<Option<Claim>>,
    waiting: Queues<Edge<Option<Box<Contents>>>>,
    /// The weakest claims that are being handed out.
    weakest: Claim,
    /// That of the edge whose block is being read, or else of the roots that are being offered.
    round: u32,
    rounds: u32,
    guesses: Guesses,
    slices: Slices,
    inventory: Inventory,
    native_layouts: NativeLayouts,
    /// The live values of the block that was taken last.
    runs: Vec<Run>,
    /// Blocks, each with a root or a field that leads to it too.
    rivals: Vec<(u32, RowId)>,
    /// Blocks whose values are to be weighed.
    tallied: Vec<(u32, TallyId)>,
    /// A claim to each of some blocks that was dropped, since one at least as strong was waiting.
    outbid: FxHashMap<usize, (Source, Claim)>,
    parts: FxHashSet<Addr>,
    /// The blocks that a plain pointer among the locals has taken.
    held_by_cursors: FxHashSet<usize>,
    /// The lost block that is being followed, until a cycle through it is found.
    leader: Option<usize>,
    is_following_lost: bool,
    /// While this is there, a word that is unused claims nothing, and its block is noted here.
    behind_unused_words: Option<Vec<usize>>,
    /// These have taken their blocks, whose own words are still to be followed.
    taken: Vec<Edge>,
    /// The blocks of [`Search::growth`], and the edge by which a library's container has taken one of them.
    growing: Option<[usize; 2]>,
    grown_from: Option<Edge>,
    last_source: Option<(usize, Rc<str>)>,
    /// See `Ownership::local_words`.
    local_words: Vec<(RowId, Addr, Addr)>,
}

impl<'a> Owners<'a> {
    pub fn new(search: &'a Search<'a>) -> Self {
        let graph = search.graph;
        let blocks = &graph.blocks;
        let growing = search.growth.and_then(|growth| {
            Some([blocks.index_containing(growth.old)?, blocks.index_containing(growth.new)?])
        });
        Self {
            search,
            graph,
            layouts: Layouts::new(
                Types::new(graph.modules.iter().map(|module| module.object).collect()),
                Erased::new(module_extents(graph.modules)),
            ),
            block_types: BlockTypes::new(search),
            rows: Rows::new(),
            owners: vec![None; blocks.count()],
            claims: vec![None; blocks.count()],
            waiting: Queues::new(),
            weakest: Claim::Owning,
            round: 0,
            rounds: 0,
            guesses: Guesses::new(blocks.count()),
            slices: Slices::default(),
            inventory: Inventory::new(graph),
            native_layouts: NativeLayouts::default(),
            runs: Vec::new(),
            rivals: Vec::new(),
            tallied: Vec::new(),
            held_by_cursors: FxHashSet::default(),
            outbid: FxHashMap::default(),
            parts: FxHashSet::default(),
            leader: None,
            is_following_lost: false,
            behind_unused_words: None,
            taken: Vec::new(),
            growing,
            grown_from: None,
            last_source: None,
            local_words: Vec::new(),
        }
    }

    pub fn types(&mut self) -> &mut Types {
        &mut self.layouts.types
    }

    pub fn root(&mut self, name: &str, type_id: Option<TypeId>) -> RowId {
        let type_name = type_id.map(|id| self.layouts.types.name(id));
        self.rows.child(RowId::TOP, &name.into(), type_name)
    }

    pub fn is_to_block(&self, pointer: Addr) -> bool {
        self.graph.block_behind(pointer).is_some()
    }

    /// Whether it points to a block that has no owner yet.
    pub fn is_unclaimed(&self, pointer: Addr) -> bool {
        self.graph.block_behind(pointer).is_some_and(|block| self.owners[block].is_none())
    }

    pub fn note_local_word(&mut self, row: RowId, address: Addr, pointer: Addr) {
        if self.search.samples_for.is_some() {
            self.local_words.push((row, address, pointer));
        }
    }

    /// Offers a root's word that has no type.
    pub fn offer_word(&mut self, source: Source, pointer: Addr) {
        self.follow(source, pointer, |_| Slot::UNTYPED);
    }

    /// Offers the word at an offset in a variable.
    pub fn offer_typed(
        &mut self,
        source: Source,
        type_id: TypeId,
        offset: u64,
        pointer: Addr,
        read: ValueReader,
    ) {
        let position = Position { type_id, start: 0, offset };
        self.follow(source, pointer, |layouts| layouts.slot_at(position, read));
    }

    /// Hands out every block that the waiting claims of at least this strength lead to.
    pub fn settle(&mut self, weakest: Claim) {
        self.weakest = weakest;
        loop {
            if let Some(edge) = self.taken.pop() {
                self.round = edge.round;
                self.follow_words(edge);
                continue;
            }
            // All that one weak claim leads to is handed out before the next, which may point into the same structure.
            let Some(edge) = self.waiting.pop(weakest) else { break };
            self.take(edge.map_contents(|contents| contents.map_or(Contents::UNTYPED, |known| *known)));
        }
        self.rounds += 1;
        self.round = self.rounds;
    }

    /// While a container moves to a larger block, it points to one of the two and only its own code to the other.
    pub fn finish_growth(&mut self) {
        let (Some([old, new]), Some(edge)) = (self.growing, self.grown_from) else { return };
        self.inventory.growing = self.growing;
        let (block, view) = match edge.contents.view {
            View::Array { element, .. } if edge.block == old => {
                (new, View::Array { element, live: Span { first: 0, count: u64::MAX } })
            }
            _ => (if edge.block == old { new } else { old }, View::Untyped),
        };
        if self.owners[block].is_none() {
            self.take(Edge { block, contents: Contents { view, ..Contents::UNTYPED }, ..edge });
        }
        self.settle(Claim::Owning);
    }

    fn take(&mut self, edge: Edge) {
        if self.owners[edge.block].is_some() {
            return self.note_rival(edge.block, edge.from, edge.claim, edge.is_librarys);
        }
        self.owners[edge.block] = Some(edge.row);
        self.claims[edge.block] = Some(edge.claim);
        self.take_stock(&edge);
        if matches!(edge.from, Source::Local(_)) && !edge.is_librarys {
            self.held_by_cursors.insert(edge.block);
            // A view of text among the locals is as often stale as not.
            if edge.claim == Claim::Borrowed {
                self.guesses.doubt(edge.block);
            }
        }
        if let Some((source, claim)) = self.outbid.remove(&edge.block) {
            self.note_rival(edge.block, source, claim, false);
        }
        self.guesses.note_taken(edge.block, edge.from.block());
        // That a block is lost is certain, however it hangs from the others.
        if edge.claim <= Claim::Untyped && !self.is_following_lost {
            self.guesses.doubt(edge.block);
        }
        if self.search.is_counted[edge.block]
            && let Some(item) = self.item_of(&edge)
        {
            let tally = self.rows.count(edge.row, item);
            // A runtime's row has objects of many types, which debug information would have put in rows of their own.
            if matches!(edge.contents.view, View::Object(_)) {
                self.tallied.push((edge.block as u32, tally));
            }
        }
        if edge.is_librarys && self.growing.is_some_and(|pair| pair.contains(&edge.block)) {
            self.grown_from.get_or_insert(edge);
        }
        // A pool that was taken from `malloc` is in use as long as a block in it is.
        if let Some(block) = self.graph.blocks.enclosing(edge.block) {
            let from = Source::Block(edge.row, edge.block);
            self.wait(Edge { block, contents: Contents::UNTYPED, claim: Claim::Doubtful, from, ..edge });
        }
        if !matches!(edge.contents.view, View::Object(object) if object.is_leaf) {
            self.taken.push(edge);
        }
    }

    fn item_of(&mut self, edge: &Edge) -> Option<Item> {
        match edge.contents.view {
            View::Object(object) => {
                self.graph.runtimes[object.runtime].item(self.graph, edge.block, object.entry)
            }
            _ => Item::of(edge.contents.count?, &mut self.layouts.types),
        }
    }

    /// An owning edge that comes second waits too, so that it is noted as a rival.
    fn wait(&mut self, edge: Edge) {
        let best = &mut self.claims[edge.block];
        if *best < Some(edge.claim) || edge.claim >= Claim::Opaque {
            if self.owners[edge.block].is_none() {
                *best = (*best).max(Some(edge.claim));
            }
            let is_typed = !matches!(edge.contents.view, View::Untyped);
            self.waiting.push(
                edge.map_contents(|contents| is_typed.then(|| Box::new(contents))),
                edge.claim,
                edge.round,
            );
        }
    }

    /// A block may hold several structs, of which the first points to a later one, as Lua's thread does to its state.
    fn follow_part(&mut self, edge: Edge, word: &BlockWord, pointer: Addr) {
        let live = self.graph.blocks.get(edge.block);
        let View::Single(first) = edge.contents.view else { return };
        let start = pointer - live.address;
        if edge.is_part || start < edge.contents.start.saturating_add(self.layouts.types.get(first).size) {
            return;
        }
        self.layouts.fields.clear();
        let Slot { claim: Claim::Owning, target: Target::Value(part), .. } =
            edge.contents.view.slot_at(word, &mut self.layouts)
        else {
            return;
        };
        let layout = self.layouts.types.get(part);
        let fits = layout.size <= live.block.requested - start;
        if fits && matches!(layout.kind, TypeKind::Record(_)) && self.parts.insert(pointer) {
            let row = (0..self.layouts.fields.len()).fold(edge.row, |row, field| self.step(row, field));
            self.taken.push(Edge { row, contents: Contents::single(part, start), is_part: true, ..edge });
        }
    }

    fn follow_words(&mut self, edge: Edge) {
        if let View::Object(object) = edge.contents.view {
            return self.follow_object(edge, object);
        }
        let graph = self.graph;
        let live = graph.blocks.get(edge.block);
        let read = |offset| word_at(live.address + offset, graph.memory);
        let part = match edge.contents.view {
            View::Single(part) if edge.is_part => Some(
                live.address + edge.contents.start
                    ..live.address + edge.contents.start + self.layouts.types.get(part).size,
            ),
            _ => None,
        };
        let visit = |address: Addr, pointer| {
            let word = BlockWord {
                offset: address - live.address,
                start: edge.contents.start,
                end: live.block.requested,
                read: &read,
            };
            if (live.address..live.address + live.block.requested).contains(&pointer) {
                self.follow_part(edge, &word, pointer);
            }
            self.follow(Source::Block(edge.row, edge.block), pointer, |layouts| {
                edge.contents.view.slot_at(&word, layouts)
            });
        };
        match part {
            Some(extent) => for_each_word(extent, graph.memory, visit),
            None => graph.for_each_word_of(edge.block, visit),
        }
    }

    fn follow(&mut self, source: Source, pointer: Addr, find_slot: impl FnOnce(&mut Layouts) -> Slot) {
        let Some(block) = self.graph.block_behind(pointer) else { return };
        let live = self.graph.blocks.get(block);
        let owner = self.owners[block];
        // A runtime's own code is full of pointers that only borrow its objects.
        let is_object = self.graph.manager_of(block).is_some();
        if is_object && owner.is_some() {
            return;
        }
        let is_settled =
            owner.is_some_and(|owner| self.rival_of(owner, source).is_none() && self.leader != Some(block));
        if is_settled && !Slices::watches(live) {
            return;
        }
        self.layouts.fields.clear();
        let mut slot = find_slot(&mut self.layouts);
        if let Some(skipped) = self.behind_unused_words.as_mut().filter(|_| slot.is_unused) {
            skipped.extend(owner.is_none().then_some(block));
            return;
        }
        // A slice may lie in a block without a type, where only its pointer into the middle shows it.
        let may_be_slice =
            slot.claim > Claim::Doubtful && source.block().is_some() && pointer != live.address;
        if slot.claim > Claim::Untyped || may_be_slice {
            self.slices.note(block, live, pointer, slot.length);
        }
        if is_settled {
            return;
        }
        if is_object && matches!(source, Source::Local(_)) {
            slot.claim = slot.claim.min(Claim::Borrowed);
        }
        if let Target::Concrete(concrete) = slot.target
            && concrete.must_fill_block
            && (pointer, self.layouts.types.get(concrete.type_id).size)
                != (live.address, live.block.requested)
        {
            slot = Slot::UNTYPED;
        }
        if !slot.is_librarys && !self.graph.counts_as_start(pointer, block) {
            slot.claim = slot.claim.min(self.claim_from_within(slot));
        }
        if let Some(owner) = owner {
            if slot.is_counted
                && slot.claim == Claim::Owning
                && self.leader.take_if(|leader| *leader == block).is_some()
            {
                self.rows.note_cycle(
                    owner,
                    source.row(),
                    self.layouts.fields.iter().map(|field| field.name.clone()),
                );
            }
            // A suspended function's local is a root of its own, whichever task it lies in.
            let local = self.layouts.fields.iter().rposition(|field| field.is_root);
            let source = local.map_or(source, |index| Source::Variable(self.step(RowId::TOP, index)));
            return self.note_rival(block, source, slot.claim, slot.is_librarys);
        }
        if slot.claim < Claim::Opaque && self.claims[block] >= Some(slot.claim) {
            let is_contest = slot.claim >= Claim::Untyped && self.claims[block] > Some(Claim::Untyped);
            if is_contest && matches!(source, Source::Variable(_) | Source::Block(..)) {
                self.outbid.entry(block).or_insert((source, slot.claim));
            }
            return;
        }
        let edge = self.edge_with_row(block, pointer, slot, source);
        let stays_in_row = matches!(source, Source::Block(row, _) if row == edge.row);
        if stays_in_row
            && edge.claim >= self.weakest
            && !matches!(edge.claim, Claim::Embedded | Claim::Borrowed | Claim::Stray | Claim::Doubtful)
        {
            self.take(edge);
        } else {
            self.wait(edge);
        }
    }

    /// The most that a pointer into the middle of a block can claim.
    fn claim_from_within(&mut self, slot: Slot) -> Claim {
        match slot.target {
            _ if slot.claim <= Claim::Untyped => Claim::Stray,
            Target::Value(target) if matches!(self.layouts.types.get(target).kind, TypeKind::Record(_)) => {
                Claim::Embedded
            }
            _ => Claim::Borrowed,
        }
    }

    /// The row that one of the last word's fields leads to.
    fn step(&mut self, row: RowId, field: usize) -> RowId {
        let Field { name, type_id, is_root } = &self.layouts.fields[field];
        let parent = if *is_root && !self.is_following_lost { RowId::TOP } else { row };
        self.rows.child(parent, name, type_id.map(|id| self.layouts.types.name(id)))
    }

    fn edge_with_row(&mut self, block: usize, pointer: Addr, slot: Slot, source: Source) -> Edge {
        let slot = self.block_types.see_through(slot, pointer, &mut self.layouts.types);
        let mut edge = self.edge_to(block, pointer, slot, source);
        for field in 0..self.layouts.fields.len() {
            edge.row = self.step(edge.row, field);
        }
        if let Source::Block(row, from) = source
            && self.rows.root_of(row) != self.rows.root_of(edge.row)
        {
            edge.from = Source::Block(edge.row, from);
        }
        match slot.target {
            Target::Unexplained => edge.row = self.labelled_row(source, block, edge.row),
            Target::Concrete(concrete) => {
                let name = self.layouts.types.name(concrete.type_id);
                let is_closure = name.starts_with("(unnamed type)")
                    || name.starts_with("{closure")
                    || name.contains("<lambda");
                edge.row = self.rows.child(edge.row, &if is_closure { CLOSURE.into() } else { name }, None);
            }
            _ => {}
        }
        if let Some(item) = self.item_of(&edge) {
            edge.row = self.rows.holder_of(&item, edge.row);
        }
        edge
    }

    fn edge_to(&mut self, block: usize, pointer: Addr, slot: Slot, from: Source) -> Edge {
        let contents = self
            .as_object(block, pointer)
            .unwrap_or_else(|| self.block_types.behind(block, pointer, slot, &mut self.layouts));
        let Slot { claim, is_librarys, .. } = slot;
        Edge { block, row: from.row(), contents, is_librarys, is_part: false, claim, from, round: self.round }
    }

    /// Without types, blocks of one class or from one function count as one structure.
    fn labelled_row(&mut self, source: Source, block: usize, row: RowId) -> RowId {
        let from = match source {
            Source::Variable(_) | Source::Local(_) => return row,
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
        self.block_types.label(block, &mut self.layouts.types)
    }
}
