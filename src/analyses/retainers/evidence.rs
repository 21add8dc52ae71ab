//! What is known of how each block got its owner: which claims wait, and which owners are only guesses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::slots::Claim;

/// Waiting edges. The strongest claim goes first, and among equals the one that comes from the earliest roots.
pub struct Queues<Edge>(BTreeMap<(Reverse<Claim>, u32), VecDeque<Edge>>);

impl<Edge> Queues<Edge> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn push(&mut self, edge: Edge, claim: Claim, round: u32) {
        self.0.entry((Reverse(claim), round)).or_default().push_back(edge);
    }

    pub fn pop(&mut self, weakest: Claim) -> Option<Edge> {
        let mut best = self.0.first_entry().filter(|best| best.key().0.0 >= weakest)?;
        let edge = best.get_mut().pop_front();
        if best.get().is_empty() {
            best.remove();
        }
        edge
    }
}

/// A block's owner is a guess if any step on the way to it is one.
pub struct Guesses {
    /// The blocks in the order in which they were taken, each with the one that led to it.
    taken: Vec<(u32, Option<u32>)>,
    is_weak: Vec<bool>,
}

impl Guesses {
    pub fn new(blocks: usize) -> Self {
        Self { taken: Vec::with_capacity(blocks), is_weak: vec![false; blocks] }
    }

    pub fn note_taken(&mut self, block: usize, from: Option<usize>) {
        self.taken.push((block as u32, from.map(|from| from as u32)));
    }

    /// The step that took this block is a guess.
    pub fn doubt(&mut self, block: usize) {
        self.is_weak[block] = true;
    }

    /// For each block, its own bytes and those of all that were taken through it.
    pub fn bytes_behind(&self, bytes_of: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut bytes = Vec::from_iter((0..self.is_weak.len()).map(bytes_of));
        for &(block, from) in self.taken.iter().rev() {
            if let Some(from) = from {
                bytes[from as usize] += bytes[block as usize];
            }
        }
        bytes
    }

    pub fn taken(&self) -> &[(u32, Option<u32>)] {
        &self.taken
    }

    pub fn by_block(&self) -> Vec<bool> {
        let mut is_guess = self.is_weak.clone();
        for &(block, from) in &self.taken {
            is_guess[block as usize] |= from.is_some_and(|from| is_guess[from as usize]);
        }
        is_guess
    }
}
