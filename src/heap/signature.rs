//! What an observed function's arguments and result mean. Arguments are numbered from 0.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signature {
    /// The argument that is a block to free or resize.
    pub old: Option<usize>,
    pub size: Option<SizeArguments>,
    pub returns: Returns,
}

/// The argument that is the new block's size, and perhaps another to multiply it by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeArguments {
    size: usize,
    factor: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Returns {
    Nothing,
    /// The block, or null for a failure that leaves the old one alone.
    Block,
    /// The block, or null for a failure that frees the old one.
    BlockOrFreed,
    /// A block that holds a string, and is of that size.
    String,
    /// Zero, with the block stored through the first argument.
    Stored,
    /// The old block's size, which may now be what was asked for.
    NewSize,
}

impl SizeArguments {
    pub fn bytes(self, arguments: &[u64; 6]) -> u64 {
        let factor = self.factor.map_or(1, |factor| arguments[factor]);
        arguments[self.size].saturating_mul(factor)
    }
}

impl Signature {
    pub const COPIES_STRING: Self = Self { old: None, size: None, returns: Returns::String };

    pub const fn allocates(size: usize, factor: Option<usize>) -> Self {
        Self { old: None, size: Some(SizeArguments { size, factor }), returns: Returns::Block }
    }

    pub const fn resizes(old: usize, size: usize, factor: Option<usize>) -> Self {
        Self { old: Some(old), ..Self::allocates(size, factor) }
    }

    pub const fn frees(old: usize) -> Self {
        Self { old: Some(old), size: None, returns: Returns::Nothing }
    }

    pub(super) const fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    /// The signature of a variant that takes one more argument in front.
    pub(super) fn shifted(self) -> Self {
        let next = |argument| argument + 1;
        let shift = |old: SizeArguments| SizeArguments { size: next(old.size), factor: old.factor.map(next) };
        Self { old: self.old.map(next), size: self.size.map(shift), returns: self.returns }
    }
}
