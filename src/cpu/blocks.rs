//! What we know of each block that the engine has translated.

use std::cell::Cell;

use emumassif_syscalls::Addr;

use super::decode::Survey;

/// A cost above any budget, which sends a block to the slow path.
const SLOW: u32 = 1 << 31;
pub const LARGEST_BUDGET: u64 = SLOW as u64 / 2;

/// Translated code holds a pointer to its record, so records never move and are never freed. One takes 24
/// bytes, beside the engine's several hundred for the translation.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Block {
    /// What the block hook takes from the budget.
    cost: Cell<u32>,
    /// How far below its first value the block takes the stack pointer.
    pub stack_dip: Cell<u32>,
    pub address: Cell<Addr>,
    pub instructions: Cell<u16>,
    traits: Cell<Traits>,
}

bitflags::bitflags! {
    /// Any of these sends a block to the slow path.
    #[derive(Clone, Copy, Default)]
    #[repr(transparent)]
    pub struct Traits: u8 {
        /// It has not run yet.
        const NEW = 1;
        /// The engine was made to end it early, by us or by a store into running code.
        const PARTIAL = 2;
        const WATCHED = 4;
        /// Only its first `instructions` may run. What follows is refused, or is a client request.
        const CUT = 8;
        /// It may move to another stack.
        const LOADS_STACK_POINTER = 16;
    }
}

impl Block {
    pub fn has(&self, wanted: Traits) -> bool {
        self.traits.get().contains(wanted)
    }

    pub fn describe(&self, address: Addr, survey: Survey, is_watched: bool) {
        let mut traits = (self.traits.get() - Traits::NEW) | survey.traits;
        traits.set(Traits::WATCHED, is_watched);
        self.traits.set(traits);
        self.address.set(address);
        self.instructions.set(survey.instructions);
        self.stack_dip.set(survey.stack_dip);
        if traits.is_empty() {
            self.cost.set(survey.instructions.into());
        }
    }
}

/// Hands records out densely, since neighbours in time of translation tend to run together.
pub struct Blocks {
    unused: &'static [Block],
    newest: Option<&'static Block>,
}

impl Blocks {
    pub const fn new() -> Self {
        Self { unused: &[], newest: None }
    }

    /// The record for the next translation. Only now is it known whether the last one was partial.
    pub fn next(&mut self, last_was_partial: bool) -> &'static Block {
        const BATCH: usize = 4096;
        if let Some(last) = self.newest.filter(|_| last_was_partial) {
            last.traits.update(|traits| traits | Traits::PARTIAL);
        }
        if self.unused.is_empty() {
            let new = Block { cost: Cell::new(SLOW), traits: Cell::new(Traits::NEW), ..Block::default() };
            self.unused = vec![new; BATCH].leak();
        }
        let block = &self.unused[0];
        (self.unused, self.newest) = (&self.unused[1..], Some(block));
        block
    }
}
