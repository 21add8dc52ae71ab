//! Go's objects among a graph's blocks, and the references that each holds.

use emumassif_syscalls::Addr;

use super::Landmarks;
use super::arenas::{Arenas, Pointers, Span};
use super::descriptors::Descriptor;
use super::forms::Form;
use super::image::Image;
use super::paths::{Lead, Paths};
use super::records::Records;
use super::types::Types;
use crate::heap::LiveBlocks;
use crate::heap::graph::objects::{Entry, Hold, Shape, Step, Target};
use crate::heap::graph::{Graph, WORD_BYTES, for_each_word};
use crate::symbols::ElfFile;

/// The runtime's names for a map's groups start so.
const GROUP_NAMES: [&str; 2] = ["map.group[", "map.bucket["];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It is C's.
    Foreign,
    /// This has the index of its span.
    Object(u32),
    /// A goroutine's record is a root. A path through it would lead from any channel to all of the scheduler.
    Goroutine(u32),
    /// A large object that is still being cleared holds nothing.
    Unfinished,
}

/// Why a word may keep a block.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// The collector follows it.
    Pointer,
    /// The collector does not, but it has the address of one of C's blocks. So may a `uintptr`, or a pointer to an
    /// incomplete type.
    Number,
    /// The collector would have no map for it.
    Conservative,
}

pub struct Heap {
    pub landmarks: Landmarks,
    pub arenas: Arenas,
    pub records: Records,
    file: &'static ElfFile,
    types: Types,
    pub spans: Vec<Span>,
    /// These are in the order of the blocks.
    roles: Vec<Role>,
    pub has_foreign_blocks: bool,
}

impl Heap {
    pub fn new(landmarks: &Landmarks, blocks: &LiveBlocks, image: Image) -> Option<Self> {
        let arenas = landmarks.arenas?;
        let types = Types::new(image);
        let records = Records::read(&types, image)?;
        let mut spans: Vec<Span> = Vec::new();
        let mut roles = Vec::with_capacity(blocks.count());
        for live in blocks.iter() {
            if !spans.last().is_some_and(|span| span.contains(live.address)) {
                spans.extend(arenas.span_at(live.address, landmarks.layout, &records.span, image));
            }
            // The user's own allocator may have announced a part of an object.
            let is_slot =
                |span: &Span| span.contains(live.address) && span.shape.slot_size == live.block.requested;
            roles.push(if spans.last().is_some_and(is_slot) {
                Role::Object(spans.len() as u32 - 1)
            } else {
                Role::Foreign
            });
        }
        for block in landmarks.goroutines.iter().filter_map(|&record| blocks.index_containing(record)) {
            if let Role::Object(span) = roles[block] {
                roles[block] = Role::Goroutine(span);
            }
        }
        for block in landmarks.unfinished.iter().filter_map(|&object| blocks.index_containing(object)) {
            roles[block] = Role::Unfinished;
        }
        let has_foreign_blocks = roles.contains(&Role::Foreign);
        Some(Self {
            landmarks: landmarks.clone(),
            arenas,
            records,
            file: image.file,
            types,
            spans,
            roles,
            has_foreign_blocks,
        })
    }

    pub fn manages(&self, block: usize) -> bool {
        self.roles[block] != Role::Foreign
    }

    pub fn is_to_foreign_block(&self, graph: &Graph, pointer: Addr) -> bool {
        self.has_foreign_blocks
            && graph.blocks.index_containing(pointer).is_some_and(|block| !self.manages(block))
    }

    pub fn paths<'a>(&'a self, graph: &Graph<'a>) -> Paths<'a> {
        Paths {
            types: &self.types,
            image: Image { memory: graph.memory, module: self.landmarks.module, file: self.file },
        }
    }

    fn span_of(&self, block: usize) -> Option<&Span> {
        match self.roles[block] {
            Role::Object(span) | Role::Goroutine(span) => Some(&self.spans[span as usize]),
            Role::Foreign | Role::Unfinished => None,
        }
    }

    pub fn header_bytes(&self, block: usize) -> u64 {
        self.span_of(block).map_or(0, |span| self.arenas.header_bytes(span))
    }

