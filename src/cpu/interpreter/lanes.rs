//! A vector register, seen as lanes of any integer type. The vector operations are written in its terms.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A YMM register. An XMM register is its lower half.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Vector(pub [u64; 4]);

pub type Half = [u64; 2];

/// A type whose values can lie side by side in a vector.
pub trait Lane: Copy + FromBytes + IntoBytes + Immutable {
    const SIZE: usize = size_of::<Self>();
    const COUNT: usize = size_of::<Vector>() / Self::SIZE;
    const PER_HALF: usize = size_of::<Vector>() / 2 / Self::SIZE;
}

impl<T: Copy + FromBytes + IntoBytes + Immutable> Lane for T {}

impl Vector {
    /// The vector with this first lane, and zeros above it.
    pub fn of<T: Lane>(first: T) -> Self {
        Self::default().with(0, first)
    }

    /// Makes each lane from its index.
    #[inline(always)]
    pub fn build<T: Lane>(lane: impl Fn(usize) -> T) -> Self {
        let mut all = Self::default();
        for (index, place) in all.as_mut_bytes().chunks_exact_mut(T::SIZE).enumerate() {
            place.copy_from_slice(lane(index).as_bytes());
        }
        all
    }

    /// Reads a lane. The index wraps around, as the indices in a shuffle's control do.
    #[inline(always)]
    pub fn at<T: Lane>(&self, index: usize) -> T {
        let mut lane = T::new_zeroed();
        let start = index % T::COUNT * T::SIZE;
        lane.as_mut_bytes().copy_from_slice(&self.as_bytes()[start..][..T::SIZE]);
        lane
    }

    /// Replaces a lane. The index wraps around.
    #[inline(always)]
    pub fn with<T: Lane>(mut self, index: usize, lane: T) -> Self {
        let start = index % T::COUNT * T::SIZE;
        self.as_mut_bytes()[start..][..T::SIZE].copy_from_slice(lane.as_bytes());
        self
    }

    /// A lane of 2, 4 or 8 bytes, perhaps with other lanes above it.
    #[inline(always)]
    pub fn sized(&self, size: usize, index: usize) -> u64 {
        let start = index * size;
        self.0[start / 8 % 4] >> (start % 8 * 8)
    }

    /// Fills a lane of 2, 4 or 8 bytes that is still zero, with a value that has no other bits.
    #[inline(always)]
    pub fn fill_sized(&mut self, size: usize, index: usize, value: u64) {
        let start = index * size;
        self.0[start / 8 % 4] |= value << (start % 8 * 8);
    }

    /// The top bit of each lane in the first `width` bytes.
    pub fn signs<T: Lane>(&self, width: usize) -> u32 {
        let sign = |index: usize| u32::from(self.at::<u8>((index + 1) * T::SIZE - 1) >> 7) << index;
        let of_all_lanes: u32 = (0..T::COUNT).map(sign).sum();
        let wanted_lanes = width / T::SIZE;
        of_all_lanes & (u32::MAX >> (32 - wanted_lanes))
    }
}

/// What a vector instruction computes from. `b` is the last source, which is the one that may be in memory.
pub struct VectorInputs {
    pub a: Vector,
    pub b: Vector,
    pub c: Vector,
    pub immediate: usize,
    /// The size of the widest operand, in bytes.
    pub width: usize,
}

impl VectorInputs {
    /// Combines each lane of `a` with the same lane of `b`.
    #[inline(always)]
    pub fn zip<T: Lane>(&self, combine: impl Fn(T, T) -> T) -> Vector {
        Vector::build(|index| combine(self.a.at(index), self.b.at(index)))
    }

    /// Builds the result of one of the many instructions that treat each half alone. `lane` gets the index of its half's first
    /// lane, and its own index within the half.
    #[inline(always)]
    pub fn in_halves<T: Lane>(&self, lane: impl Fn(usize, usize) -> T) -> Vector {
        Vector::build(|index| lane(index - index % T::PER_HALF, index % T::PER_HALF))
    }

    /// Reads a lane out of one half of `a` followed by the same half of `b`. `half` is the index of its first lane.
    #[inline(always)]
    pub fn joined<T: Lane>(&self, half: usize, index: usize) -> T {
        let source = if index < T::PER_HALF { &self.a } else { &self.b };
        source.at(half + index % T::PER_HALF)
    }

    /// Combines neighbours: `a`'s pairs, then `b`'s.
    #[inline(always)]
    pub fn pairs<T: Lane>(&self, combine: impl Fn(T, T) -> T) -> Vector {
        self.in_halves(|half, index| combine(self.joined(half, 2 * index), self.joined(half, 2 * index + 1)))
    }

    /// The `index`th group of `bits` bits in the immediate. The groups repeat beyond its eight bits.
    #[inline(always)]
    pub fn field(&self, bits: usize, index: usize) -> usize {
        (self.immediate >> (index * bits % 8)) & ((1 << bits) - 1)
    }

    /// Whether this bit of the immediate is set. The bits repeat beyond its eight.
    #[inline(always)]
    pub fn has_bit(&self, index: usize) -> bool {
        self.field(1, index) == 1
    }
}
