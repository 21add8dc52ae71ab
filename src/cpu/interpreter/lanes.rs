//! A vector register, seen as lanes of any integer type.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A YMM register. An XMM register is its lower half.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Vector(pub [u64; 4]);

pub trait Lane: Copy + FromBytes + IntoBytes + Immutable {
    const SIZE: usize = size_of::<Self>();
    const COUNT: usize = 32 / Self::SIZE;
    const PER_HALF: usize = 16 / Self::SIZE;
}

impl<T: Copy + FromBytes + IntoBytes + Immutable> Lane for T {}

impl Vector {
    /// With zeros above.
    pub fn of<T: Lane>(first: T) -> Self {
        Self::default().with(0, first)
    }

    #[inline(always)]
    pub fn build<T: Lane>(lane: impl Fn(usize) -> T) -> Self {
        (0..T::COUNT).fold(Self::default(), |all, index| all.with(index, lane(index)))
    }

    /// The index wraps around, as the indices in a shuffle's control do.
    #[inline(always)]
    pub fn at<T: Lane>(&self, index: usize) -> T {
        let mut lane = T::new_zeroed();
        lane.as_mut_bytes().copy_from_slice(&self.as_bytes()[index % T::COUNT * T::SIZE..][..T::SIZE]);
        lane
    }

    #[inline(always)]
    pub fn with<T: Lane>(mut self, index: usize, lane: T) -> Self {
        self.as_mut_bytes()[index % T::COUNT * T::SIZE..][..T::SIZE].copy_from_slice(lane.as_bytes());
        self
    }

    /// A lane of 2, 4 or 8 bytes, perhaps with other lanes above it.
    #[inline(always)]
    pub fn sized(&self, size: usize, index: usize) -> u64 {
        self.0[index * size / 8 % 4] >> (index * size % 8 * 8)
    }

    /// The top bit of each lane in the first `width` bytes.
    pub fn signs<T: Lane>(&self, width: usize) -> u32 {
        let sign = |index: usize| u32::from(self.at::<u8>((index + 1) * T::SIZE - 1) >> 7) << index;
        (0..T::COUNT).map(sign).sum::<u32>() & (u32::MAX >> (32 - width / T::SIZE))
    }
}

/// What a vector instruction computes from. `b` is the last source, which is the one that may be in memory.
pub struct Inputs {
    pub a: Vector,
    pub b: Vector,
    pub c: Vector,
    pub immediate: usize,
    /// Of the widest operand, in bytes.
    pub width: usize,
}

impl Inputs {
    #[inline(always)]
    pub fn zip<T: Lane>(&self, combine: impl Fn(T, T) -> T) -> Vector {
        Vector::build(|index| combine(self.a.at(index), self.b.at(index)))
    }

    /// For the many instructions that treat each half alone. `lane` gets the index of its half's first
    /// lane, and its own index within the half.
    #[inline(always)]
    pub fn in_halves<T: Lane>(&self, lane: impl Fn(usize, usize) -> T) -> Vector {
        Vector::build(|index| lane(index - index % T::PER_HALF, index % T::PER_HALF))
    }

    /// A lane of `a`'s half followed by `b`'s.
    #[inline(always)]
    pub fn joined<T: Lane>(&self, half: usize, index: usize) -> T {
        (if index < T::PER_HALF { &self.a } else { &self.b }).at(half + index % T::PER_HALF)
    }

    /// Combines neighbours: `a`'s pairs, then `b`'s.
    #[inline(always)]
    pub fn pairs<T: Lane>(&self, combine: impl Fn(T, T) -> T) -> Vector {
        self.in_halves(|half, index| combine(self.joined(half, 2 * index), self.joined(half, 2 * index + 1)))
    }

    /// The `index`th group of `bits` bits in the immediate.
    #[inline(always)]
    pub fn field(&self, bits: usize, index: usize) -> usize {
        self.immediate >> (index * bits % 8) & ((1 << bits) - 1)
    }
}