    /// `lead` is what the word's type says, if it says that the word is a pointer.
    pub fn target(
        &self,
        graph: &Graph,
        pointer: Addr,
        evidence: Evidence,
        lead: Option<Lead>,
    ) -> Option<Target> {
        let block = graph.blocks.index_containing(pointer)?;
        let Lead { form, mut hold, length } = lead.unwrap_or(Lead::UNTYPED);
        if evidence == Evidence::Conservative || (evidence == Evidence::Number && lead.is_none()) {
            hold = Hold::Guess;
        }
        let shape = match self.roles[block] {
            Role::Goroutine(_) => return None,
            Role::Foreign => Shape::UNKNOWN,
            Role::Object(_) | Role::Unfinished => form.into(),
        };
        // A pointer to a field knows nothing of the rest, so one to the whole is a better answer.
        if let (Form::Value(_) | Form::Untyped | Form::Plain, None, Some(span)) =
            (form, length, self.span_of(block))
            && pointer - graph.blocks.get(block).address > self.arenas.header_bytes(span)
            && hold == Hold::Sure
        {
            hold = Hold::Partial;
        }
        Some(Target { entry: Entry { pointer, shape }, hold, is_leaf: false, length })
    }

    pub fn references(
        &self,
        graph: &Graph,
        block: usize,
        entry: Entry,
        visit: &mut dyn FnMut(&[Step], Target),
    ) {
        let Some(span) = self.span_of(block).filter(|span| span.has_pointers || self.has_foreign_blocks)
        else {
            return;
        };
        let paths = self.paths(graph);
        let slot = graph.blocks.get(block).address;
        let pointers =
            self.arenas.pointers_of(slot, span, &self.records.span, self.landmarks.release, paths.image);
        let form = Form::from(entry.shape);
        // Whatever a goroutine's record holds, its stack is the better answer for.
        let firmest = if let Role::Goroutine(_) = self.roles[block] { Hold::Incidental } else { Hold::Sure };
        let mut steps = Vec::new();
        for_each_word(slot..slot + span.shape.slot_size, graph.memory, |word, pointer| {
            let evidence = match self.is_pointer(&pointers, slot, word, paths) {
                true => Evidence::Pointer,
                false if self.is_to_foreign_block(graph, pointer) => Evidence::Number,
                false => return,
            };
            steps.clear();
            let mut lead = paths.lead_at(form, entry.pointer, word, &mut steps);
            let has_field = steps.iter().any(|step| step.type_name.is_some());
            if let (None, false, &Pointers::Typed(descriptor, start)) = (lead, has_field, &pointers) {
                lead = paths.lead_at(own_form(descriptor, paths), start, word, &mut steps);
            }
            if lead.is_none()
                && evidence == Evidence::Pointer
                && word > slot
                && !self.is_pointer(&pointers, slot, word - WORD_BYTES, paths)
                && let Some(live) = graph.blocks.containing(pointer)
            {
                lead = paths.lead_if_interface(word, live.block.requested, &mut steps);
            }
            // These forms say nothing of any one word.
            let is_unknown =
                evidence == Evidence::Number && matches!(form, Form::Unasked | Form::Plain | Form::Text(_));
            if let Some(target) = self.target(graph, pointer, evidence, lead.filter(|_| !is_unknown)) {
                visit(
                    &steps,
                    Target { hold: if target.hold < firmest { target.hold } else { firmest }, ..target },
                );
            }
        });
    }

    fn is_pointer(&self, pointers: &Pointers, slot: Addr, word: Addr, paths: Paths) -> bool {
        match *pointers {
            Pointers::None => false,
            Pointers::Mask(mask) => mask >> ((word - slot) / WORD_BYTES) & 1 == 1,
            Pointers::InArenaBefore(end) => word < end && self.arenas.has_pointer_bit(word, paths.image),
            // A type that `reflect` has made lies in the heap too.
            Pointers::Typed(_, start) if word < start => true,
            Pointers::Typed(descriptor, start) => {
                let offset = (word - start) % descriptor.size();
                offset < descriptor.pointer_bytes()
                    && match descriptor.mask(self.landmarks.release) {
                        Some(mask) => paths.image.bit(mask, offset / WORD_BYTES),
                        None => paths
                            .lead_at(Form::Value(descriptor.id()), word - offset, word, &mut Vec::new())
                            .is_some(),
                    }
            }
        }
    }
}

/// What an object is, by the type that it was allocated with.
fn own_form(descriptor: Descriptor, paths: Paths) -> Form {
    let own = paths.get(descriptor.id());
    let is_group = GROUP_NAMES.iter().any(|prefix| own.name.trim_start_matches("noalg.").starts_with(prefix));
    if is_group { Form::MapGroups(descriptor.id()) } else { Form::Elements(descriptor.id(), None) }
}
