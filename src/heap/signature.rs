//! What an observed function's arguments and result mean. Arguments are numbered from 0.

use emumassif_syscalls::Registers;

const WORD_BYTES: u8 = 8;

/// The arguments of the function that `regs` are at the start of.
pub fn arguments_in(regs: &Registers) -> [u64; 6] {
    [regs.rdi, regs.rsi, regs.rdx, regs.rcx, regs.r8, regs.r9]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signature {
    /// The argument that is a block to free or resize.
    pub old: Option<u8>,
    pub size: Option<SizeArguments>,
    /// The argument through which it stores the size that it really gave, unless that is null.
    pub granted: Option<u8>,
    pub returns: Returns,
    pub heap: HeapChoice,
    /// The user gave it, and may have got it wrong, so its blocks are checked.
    pub is_doubted: bool,
    /// It is a C++ operator that gets its memory from a function of C's.
    pub forwards: bool,
}

/// The argument that is the new block's size, and what to multiply it by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeArguments {
    size: u8,
    factor: Factor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Factor {
    Constant(u8),
    Argument(u8),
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

/// Which of its allocator's heaps a function allocates from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeapChoice {
    /// The allocator has no heaps that can be destroyed.
    Main,
    /// The calling thread's default heap.
    Default,
    FirstArgument,
}

impl SizeArguments {
    pub fn bytes(self, arguments: &[u64; 6]) -> u64 {
        let factor = match self.factor {
            Factor::Constant(factor) => u64::from(factor),
            Factor::Argument(index) => arguments[usize::from(index)],
        };
        arguments[usize::from(self.size)].saturating_mul(factor)
    }

    /// Changes the size that the call at `regs` asks for. A count becomes one, since an overflow is another kind of failure.
    pub(super) fn set(self, regs: &mut Registers, size: u64) {
        let Registers { rdi, rsi, rdx, rcx, r8, r9, .. } = regs;
        let arguments = [rdi, rsi, rdx, rcx, r8, r9];
        match self.factor {
            Factor::Argument(count) => {
                *arguments[usize::from(count)] = 1;
                *arguments[usize::from(self.size)] = size;
            }
            Factor::Constant(factor) => *arguments[usize::from(self.size)] = size / u64::from(factor.max(1)),
        }
    }

    fn shifted(self) -> Self {
        let factor = match self.factor {
            Factor::Argument(index) => Factor::Argument(index + 1),
            constant => constant,
        };
        Self { size: self.size + 1, factor }
    }
}

impl Signature {
    const DOES_NOTHING: Self = Self {
        old: None,
        size: None,
        granted: None,
        returns: Returns::Nothing,
        heap: HeapChoice::Main,
        is_doubted: false,
        forwards: false,
    };
    pub(super) const COPIES_STRING: Self = Self::DOES_NOTHING.returning(Returns::String);

    pub const fn allocates(size: usize, count: Option<usize>) -> Self {
        match count {
            Some(count) => Self::sized_by(size, Factor::Argument(count as u8)),
            None => Self::sized_by(size, Factor::Constant(1)),
        }
    }

    pub(super) const fn allocates_words(words: usize) -> Self {
        Self::sized_by(words, Factor::Constant(WORD_BYTES))
    }

    const fn sized_by(size: usize, factor: Factor) -> Self {
        Self {
            size: Some(SizeArguments { size: size as u8, factor }),
            ..Self::DOES_NOTHING.returning(Returns::Block)
        }
    }

    pub const fn resizes(old: usize, size: usize, count: Option<usize>) -> Self {
        Self { old: Some(old as u8), ..Self::allocates(size, count) }
    }

    pub const fn frees(old: usize) -> Self {
        Self { old: Some(old as u8), ..Self::DOES_NOTHING }
    }

    pub(super) const fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    pub(super) fn storing_size_through(self, argument: u8) -> Self {
        Self { granted: Some(argument), ..self }
    }

    pub(super) fn on_heap(self, heap: HeapChoice) -> Self {
        Self { heap, ..self }
    }

    pub(super) fn forwarding(self, forwards: bool) -> Self {
        Self { forwards, ..self }
    }

    pub(super) fn doubted(self) -> Self {
        Self { is_doubted: true, ..self }
    }

    /// The signature of a variant that takes one more argument in front.
    pub(super) fn shifted(self) -> Self {
        Self { old: self.old.map(|old| old + 1), size: self.size.map(SizeArguments::shifted), ..self }
    }
}
