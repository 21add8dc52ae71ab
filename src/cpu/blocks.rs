//! What we know of each block that the engine has translated.

use std::cell::Cell;

use emumassif_syscalls::Addr;

/// A cost above any budget, which sends a block to the slow path.
const SLOW: u32 = 1 << 31;
pub const LARGEST_BUDGET: u64 = SLOW as u64 / 2;

/// Translated code holds a pointer to its record, so records never move and are never freed. One takes 16
/// bytes, beside the engine's several hundred for the translation.
#[derive(Clone)]
#[repr(C)]
pub struct Block {
    /// What the block hook takes from the budget.
    cost: Cell<u32>,
    pub instructions: Cell<u16>,
    pub kind: Cell<Kind>,
    /// The engine was made to end it early, by us or by a store into running code.
    pub is_partial: Cell<bool>,
    pub address: Cell<Addr>,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// It has not run yet.
    New,
    Plain,
    Watched,
    /// Only its first `instructions` may run, because the next would be miscomputed.
    Refused,
    WatchedAndRefused,
}

impl Block {
    pub fn describe(&self, address: Addr, instructions: u16, is_watched: bool, is_refused: bool) {
        self.address.set(address);
        self.instructions.set(instructions);
        self.kind.set(match (is_watched, is_refused) {
            (false, false) => Kind::Plain,
            (true, false) => Kind::Watched,
            (false, true) => Kind::Refused,
            (true, true) => Kind::WatchedAndRefused,
        });
        if self.kind.get() == Kind::Plain && !self.is_partial.get() {
            self.cost.set(instructions.into());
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
        if let Some(last) = self.newest {
            last.is_partial.set(last_was_partial);
        }
        if self.unused.is_empty() {
            let (instructions, is_partial, address) = Default::default();
            let new = Block {
                cost: Cell::new(SLOW),
                kind: Cell::new(Kind::New),
                instructions,
                is_partial,
                address,
            };
            self.unused = vec![new; BATCH].leak();
        }
        let block = &self.unused[0];
        (self.unused, self.newest) = (&self.unused[1..], Some(block));
        block
    }
}
