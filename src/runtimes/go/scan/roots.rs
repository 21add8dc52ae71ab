//! Turns the live words outside the heap into roots, named by the variables that they lie in.
//!
//! The compiler puts what it can into nameless static data or into a frame, as it does with `var shop = &Shop{}`. So a
//! variable also names the words that it leads to there.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::Addr;

use super::heap::{Evidence, Heap};
use super::paths::{Lead, Position};
use crate::heap::graph::Graph;
use crate::heap::graph::objects::{Root, Step};
use crate::symbols::GoTypeId;

/// No row has a longer path, and a static list may have any length.
const MOST_STEPS: usize = 12;

/// The groups of roots, from the most telling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    UsersGlobal,
    UsersLocal,
    LibrarysGlobal,
    LibrarysLocal,
    UnnamedGlobal,
    UnnamedLocal,
    RuntimesGlobal,
    Bookkeeping,
}

pub type RankedRoots = Vec<(Rank, Root)>;

#[derive(Clone, Copy)]
pub struct Word {
    pub pointer: Addr,
    pub evidence: Evidence,
}

pub struct Variable {
    pub rank: Rank,
    pub step: Step,
    pub type_id: Option<GoTypeId>,
    /// Each part has its offsets in the variable, and the address of the first.
    pub parts: Vec<(Range<u64>, Addr)>,
}

/// A word, and the way to it.
struct Trail {
    rank: Rank,
    steps: Vec<Step>,
    word: Word,
    lead: Option<Lead>,
}

/// The words of the packages' data, or of one goroutine's stack.
pub struct Area<'a> {
    pub heap: &'a Heap,
    pub graph: &'a Graph<'a>,
    /// These have no name yet.
    pub words: BTreeMap<Addr, Word>,
}

impl Area<'_> {
    fn take(&mut self, start: Addr, bytes: u64) -> Vec<(Addr, Word)> {
        self.words.extract_if(start..Addr(start.0.saturating_add(bytes)), |_, _| true).collect()
    }

    /// `fallback` names a word that no variable leads to.
    pub fn into_roots(
        mut self,
        variables: &[Variable],
        fallback: impl Fn(Addr) -> (Rank, Step),
    ) -> RankedRoots {
        // Each variable has its own words before any is followed, since one may point to another.
        let mut trails = Vec::from_iter(variables.iter().flat_map(|variable| self.trails_from(variable)));
        trails.sort_by_key(|trail| trail.rank);
        let mut roots = Vec::new();
        for trail in trails {
            self.follow(trail, &mut roots);
        }
        while let Some((address, word)) = self.words.pop_last() {
            let (rank, step) = fallback(address);
            self.follow(Trail { rank, steps: vec![step], word, lead: None }, &mut roots);
        }
        roots
    }

    fn trails_from(&mut self, variable: &Variable) -> Vec<Trail> {
        let paths = self.heap.paths(self.graph);
        let read = |offset| {
            let (part, start) = variable.parts.iter().find(|(part, _)| part.contains(&offset))?;
            Some(paths.image.word(*start + (offset - part.start)))
        };
        let mut trails = Vec::new();
        for (part, start) in &variable.parts {
            for (address, word) in self.take(*start, part.end.saturating_sub(part.start)) {
                let mut steps = vec![variable.step.clone()];
                let lead = variable.type_id.and_then(|type_id| {
                    let position = Position { type_id, start: 0, word: part.start + (address - *start) };
                    paths.lead_in(position, &read, &mut steps)
                });
                trails.push(Trail { rank: variable.rank, steps, word, lead });
            }
        }
        trails
    }

    fn follow(&mut self, first: Trail, roots: &mut RankedRoots) {
        let paths = self.heap.paths(self.graph);
        let mut pending = vec![first];
        while let Some(Trail { rank, mut steps, word: Word { pointer, evidence }, lead }) = pending.pop() {
            steps.truncate(MOST_STEPS);
            if let Some(target) = self.heap.target(self.graph, pointer, evidence, lead) {
                roots.push((rank, Root { steps, target }));
            } else if let (Some(Lead { form, .. }), Evidence::Pointer) = (lead, evidence) {
                for (address, word) in self.take(pointer, paths.extent(form)) {
                    let mut steps = steps.clone();
                    let lead = paths.lead_at(form, pointer, address, &mut steps);
                    pending.push(Trail { rank, steps, word, lead });
                }
            }
        }
    }
}
